//! Joining lines into records: the pieces of a container's line, and the lines of a stack trace. No
//! I/O or clock.
//!
//! A split's position is the start of its first unfinished record, so a restart reads that again.
//! The checkpoint's `detail` says for each stream which of the lines after that were delivered.
//!
//! A record that a rotation cuts belongs to the split in which it ends. That split *claims* the first
//! part from the older file, whose position stays before that part until the record is committed.
//! If the older file is read again, it comes to the same place with the same part, and hands it over
//! again. `tracker/joining.rs` passes such parts from one split to the next.

mod container;
mod detail;
mod open;

use std::time::Duration;

use regex::bytes::Regex;

pub(super) use self::container::{Piece, STREAMS};
pub(super) use self::detail::{Claim, Kept};
pub(super) use self::open::Open;
use self::open::{Part, Spot};
use crate::source::Chunk;
use crate::{Error, Position, Record, Result};

const LONGEST_PATTERN_BYTES: usize = 4096;
/// How much of a record that is too long is passed over in search of its end.
const MOST_PASSED_BYTES: usize = 256 << 20;

/// How lines are joined.
#[derive(Clone, Debug)]
pub(super) struct Joining {
    /// A line that matches starts a record. With none, each line is one.
    pub starts: Option<Regex>,
    pub is_container: bool,
    /// How long a followed file's last record waits for another line.
    pub wait: Duration,
    pub most_bytes: usize,
}

impl Default for Joining {
    fn default() -> Self {
        Self {
            starts: None,
            is_container: false,
            wait: Duration::from_secs(2),
            most_bytes: usize::MAX,
        }
    }
}

impl Joining {
    pub fn is_like(&self, other: &Self) -> bool {
        let pattern = |how: &Self| how.starts.as_ref().map(|pattern| pattern.as_str().to_owned());
        (pattern(self), self.is_container) == (pattern(other), other.is_container)
    }

    pub fn is_on(&self) -> bool {
        self.starts.is_some() || self.is_container
    }

    fn streams(&self) -> usize {
        if self.is_container { STREAMS } else { 1 }
    }

    pub fn set_pattern(&mut self, pattern: &str) -> Result<()> {
        if !(1..=LONGEST_PATTERN_BYTES).contains(&pattern.len()) {
            return Err(Error::invalid(format!(
                "the pattern of the option `multiline` has 1 to {LONGEST_PATTERN_BYTES} bytes, not {}",
                pattern.len()
            )));
        }
        self.starts = Some(Regex::new(pattern).map_err(|cause| {
            // The regex error's last line gives the reason. The lines above it only quote the
            // pattern.
            let cause = cause.to_string();
            let why = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid(format!("the pattern of the option `multiline` is not valid: {why}"))
                .with_hint(r"it is a regular expression for a record's first line, such as ^\d{4}-")
        })?);
        Ok(())
    }

    pub fn piece<'a>(&self, line: Record<'a>) -> Piece<'a> {
        let text = line.value().unwrap_or_default();
        let (start, end) =
            (line.position().offset().unwrap_or(0), line.next_position().offset().unwrap_or(0));
        let plain = Piece::plain(text, start, end);
        if self.is_container { plain.of_container() } else { plain }
    }

    /// Whether a whole line starts a record.
    pub fn starts_record(&self, line: &[u8]) -> bool {
        self.starts.as_ref().is_none_or(|starts| starts.is_match(line))
    }
}

/// A record that is longer than the limit, and where reading would go on after it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct LongRecord {
    pub start: u64,
    pub end: u64,
}

/// A part of one stream that a later split has claimed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Loan<K> {
    pub claim: Claim,
    pub to: K,
    /// The later split has committed the record.
    pub is_settled: bool,
}

pub(super) struct Stream<K> {
    /// Its lines before this offset were dealt with before the feed started.
    pub done: u64,
    pub open: Open,
    pub loans: Vec<Loan<K>>,
    /// The lines that the stream claims from older files: as last sent, and as the store has them.
    pub claim: Option<Claim>,
    pub stored_claim: Option<Claim>,
    /// The claimed lines, kept until the store has their record, as the feed may start again.
    pub inherited: Open,
    /// `open` has yet to be set to `inherited`.
    pub must_adopt: bool,
}

impl<K> Default for Stream<K> {
    fn default() -> Self {
        let (done, open, loans, claim, stored_claim, inherited, must_adopt) = Default::default();
        Self { done, open, loans, claim, stored_claim, inherited, must_adopt }
    }
}

/// One split's joining. `K` names other splits.
pub(super) struct Joined<K> {
    pub generation: u64,
    pub streams: [Stream<K>; STREAMS],
    /// The offset after the last line that it was given.
    pub read: u64,
    /// The last position given out. No later position is lower.
    floor: u64,
    /// The split has had no line since its feed started.
    pub awaits_lines: bool,
    /// The split's last turn gave no lines, though its file seems to have some.
    pub is_dry: bool,
}

/// The records that one step has finished.
pub(super) struct Output {
    pub chunk: Chunk,
    /// The bytes of the file's own detail, and then those of the last record's.
    detail: Vec<u8>,
    mark_bytes: usize,
    kept: Option<Kept>,
}

impl Output {
    pub fn new(mark_detail: Vec<u8>, records: usize, bytes: usize) -> Self {
        let chunk = Chunk::with_capacity(records, bytes);
        Self { chunk, mark_bytes: mark_detail.len(), detail: mark_detail, kept: None }
    }

    /// What the checkpoint after its last record keeps.
    pub fn last_kept(&self) -> Option<&Kept> {
        self.kept.as_ref()
    }
}

impl<K: Copy> Joined<K> {
    pub fn new(generation: u64, offset: u64) -> Self {
        let (streams, floor) = Default::default();
        let mut joined =
            Self { generation, streams, read: offset, floor, awaits_lines: true, is_dry: false };
        joined.restart(offset, None);
        joined
    }

    /// Goes back to a checkpoint. The caller must then work out the loans again, and call
    /// [`Self::skip_settled`].
    pub fn restart(&mut self, offset: u64, kept: Option<&Kept>) {
        (self.read, self.floor, self.awaits_lines, self.is_dry) = (offset, offset, true, false);
        for (at, stream) in self.streams.iter_mut().enumerate() {
            let stored = kept.and_then(|kept| kept.claims[at]);
            stream.done = kept.map_or(0, |kept| kept.done[at]).max(offset);
            stream.claim = match (&stored, stream.claim.take()) {
                // Keep a claim that is not stored yet: the older file may be closed by now, so
                // `inherited` may be the only copy of its lines.
                (None, Some(claim)) if stream.done == 0 && !stream.inherited.is_empty() => {
                    Some(Claim { open_from: Some(claim.from), ..claim })
                }
                _ => stored,
            };
            let open_from = stream.claim.as_ref().and_then(|claim| claim.open_from);
            stream.inherited.keep_from(open_from);
            (stream.stored_claim, stream.open, stream.must_adopt) =
                (stored, Open::default(), open_from.is_some());
        }
    }

    /// Closes each claim whose record went on through this file, and was delivered by a later split.
    fn close_passed_claims(&mut self) {
        for stream in &mut self.streams {
            let Some(claim) = &mut stream.claim else { continue };
            let has_it =
                |loan: &Loan<K>| loan.is_settled && claim.open_from == Some(loan.claim.from);
            // A record that is already being read again must be read to its end, and is dropped
            // there.
            if stream.open.is_empty()
                && let Some(loan) = stream.loans.iter().find(|loan| has_it(loan))
            {
                (claim.open_from, stream.must_adopt) = (None, false);
                stream.done = stream.done.max(loan.claim.end);
            }
        }
    }

    /// Passes over what later splits have delivered, and returns where to read from.
    pub fn skip_settled(&mut self, how: &Joining) -> u64 {
        self.close_passed_claims();
        for stream in &mut self.streams {
            for Claim { start, end, from, .. } in
                stream.loans.iter().filter(|loan| loan.is_settled).map(|loan| loan.claim)
            {
                if from.generation == self.generation && (start..end).contains(&stream.done) {
                    stream.done = end;
                }
            }
        }
        self.read =
            self.streams[..how.streams()].iter().map(|stream| stream.done).fold(u64::MAX, u64::min);
        self.read
    }

    /// Takes in the checkpoint that the store has, and says whether that changes a claim.
    pub fn note_stored(&mut self, kept: Option<&Kept>) -> bool {
        let mut has_changed = false;
        for (at, stream) in self.streams.iter_mut().enumerate() {
            let stored = kept.and_then(|kept| kept.claims[at]);
            if stored.as_ref().is_some_and(|claim| claim.open_from.is_none()) {
                stream.inherited = Open::default();
            }
            has_changed |=
                std::mem::replace(&mut stream.stored_claim, stored) != stream.stored_claim;
        }
        has_changed
    }

    /// Starts each claimed record with its inherited lines. A claim whose lines could not all be read
    /// again is given up, which leaves them to the older split. Says whether any was.
    pub fn adopt(&mut self) -> bool {
        let mut has_given_up = false;
        for stream in self.streams.iter_mut().filter(|stream| stream.must_adopt) {
            let open_from = stream.claim.as_ref().and_then(|claim| claim.open_from);
            if stream.inherited.start() == open_from {
                stream.open = stream.inherited.clone();
            } else {
                (stream.claim, stream.inherited, has_given_up) = (None, Open::default(), true);
            }
            stream.must_adopt = false;
        }
        has_given_up
    }

    pub fn has_open(&self) -> bool {
        self.streams.iter().any(|stream| !stream.open.is_empty() || stream.must_adopt)
    }

    pub fn has_unsettled_loans(&self) -> bool {
        self.streams.iter().flat_map(|stream| &stream.loans).any(|loan| !loan.is_settled)
    }

    fn own_offset(&self, spot: Spot) -> u64 {
        if spot.generation == self.generation { spot.offset } else { 0 }
    }

    /// Where a stream would have to be read from after a restart.
    fn next_of(&self, stream: &Stream<K>) -> u64 {
        let loans =
            stream.loans.iter().filter(|loan| !loan.is_settled).map(|loan| loan.claim.start);
        let open = stream.open.start().map(|start| self.own_offset(start));
        let held = loans.chain(open).chain(stream.must_adopt.then_some(0));
        held.fold(self.read, u64::min).max(stream.done).max(self.floor)
    }

    /// The position, and the rest of what its checkpoint keeps.
    pub fn checkpoint(&mut self, how: &Joining) -> (u64, Kept) {
        self.close_passed_claims();
        let used = how.streams();
        let next: [u64; STREAMS] =
            std::array::from_fn(|at| self.next_of(&self.streams[at.min(used - 1)]));
        self.floor = next.into_iter().fold(u64::MAX, u64::min);
        // `done` is 0 for a stream at the position. Most records then have the same detail, which a
        // chunk holds once.
        let done = next.map(|next| if next == self.floor { 0 } else { next });
        (self.floor, Kept { done, claims: std::array::from_fn(|at| self.streams[at].claim) })
    }

    /// Takes the next line, unless it was dealt with before the feed started.
    pub fn take(
        &mut self,
        how: &Joining,
        piece: &Piece<'_>,
        now: Duration,
        out: &mut Output,
    ) -> Result<(), LongRecord> {
        let (at, spot) = (piece.stream, Spot { generation: self.generation, offset: piece.start });
        if piece.start < self.streams[at].done {
            self.read = piece.end;
            return Ok(());
        }
        // A claimed record starts here, so end the one before it. On the first reading a timeout
        // may have done that.
        if self.streams[at].loans.iter().any(|loan| loan.claim.from == spot) {
            self.end(how, at, out)?;
        }
        self.read = piece.end;
        let open = &mut self.streams[at].open;
        let finished = open.push(how, spot, piece, now);
        let overflow = open.passed_bytes() > MOST_PASSED_BYTES;
        finished.map_or(Ok(()), |part| self.emit(how, at, part, out))?;
        if overflow { self.end(how, at, out) } else { Ok(()) }
    }

    /// Gives up an unfinished record that has been read again as far as a later split's claim.
    /// Returns that split, the stream and the record.
    pub fn next_claimed(&mut self) -> Option<(K, usize, Open)> {
        self.streams.iter_mut().enumerate().find_map(|(at, stream)| {
            let is_due = |loan: &&Loan<K>| {
                self.read >= loan.claim.end && stream.open.start() == Some(loan.claim.from)
            };
            let to = stream.loans.iter().find(is_due)?.to;
            Some((to, at, std::mem::take(&mut stream.open)))
        })
    }

    /// Ends a stream's unfinished record as it is.
    pub fn end(
        &mut self,
        how: &Joining,
        stream: usize,
        out: &mut Output,
    ) -> Result<(), LongRecord> {
        while let Some(part) = self.streams[stream].open.end(how) {
            self.emit(how, stream, part, out)?;
        }
        Ok(())
    }

    fn emit(
        &mut self,
        how: &Joining,
        at: usize,
        part: Part,
        out: &mut Output,
    ) -> Result<(), LongRecord> {
        let (start, generation) = (self.own_offset(part.from), self.generation);
        let rest = self.streams[at].open.start();
        if part.is_too_long() {
            let end = rest.map_or(self.read, |rest| self.own_offset(rest));
            return Err(LongRecord { start, end: end.max(start + 1) });
        }
        if let Some(claim) = &mut self.streams[at].claim {
            claim.open_from = rest.filter(|rest| rest.generation != generation);
        }
        let (next, kept) = self.checkpoint(how);
        if out.kept.as_ref() != Some(&kept) {
            out.detail.truncate(out.mark_bytes);
            kept.encode(how, &mut out.detail);
            out.chunk.detail(&out.detail);
            out.kept = Some(kept);
        }
        let pushed =
            out.chunk.push(Position::Offset(start), Position::Offset(next), Some(&part.text));
        container::describe(pushed, at, part.time_ms);
        self.streams[at].open.reuse(part);
        Ok(())
    }

    /// Gives up a stream's unfinished record to a later split, with the claim for that split to
    /// keep.
    pub fn lend(&mut self, at: usize) -> Option<(Claim, Open)> {
        let from = self.streams[at].open.start()?;
        let (generation, start, end) = (self.generation, self.own_offset(from), self.read);
        let claim = Claim { generation, start, end, from, open_from: Some(from) };
        Some((claim, std::mem::take(&mut self.streams[at].open)))
    }

    /// Whether a stream can go on with an older file's record: it has delivered and claimed nothing.
    pub fn may_claim(&self, at: usize) -> bool {
        self.read == 0 && self.streams[at].done == 0 && self.streams[at].claim.is_none()
    }

    pub fn claim(&mut self, at: usize, (claim, open): (Claim, Open)) {
        let stream = &mut self.streams[at];
        (stream.claim, stream.inherited, stream.must_adopt) = (Some(claim), open, true);
    }

    /// Takes the claimed lines, which the older split has read again.
    pub fn inherit(&mut self, at: usize, mut open: Open) {
        let stream = &mut self.streams[at];
        if stream.must_adopt && stream.inherited.is_empty() {
            open.keep_from(stream.claim.and_then(|claim| claim.open_from));
            stream.inherited = open;
        }
    }
}
