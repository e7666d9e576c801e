//! Judging a checkpoint against its partition: before it is read, and when a broker refuses it.

use std::collections::HashMap;

use super::brokers::{Brokers, OffsetSpec, Offsets, Topics};
use super::place::{Epoch, Partition};
use crate::{Error, Position, Remedy, ResetTo, Result, Timestamp};

/// What some partitions hold.
pub(super) struct Survey {
    pub topics: Topics,
    earliest: Offsets,
    end: Offsets,
    high: Offsets,
    times: HashMap<Timestamp, Offsets>,
}

/// One partition's part of a survey.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub earliest: u64,
    /// Where a reader of committed records stops.
    pub end: u64,
    pub high: u64,
    /// The leader's epoch, or negative.
    pub epoch: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum StartVerdict {
    Read,
    Expired,
    BeyondEnd,
    Diverged(String),
}

impl Survey {
    pub async fn take(brokers: &Brokers, starts: Vec<(Partition, Position)>) -> Result<Self> {
        let topics = brokers.topics().await?;
        let all = Vec::from_iter(starts.iter().map(|(partition, _)| partition.clone()));
        let find = |spec| brokers.offsets(&topics, &all, spec);
        // Ask in this order: each offset only grows, so earliest <= end <= high holds for the
        // answers too.
        let earliest = find(OffsetSpec::Earliest).await?;
        let (end, high) = (find(OffsetSpec::End).await?, find(OffsetSpec::HighWatermark).await?);
        let mut times = HashMap::new();
        for (_, start) in starts {
            if let Position::Time(time) = start
                && !times.contains_key(&time)
            {
                times.insert(time, find(OffsetSpec::Time(time)).await?);
            }
        }
        Ok(Self { topics, earliest, end, high, times })
    }

    /// The partition's extent, and the offset that a position stands for.
    pub fn resolve(&self, partition: &Partition, position: &Position) -> Result<(Extent, u64)> {
        let extent = Extent {
            earliest: self.earliest.offset(partition)?,
            end: self.end.offset(partition)?,
            high: self.high.offset(partition)?,
            epoch: self.high.found(partition)?.epoch,
        };
        let next = match position {
            Position::Offset(next) => *next,
            Position::Beginning => extent.earliest,
            Position::Time(time) if self.times.contains_key(time) => {
                self.times[time].found(partition)?.offset.unwrap_or(extent.end)
            }
            other => {
                let message = format!("{partition} is at {other}, which is no Kafka offset");
                return Err(Error::invalid(message)
                    .with_split(partition.split())
                    .with_hint("reset it to an offset")
                    .with_remedy(Remedy::reset(partition.split(), ResetTo::Earliest)));
            }
        };
        Ok((extent, next))
    }
}

/// Whether reading may go on at `next`.
///
/// The client has one error for every offset that it can't fetch. `refused` is that error's offset,
/// which is negative if the leader found the epoch cut short.
pub(super) fn judge(
    next: u64,
    epoch: Option<Epoch>,
    of: Extent,
    refused: Option<i64>,
) -> StartVerdict {
    let cut =
        |how: String| StartVerdict::Diverged(format!("records that were read are gone, {how}"));
    let has_new_leader = epoch.is_some_and(|epoch| epoch.number < of.epoch);
    // If transaction markers follow the last record, the fetch starts at this offset and not at
    // `next`. A refusal of it counts too, or it would be retried for ever.
    let checked = epoch.map(|epoch| epoch.reaches).filter(|reaches| *reaches >= of.earliest);
    match refused.map(u64::try_from) {
        Some(Err(_)) => cut(match epoch {
            Some(Epoch { number, .. }) => format!("as leader epoch {number} now ends before it"),
            None => "as a new leader has cut the log".into(),
        }),
        _ if next < of.earliest => StartVerdict::Expired,
        _ if next > of.high && has_new_leader => {
            cut(format!("as a new leader holds only {} to {}", of.earliest, of.high))
        }
        _ if next > of.high => StartVerdict::BeyondEnd,
        Some(Ok(refused)) if refused == next || Some(refused) == checked => {
            cut("and the log has grown past it again".into())
        }
        _ => StartVerdict::Read,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_error_of_the_client_is_told_apart_by_its_offset_and_the_watermarks() {
        let extent = Extent { earliest: 10, end: 18, high: 20, epoch: 2 };
        for (next, epoch, refused, expected) in [
            (10, None, None, "Read"),
            (20, Some(1), None, "Read"),
            (9, Some(2), Some(9), "Expired"),
            (21, None, None, "BeyondEnd"),
            (21, Some(2), Some(21), "BeyondEnd"),
            (21, Some(1), None, "Diverged"),
            (15, Some(1), Some(-1001), "Diverged"),
            (9, Some(1), Some(-1001), "Diverged"),
            (15, None, Some(15), "Diverged"),
            // The error of an earlier feed, from before a reset.
            (15, None, Some(3), "Read"),
        ] {
            let epoch = epoch.map(|number| Epoch { number, reaches: next });
            let verdict = format!("{:?}", judge(next, epoch, extent, refused));
            assert!(verdict.starts_with(expected), "{next} {epoch:?} {refused:?}: {verdict}");
        }
    }

    #[test]
    fn a_refusal_before_the_markers_is_a_divergence_unless_retention_explains_it() {
        let epoch = Some(Epoch { number: 3, reaches: 14 });
        let from =
            |earliest| judge(15, epoch, Extent { earliest, end: 20, high: 20, epoch: 2 }, Some(14));
        assert!(matches!(from(10), StartVerdict::Diverged(_)));
        assert_eq!(from(15), StartVerdict::Read);
    }
}
