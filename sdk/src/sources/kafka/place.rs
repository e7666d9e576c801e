//! How partitions, topic ids and leader epochs are written in splits, checkpoints and commits.

use std::fmt;
use std::sync::Arc;

use super::native::OffsetEntry;
use crate::{Checkpoint, Position, SplitId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl Partition {
    /// `None` unless the split's name is exactly what [`Self::split`] gives.
    pub fn of(split: &SplitId) -> Option<Self> {
        let (topic, digits) = split.rsplit_once(':')?;
        let number = digits.parse().ok().filter(|n: &i32| *n >= 0 && n.to_string() == digits)?;
        Some(Self { topic: topic.into(), number })
    }

    pub fn split(&self) -> SplitId {
        self.to_string().into()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.number)
    }
}

/// A checkpoint's identity. An old broker leaves a part empty.
pub(super) fn identity(cluster_id: &str, topic_id: &str) -> String {
    format!("{cluster_id}/{topic_id}")
}

/// How the log that is `now` there differs from the `stored` one, if it does.
pub(super) fn replacement(stored: &[u8], now: &str) -> Option<String> {
    if stored.is_empty() || stored == now.as_bytes() {
        return None;
    }
    let stored = String::from_utf8_lossy(stored);
    let Some((was, now)) = stored.rsplit_once('/').zip(now.rsplit_once('/')) else {
        return Some("its checkpoint is not from Kafka".into());
    };
    [("cluster", was.0, now.0), ("topic", was.1, now.1)]
        .into_iter()
        .find(|(_, was, now)| was != now && !was.is_empty() && !now.is_empty())
        .map(|(part, was, now)| format!("the {part}'s id was {} and is {now}", was.escape_debug()))
}

/// A checkpoint's detail: the leader epoch of the last record read, and the offset after it.
///
/// That offset is the checkpoint's own unless transaction markers follow the record. They may be of
/// a later epoch, so it is the offset here that the leader is asked to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch {
    pub number: i32,
    pub reaches: u64,
}

impl Epoch {
    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        let next = checkpoint.position().offset()?;
        let (number, rest) = checkpoint.detail().split_first_chunk()?;
        let reaches =
            if rest.is_empty() { next } else { u64::from_be_bytes(rest.try_into().ok()?) };
        let number = i32::from_be_bytes(*number);
        (number >= 0 && reaches <= next).then_some(Self { number, reaches })
    }

    /// The detail of a checkpoint that is just after a record of this epoch.
    pub fn after_record(number: i32) -> [u8; 4] {
        number.to_be_bytes()
    }

    /// The detail of a checkpoint at `next`.
    pub fn detail(self, next: u64) -> Vec<u8> {
        let mut detail = Self::after_record(self.number).to_vec();
        if self.reaches != next {
            detail.extend(self.reaches.to_be_bytes());
        }
        detail
    }
}

/// What a group holds for a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Committed {
    /// It has no identity unless leftoff wrote it.
    pub checkpoint: Checkpoint,
    /// The id of the store that wrote it.
    pub store: Option<String>,
    /// Whether a mirror wrote the commit, only to show the lag. A mirror's commit has a `+` before
    /// its count of resets. The release with format 1 wrote no `+`, so its mirror commits are
    /// recognised only by the store that wrote them.
    pub is_mirror: bool,
}

impl Committed {
    pub fn read(entry: &OffsetEntry) -> Option<Self> {
        let mut checkpoint = Checkpoint::new(Position::Offset(entry.offset.try_into().ok()?));
        if entry.epoch >= 0 {
            checkpoint = checkpoint.with_detail(Epoch::after_record(entry.epoch));
        }
        Some(match Vec::from_iter(entry.metadata.splitn(4, ' '))[..] {
            ["leftoff", store, resets, identity] => {
                let checkpoint =
                    checkpoint.with_resets(resets.parse().unwrap_or(0)).with_identity(identity);
                Self { checkpoint, store: Some(store.into()), is_mirror: resets.starts_with('+') }
            }
            _ => Self { checkpoint, store: None, is_mirror: false },
        })
    }

    /// The commit for a checkpoint, unless its position is one that a group can't hold.
    pub fn write(
        partition: &Partition,
        checkpoint: &Checkpoint,
        store: &str,
        is_mirror: bool,
    ) -> Option<OffsetEntry> {
        let next = checkpoint.position().offset()?;
        let epoch = Epoch::of(checkpoint).filter(|epoch| epoch.reaches == next);
        let (resets, identity) = (checkpoint.resets(), checkpoint.identity().escape_ascii());
        Some(OffsetEntry {
            epoch: epoch.map_or(-1, |epoch| epoch.number),
            metadata: format!(
                "leftoff {store} {}{resets} {identity}",
                if is_mirror { "+" } else { "" }
            ),
            ..OffsetEntry::new(partition, next.try_into().ok()?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_has_one_name() {
        let parse = |name: &str| Partition::of(&name.into()).map(|found| found.to_string());
        assert_eq!(parse("orders:12").as_deref(), Some("orders:12"));
        for name in ["orders", "orders:", "orders:-1", "orders:+1", "orders:01", "orders:x"] {
            assert_eq!(parse(name), None, "{name}");
        }
    }

    #[test]
    fn a_broker_that_gains_topic_ids_has_replaced_nothing() {
        assert_eq!(replacement(b"c/", "c/t"), None);
        assert_eq!(replacement(b"", "c/t"), None);
        assert_eq!(replacement(b"c/s", "c/t").unwrap(), "the topic's id was s and is t");
        assert_eq!(replacement(b"b/t", "c/t").unwrap(), "the cluster's id was b and is c");
        assert!(replacement(b"\xff", "c/t").is_some());
    }

    #[test]
    fn a_group_is_given_an_epoch_only_for_the_offset_that_it_reaches() {
        let partition = Partition { topic: "t".into(), number: 0 };
        let epoch = Epoch { number: 3, reaches: 10 };
        for (next, given) in [(10, Some(epoch)), (11, None)] {
            let checkpoint = Checkpoint::new(Position::Offset(next)).with_identity("c/t");
            let checkpoint = checkpoint.with_detail(epoch.detail(next));
            assert_eq!(Epoch::of(&checkpoint), Some(epoch));
            let entry = Committed::write(&partition, &checkpoint, "store", true).unwrap();
            let read = Committed::read(&entry).unwrap();
            assert_eq!(Epoch::of(&read.checkpoint), given);
            assert_eq!(read.checkpoint.identity(), b"c/t");
            assert_eq!(read.store.as_deref(), Some("store"));
        }
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let epoch = Epoch { number: 3, reaches: 10 };
        assert_eq!(epoch.detail(10), [0, 0, 0, 3]);
        assert_eq!(epoch.detail(11), [0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0, 10]);
        let checkpoint = Checkpoint::new(Position::Offset(10)).with_identity("c/t").with_resets(2);
        for (is_mirror, stored) in [(true, "leftoff id +2 c/t"), (false, "leftoff id 2 c/t")] {
            let partition = Partition { topic: "t".into(), number: 0 };
            let entry = Committed::write(&partition, &checkpoint, "id", is_mirror).unwrap();
            let read = Committed::read(&entry).unwrap();
            assert_eq!(
                (&*entry.metadata, read.is_mirror, read.checkpoint.resets()),
                (stored, is_mirror, 2)
            );
        }
    }
}
