//! Which of the publication's tables have been copied, and what a change of them means. No I/O.
//!
//! The server sends a table's changes from when it is published, and never the rows that it had. It
//! sends nothing when one partition of a published root is emptied, attached or detached.
//!
//! The roster, which lists the copied tables, is kept in the checkpoint's identity, because the
//! detail is written again for each record. The format is the log's ids, a newline, and then for
//! each entry a state's letter, the relation's id, its stamp, and a table's file or a partition's
//! root, all big-endian.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use serde::Deserialize;

/// The most entries that fit in an identity. For a larger publication only a digest is kept.
const MOST_ENTRIES: usize = 5000;

/// A published table, or a partition that is published as its root.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Relation {
    pub id: u32,
    pub name: String,
    pub root: Option<u32>,
    /// A hash that changes when a table is published anew, or a partition is emptied or attached
    /// anew.
    pub stamp: u32,
    /// The file number of a table that is published with its schema or database, and otherwise 0.
    /// Such a table may be unlogged for a while, and a new file is the only trace of that.
    pub file: u32,
    /// It no longer has the file that it was made with.
    pub is_rewritten: bool,
    /// The transactions that last changed its row in the catalog, and that attached it.
    pub changed_by: u32,
    pub attached_by: Option<u32>,
    /// Set if the relation is new to the roster and may hold rows that the stream never sent: the
    /// transaction that wrote its oldest row, or 0 if that is unknown.
    #[serde(skip)]
    pub oldest_row: Option<u32>,
}

/// What the stream has shown, which can explain what a [`Look`] finds.
#[derive(Default)]
pub(super) struct Seen {
    /// The transaction of each table's last truncate event.
    pub truncated: BTreeMap<u32, u32>,
    /// Of each partition that the roster lacks: its name, and the first transaction that wrote to it.
    pub written: BTreeMap<u32, (String, u32)>,
}

impl Seen {
    fn has_truncate_of(&self, it: &Relation) -> bool {
        self.truncated.get(&it.root.unwrap_or(it.id)) == Some(&it.changed_by)
    }

    /// Whether the stream sent every row of a new partition. A first write by the transaction that
    /// attached it proves nothing: that transaction may have written rows before attaching, also
    /// under a later id.
    fn has_rows_of(&self, it: &Relation) -> bool {
        let Some(oldest) = it.oldest_row else { return true };
        self.written.get(&it.id).is_some_and(|(_, first)| {
            oldest > 2 && oldest.wrapping_sub(*first) as i32 >= 0 && Some(*first) != it.attached_by
        })
    }
}

/// The publication at one moment.
#[derive(Debug, Default)]
pub(super) struct Look {
    /// The look shows everything that was committed before this LSN.
    pub lsn: u64,
    pub relations: Vec<Relation>,
    /// The names of the roster's relations that are no longer published, unless they were dropped.
    pub unpublished: BTreeMap<u32, String>,
}

impl Look {
    pub fn get(&self, id: u32) -> Option<&Relation> {
        self.relations.binary_search_by_key(&id, |it| it.id).ok().map(|at| &self.relations[at])
    }

    fn digest(&self) -> Option<u32> {
        let all = self
            .relations
            .iter()
            .flat_map(|it| [it.id, it.stamp, it.file])
            .flat_map(u32::to_be_bytes);
        (self.relations.len() + self.unpublished.len() > MOST_ENTRIES)
            .then(|| xxhash_rust::xxh3::xxh3_64(&Vec::from_iter(all)) as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Whole,
    /// The copy that is under way includes it.
    Pending,
    /// As `Pending`, but the table was copied before, so it gets a truncate event first.
    PendingAgain,
    /// It was copied once, and has left the publication.
    Left,
    PartitionOf(u32),
    /// The roster's only entry if the publication is too large. Its stamp is a hash of all
    /// relations.
    Digest,
}

/// Each relation's state, stamp and file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Roster(BTreeMap<u32, (State, u32, u32)>);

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
            let mut file = bytes.try_get_u32().ok()?;
            let state = match letter {
                b'w' => State::Whole,
                b'p' => State::Pending,
                b'a' => State::PendingAgain,
                b'l' => State::Left,
                b'r' => State::PartitionOf(std::mem::take(&mut file)),
                b'd' => State::Digest,
                _ => return None,
            };
            roster.0.insert(id, (state, stamp, file));
        }
        Some(roster)
    }

    pub fn identity(&self, log: &str) -> Vec<u8> {
        let mut bytes = format!("{log}\n").into_bytes();
        for (id, (state, stamp, file)) in &self.0 {
            let (letter, root) = match *state {
                State::Whole => (b'w', None),
                State::Pending => (b'p', None),
                State::PendingAgain => (b'a', None),
                State::Left => (b'l', None),
                State::PartitionOf(root) => (b'r', Some(root)),
                State::Digest => (b'd', None),
            };
            bytes.put_u8(letter);
            [*id, *stamp, root.unwrap_or(*file)]
                .into_iter()
                .for_each(|number| bytes.put_u32(number));
        }
        bytes
    }

    /// A roster in which every table of `look` is yet to be copied.
    pub fn pending(look: &Look) -> Self {
        if let Some(digest) = look.digest() {
            return Self([(0, (State::Digest, digest, 0))].into());
        }
        let entry = |it: &Relation| {
            (it.id, (it.root.map_or(State::Pending, State::PartitionOf), it.stamp, it.file))
        };
        Self(look.relations.iter().map(entry).collect())
    }

    /// This roster once the pending copy has ended, or has been skipped.
    pub fn copied(self) -> Self {
        self.with_pending_as(State::Whole)
    }

    /// This roster once the pending copy can't go on. Its tables will get a truncate event and be
    /// copied again.
    pub fn abandoned(self) -> Self {
        self.with_pending_as(State::Left)
    }

    fn with_pending_as(mut self, then: State) -> Self {
        let states = self.0.values_mut().map(|(state, ..)| state);
        states
            .filter(|state| matches!(state, State::Pending | State::PendingAgain))
            .for_each(|state| *state = then);
        self
    }

    fn state(&self, id: u32) -> Option<State> {
        self.0.get(&id).or(self.0.get(&0)).map(|(state, ..)| *state)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// Whether the stream may have changes to the relation `id`.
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
            Some((State::Left | State::PartitionOf(_), ..)) => true,
            Some((_, stamp, _)) => *stamp != it.stamp,
            None => it.oldest_row.is_some(),
        };
        let tables = look.relations.iter().filter(|it| it.root.is_none());
        let joining = BTreeSet::from_iter(tables.filter(joins).map(|it| it.id));
        if self.is_digest(look) { BTreeSet::new() } else { joining }
    }

    /// Adds the [joining](Self::joining) tables to a copy that has yet to begin.
    pub fn admit(&mut self, look: &Look) {
        let joining = self.joining(look);
        self.0.retain(
            |_, (state, ..)| !matches!(state, State::PartitionOf(root) if joining.contains(root)),
        );
        for it in look.relations.iter().filter(|it| joining.contains(&it.root.unwrap_or(it.id))) {
            let state = match (it.root, self.state(it.id)) {
                (Some(root), _) => State::PartitionOf(root),
                (None, Some(State::Whole | State::Left | State::PendingAgain)) => {
                    State::PendingAgain
                }
                (None, _) => State::Pending,
            };
            self.0.insert(it.id, (state, it.stamp, it.file));
        }
    }

    /// The roster of a `look` in which no table joins, and how rows have come or gone with no event.
    pub fn after(&self, look: &Look, seen: &Seen) -> (Self, Vec<String>) {
        let (mut next, mut gaps) = (Self::pending(look).copied(), Vec::new());
        if self.is_digest(look) {
            let how = format!(
                "the publication's tables have changed, and of over {MOST_ENTRIES} none is copied"
            );
            gaps.extend((next != *self).then_some(how));
            return (next, gaps);
        }
        for it in &look.relations {
            let is_in_place = |state| it.root.is_none_or(|root| state == State::PartitionOf(root));
            let entry = self.0.get(&it.id).filter(|(state, ..)| is_in_place(*state));
            let has_new_file = match entry {
                Some((_, stamp, file)) => (*stamp, *file) != (it.stamp, it.file),
                None => it.root.is_some() && it.is_rewritten,
            };
            let how = match it.root {
                Some(_) if !seen.has_rows_of(it) => "may have been attached with rows in it",
                _ if !has_new_file || seen.has_truncate_of(it) => continue,
                Some(_) => "was emptied or rewritten",
                None => "was rewritten or unlogged for a while",
            };
            gaps.push(format!(
                "the {} {} {how}",
                it.root.map_or("table", |_| "partition"),
                it.name
            ));
        }
        let gone =
            seen.written.iter().filter(|(id, _)| look.get(**id).is_none() && !self.expects(**id));
        gaps.extend(gone.map(|(_, (name, _))| format!("the partition {name} has come and gone")));
        for (id, (state, ..)) in &self.0 {
            let root = if let State::PartitionOf(root) = state { Some(*root) } else { None };
            let table = root.and_then(|root| look.get(root));
            match (table, look.unpublished.get(id)) {
                (Some(_), _) if next.state(*id) == Some(*state) => {}
                (Some(Relation { name: table, .. }), Some(name)) => {
                    gaps.push(format!("the partition {name} has left {table}"))
                }
                (Some(Relation { name: table, .. }), None) => {
                    gaps.push(format!("the partition with the id {id} has left {table}"))
                }
                (None, Some(_)) if root.is_none() => drop(next.0.insert(*id, (State::Left, 0, 0))),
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
            ..Relation::default()
        };
        Look { relations: relations.into_iter().map(relation).collect(), ..Look::default() }
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let roster = Roster::pending(&look([(1, None, 2), (3, Some(1), 10)]));
        let stored = b"7/5\np\0\0\0\x01\0\0\0\x02\0\0\0\0r\0\0\0\x03\0\0\0\x0a\0\0\0\x01";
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
        let gaps = [6000, 6001].map(|count| larger.after(&of(count), &Seen::default()).1.len());
        assert_eq!(gaps, [0, 1]);
    }
}
