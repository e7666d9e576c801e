//! `leftoff reset`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff::dump::{Format, Offsets, ReadOptions};
use leftoff::reset::{Request, Select, Survey, To};
use leftoff::source::Known;
use leftoff::{Admin, Change, Error, Position, Result, SplitId, Timestamp};

use crate::locate::Locator;
use crate::output::say;
use crate::plain::plain;
use crate::preview::{Execution, Remarks, count};
use crate::{client, parse};

#[derive(Debug, clap::Args)]
pub(crate) struct Reset {
    /// The source's name in the store
    source: String,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,

    /// Let a time move a split forward over unread records
    #[arg(long)]
    allow_skip: bool,

    #[command(flatten)]
    execution: Execution,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    locator: Locator,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Which splits")]
struct Selection {
    /// This split. May be repeated
    #[arg(long, value_name = "ID")]
    split: Vec<String>,

    /// Every split but the tombstones
    #[arg(long)]
    all_splits: bool,

    /// The splits whose next record the source no longer has
    #[arg(long)]
    expired: bool,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Where to")]
struct Target {
    /// The first record that the source still holds
    #[arg(long)]
    to_earliest: bool,

    /// After the last record
    #[arg(long)]
    to_latest: bool,

    /// The next position to read, such as 42 or at:3.1200
    #[arg(long, value_name = "P", value_parser = position, allow_negative_numbers = true)]
    to_offset: Option<Position>,

    /// N offsets forward, or back if N is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,

    /// Where it is now, brought within the source's range
    #[arg(long)]
    to_current: bool,

    /// The first record at or after a time. No zone means UTC
    #[arg(long, value_name = "T", value_parser = parse::time)]
    to_datetime: Option<Timestamp>,

    /// The first record of the last D, such as 15m or PT15M
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    by_duration: Option<Duration>,

    /// Where a Kafka consumer group has committed
    #[arg(long, value_name = "ID")]
    to_group: Option<String>,

    /// The offsets in a file, or with - on stdin. It selects the splits that it names
    #[arg(long, value_name = "F")]
    from_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reading --from-file")]
struct Reading {
    /// kafka-csv, kafka-describe, connect, druid, spark or kcl. Detected if not given
    #[arg(long, value_name = "F")]
    format: Option<Format>,

    /// Take only this group's rows
    #[arg(long, value_name = "ID")]
    group: Option<String>,

    /// The file holds last-read offsets, so add one to each
    #[arg(long)]
    last_read: bool,
}

impl Reading {
    fn is_given(&self) -> bool {
        self.format.is_some() || self.group.is_some() || self.last_read
    }

    fn read(&self, path: &Path) -> Result<To> {
        let options = ReadOptions::new().format(self.format).group(self.group.clone());
        let options = options.last_read(self.last_read);
        let offsets = if path == Path::new("-") {
            Offsets::read(io::stdin().lock(), &options)?
        } else {
            let unreadable = Error::invalid(format!("can't open {}", path.display()));
            Offsets::read(
                File::open(path).map_err(|cause| unreadable.with_cause(cause))?,
                &options,
            )?
        };
        offsets.notes().iter().for_each(|note| say(format_args!("note: {}", plain(note))));
        Ok(To::Each(offsets.iter().map(|(id, place)| (id.clone(), place.clone())).collect()))
    }
}

fn position(text: &str) -> Result<Position, String> {
    text.trim().parse().map_err(|error| format!("{error:#}"))
}

impl Selection {
    fn select(&self, to: &To) -> Result<Select> {
        match self {
            Self { all_splits: true, .. } => Ok(Select::All),
            Self { expired: true, .. } => Ok(Select::Expired),
            Self { split, .. } if split.is_empty() && matches!(to, To::Each(_)) => Ok(Select::All),
            Self { split, .. } if split.is_empty() => Err(Error::invalid("no splits are selected")
                .with_hint("give --split ID, --all-splits or --expired")),
            Self { split, .. } => Ok(Select::Splits(split.iter().map(SplitId::from).collect())),
        }
    }
}

impl Target {
    fn to(&self, reading: &Reading) -> Result<To> {
        Ok(match self {
            Self { from_file: Some(path), .. } => reading.read(path)?,
            _ if reading.is_given() => {
                return Err(Error::invalid(
                    "--format, --group and --last-read go with --from-file",
                ));
            }
            Self { to_earliest: true, .. } => To::Earliest,
            Self { to_latest: true, .. } => To::Latest,
            Self { to_offset: Some(position), .. } => To::Position(position.clone()),
            Self { to_datetime: Some(time), .. } => To::Time(*time),
            Self { by_duration: Some(ago), .. } => {
                let time = Timestamp::now().checked_sub(*ago).ok();
                let time =
                    time.and_then(|time| Timestamp::from_millisecond(time.as_millisecond()).ok());
                To::Time(time.ok_or_else(|| Error::invalid("--by-duration is too long"))?)
            }
            Self { to_group: Some(group), .. } => To::Group(group.clone()),
            Self { shift_by, .. } => To::ShiftBy(shift_by.unwrap_or(0)),
        })
    }
}

impl Reset {
    pub fn run(self, store: &Path) -> Result<()> {
        let (admin, source) = (Admin::new(store), self.source.as_str());
        let to = self.target.to(&self.reading)?;
        let select = self.selection.select(&to)?;
        if let To::Time(time) = to {
            say(format_args!("The time is {time}."));
        }
        // A plan may always show skips. Only applying it needs `--allow-skip`.
        let allow_skip = self.allow_skip || !self.execution.execute;
        let request = Request::new(select, to).reason(&self.reason).allow_skip(allow_skip);
        let survey = self.survey(&admin, &request)?;

        // Take a new snapshot: the store may have changed during the survey of the source.
        let snapshot = admin.snapshot()?;
        let mut stored = Known::in_snapshot(&snapshot, source)?;
        let member = self.locator.group_member(&snapshot.source(source)?)?;
        if let Some(member) = &member {
            survey.failure().cloned().map_or(Ok(()), Err)?;
            stored = client::block_on(member.group_positions(&stored))?;
        }
        let decision = request.decide(&stored, &survey)?;
        let change = Change::reset(source, decision.reset().clone());
        let (plan, is_spool) =
            (snapshot.plan(change.clone())?, snapshot.source(source)?.is_spool());
        let spooled =
            leftoff::spool::level(&admin, &snapshot, source)?.map_or(0, |level| level.records);
        drop(snapshot);

        if spooled > 0 {
            say(format_args!(
                "The spool has {}, which are delivered first.",
                count(spooled, "record")
            ));
        }
        if let Some(why) = survey.failure().filter(|_| !is_spool) {
            say(format_args!("The positions were not checked: {}.", plain(&why.summary())));
        }
        let remarks = Remarks { source, decision: &decision, stored: &stored };
        self.execution.conclude_in_group((&admin, member), (change, plan), Some(remarks))
    }

    fn survey(&self, admin: &Admin, request: &Request) -> Result<Survey> {
        let snapshot = admin.snapshot()?;
        let info = snapshot.source(&self.source)?;
        let stored = Known::in_snapshot(&snapshot, &self.source)?;
        drop(snapshot);
        client::block_on(async {
            Ok(match self.locator.find(&info)? {
                Ok(source) => request.survey(&source, &stored, self.locator.timeout).await,
                Err(unknown) => Survey::unavailable(unknown),
            })
        })
    }
}
