//! Getting what is still good out of a damaged store, without changing it.
//!
//! Rows come from three places, the surest first: the pages that `state.redb`'s root still leads
//! to, the journal's frames since the last fold, and, only where those leave a gap, old copies in
//! free pages and in the frames of earlier passes.

mod copies;
mod pages;

use std::collections::{BTreeMap, BTreeSet};

use self::copies::Copy;
use self::pages::{Gap, Pages, Row, Tree};
use crate::disk::codec::{self, Meta};
use crate::disk::files::{Directory, JOURNAL, STATE};
use crate::disk::frame::{self, RowUpdate};
use crate::disk::journal::{self, Journal, LooseFrame};
use crate::disk::{Access, FORMAT, NoRows, Page, Rows, RowsMut, keys};
use crate::engine::Unfolded;
use crate::model::SplitRow;
use crate::verify::{Findings, check_row};
use crate::{Error, ErrorKind, Next, Position, Result, Snapshot};

/// What [`Admin::salvage`](crate::Admin::salvage) got out of a store. It is held in memory.
#[derive(Debug)]
pub struct Salvage {
    snapshot: Snapshot,
    losses: Findings,
}

impl Salvage {
    /// The rows that were saved. [Dump](Snapshot::dump) them, and restore that into a new store.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// What is lost or uncertain, for a person to read. Past 1,000, the last line counts the rest.
    pub fn losses(&self) -> Vec<String> {
        self.losses.lines()
    }

    /// Takes the good rows of a store that its holder still serves.
    pub(crate) fn of_rows(rows: &dyn Rows) -> Result<Self> {
        let mut saved = Saved::default();
        for row in rows.walk(Vec::new()) {
            let Some((key, value)) = saved.losses.catch(row)? else { break };
            if saved.losses.catch(check_row(&key, &value))?.is_some() {
                saved.set(key, Some(value))?;
            }
        }
        saved.finish()
    }

    pub(crate) fn of_files(directory: &Directory) -> Result<Self> {
        let mut saved = Saved::default();
        let image = directory.file(JOURNAL, Access::Read).and_then(|file| Journal::load(&*file));
        let image = saved.note(image)?;
        let id = image.as_ref().map(|image| saved.note(journal::check_header(image)));
        let (id, mut image) = (id.transpose()?.flatten(), image.unwrap_or_default());
        let pages = directory.file(STATE, Access::Read).and_then(|file| {
            let bytes = file.size().map_err(|cause| Error::io("can't read state.redb", cause))?;
            Ok(Pages { file, bytes })
        });
        let pages = saved.note(pages)?;
        let meta = saved.read_state(pages.as_ref(), journal::first_pass(&image))?;
        match meta {
            Some(Meta { format, .. }) if format > FORMAT => {
                return Err(Error::newer("the store", format, FORMAT));
            }
            Some(meta) if id.is_some_and(|id| id != meta.id) => {
                saved.losses.add("the journal is another store's, and was left out");
                image.clear();
            }
            _ => {}
        }
        let is_blank = id.is_none() && journal::is_unused(&image);
        if meta.is_some() && (image.is_empty() || is_blank) {
            saved.losses.add("any commit since the last fold is lost: splits may be behind");
        }
        saved.read_journal(&image, meta)?;
        saved.finish()
    }
}

#[derive(Default)]
struct Saved {
    rows: Unfolded,
    /// Where `state.redb` may have had rows that could not be read. In key order.
    gaps: Vec<Gap>,
    /// The keys whose saved row may be out of date, each with the row's journal pass if known.
    old: BTreeMap<Vec<u8>, Option<u64>>,
    /// Splits whose row is lost, and that are known only from an advance in the journal.
    bare: BTreeSet<Vec<u8>>,
    bad_keys: Vec<Vec<u8>>,
    losses: Findings,
}

impl Rows for Saved {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rows.get(&NoRows, key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.rows.page(&NoRows, prefix, from)
    }
}

impl RowsMut for Saved {
    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        self.rows.0.insert(key, value);
        Ok(())
    }
}

fn meta_in(rows: &[Row]) -> Option<Meta> {
    let (key, value) = rows.iter().find(|(key, _)| key == keys::META)?;
    codec::decode(key, value).ok()
}

impl Saved {
    /// Notes a file that is damaged or unreadable, and goes on without it.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Io => {
                self.losses.add(error.summary());
                Ok(None)
            }
            result => self.losses.catch(result),
        }
    }

    /// Whether the key is in an unreadable range of `state.redb`, and no current row is saved for
    /// it.
    fn is_in_doubt(&self, key: &[u8]) -> bool {
        let gap = self.gaps.get(self.gaps.partition_point(|gap| gap.is_below(key)));
        gap.is_some_and(|gap| gap.holds(key))
            && (self.old.contains_key(key) || !self.rows.0.contains_key(key))
    }

    /// Saves the readable rows of `state.redb`, and returns the newest fold's `Meta` that it finds.
    fn read_state(&mut self, pages: Option<&Pages>, pass: Option<u64>) -> Result<Option<Meta>> {
        let everything = || Tree { gaps: vec![Gap::default()], ..Tree::default() };
        let Some(pages) = pages else {
            self.gaps = everything().gaps;
            return Ok(None);
        };
        // Each redb commit starts a journal pass, so the latest root is the one whose `Meta` has
        // reached the journal's pass.
        let is_last =
            |root: &_| Some(meta_in(&pages.walk(*root, Some(keys::META)).rows)?.pass >= pass?);
        let root = match pages.root() {
            Some(root) if is_last(&root) != Some(false) => Some(root),
            root => pages.all_roots().find(|root| is_last(root) == Some(true)).or(root),
        };
        let tree = root.map_or_else(everything, |root| pages.walk(root, None));
        let mut meta = meta_in(&tree.rows);
        self.rows.0.extend(tree.rows.into_iter().map(|(key, value)| (key, Some(value))));
        (self.gaps, self.bad_keys) = (tree.gaps, tree.bad_keys);
        if self.gaps.is_empty() {
            return Ok(meta);
        }
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for rows in pages.all_rows() {
            let pass = meta_in(&rows).map(|meta| meta.pass);
            for (key, value) in rows.into_iter().filter(|(key, _)| self.is_in_doubt(key)) {
                copies.entry(key).or_default().push(Copy { value, pass });
            }
        }
        for (key, copies) in copies {
            match copies::choose(&key, copies) {
                Some(Copy { value, pass }) => {
                    self.old.insert(key.clone(), pass);
                    self.set(key, Some(value))?;
                }
                None => self.bad_keys.push(key),
            }
        }
        if meta.is_none() {
            meta = (self as &dyn Rows).read(keys::META)?;
        }
        Ok(meta)
    }

    fn read_journal(&mut self, image: &[u8], meta: Option<Meta>) -> Result<()> {
        let mut frames = journal::loose_frames(image);
        let first = journal::first_pass(image);
        let pass = first.or(frames.first().map(|frame| frame.pass)).max(meta.map(|meta| meta.pass));
        let Some(pass) = pass else { return Ok(()) };
        let fold = meta.filter(|_| !self.old.contains_key(keys::META));
        if fold.is_some_and(|fold| fold.pass < pass) {
            self.losses.add("state.redb is older than the journal: any split may be out of date");
        }
        frames.retain(|frame| frame.pass <= pass);
        frames.sort_by_key(|frame| (frame.pass, frame.sequence));
        let mut last = meta.filter(|meta| meta.pass == pass).map(|meta| meta.sequence);
        for frames in frames.chunk_by(|a, b| a.pass == b.pass) {
            let is_current = frames[0].pass == pass;
            let is_unfolded = is_current || fold.is_some_and(|fold| frames[0].pass >= fold.pass);
            let seed = seed_of(frames, meta);
            for frame in frames {
                let (is_good, number) = (seed == Some(frame.seed), frame.sequence);
                if is_current {
                    let missing =
                        last.map_or(0, |last| number.saturating_sub(last)).saturating_sub(1);
                    self.note_frames(number, missing, is_good);
                    last = Some(number);
                }
                if is_good || seed.is_none() {
                    self.replay(frame, is_good, is_unfolded)?;
                }
            }
        }
        Ok(())
    }

    fn note_frames(&mut self, number: u64, missing_before: u64, is_good: bool) {
        let what = match (missing_before, is_good) {
            (0, true) => return,
            (0, false) => format!("frame {number} of the journal can't be trusted"),
            (missing, true) => format!("the journal lacks {missing} frames before frame {number}"),
            (missing, false) => format!("the journal lacks {missing} frames and frame {number}"),
        };
        self.losses.add(format!("{what}: splits may be behind, or out of step with state"));
    }

    /// Applies a frame. From a frame that is not known to be good, takes only rows that pass their
    /// own checksums. From a frame that was already folded, takes only rows that `state.redb` has
    /// lost.
    fn replay(&mut self, frame: &LooseFrame<'_>, is_good: bool, is_unfolded: bool) -> Result<()> {
        let replayed = frame::replay(frame.payload, |time_ms, key, step| {
            let is_trusted = match step {
                RowUpdate::Set(Some(value)) => check_row(key, value).is_ok(),
                RowUpdate::Set(None) | RowUpdate::Advance(_) => is_good,
            };
            let stored = keys::parse_split(key).map(|_| (self as &dyn Rows).read::<SplitRow>(key));
            let stored = stored.transpose()?.flatten();
            let is_newer = || match (self.old.get(key), &stored) {
                (Some(Some(pass)), _) => frame.pass >= *pass,
                (Some(None), Some(row)) => time_ms >= row.marks.updated_ms,
                (Some(None), None) => false,
                (None, _) => true,
            };
            if !is_trusted || !(is_unfolded || (self.is_in_doubt(key) && is_newer())) {
                return Ok(());
            }
            let value = match step {
                RowUpdate::Set(value) => {
                    self.bare.remove(key);
                    value.map(<[u8]>::to_vec)
                }
                RowUpdate::Advance(next) => {
                    self.bare.extend(stored.is_none().then(|| key.to_vec()));
                    let mut row = stored.unwrap_or_else(|| SplitRow::root(None));
                    // Only an active split is advanced, whatever an old copy says.
                    (row.status, row.marks.settled) = (crate::Status::Active, true);
                    row.advance(Next::from(next).over(row.checkpoint.as_ref()), time_ms);
                    Some(codec::encode(key, &row))
                }
            };
            match is_unfolded && is_good {
                true => drop(self.old.remove(key)),
                false => drop(self.old.insert(key.to_vec(), Some(frame.pass))),
            }
            self.set(key.to_vec(), value)
        });
        self.losses.catch(replayed).map(drop)
    }

    /// Fills the holes that would make a restore refuse the rows, and says what is missing.
    fn finish(mut self) -> Result<Salvage> {
        let (mut sources, mut orphaned) = (BTreeSet::new(), BTreeSet::new());
        for (key, value) in &self.rows.0 {
            let Some(value) = value else { continue };
            // A forgotten source leaves its count of dropped splits. That row alone must not bring
            // the source back.
            let source = keys::source_of(key).filter(|_| key.first() != Some(&keys::DROPPED));
            sources.extend(source.map(str::to_owned));
            let indexed = keys::parse_child(key).map(|(source, _, child)| (source, child));
            let indexed = indexed.or(keys::parse_tombstone(key));
            self.bad_keys.extend(indexed.map(|(source, id)| keys::split(source, id)));
            if let Some((source, _)) = keys::parse_split(key) {
                let row: SplitRow = codec::decode(key, value)?;
                let parents = row.parents.iter().filter(|_| row.checkpoint.is_none());
                let parents = parents.filter(|_| !row.marks.settled);
                orphaned.extend(parents.map(|parent| keys::split(source, parent)));
            }
        }
        self.list_losses();
        self.drop_doubtful_acks()?;
        for key in orphaned {
            if self.get(&key)?.is_none() {
                self.losses.add(format!("{} is lost, and was put at its beginning", name(&key)));
                let row = SplitRow::root(Some(Position::Beginning.into()));
                (&mut self as &mut dyn RowsMut).put(key, &row)?;
            }
        }
        // If rows were lost, mark every source as started: applying a start policy of "latest"
        // again would skip a lost split's unread records.
        let lost_rows = !self.gaps.is_empty();
        for source in sources {
            (&mut self as &mut dyn RowsMut).update_source(&source, |s| s.started |= lost_rows)?;
        }
        let losses = std::mem::take(&mut self.losses);
        Ok(Salvage { snapshot: Snapshot::new(self, ()), losses })
    }

    /// Drops the acked ranges of splits saved from old copies. A copy may be from before a reset,
    /// after which those records must be read again.
    fn drop_doubtful_acks(&mut self) -> Result<()> {
        let splits = self.old.keys().filter(|key| keys::parse_split(key).is_some());
        for key in Vec::from_iter(splits.cloned()) {
            let tables: &mut dyn RowsMut = self;
            if let Some(row) = tables.rows().read::<SplitRow>(&key)? {
                tables.put(key, &row.without_acked())?;
            }
        }
        Ok(())
    }

    fn list_losses(&mut self) {
        for Gap { after, up_to } in &self.gaps {
            let from = after.as_deref().map_or("its start".into(), name);
            let to = up_to.as_deref().map_or("its end".into(), name);
            self.losses.add(format!("state.redb may have lost rows between {from} and {to}"));
        }
        let is_wanted = |key: &&Vec<u8>| keys::source_of(key).is_some();
        for key in BTreeSet::from_iter(self.bad_keys.iter().filter(is_wanted)) {
            if !self.rows.0.contains_key(key) {
                self.losses.add(format!("{} is lost", name(key)));
            }
        }
        for key in &self.bare {
            let name = name(key);
            self.losses.add(format!("{name} has a position, but may lack lineage and identity"));
        }
        for key in self.old.keys().filter(is_wanted) {
            self.losses.add(format!("{} is from a copy that may be out of date", name(key)));
        }
    }
}

/// The checksum seed of a pass: from its salt if known, or else the one that most frames agree on.
fn seed_of(frames: &[LooseFrame<'_>], meta: Option<Meta>) -> Option<u32> {
    if let Some(meta) = meta.filter(|meta| meta.pass == frames[0].pass) {
        return Some(journal::seed(meta.salt));
    }
    let mut votes = BTreeMap::<u32, usize>::new();
    frames.iter().for_each(|frame| *votes.entry(frame.seed).or_default() += 1);
    votes.into_iter().filter(|(_, votes)| *votes > 1).max_by_key(|(_, votes)| *votes).map(|v| v.0)
}

/// A key, for a person.
fn name(key: &[u8]) -> String {
    let rest = String::from_utf8_lossy(key.get(1..key.len().min(300)).unwrap_or_default());
    let (source, own) = rest.split_once('\0').unwrap_or((&rest, ""));
    match key.first().copied() {
        Some(keys::SPLIT) => format!("the split {own:?} of {source:?}"),
        Some(keys::STATE) => format!("the state {own:?} of {source:?}"),
        Some(keys::SOURCE) => format!("the source {source:?}"),
        Some(keys::DROPPED) => format!("the count of the dropped splits of {source:?}"),
        Some(
            keys::HISTORY_CHANGE | keys::HISTORY_ENTRY | keys::HISTORY_QUEUE | keys::HISTORY_SPAN,
        ) => "a row of the history".into(),
        _ => format!("the row \"{}\"", key[..key.len().min(300)].escape_ascii()),
    }
}
