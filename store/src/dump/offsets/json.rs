//! The offsets of Kafka Connect, Druid, Spark and the Kinesis Client Library.

use std::collections::BTreeSet;

use super::node::{Node, Object};
use super::{Collector, Format, OffsetsRow, Place, whole_number};
use crate::dump::text::{at_line, locate, quoted};
use crate::{Position, Result, SplitId, limits};

/// Whether the text starts like JSON. A `[` is not enough: Kafka's log lines start with one too.
pub(super) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with('{')
        || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '[', ']']))
}

/// Refuses JSON that follows a comment, a code fence or a command. It would otherwise be read as a
/// table, and refused with a misleading error.
pub(super) fn refuse_if_wrapped(text: &str) -> Result<()> {
    match text.lines().take(20).position(|line| line.trim_start().starts_with('{')) {
        Some(index) => Err(at_line(index as u64 + 1, "JSON starts here, after other text")
            .with_hint("remove all but the JSON")),
        None => Ok(()),
    }
}

pub(super) fn read(
    text: &str,
    format: Option<Format>,
    found: &mut Collector<'_>,
) -> Result<Format> {
    let root = Node::parse(text)?;
    let format = format.map_or_else(|| detect(root), Ok)?;
    match format {
        Format::Connect => list(root, "offsets")?.try_for_each(|entry| connect(entry, found)),
        Format::Druid => druid(&root.object()?, found),
        Format::Kcl => kcl(root, found),
        _ => spark(&root.object()?, found),
    }?;
    Ok(format)
}

/// A file of a checkpoint's `offsets` folder: a version, a line of settings, and a line for each source.
pub(super) fn is_spark_log(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim);
    lines.next() == Some("v1")
        && lines.next().is_some_and(|line| line.is_empty() || line.starts_with('{'))
}

pub(super) fn read_spark_log(text: &str, found: &mut Collector<'_>) -> Result<Format> {
    let sources =
        (1..).zip(text.lines()).skip(2).filter(|(_, line)| !["", "-"].contains(&line.trim()));
    found.note(1, "these are where a batch ends; if Spark's commits folder lacks its number, use the file before it");
    for (index, (number, line)) in sources.enumerate() {
        if index > 0 {
            return Err(at_line(number as u64, "the query has several sources")
                .with_hint("keep the line of one"));
        }
        // Pad with newlines, so that errors give the line's number in the whole file.
        read(&("\n".repeat(number - 1) + line), Some(Format::Spark), found)?;
    }
    Ok(Format::Spark)
}

/// Tells the JSON formats apart by their members' names and types. Names alone are not enough:
/// Spark's members are topics, which can have any name.
fn detect(root: Node<'_>) -> Result<Format> {
    if root.is_array() {
        let first = root.items()?.next().map(Node::object).transpose()?;
        let is_lease = first.is_some_and(|first| first.has("leaseKey"));
        return Ok(if is_lease { Format::Kcl } else { Format::Connect });
    }
    for (name, value) in root.object()?.members {
        match name.as_str() {
            "offsets" if value.is_array() => return Ok(Format::Connect),
            "Items" if value.is_array() => return Ok(Format::Kcl),
            "partitions" if value.is_object() && druid_map(&value.object()?)?.is_some() => {
                return Ok(Format::Druid);
            }
            _ => {}
        }
    }
    Ok(Format::Spark)
}

/// The array under `name`, or the array alone, as `jq` leaves it.
fn list<'a>(root: Node<'a>, name: &str) -> Result<impl Iterator<Item = Node<'a>>> {
    if root.is_array() { root } else { root.object()?.require(name)? }.items()
}

fn connect(entry: Node<'_>, found: &mut Collector<'_>) -> Result<()> {
    let entry = entry.object()?;
    let partition = entry.require("partition")?.object()?;
    let topic = partition.require("kafka_topic").map_err(|error| {
        error.with_hint("only a sink connector's offsets are positions in Kafka")
    })?;
    let offset = entry.nullable("offset")?.map(|offset| offset.object()?.nullable("kafka_offset"));
    let offset = offset.transpose()?.flatten();
    let place = offset.map(|offset| found.offset(offset.line, &offset.scalar()?)).transpose()?;
    let number = partition.require("kafka_partition")?;
    found.add_partition(number.line, &topic.scalar()?, &number.scalar()?, place)
}

/// Druid's map of offsets. Druid writes it under two names, and reads `partitionOffsetMap` first.
fn druid_map<'a>(partitions: &Object<'a>) -> Result<Option<Node<'a>>> {
    Ok(partitions.get("partitionOffsetMap")?.or(partitions.get("partitionSequenceNumberMap")?))
}

fn druid(root: &Object<'_>, found: &mut Collector<'_>) -> Result<()> {
    if let Some(kind) = root.get("type")?
        && kind.scalar()? != "kafka"
    {
        let cause = format!("the supervisor's type is {}, not kafka", quoted(&kind.scalar()?));
        return Err(at_line(kind.line, cause));
    }
    let partitions = root.require("partitions")?.object()?;
    let stream = partitions.get("stream")?.or(partitions.get("topic")?);
    let stream = stream.ok_or_else(|| partitions.lacks("stream"))?.scalar()?;
    for name in ["partitionOffsetMap", "partitionSequenceNumberMap"] {
        let Some(map) = partitions.get(name)? else { continue };
        for (key, offset) in map.object()?.members {
            // A supervisor of several topics has a pattern as its stream, and `topic:partition`
            // keys.
            let (topic, partition) = key.rsplit_once(':').unwrap_or((&stream, &key));
            let place = found.offset(offset.line, &offset.scalar()?)?;
            found.add_partition(offset.line, topic, partition, Some(place))?;
        }
    }
    Ok(())
}

fn spark(root: &Object<'_>, found: &mut Collector<'_>) -> Result<()> {
    for (topic, partitions) in &root.members {
        let partitions = partitions.object().map_err(|error| {
            error.with_hint("the JSON formats are leftoff's dump, connect, druid, spark and kcl")
        })?;
        for (partition, offset) in partitions.members {
            let place = match &*offset.scalar()? {
                "-2" => Place::Next(Position::Beginning),
                "-1" => Place::Latest,
                digits => found.offset(offset.line, digits)?,
            };
            found.add_partition(offset.line, topic, &partition, Some(place))?;
        }
    }
    Ok(())
}

fn kcl(root: Node<'_>, found: &mut Collector<'_>) -> Result<()> {
    if root.is_object() {
        let scan = root.object()?;
        // Refuse a partial scan: a shard missing from it would be taken for one that KCL has
        // finished.
        if let Some(more) = scan.get("LastEvaluatedKey")?.or(scan.get("NextToken")?) {
            return Err(at_line(more.line, "this is only one page of the scan")
                .with_hint("run `aws dynamodb scan --table-name TABLE` with no limit on items"));
        }
    }
    list(root, "Items")?.try_for_each(|lease| kcl_lease(&lease.object()?, found))
}

/// An attribute, less DynamoDB's wrapper such as `{"S": …}` if it has one.
fn attribute<'a>(item: &Object<'a>, name: &str) -> Result<Option<Node<'a>>> {
    match item.get(name)? {
        Some(wrapped) if wrapped.is_object() => match &wrapped.object()?.members[..] {
            [(kind, value)] => Ok((kind != "NULL").then_some(*value)),
            _ => Err(at_line(wrapped.line, format!("{name:?} is not a DynamoDB value"))),
        },
        plain => Ok(plain),
    }
}

fn kcl_lease(lease: &Object<'_>, found: &mut Collector<'_>) -> Result<()> {
    let require = |name| attribute(lease, name)?.ok_or_else(|| lease.lacks(name));
    // In a table of several streams `leaseKey` includes the stream, so take the shard from
    // `shardId`.
    let shard = match attribute(lease, "streamName")? {
        Some(stream) => {
            let identifier = stream.scalar()?;
            if !found.wants(stream.line, identifier.split(':').nth(1).unwrap_or(&identifier))? {
                return Ok(());
            }
            require("shardId")?
        }
        None => require("leaseKey")?,
    };
    let checkpoint = require("checkpoint")?;
    let line = checkpoint.line;
    let place = match &*checkpoint.scalar()? {
        "TRIM_HORIZON" => Some(Place::Next(Position::Beginning)),
        "LATEST" => Some(Place::Latest),
        "SHARD_END" => Some(Place::Finished),
        "AT_TIMESTAMP" => {
            found.note(
                line,
                "the table lacks the time of AT_TIMESTAMP; give it to the consumer as its start",
            );
            None
        }
        sequence if !sequence.is_empty() && sequence.bytes().all(|b| b.is_ascii_digit()) => {
            let sub = attribute(lease, "checkpointSubSequenceNumber")?;
            let sub = sub.map(|sub| whole_number(sub.line, "sub-sequence number", &sub.scalar()?));
            let sequence = format!("{sequence}.{}", sub.transpose()?.unwrap_or(0)).parse();
            Some(Place::Next(Position::After(sequence.map_err(|error| locate(line, &error))?)))
        }
        other => return Err(at_line(line, format!("{} is not a KCL checkpoint", quoted(other)))),
    };
    let parents = attribute(lease, "parentShardId")?.map(kcl_parents).transpose()?;
    let parents = parents.unwrap_or_default();
    found.add((*shard.scalar()?).into(), OffsetsRow { line, place, parents })
}

fn kcl_parents(set: Node<'_>) -> Result<Vec<SplitId>> {
    let names = if set.is_array() { set.items()?.collect() } else { vec![set] };
    if names.len() > limits::PARENTS {
        return Err(at_line(set.line, format!("a shard has over {} parents", limits::PARENTS)));
    }
    let parent = |name: Node<'_>| {
        let id = SplitId::from(&*name.scalar()?);
        id.check().map(|()| id).map_err(|error| locate(name.line, &error))
    };
    Ok(Vec::from_iter(names.into_iter().map(parent).collect::<Result<BTreeSet<_>>>()?))
}
