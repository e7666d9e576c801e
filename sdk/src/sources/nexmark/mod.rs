//! The Nexmark benchmark's people, auctions and bids.

mod events;

use std::sync::OnceLock;

use self::events::Events;
use super::UrlOptions;
use super::computed::{self, Computed};
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Remedy, Result, SplitId, Status, Timestamp};

const FORM: &str = "nexmark:?events=N[&splits=N][&rate=N][&base-time=2026-03-01T08:00:00Z]";
const MOST_SPLITS: u64 = 1024;
/// The generator multiplies an event's number by 953 in a `usize`.
const MOST_EVENTS: u64 = if usize::BITS < 64 { 4_000_000 } else { 1_000_000_000_000 };
/// Any fixed time would do. "Now" would give other events on each run.
const DEFAULT_BASE_TIME: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// The events of the Nexmark benchmark, the same on every run.
///
/// The events are dealt in turn to the splits `0`, `1`…, and a position counts the events of one
/// split. A record's value is JSON, `{"Person":{…}}`, `{"Auction":{…}}` or `{"Bid":{…}}`, and its
/// timestamp is the event's. It has no key or headers.
///
/// ```
/// let source = leftoff::sources::Nexmark::new().events(1_000_000).splits(4);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Nexmark {
    settings: Settings,
    events: OnceLock<Events>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    events: u64,
    splits: u64,
    rate: Option<u64>,
    base_time: Timestamp,
}

impl Default for Nexmark {
    fn default() -> Self {
        Self::new()
    }
}

impl Nexmark {
    /// 10,000 events in one split, as fast as they are taken.
    pub fn new() -> Self {
        Self::with(Settings { events: 10_000, splits: 1, rate: None, base_time: DEFAULT_BASE_TIME })
    }

    fn with(settings: Settings) -> Self {
        Self { settings, events: OnceLock::new() }
    }

    /// The events over all splits, up to 10¹². After them it is idle. Raise it to go on.
    pub fn events(self, events: u64) -> Self {
        Self::with(Settings { events, ..self.settings })
    }

    /// The number of splits, from 1 to 1,024. With another number, stored checkpoints count as
    /// replaced.
    pub fn splits(self, splits: u64) -> Self {
        Self::with(Settings { splits, ..self.settings })
    }

    /// The events a second from each split, 1 or more. Their own times don't change with it.
    pub fn rate(self, rate: u64) -> Self {
        Self::with(Settings { rate: Some(rate), ..self.settings })
    }

    /// The first event's time, by default the start of 2026 in UTC. With another time, stored
    /// checkpoints count as replaced.
    pub fn base_time(self, base_time: Timestamp) -> Self {
        Self::with(Settings { base_time, ..self.settings })
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only("Nexmark", &[])?;
        let mut source = Self::new();
        for (key, value) in computed::settings(url) {
            let not = |what| bad(format!("{key} must be {what}, not {value:?}"));
            let number = || value.parse().map_err(|_| not("a whole number"));
            source = match key {
                "events" => source.events(number()?),
                "splits" => source.splits(number()?),
                "rate" => source.rate(number()?),
                "base-time" => {
                    source.base_time(value.parse().map_err(|_| not("a time with a zone"))?)
                }
                _ => return Err(bad(format!("Nexmark has no setting {key:?}"))),
            };
        }
        source.settings.check().map(|()| source)
    }

    fn logs(&self) -> Result<&Events> {
        self.settings.check()?;
        Ok(self.events.get_or_init(|| Events::new(self.settings)))
    }
}

impl Settings {
    fn check(&self) -> Result<()> {
        let why = if self.events > MOST_EVENTS {
            format!("Nexmark takes up to {MOST_EVENTS} events")
        } else if !(1..=MOST_SPLITS).contains(&self.splits) {
            format!("Nexmark takes 1 to {MOST_SPLITS} splits")
        } else if self.rate == Some(0) {
            "Nexmark's rate must be 1 or more".into()
        } else if self.base_time < Timestamp::UNIX_EPOCH {
            "Nexmark's base-time must be in 1970 or later".into()
        } else {
            return Ok(());
        };
        Err(bad(why))
    }

    fn url(&self) -> String {
        let Self { events, splits, rate, base_time } = self;
        let mut url = format!("nexmark:?events={events}&splits={splits}&base-time={base_time}");
        url.extend(rate.map(|rate| format!("&rate={rate}")));
        url
    }
}

fn bad(why: String) -> Error {
    Error::invalid(why).with_hint(format!("write {FORM}"))
}

impl Source for Nexmark {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new().with_url(self.settings.url()).fixed_positions()
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let logs = self.logs()?;
        let ids = (0..self.settings.splits).map(|number| number.to_string());
        // Check for changed settings here: by the time a feed found them, a new split could have
        // delivered records.
        let stored = ids.clone().filter_map(|id| known.get(&id));
        for split in stored.filter(|split| split.status() != Status::Deleted) {
            let identity = split.checkpoint().map_or(&[][..], Checkpoint::identity);
            if !identity.is_empty() && identity != logs.identity() {
                let message = format!("the events were replaced: {}", logs.mismatch(identity));
                return Err(Error::new(ErrorKind::Replaced, message)
                    .with_split(split.id())
                    .with_hint("go back to those settings")
                    .with_remedy(Remedy::UseAnotherName)
                    .with_remedy(Remedy::StartOver { url: self.settings.url() }));
            }
        }
        Ok(ids.map(|id| SplitInfo::new(id).starts_at(logs.at(0))).collect())
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let logs = self.logs()?;
        let event = match at {
            Target::Earliest | Target::FirstChange => 0,
            Target::Latest => self.settings.events,
            Target::Time(time) => logs.first_at(time),
            Target::Group(_) | Target::Stored(_) => {
                return Err(Error::new(ErrorKind::Unsupported, "Nexmark has no consumer groups")
                    .with_hint("use earliest, latest, a time or an offset"));
            }
        };
        Ok(splits.iter().map(|split| Some(logs.at(logs.before(split, event)?))).collect())
    }

    async fn read(&self, link: Link) -> Result<()> {
        computed::read(self.logs()?, link).await
    }
}
