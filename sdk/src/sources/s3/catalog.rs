//! From a listing and what the store knows, to splits. No I/O.
//!
//! The store has a split for each object and no cursor over keys, so an object that appears late is
//! read wherever its key sorts.

use std::collections::{HashMap, HashSet};

use super::mark::{ObjectMark, Version, is_end};
use super::wire::Object;
use crate::source::{Backlog, Known, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Remedy, Result, Split, SplitId, Status};

/// Until an object is read, only its key can warn that its size is not the length of its text.
const PACKED_SUFFIXES: [&str; 5] = [".gz", ".zst", ".zstd", ".xz", ".bz2"];

/// The objects of the last listing.
#[derive(Default)]
pub(super) struct Catalog(HashMap<SplitId, CatalogEntry>);

struct CatalogEntry {
    mark: ObjectMark,
    /// The length of its text, unless only unpacking it would tell.
    end: Option<u64>,
}

impl Catalog {
    pub fn new(objects: Vec<Object>, known: &Known) -> (Self, Vec<SplitInfo>) {
        let later_generations = later_generations(known);
        let (mut entries, mut splits) = (HashMap::with_capacity(objects.len()), Vec::new());
        // An empty object has no lines, and most stand for folders.
        for object in objects.iter().filter(|object| object.bytes > 0) {
            let generation = later_generations.get(&object.version).copied().unwrap_or(1);
            let mut id = object.version.split(generation);
            if known.get(&id).is_some_and(|split| has_come_back(split, object)) {
                id = object.version.split(generation.saturating_add(1));
            }
            let stored = known.get(&id);
            let entry = CatalogEntry::new(object, stored.and_then(Split::checkpoint));
            splits.push(match stored {
                Some(split) if split.checkpoint().is_some() => SplitInfo::new(split.id()),
                _ => SplitInfo::new(&id).starts_at(entry.mark.at(0)),
            });
            entries.insert(stored.map_or(id, |split| split.id().clone()), entry);
        }
        let keys = HashSet::<&str>::from_iter(objects.iter().map(|o| o.version.key.as_str()));
        let unfinished = known.iter().filter(|split| split.status() == Status::Active);
        for split in unfinished.filter(|split| !entries.contains_key(split.id())) {
            let info = SplitInfo::new(split.id());
            splits.push(match Version::of(split.id()) {
                _ if split.checkpoint().is_some_and(is_end) => info.gone(),
                // The object was overwritten. Keep its split listed for its reader to end, as only
                // a reader can give the notice.
                Some((version, _)) if keys.contains(version.key.as_str()) => info,
                _ => info.expired(),
            });
        }
        (Self(entries), splits)
    }

    pub fn has(&self, split: &str) -> bool {
        self.0.contains_key(split)
    }

    pub fn backlog(&self, split: &str, at: &Checkpoint) -> Backlog {
        let unread = self.0.get(split).filter(|_| !is_end(at));
        unread.map_or(Backlog::none(), |entry| Backlog::since_ms(entry.mark.modified_ms))
    }

    /// Finds `at` in each split. For a time, every line counts as written when its object was.
    pub fn locate(&self, splits: &[SplitId], at: &Target) -> Result<Vec<Option<Checkpoint>>> {
        let from_ms = match at {
            Target::Earliest | Target::FirstChange => i64::MIN,
            Target::Latest => i64::MAX,
            Target::Time(time) => time.as_millisecond(),
            Target::Group(_) | Target::Stored(_) => {
                return Err(Error::new(ErrorKind::Unsupported, "S3 has no consumer groups")
                    .with_hint("give earliest, latest, a time or a byte offset"));
            }
        };
        let locate = |CatalogEntry { mark, end }: &CatalogEntry| match end {
            _ if mark.modified_ms >= from_ms => mark.at(0),
            Some(end) => mark.end_at(*end),
            None => mark.end_by_time(),
        };
        Ok(splits.iter().map(|split| self.0.get(split).map(locate)).collect())
    }
}

impl CatalogEntry {
    fn new(object: &Object, stored: Option<&Checkpoint>) -> Self {
        let is_packed = PACKED_SUFFIXES.iter().any(|suffix| object.version.key.ends_with(suffix))
            || stored.and_then(ObjectMark::of).is_some_and(|mark| mark.is_packed);
        let read_to = stored.filter(|at| is_end(at)).and_then(|at| at.position().offset());
        let etag = object.version.etag.clone();
        let mark = ObjectMark { etag, modified_ms: object.modified_ms, is_packed };
        Self { mark, end: read_to.or((!is_packed).then_some(object.bytes)) }
    }
}

/// Refuses a prefix that leaves out a stored object, which would be taken for deleted.
pub(super) fn check_prefix(prefix: &str, known: &Known) -> Result<()> {
    let live = known.iter().filter(|split| split.status() != Status::Deleted);
    let keys = live.filter_map(|split| Some((split.id(), Version::of(split.id())?.0.key)));
    let outside = Vec::from_iter(keys.filter(|(_, key)| !key.starts_with(prefix)));
    match outside.first() {
        None => Ok(()),
        Some((_, key)) => Err(Error::invalid(format!("the prefix {prefix:?} leaves out {key:?}"))
            .with_hint("mend the URL")
            .with_remedy(Remedy::Delete {
                splits: outside.iter().map(|(id, _)| (*id).clone()).collect(),
            })),
    }
}

/// The last generation of each version that has had several. `gc` may have dropped the earlier ones.
fn later_generations(known: &Known) -> HashMap<Version, u64> {
    let mut generations = HashMap::new();
    let suffixed = known.iter().filter(|split| split.id().contains('~'));
    for (version, generation) in suffixed.filter_map(|split| Version::of(split.id())) {
        let last = generations.entry(version).or_insert(generation);
        *last = generation.max(*last);
    }
    generations
}

/// Whether a deleted split's content has been written again. If the object's time is unchanged, the
/// object was never deleted: an operator deleted the split in order to skip it.
fn has_come_back(split: &Split, object: &Object) -> bool {
    let is_rewritten = |mark: ObjectMark| mark.modified_ms != object.modified_ms;
    split.status() == Status::Deleted
        && split.checkpoint().and_then(ObjectMark::of).is_some_and(is_rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Presence;
    use crate::{Commit, Position, Store, Timestamp};

    fn object(key: &str, etag: &str, modified_ms: i64) -> Object {
        Object { version: Version { key: key.into(), etag: etag.into() }, modified_ms, bytes: 10 }
    }

    fn mark() -> ObjectMark {
        ObjectMark { etag: "e".into(), modified_ms: 1, is_packed: false }
    }

    fn listed(objects: Vec<Object>, commit: Commit) -> Vec<(String, Presence)> {
        let dir = tempfile::tempdir().unwrap();
        let source = Store::open_or_create(dir.path().join("s")).unwrap().source("s").unwrap();
        source.commit(commit).unwrap();
        let (_, splits) = Catalog::new(objects, &Known::from_iter(source.splits().unwrap()));
        splits.into_iter().map(|info| (info.id.to_string(), info.presence)).collect()
    }

    #[test]
    fn a_missing_object_is_an_expiry_unless_it_was_read_to_its_end_or_overwritten() {
        let stored = Commit::new()
            .add("over@e", Some(mark().at(4)))
            .add("read@e", Some(mark().end_at(10)))
            .add("unread@e", Some(mark().at(0)));
        let expected = [
            ("over@f".into(), Presence::Present),
            ("over@e".into(), Presence::Present),
            ("read@e".into(), Presence::Gone),
            ("unread@e".into(), Presence::Expired),
        ];
        assert_eq!(listed(vec![object("over", "f", 2)], stored), expected);
    }

    #[test]
    fn the_same_content_is_a_new_split_only_if_it_was_seen_to_go_and_was_written_again() {
        for (stored, is_deleted, modified_ms, expected) in [
            ("k@e", false, 2, "k@e"),
            ("k@e", true, 1, "k@e"),
            ("k@e", true, 2, "k@e~2"),
            ("k@e~2", false, 1, "k@e~2"),
            ("k@e~2", true, 2, "k@e~3"),
        ] {
            let commit = Commit::new().add(stored, Some(mark().at(0)));
            let commit = if is_deleted { commit.delete([stored], "test") } else { commit };
            let splits = listed(vec![object("k", "e", modified_ms)], commit);
            assert_eq!(splits, [(expected.into(), Presence::Present)]);
        }
    }

    #[test]
    fn a_time_passes_over_whole_objects_and_a_packed_size_is_never_an_offset() {
        let objects = vec![object("a", "e", 1), object("b.gz", "e", 1), object("c", "e", 5)];
        let (catalog, _) = Catalog::new(objects, &Known::default());
        let time = |ms| Timestamp::from_millisecond(ms).unwrap();
        let ids = ["a@e", "b.gz@e", "c@e"].map(SplitId::from);
        let found = catalog.locate(&ids, &Target::Time(time(5))).unwrap();
        let found = found.iter().flatten().map(|at| (at.position().clone(), is_end(at)));
        let expected = [
            (Position::Offset(10), true),
            (Position::Time(time(2)), true),
            (Position::Offset(0), false),
        ];
        assert_eq!(Vec::from_iter(found), expected);
        for key in ["b.zst", "b.xz", "b.bz2"] {
            assert_eq!(CatalogEntry::new(&object(key, "e", 1), None).end, None);
        }
    }
}
