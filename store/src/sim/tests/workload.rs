//! Random actions. Few names, so that they collide; some are bound to be refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::action::{Action, Backup, Leases, Name, Part, Ranges, Value};
use super::contents::Contents;
use crate::disk::codec::{self, Meta};
use crate::disk::frame::Payload;
use crate::disk::journal::{self, BLOCK_BYTES};
use crate::disk::keys;
use crate::{AckedRange, Checkpoint, Inherit, Position, Store};

const SOURCES: [Name; 2] = ["orders", "tablets"];
const SPLITS: [Name; 8] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"];
const KEYS: [Name; 4] = ["k0", "k1", "k2", "k3"];
/// The key of the state that is made to look like frames.
const FORGED: Name = "forged";

pub struct Workload<'a> {
    pub rng: &'a mut Rng,
    pub contents: &'a Contents,
    pub leases: &'a Leases,
    pub backup: Option<&'a Arc<Backup>>,
    pub meta: Meta,
}

pub fn meta(store: &Store) -> Meta {
    store.shared.read(crate::disk::files::read_meta).unwrap()
}

impl Workload<'_> {
    /// One action, or now and then several for one group.
    pub fn group(&mut self) -> Vec<Action> {
        if self.rng.u8(..10) > 0 {
            return vec![self.action()];
        }
        let size = self.rng.usize(2..5);
        std::iter::repeat_with(|| self.action()).filter(Action::queues).take(size).collect()
    }

    fn action(&mut self) -> Action {
        let source = SOURCES[usize::from(self.rng.u8(..4) == 0)];
        if let Some(backup) = self.backup.filter(|_| self.rng.u8(..20) == 0) {
            return Action::Restore { backup: backup.clone(), replace: self.rng.bool() };
        }
        match self.rng.u8(..100) {
            0..20 => Action::Acquire(source, self.split(source)),
            20..28 => {
                let splits = BTreeSet::from([self.split(source), self.split(source)]).into_iter();
                let targets = splits.map(|split| (split, self.checkpoint(0))).collect();
                let state = if self.rng.bool() { self.state() } else { Vec::new() };
                Action::Reset(source, targets, state)
            }
            28..33 => {
                let next_id = self.contents.get(keys::NEXT_HISTORY_ID).unwrap_or(1);
                Action::Undo(self.rng.u64(1..=next_id))
            }
            33 => Action::DeleteAll(source),
            34..36 => Action::Gc,
            36..42 => Action::Commit(source, vec![Part::State(FORGED, Some(self.forged(source)))]),
            42..44 => Action::Forget(source),
            _ => Action::Commit(source, self.parts(source)),
        }
    }

    /// Mostly a known split, which leaves names over for children.
    fn split(&mut self, source: Name) -> Name {
        let tries = [self.some(&SPLITS, 8), self.some(&SPLITS, 1)].concat();
        let is_known = |split: &Name| self.contents.split(source, split).is_some();
        tries.iter().copied().find(is_known).unwrap_or(tries[0])
    }

    /// From one to `most` different names.
    fn some(&mut self, names: &[Name], most: usize) -> Vec<Name> {
        let mut names = names.to_vec();
        self.rng.shuffle(&mut names);
        names.truncate(self.rng.usize(1..=most));
        names
    }

    fn parts(&mut self, source: Name) -> Vec<Part> {
        let leased = self.leases.keys().filter(|key| key.0 == source).map(|key| key.1);
        let leased = self.some(&Vec::from_iter(leased), 4);
        let mut parts = Vec::new();
        for split in &leased {
            let at = self.contents.split(source, split).and_then(|row| row.checkpoint);
            let stored = at.as_ref().and_then(|at| at.position().offset()).unwrap_or(0);
            if self.rng.u8(..3) == 0 {
                parts.push(Part::Acked(split, self.ranges()));
                if self.rng.bool() {
                    continue;
                }
            }
            parts.push(match (self.rng.u8(..20), at) {
                (3, Some(at)) => Part::Advance(split, at.with_resets(0)),
                (4, Some(at)) => Part::Gap(split, at.with_resets(0)),
                (0, _) => Part::Advance(split, self.checkpoint(0)),
                (1, _) => Part::Gap(split, self.checkpoint(stored)),
                (2, _) => Part::PossibleGap(split, self.checkpoint(stored)),
                _ => Part::Advance(split, self.checkpoint(stored)),
            });
        }
        if parts.is_empty() || self.rng.bool() {
            parts.extend(self.state());
        }
        self.rng.shuffle(&mut parts);
        parts.extend(match self.rng.u8(..20) {
            0..4 => Some(self.lineage(source)),
            4 => leased.first().map(|split| Part::Finish(split)),
            5 => Some(Part::Delete(self.split(source))),
            6 => Some(Part::Listing(self.some(&SPLITS, 8))),
            7 => Some(Part::Heartbeat),
            8 => Some(Part::Gone(self.split(source))),
            9 => Some(Part::KeepTombstones(self.rng.usize(..2))),
            _ => None,
        });
        parts
    }

    fn state(&mut self) -> Vec<Part> {
        let keys = self.some(&KEYS, 2).into_iter();
        let part = |key| match self.rng.u8(..16) {
            0 => Part::RemovePrefix(["", "k", key][self.rng.usize(..3)]),
            1..4 => Part::State(key, None),
            _ => Part::State(key, Some(self.value())),
        };
        keys.map(part).collect()
    }

    /// Mostly a few, and now and then enough for several blocks of the journal.
    fn ranges(&mut self) -> Ranges {
        let most = if self.rng.u8(..10) == 0 { 600 } else { 4 };
        let count = self.rng.usize(..most);
        let range = |_| {
            let (first, records) = (self.rng.u64(..100_000), self.rng.u64(1..100));
            let [first, next] = [first, first + records].map(Position::Offset);
            AckedRange::new(first, next, records, self.rng.u64(..))
        };
        Ranges((0..count).map(range).collect())
    }

    /// Mostly from known splits to new ones, since little else is allowed.
    fn lineage(&mut self, source: Name) -> Part {
        let (mut known, mut new): (Vec<_>, Vec<_>) =
            SPLITS.into_iter().partition(|split| self.contents.split(source, split).is_some());
        if known.is_empty() || new.is_empty() || self.rng.u8(..8) == 0 {
            (known, new) = (SPLITS.into(), SPLITS.into());
        }
        let inherit = if self.rng.bool() { Inherit::Continue } else { Inherit::Fresh };
        Part::Lineage(self.some(&known, 2), self.some(&new, 2), inherit)
    }

    fn checkpoint(&mut self, lowest: u64) -> Checkpoint {
        let next = Checkpoint::new(Position::Offset(lowest + self.rng.u64(..1000)));
        next.with_identity([self.rng.u8(..2)]).with_detail(&b"epoch"[..self.rng.usize(..5)])
    }

    /// Within a sector, over several sectors, over several blocks, or enough to grow `state.redb`.
    fn value(&mut self) -> Value {
        let most_bytes = match self.rng.u16(..1000) {
            0..600 => 60,
            600..850 => 2000,
            850..995 => 3 * BLOCK_BYTES,
            _ => 600_000,
        };
        let mut bytes = vec![0; self.rng.usize(..most_bytes)];
        self.rng.fill(&mut bytes);
        Value(bytes)
    }

    /// A value that leaves a frame of a later pass at the start of a block of the journal. It is
    /// right in all that can be known now, today's salt included.
    fn forged(&mut self, source: Name) -> Value {
        let key = keys::state(source, FORGED.as_bytes());
        let frame_of = |meta: &Meta, sequence, value: &Vec<u8>| {
            let (mut payload, mut frame) = (Payload::default(), Vec::new());
            payload.begin(crate::engine::now_ms(), usize::MAX);
            payload.set(&key, Some(&codec::encode(&key, value)));
            journal::encode_frame(&mut frame, meta, sequence, payload.fitting().unwrap());
            frame
        };
        let later = Meta { pass: self.meta.pass + self.rng.u64(1..3), ..self.meta };
        let forged = frame_of(&later, later.sequence + self.rng.u64(1..8), &b"never put".to_vec());
        let mut value = vec![0xAA; BLOCK_BYTES + 128];
        let carrier = frame_of(&self.meta, 0, &value);
        let start = carrier.windows(value.len()).rposition(|bytes| bytes == value).unwrap();
        value[BLOCK_BYTES - start..][..128].copy_from_slice(&forged[..128]);
        Value(value)
    }
}
