//! One shard's position, and what each page means for it. No I/O.
//!
//! An iterator starts *at* the last record read, called the anchor. That gives the rest of an
//! aggregate, and if the anchor comes back then nothing after it was trimmed. Otherwise the
//! `ArrivalMark` decides whether unread records may have been trimmed.

use std::ops::RangeInclusive;

use super::aggregate::{self, Part};
use super::client::{Page, Record, Seek, Summary};
use super::mark::{self, ArrivalMark};
use crate::source::Chunk;
use crate::{Checkpoint, Position, Sequence};

/// Allows for a record that is stamped a little before it can be read.
const SLACK_MS: i64 = 60_000;
/// An idle shard's mark moves in steps of this, since each costs a commit.
const IDLE_STEP_MS: i64 = 600_000;
/// A pause between two pages that is too short to matter to trimming.
const NO_PAUSE_MS: i64 = 10_000;
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_RECORDS: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum PageVerdict {
    /// Nothing is missing before this page.
    Intact,
    /// The next page will tell.
    Undecided,
    /// Only a new iterator can tell. Drop the page.
    SeekAgain,
    /// Records may be gone. This is the earliest place left, unless the whole shard has expired.
    Expired(Option<Checkpoint>),
}

#[derive(Debug)]
pub(super) struct ShardCursor {
    position: Position,
    /// The record that the position is in or just after, and its first part that is still unread.
    anchor: Option<(Sequence, u64)>,
    pub mark: Option<ArrivalMark>,
    /// No page of this iterator has been found intact yet.
    is_new: bool,
    /// When the last page came, if it was intact and had nothing new.
    quiet_at_ms: Option<i64>,
}

impl ShardCursor {
    /// `None` if the position is not one of Kinesis's. `birth` is the mark that the shard's parents
    /// left, from before its first record.
    pub fn new(start: &Checkpoint, birth: Option<ArrivalMark>, stream: &Summary) -> Option<Self> {
        let (position, stored) = (start.position().clone(), ArrivalMark::decode(start.detail()));
        let (anchor, mark) = match &position {
            Position::Beginning => (None, stored.max(birth)),
            Position::Time(time) => {
                let since_ms = time.as_millisecond().max(stream.created_ms);
                (None, stored.or(Some(ArrivalMark::idle(since_ms, stream))))
            }
            Position::At(sequence) => {
                let (record, part) = parse(sequence)?;
                (Some((record, part.unwrap_or(0))), stored)
            }
            Position::After(sequence) => {
                let (record, part) = parse(sequence)?;
                (Some((record, part.unwrap_or(u64::MAX).saturating_add(1))), stored)
            }
            _ => return None,
        };
        Some(Self { position, anchor, mark, is_new: true, quiet_at_ms: None })
    }

    pub fn checkpoint(&self, stream: &Summary) -> Checkpoint {
        stream.checkpoint(self.position.clone(), self.mark)
    }

    /// Where a new iterator must start.
    pub fn seek(&mut self, now_ms: i64, stream: &Summary) -> Seek {
        (self.is_new, self.quiet_at_ms) = (true, None);
        match (&self.anchor, self.time_ms()) {
            (Some((record, _)), _) => Seek::Record(record.clone()),
            (None, Some(time_ms)) if time_ms > now_ms - stream.retention_ms => Seek::Time(time_ms),
            (None, _) => Seek::Oldest,
        }
    }

    fn time_ms(&self) -> Option<i64> {
        match self.position {
            Position::Time(time) => Some(time.as_millisecond()),
            _ => None,
        }
    }

    /// `is_closed` is whether the shard is known to take no more records.
    pub fn judge(&mut self, page: &Page, is_closed: bool, stream: &Summary) -> PageVerdict {
        let (now_ms, first) = (page.now_ms, page.records.first());
        let holds = |mark: ArrivalMark| mark.holds(now_ms, stream);
        let is_at_tip = page.is_at_tip && !is_closed && page.iterator.is_some();
        if !self.is_new {
            // An open iterator also skips trimmed records in silence, so one near the trim horizon
            // must be checked against the anchor again.
            let unbroken = self.quiet_at_ms.is_some_and(|at| now_ms - at < NO_PAUSE_MS);
            if !unbroken && !self.mark.is_some_and(holds) {
                return PageVerdict::SeekAgain;
            }
        } else if let Some(found) = first.filter(|first| self.is_anchor(first)) {
            self.mark = self.mark.max(Some(ArrivalMark::at_record(found.arrival_ms, stream)));
        } else if !match self.anchor {
            Some(_) => self.mark.is_some_and(|mark| mark.is_idle && holds(mark)),
            None => holds(*self.mark.get_or_insert(ArrivalMark::idle(now_ms, stream))),
        } {
            return match first {
                // The trim horizon keeps moving, so the mark allows a little more to be trimmed
                // before the next seek, as part of the same gap.
                Some(first) => PageVerdict::Expired(Some(stream.checkpoint(
                    Position::At(join(&first.sequence, 0)),
                    Some(ArrivalMark::idle(now_ms - stream.retention_ms + SLACK_MS, stream)),
                ))),
                None if page.iterator.is_none() => PageVerdict::Expired(None),
                None if is_at_tip => PageVerdict::Expired(Some(self.past_all(now_ms, stream))),
                None => PageVerdict::Undecided,
            };
        }
        (self.is_new, self.quiet_at_ms) = (false, Some(now_ms));
        let idle = ArrivalMark::idle(now_ms - SLACK_MS, stream);
        if is_at_tip && self.mark.is_none_or(|mark| mark.since_ms < idle.since_ms - IDLE_STEP_MS) {
            self.mark = Some(idle);
        }
        PageVerdict::Intact
    }

    fn is_anchor(&self, record: &Record) -> bool {
        self.anchor.as_ref().is_some_and(|(anchor, _)| record.sequence <= *anchor)
    }

    /// The checkpoint that goes on after a gap, in a shard that has no record left to point at.
    fn past_all(&self, now_ms: i64, stream: &Summary) -> Checkpoint {
        let position = match &self.anchor {
            Some((record, part)) => Position::At(join(record, part.saturating_add(1))),
            None => mark::position_at(now_ms - stream.retention_ms - SLACK_MS),
        };
        stream.checkpoint(position, Some(ArrivalMark::idle(now_ms - SLACK_MS, stream)))
    }

    /// The parts of an intact page that are still unread, each with its record and sub-index.
    pub fn unread<'a>(
        &self,
        page: &'a Page,
        hashes: RangeInclusive<u128>,
    ) -> impl Iterator<Item = Unread<'a>> + use<'a> {
        let (anchor, time_ms) = (self.anchor.clone(), self.time_ms().unwrap_or(i64::MIN));
        let records = page.records.iter().skip_while(move |record| record.arrival_ms < time_ms);
        let parts = records.flat_map(move |record| {
            let parts = aggregate::owned_parts(record.key.as_bytes(), &record.data, hashes.clone());
            parts.map(move |(index, part)| Unread { record, index, part })
        });
        parts.skip_while(move |unread| {
            let at = (&unread.record.sequence, unread.index);
            anchor.as_ref().is_some_and(|(record, part)| at < (record, *part))
        })
    }

    /// The checkpoint at the shard's first record, if the position names no record yet. Once that
    /// is stored, the record can't age out unnoticed.
    pub fn pin(&self, first: &Unread<'_>, stream: &Summary) -> Option<Checkpoint> {
        let position = Position::At(join(&first.record.sequence, first.index));
        let mark = ArrivalMark::at_record(first.record.arrival_ms, stream);
        self.anchor.is_none().then(|| stream.checkpoint(position, Some(mark)))
    }

    /// Takes one chunk's worth, and moves past it. An aggregate can unpack to many times its size.
    pub fn take<'a>(
        &mut self,
        unread: &mut impl Iterator<Item = Unread<'a>>,
        stream: &Summary,
    ) -> Chunk {
        let (mut chunk, mut last) = (Chunk::new(), None);
        while chunk.len_bytes() < CHUNK_BYTES && chunk.len() < CHUNK_RECORDS {
            let Some(Unread { record, index, part }) = unread.next() else { break };
            let mark = Some(ArrivalMark::at_record(record.arrival_ms, stream));
            if last.is_none() || self.mark != mark {
                self.mark = mark.inspect(|mark| chunk.detail(mark.encode().as_bytes()));
            }
            let sequence = join(&record.sequence, index);
            chunk
                .push(Position::At(sequence.clone()), Position::After(sequence), Some(part.value))
                .key(part.key)
                .timestamp_ms(record.arrival_ms);
            last = Some((record, index));
        }
        if let Some((record, index)) = last {
            self.position = Position::After(join(&record.sequence, index));
            self.anchor = Some((record.sequence.clone(), index + 1));
            self.quiet_at_ms = None;
        }
        chunk
    }
}

pub(super) struct Unread<'a> {
    pub record: &'a Record,
    index: u64,
    part: Part<'a>,
}

fn parse(sequence: &Sequence) -> Option<(Sequence, Option<u64>)> {
    let (record, part) = match sequence.as_str().split_once('.') {
        Some((record, part)) => (record, Some(part.parse().ok()?)),
        None => (sequence.as_str(), None),
    };
    (record.len() <= 129).then_some((record.parse().ok()?, part))
}

fn join(record: &Sequence, part: u64) -> Sequence {
    format!("{record}.{part}").parse().expect("at most 129 digits, a dot and a number")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;
    const DAY: Summary = Summary { created_ms: 0, retention_ms: 24 * HOUR };
    const WEEK: Summary = Summary { created_ms: 0, retention_ms: 168 * HOUR };

    fn cursor(position: &str, mark: Option<ArrivalMark>) -> ShardCursor {
        ShardCursor::new(&DAY.checkpoint(position.parse().unwrap(), mark), None, &DAY).unwrap()
    }

    /// Records as (sequence number, hour of arrival). An empty page is at the tip.
    fn page(hour: i64, records: &[(u64, i64)]) -> Page {
        let record = |&(number, hour): &(u64, i64)| Record {
            sequence: Sequence::new(number, []),
            arrival_ms: hour * HOUR,
            key: "key".into(),
            data: Vec::new(),
        };
        let (is_at_tip, iterator) = (records.is_empty(), Some(String::new()));
        Page {
            records: records.iter().map(record).collect(),
            iterator,
            names_children: false,
            behind_ms: 0,
            is_at_tip,
            now_ms: hour * HOUR,
        }
    }

    fn read(cursor: &mut ShardCursor, page: &Page) -> usize {
        assert_eq!(cursor.judge(page, false, &DAY), PageVerdict::Intact);
        cursor.take(&mut cursor.unread(page, 0..=u128::MAX), &DAY).len()
    }

    fn expires(mut cursor: ShardCursor, page: &Page, stream: &Summary) -> bool {
        matches!(cursor.judge(page, false, stream), PageVerdict::Expired(_))
    }

    #[test]
    fn a_missing_anchor_is_an_expiry_unless_the_shard_was_seen_idle_within_the_retention() {
        let later = page(40, &[(9, 39)]);
        let idle_at = |hour| cursor("after:5.0", Some(ArrivalMark::idle(hour * HOUR, &DAY)));
        assert!(!expires(idle_at(17), &later, &DAY));
        assert!(expires(idle_at(15), &later, &DAY));
        assert!(expires(cursor("after:5.0", None), &later, &DAY));
        assert!(expires(
            cursor("after:5.0", Some(ArrivalMark::at_record(30 * HOUR, &DAY))),
            &later,
            &DAY
        ));
    }

    #[test]
    fn the_shorter_of_the_old_and_the_new_retention_counts() {
        for (then, now) in [(&DAY, &WEEK), (&WEEK, &DAY)] {
            assert!(expires(
                cursor("beginning", Some(ArrivalMark::idle(0, then))),
                &page(30, &[]),
                now
            ));
        }
        assert!(!expires(
            cursor("beginning", Some(ArrivalMark::idle(0, &WEEK))),
            &page(30, &[]),
            &WEEK
        ));
    }

    #[test]
    fn an_empty_page_behind_the_tip_decides_nothing() {
        let mut cursor = cursor("after:5.0", None);
        let behind = Page { is_at_tip: false, ..page(20, &[]) };
        assert_eq!(cursor.judge(&behind, false, &DAY), PageVerdict::Undecided);
        assert_eq!(read(&mut cursor, &page(20, &[(5, 1), (6, 2)])), 1);
        assert_eq!(read(&mut cursor, &behind), 0);
        assert_eq!(cursor.mark, Some(ArrivalMark::at_record(2 * HOUR, &DAY)));
    }

    #[test]
    fn a_reader_at_the_trim_horizon_checks_its_anchor_for_each_page_and_still_moves_on() {
        let mut cursor = cursor("beginning", None);
        assert_eq!(read(&mut cursor, &page(30, &[(5, 1)])), 1);
        assert_eq!(cursor.judge(&page(30, &[(6, 2)]), false, &DAY), PageVerdict::SeekAgain);
        assert_eq!(cursor.seek(30 * HOUR, &DAY), Seek::Record(Sequence::new(5, [])));
        assert_eq!(read(&mut cursor, &page(30, &[(5, 1)])), 0);
        assert_eq!(read(&mut cursor, &page(30, &[(6, 2)])), 1);
    }

    #[test]
    fn a_child_whose_parent_ended_before_the_trim_horizon_has_expired() {
        for (hour, expired) in [(5, true), (7, false)] {
            let birth = Some(ArrivalMark::at_record(hour * HOUR, &DAY));
            let child = ShardCursor::new(&Position::Beginning.into(), birth, &DAY).unwrap();
            assert_eq!(expires(child, &page(30, &[(9, 29)]), &DAY), expired);
        }
    }
}
