//! `leftoff reset`.

use std::path::Path;
use std::time::Duration;

use leftoff::reset::{Request, Select, Survey, To};
use leftoff::source::Known;
use leftoff::{Admin, Change, Error, Position, Result, SplitId, Timestamp};

use crate::locate::Locator;
use crate::output::{plain, say};
use crate::preview::{Execution, Remarks};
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
}

fn position(text: &str) -> Result<Position, String> {
    text.trim().parse().map_err(|error| format!("{error:#}"))
}

impl Selection {
    fn select(&self) -> Result<Select> {
        match self {
            Self { all_splits: true, .. } => Ok(Select::All),
            Self { expired: true, .. } => Ok(Select::Expired),
            Self { split, .. } if split.is_empty() => Err(Error::invalid("no splits are selected")
                .with_hint("give --split ID, --all-splits or --expired")),
            Self { split, .. } => Ok(Select::Splits(split.iter().map(SplitId::from).collect())),
        }
    }
}

impl Target {
    fn to(&self) -> Result<To> {
        Ok(match self {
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
        let (select, to) = (self.selection.select()?, self.target.to()?);
        if let To::Time(time) = to {
            say(format_args!("The time is {time}."));
        }
        // A plan shows what would be skipped; only applying it takes the flag.
        let allow_skip = self.allow_skip || !self.execution.execute;
        let request = Request::new(select, to).reason(&self.reason).allow_skip(allow_skip);
        let survey = self.survey(&admin, &request)?;

        // The store may have moved on while the source was asked.
        let snapshot = admin.snapshot()?;
        let stored = snapshot.splits(source).collect::<Result<Known>>()?;
        let decision = request.decide(&stored, &survey)?;
        let plan = snapshot.plan(Change::reset(source, decision.reset().clone()))?;
        drop(snapshot);

        if let Some(why) = survey.failure() {
            say(format_args!("The positions were not checked: {}.", plain(&why.summary())));
        }
        let remarks = Remarks { source, decision: &decision, stored: &stored };
        self.execution.conclude(&admin, plan, Some(remarks))
    }

    fn survey(&self, admin: &Admin, request: &Request) -> Result<Survey> {
        let snapshot = admin.snapshot()?;
        let info = snapshot.source(&self.source)?;
        let stored = snapshot.splits(&self.source).collect::<Result<Known>>()?;
        drop(snapshot);
        client::block_on(async {
            Ok(match self.locator.find(&info)? {
                Ok(source) => request.survey(&source, &stored, self.locator.timeout).await,
                Err(unknown) => Survey::unavailable(unknown),
            })
        })
    }
}
