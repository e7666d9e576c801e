//! Which of the publication's tables have been copied, and what a change of them means. No I/O.
//!
//! The server sends a table's changes from when it is published, and never the rows that it had. It
//! sends nothing when one partition of a published root is emptied, attached or detached.
//!
//! The roster is kept in the checkpoint's identity, which unlike its detail is not written again
//! for each record: the log's ids, a newline, and then each entry as a state's letter, the
//! relation's id, its stamp and for a partition its root's id, all big-endian.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use serde::Deserialize;

/// So many fit in an identity. Of more, only a digest is kept.
const MOST_ENTRIES: usize = 5000;

/// A published table, or a partition that is published as its root.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Relation {
    pub id: u32,
    pub name: String,
    pub root: Option<u32>,
    /// It changes when a table is published anew, or a partition is emptied or attached anew.
    pub stamp: u32,
    /// If it is new to the roster: whether it may hold rows that the stream never had.
    #[serde(skip)]
    pub brings_rows: bool,
}

/// The publication at one moment.
#[derive(Debug, Default)]
pub(super) struct Look {
    /// It shows all that was committed before this.
    pub lsn: u64,
    pub relations: Vec<Relation>,
    /// The names of the roster's other relations, unless they were dropped.
    pub unpublished: BTreeMap<u32, String>,
}

impl Look {
    fn digest(&self) -> Option<u32> {
        let all = self.relations.iter().flat_map(|it| [it.id, it.stamp]).flat_map(u32::to_be_bytes);
        (self.relations.len() + self.unpublished.len() > MOST_ENTRIES)
            .then(|| xxhash_rust::xxh3::xxh3_64(&Vec::from_iter(all)) as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Whole,
    /// The copy that is under way includes it.
    Pending,
    /// The same, and an earlier copy of it must be voided first.
    PendingAgain,
    /// It was copied once, and has left the publication.
    Left,
    PartitionOf(u32),
    /// The only entry, whose stamp stands for all relations.
    Digest,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Roster(BTreeMap<u32, (State, u32)>);

/// The part of an identity that names the cluster and the database.
pub(super) fn log_of(identity: &[u8]) -> &[u8] {
    identity.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

impl Roster {
    /// `None` if the identity has none, as before the first look.
    pub fn of(identity: &[u8]) -> Option<Self> {
        let (mut bytes, mut roster) =
            (identity.get(log_of(identity).len() + 1..)?, Self::default());
        while let Ok(letter) = bytes.try_get_u8() {
            let (id, stamp) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
            let state = match letter {
                b'w' => State::Whole,
                b'p' => State::Pending,
                b'a' => State::PendingAgain,
                b'l' => State::Left,
                b'r' => State::PartitionOf(bytes.try_get_u32().ok()?),
                b'd' => State::Digest,
                _ => return None,
            };
            roster.0.insert(id, (state, stamp));
        }
        Some(roster)
    }

    pub fn identity(&self, log: &str) -> Vec<u8> {
        let mut bytes = format!("{log}\n").into_bytes();
        for (id, (state, stamp)) in &self.0 {
            let (letter, root) = match *state {
                State::Whole => (b'w', None),
                State::Pending => (b'p', None),
                State::PendingAgain => (b'a', None),
                State::Left => (b'l', None),
                State::PartitionOf(root) => (b'r', Some(root)),
                State::Digest => (b'd', None),
            };
            bytes.put_u8(letter);
            [*id, *stamp].into_iter().chain(root).for_each(|number| bytes.put_u32(number));
        }
        bytes
    }

    /// Every table of `look` is yet to be copied.
    pub fn pending(look: &Look) -> Self {
        if let Some(digest) = look.digest() {
            return Self([(0, (State::Digest, digest))].into());
        }
        let entry =
            |it: &Relation| (it.id, (it.root.map_or(State::Pending, State::PartitionOf), it.stamp));
        Self(look.relations.iter().map(entry).collect())
    }

    /// The same once its copy has ended, or has been passed over.
    pub fn copied(mut self) -> Self {
        let pending = self
            .0
            .values_mut()
            .filter(|(state, _)| matches!(state, State::Pending | State::PendingAgain));
        pending.for_each(|(state, _)| *state = State::Whole);
        self
    }

    fn state(&self, id: u32) -> Option<State> {
        self.0.get(&id).or(self.0.get(&0)).map(|(state, _)| *state)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// Whether the stream may have changes to it.
    pub fn expects(&self, id: u32) -> bool {
        self.state(id).is_some_and(|state| state != State::Left)
    }

    pub fn is_pending(&self, id: u32) -> bool {
        matches!(self.state(id), Some(State::Pending | State::PendingAgain | State::Digest))
    }

    pub fn was_copied_before(&self, id: u32) -> bool {
        self.state(id) == Some(State::PendingAgain)
    }

    fn is_digest(&self, look: &Look) -> bool {
        self.0.contains_key(&0) || look.digest().is_some()
    }

    /// The tables that need a copy which is not under way.
    pub fn joining(&self, look: &Look) -> BTreeSet<u32> {
        let joins = |it: &&Relation| match self.0.get(&it.id) {
            Some((State::Left | State::PartitionOf(_), _)) => true,
            Some((_, stamp)) => *stamp != it.stamp,
            None => it.brings_rows,
        };
        let tables = look.relations.iter().filter(|it| it.root.is_none());
        let joining = BTreeSet::from_iter(tables.filter(joins).map(|it| it.id));
        if self.is_digest(look) { BTreeSet::new() } else { joining }
    }

    /// Adds the [joining](Self::joining) tables to a copy that has yet to begin.
    pub fn admit(&mut self, look: &Look) {
        let joining = self.joining(look);
        self.0.retain(
            |_, (state, _)| !matches!(state, State::PartitionOf(root) if joining.contains(root)),
        );
        for it in look.relations.iter().filter(|it| joining.contains(&it.root.unwrap_or(it.id))) {
            let state = match (it.root, self.state(it.id)) {
                (Some(root), _) => State::PartitionOf(root),
                (None, Some(State::Whole | State::Left | State::PendingAgain)) => {
                    State::PendingAgain
                }
                (None, _) => State::Pending,
            };
            self.0.insert(it.id, (state, it.stamp));
        }
    }

    /// The roster of a `look` in which no table joins, and how rows have come or gone with no event.
    /// The stream has had a truncate event for each of the roots that are `truncated`.
    pub fn after(&self, look: &Look, truncated: &BTreeSet<u32>) -> (Self, Vec<String>) {
        let (mut next, mut gaps) = (Self::pending(look).copied(), Vec::new());
        if self.is_digest(look) {
            let how = format!(
                "the publication's tables have changed, and of over {MOST_ENTRIES} none is copied"
            );
            gaps.extend((next != *self).then_some(how));
            return (next, gaps);
        }
        for Relation { id, name, root, stamp, brings_rows } in &look.relations {
            let Some(root) = *root else { continue };
            let how = match self.0.get(id).filter(|(state, _)| *state == State::PartitionOf(root)) {
                Some((_, was)) if was != stamp && !truncated.contains(&root) => {
                    "was emptied or rewritten"
                }
                None if *brings_rows => "was attached with rows in it",
                _ => continue,
            };
            gaps.push(format!("the partition {name} {how}"));
        }
        for (id, (state, _)) in &self.0 {
            let root = if let State::PartitionOf(root) = state { Some(*root) } else { None };
            let table = root.and_then(|root| look.relations.iter().find(|it| it.id == root));
            match (table, look.unpublished.get(id)) {
                (Some(_), _) if next.state(*id) == Some(*state) => {}
                (Some(Relation { name: table, .. }), Some(name)) => {
                    gaps.push(format!("the partition {name} has left {table}"))
                }
                (Some(Relation { name: table, .. }), None) => {
                    gaps.push(format!("the partition with the id {id} has left {table}"))
                }
                (None, Some(_)) if root.is_none() => drop(next.0.insert(*id, (State::Left, 0))),
                (None, _) => {}
            }
        }
        (next, gaps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(relations: impl IntoIterator<Item = (u32, Option<u32>, u32)>) -> Look {
        let relation = |(id, root, stamp)| Relation {
            id,
            name: format!("t{id}"),
            root,
            stamp,
            brings_rows: true,
        };
        Look { relations: relations.into_iter().map(relation).collect(), ..Look::default() }
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let roster = Roster::pending(&look([(1, None, 2), (3, Some(1), 10)]));
        let stored = b"7/5\np\0\0\0\x01\0\0\0\x02r\0\0\0\x03\0\0\0\x0a\0\0\0\x01";
        assert_eq!((&roster.identity("7/5")[..], log_of(stored)), (&stored[..], &b"7/5"[..]));
        assert_eq!((Roster::of(stored), Roster::of(b"7/5")), (Some(roster), None));
    }

    #[test]
    fn the_largest_roster_fits_and_a_change_of_a_larger_one_is_a_gap() {
        let of = |count| look((1..=count).map(|id| (id, Some(1), 0)));
        let largest = Roster::pending(&of(MOST_ENTRIES as u32));
        assert!(largest.identity(&"9".repeat(40)).len() <= crate::limits::OPAQUE_BYTES);
        let larger = Roster::pending(&of(6000));
        assert!(larger.is_pending(17) && larger.joining(&look([(1, None, 0)])).is_empty());
        let gaps = [6000, 6001].map(|count| larger.after(&of(count), &BTreeSet::new()).1.len());
        assert_eq!(gaps, [0, 1]);
    }
}
