//! A source of numbers, for trying and testing a pipeline with no server.

use std::io::Write;
use std::ops::Range;

use super::UrlOptions;
use super::computed::{self, Computed};
use crate::source::{Capabilities, Chunk, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Inherit, Position, Result, SplitId, Status};

const MOST_SPLITS: u64 = 1_000_000;
/// A record's value is its offset whatever the settings, so none of them belongs in the identity:
/// raising `records` is how a generated log grows.
const IDENTITY: &[u8] = b"gen/1";

/// Splits `0`, `1`…, each a log of offsets from 0 whose values are those offsets in decimal.
///
/// Its URL is `gen:?splits=4&records=1000`, with `&rate=N` and `&split-at=N` if wanted.
#[derive(Clone, Debug)]
#[must_use]
pub struct Generator {
    splits: u64,
    records: u64,
    rate: Option<u64>,
    split_at: Option<u64>,
}

impl Default for Generator {
    fn default() -> Self {
        Self::new()
    }
}

impl Generator {
    /// Four splits of 1,000 records, as fast as they are taken.
    pub fn new() -> Self {
        Self { splits: 4, records: 1000, rate: None, split_at: None }
    }

    /// The number of splits, from 1 to a million.
    pub fn splits(self, splits: u64) -> Self {
        Self { splits, ..self }
    }

    /// The records in each split. At their end it is idle.
    pub fn records(self, records: u64) -> Self {
        Self { records, ..self }
    }

    /// The records a second from each split, 1 or more.
    pub fn rate(self, rate: u64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// At this offset each split `S` becomes `S.0` and `S.1`, which both continue its log.
    pub fn split_at(self, offset: u64) -> Self {
        Self { split_at: Some(offset), ..self }
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only("the generator", &[])?;
        let bad = |why: String| {
            Error::invalid(why).with_hint("write gen:?splits=4&records=1000[&rate=N][&split-at=N]")
        };
        let mut generator = Self::new();
        for (key, value) in computed::settings(url) {
            let set = match key {
                "splits" => Self::splits,
                "records" => Self::records,
                "rate" => Self::rate,
                "split-at" => Self::split_at,
                _ => return Err(bad(format!("the generator has no setting {key:?}"))),
            };
            let not_a_number = |_| bad(format!("{key} must be a whole number, not {value:?}"));
            generator = set(generator, value.parse().map_err(not_a_number)?);
        }
        generator.check().map(|()| generator)
    }

    fn check(&self) -> Result<()> {
        if !(1..=MOST_SPLITS).contains(&self.splits) {
            return Err(Error::invalid(format!("the generator takes 1 to {MOST_SPLITS} splits")));
        }
        match self.rate {
            Some(0) => Err(Error::invalid("the generator's rate must be 1 or more")),
            _ => Ok(()),
        }
    }

    /// Where the roots end, if they are long enough to split.
    fn splits_at(&self) -> Option<u64> {
        self.split_at.filter(|offset| *offset <= self.records)
    }

    fn is_root(&self, split: &str) -> bool {
        split.parse::<u64>().is_ok_and(|number| number < self.splits)
    }
}

fn children(parent: &str) -> [SplitInfo; 2] {
    [0, 1].map(|n| SplitInfo::new(format!("{parent}.{n}")).child_of([parent], Inherit::Continue))
}

impl Computed for Generator {
    const CHUNK_RECORDS: u64 = 4096;

    fn identity(&self) -> &[u8] {
        IDENTITY
    }

    fn mismatch(&self, _: &[u8]) -> String {
        "the checkpoint is not a generator's".into()
    }

    fn pace(&self) -> Option<u64> {
        self.rate
    }

    fn length(&self, _: &str) -> u64 {
        self.records
    }

    fn fork(&self, split: &str) -> Option<(u64, Vec<SplitInfo>)> {
        self.splits_at().filter(|_| self.is_root(split)).map(|at| (at, children(split).into()))
    }

    fn compute(&self, _: &str, offsets: Range<u64>) -> Chunk {
        let (mut chunk, mut value) = (Chunk::new(), Vec::new());
        for offset in offsets {
            value.clear();
            let _ = write!(value, "{offset}");
            chunk.push(Position::Offset(offset), Position::Offset(offset + 1), Some(&value));
        }
        chunk
    }
}

impl Source for Generator {
    fn capabilities(&self) -> Capabilities {
        let mut url = format!("gen:?splits={}&records={}", self.splits, self.records);
        url.extend(self.rate.map(|rate| format!("&rate={rate}")));
        url.extend(self.split_at.map(|offset| format!("&split-at={offset}")));
        Capabilities::new().with_url(url).fixed_positions().without_times()
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.check()?;
        let mut splits = Vec::new();
        for root in (0..self.splits).map(|number| number.to_string()) {
            let (status, children) =
                (known.get(&root).map(|split| split.status()), children(&root));
            let has_children = children.iter().any(|child| known.get(child.id()).is_some());
            let has_split = self.splits_at().is_some()
                && matches!(status, Some(Status::Finished | Status::Deleted));
            // Keep listing the children's tombstones: if `gc` dropped them as well as the root, the
            // root would look new.
            splits
                .extend(children.into_iter().filter(|c| has_split || known.get(c.id()).is_some()));
            // Leave out a deleted parent, as a server's cleanup would, so that `gc` can drop it.
            if !(has_children && matches!(status, None | Some(Status::Deleted))) {
                splits.push(SplitInfo::new(root).starts_at(self.at(0)));
            }
        }
        // List every known child, even one that an operator recorded: all splits have the same
        // records, so any can be read.
        let live =
            known.iter().filter(|s| !s.parents().is_empty() && s.status() != Status::Deleted);
        splits.extend(live.map(|s| SplitInfo::new(s.id()).child_of(s.parents(), s.inherit())));
        Ok(splits)
    }

    async fn locate(&self, splits: &[SplitId], target: Target) -> Result<Vec<Option<Checkpoint>>> {
        let locate = |split: &SplitId| match target {
            Target::Earliest if self.is_root(split) => Ok(Some(self.at(0))),
            Target::Earliest => Ok(Some(self.at(self.splits_at().unwrap_or(0)))),
            Target::Latest => Ok(Some(self.at(self.records))),
            _ => Err(Error::new(ErrorKind::Unsupported, "the generator has no times or groups")
                .with_hint("use earliest, latest or an offset")),
        };
        splits.iter().map(locate).collect()
    }

    async fn read(&self, link: Link) -> Result<()> {
        computed::read(self, link).await
    }
}
