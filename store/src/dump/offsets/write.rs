//! Writing the offsets of Kafka partitions for other systems.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::json;

use super::table::clean;
use crate::disk::{Rows, keys};
use crate::dump::write::{count, unwritable};
use crate::dump::{Format, Progress};
use crate::{Error, Phase, Position, Result, SourceInfo, Split, Status};

struct Row<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
}

/// Writes every split that has a checkpoint and is no tombstone, and returns their number.
pub(in crate::dump) fn write(
    rows: &dyn Rows,
    sources: &[SourceInfo],
    format: Format,
    out: &mut dyn Write,
    progress: &Progress,
) -> Result<u64> {
    if matches!(format, Format::KafkaDescribe | Format::Kcl) {
        return Err(Error::invalid(format!("leftoff reads {format}, but does not write it"))
            .with_hint("it writes native, kafka-csv, connect, druid and spark"));
    }
    let total = count(rows, sources.iter().map(|info| keys::split(&info.name, "")), progress)?;
    let (mut readers, mut last_topic, mut written) = (HashMap::new(), None::<String>, 0);
    for source in sources.iter().map(SourceInfo::name) {
        for split in rows.splits(source) {
            let split = split?;
            let Some(row) = row(&split, format)? else { continue };
            let topic = row.topic;
            let reader = *readers.entry(topic.to_owned()).or_insert(source);
            if reader != source {
                let message = format!("{reader:?} and {source:?} both read the topic {topic:?}");
                return Err(Error::invalid(message).with_hint("name one source to dump"));
            }
            if format == Format::Druid && readers.len() > 1 {
                return Err(Error::invalid("druid holds one topic, and there are several")
                    .with_hint("name one source to dump, or choose another format"));
            }
            write_row(out, format, &row, last_topic.as_deref()).map_err(unwritable)?;
            last_topic = Some(topic.into());
            written += 1;
            progress.tell(written, total);
        }
    }
    let end = match format {
        _ if written == 0 => return Err(Error::invalid("no split has an offset to write")),
        Format::Connect => "\n]}\n",
        Format::Druid => "}}}\n",
        Format::Spark => "}}\n",
        _ => "",
    };
    out.write_all(end.as_bytes()).map(|()| written).map_err(unwritable)
}

fn row(split: &Split, format: Format) -> Result<Option<Row<'_>>> {
    let Some(checkpoint) = split.checkpoint().filter(|_| split.status() != Status::Deleted) else {
        return Ok(None);
    };
    let id = split.id();
    let refused = |why: String| {
        Error::invalid(format!("{format} can't hold {id:?}: {why}"))
            .with_split(id)
            .with_hint("the native format holds every split")
    };
    let named = id.rsplit_once(':').and_then(|(topic, digits)| {
        let partition =
            digits.parse::<i32>().ok().filter(|n| *n >= 0 && n.to_string() == digits)?;
        Some((topic, partition)).filter(|_| !topic.is_empty())
    });
    let (topic, partition) = named.ok_or_else(|| refused("it is not topic:partition".into()))?;
    if format == Format::KafkaCsv && (topic.starts_with('#') || clean(topic) != topic) {
        return Err(refused("its name would be read as padding, quotes or a comment".into()));
    }
    if format == Format::KafkaCsv && topic.starts_with(['=', '+', '-', '@']) && !is_plain(topic) {
        return Err(refused(
            "it is no topic's name, and a spreadsheet would take it for a formula".into(),
        ));
    }
    let offset = match checkpoint.position() {
        _ if checkpoint.phase() != Phase::Streaming => None,
        Position::Offset(offset) => i64::try_from(*offset).ok(),
        Position::Beginning if format == Format::Spark => Some(-2),
        _ => None,
    };
    let offset = offset.ok_or_else(|| refused(format!("{checkpoint} is not a Kafka offset")))?;
    Ok(Some(Row { topic, partition, offset }))
}

fn is_plain(topic: &str) -> bool {
    topic.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

fn write_row(
    out: &mut dyn Write,
    format: Format,
    &Row { topic, partition, offset }: &Row<'_>,
    last_topic: Option<&str>,
) -> io::Result<()> {
    let name = json!(topic);
    match (format, last_topic) {
        (Format::Connect, _) => {
            let lead = if last_topic.is_none() { r#"{"offsets":["# } else { "," };
            let partition = format!(r#"{{"kafka_topic":{name},"kafka_partition":{partition}}}"#);
            writeln!(out, "{lead}")?;
            write!(out, r#"{{"partition":{partition},"offset":{{"kafka_offset":{offset}}}}}"#)
        }
        (Format::Druid, None) => {
            write!(out, r#"{{"type":"kafka","partitions":{{"type":"end","stream":{name},"#)?;
            write!(out, r#""partitionOffsetMap":{{"{partition}":{offset}"#)
        }
        (Format::Spark, None) => write!(out, r#"{{{name}:{{"{partition}":{offset}"#),
        (Format::Spark, Some(last)) if last != topic => {
            write!(out, r#"}},{name}:{{"{partition}":{offset}"#)
        }
        (Format::Druid | Format::Spark, _) => write!(out, r#","{partition}":{offset}"#),
        _ if is_plain(topic) => writeln!(out, "{topic},{partition},{offset}"),
        _ => writeln!(out, "\"{}\",{partition},{offset}", topic.replace('"', "\"\"")),
    }
}
