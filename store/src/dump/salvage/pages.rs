//! Reads rows straight from the pages of a `state.redb` that redb refuses, in its file format 3.
//!
//! Each pointer carries the checksum of the page that it points to, so a walk from the root tells
//! the current rows from the old copies that linger in free pages, and bounds what is missing.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use crate::disk::DiskFile;
use crate::verify::check_row;

const PAGE_BYTES: u64 = 4096;
const REGION_BYTES: u64 = 1 << 32;
/// A page holds one large row, or many small ones.
const LARGEST_PAGE_BYTES: usize = 32 << 20;
const DEEPEST: usize = 64;
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

pub(super) type Row = (Vec<u8>, Vec<u8>);

/// The keys after `after`, and up to and including `up_to`. `None` is no bound.
#[derive(Clone, Default)]
pub(super) struct Gap {
    pub after: Option<Vec<u8>>,
    pub up_to: Option<Vec<u8>>,
}

impl Gap {
    pub fn holds(&self, key: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| key > after) && !self.is_below(key)
    }

    pub fn is_below(&self, key: &[u8]) -> bool {
        self.up_to.as_deref().is_some_and(|up_to| key > up_to)
    }
}

/// The rows under one root, and where rows may be missing. Both are in key order.
#[derive(Default)]
pub(super) struct Tree {
    pub rows: Vec<Row>,
    pub gaps: Vec<Gap>,
    /// The keys, as far as they can be read, of the rows that fail their checksums.
    pub bad_keys: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    page: u64,
    checksum: u128,
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn end_at(page: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(number(page, at)?) as usize)
}

fn entries(page: &[u8]) -> usize {
    number(page, 2).map_or(0, u16::from_le_bytes).into()
}

fn pointer(bytes: &[u8], page_at: usize, checksum_at: usize) -> Option<Pointer> {
    let (page, checksum) = (number(bytes, page_at)?, number(bytes, checksum_at)?);
    Some(Pointer { page: u64::from_le_bytes(page), checksum: u128::from_le_bytes(checksum) })
}

/// Item `index` of a page, whose items start at `first` and have their end offsets at `table`.
fn item(page: &[u8], table: usize, first: usize, index: usize) -> Option<&[u8]> {
    let start = index.checked_sub(1).map_or(Some(first), |last| end_at(page, table + 4 * last))?;
    page.get(start..end_at(page, table + 4 * index)?)
}

/// A leaf is a count, the ends of its keys and of its values, its keys, and its values.
fn leaf_row(page: &[u8], index: usize) -> (Option<&[u8]>, Option<&[u8]>) {
    let count = entries(page);
    let [key, value] = [index, count + index].map(|index| item(page, 4, 4 + 8 * count, index));
    (key, value)
}

fn good_row(page: &[u8], index: usize) -> Option<Row> {
    let (Some(key), Some(value)) = leaf_row(page, index) else { return None };
    check_row(key, value).ok().map(|()| (key.into(), value.into()))
}

/// Where the checksummed part of a page ends.
fn used_bytes(page: &[u8]) -> Option<usize> {
    let count = entries(page);
    match *page.first()? {
        BRANCH => end_at(page, 8 + 24 * (count + 1) + 4 * count.checked_sub(1)?),
        _ => end_at(page, 8 * count),
    }
}

/// The root of our table, if this leaf is redb's list of tables.
fn table_root(page: &[u8]) -> Option<Pointer> {
    match leaf_row(page, 0) {
        (Some(b"leftoff"), Some(definition)) => pointer(definition, 10, 18),
        _ => None,
    }
}

pub(super) struct Pages {
    pub file: Box<dyn DiskFile>,
    pub bytes: u64,
}

impl Pages {
    /// As much of the range as the file has. What the disk can't read comes as zeros.
    fn read(&self, Range { start, end }: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; end.min(self.bytes).saturating_sub(start) as usize];
        if self.file.read_at(start, &mut bytes).is_err() {
            bytes.fill(0);
        }
        bytes
    }

    /// The page, and whether it passes its checksum.
    fn follow(&self, Pointer { page, checksum }: Pointer) -> (Vec<u8>, bool) {
        let (order, region) = (page >> 59, (page >> 20) & 0xf_ffff);
        let (index, bytes) = (page & (0xf_ffff >> order), PAGE_BYTES << order);
        let start = PAGE_BYTES + region * REGION_BYTES + index * bytes;
        let page = self.read(start..start + bytes.min(LARGEST_PAGE_BYTES as u64));
        let used = used_bytes(&page).and_then(|end| page.get(..end));
        let is_sound = used.is_some_and(|used| xxh3_128(used) == checksum);
        (page, is_sound)
    }

    /// The root that the header's primary slot leads to.
    pub fn root(&self) -> Option<Pointer> {
        let header = self.read(0..PAGE_BYTES);
        let slot = header.get(64 + 128 * usize::from(header.get(9)? & 1)..)?;
        let (tables, is_sound) = self.follow(pointer(slot, 8, 16)?);
        table_root(&tables).filter(|_| is_sound)
    }

    /// Every page that looks like a leaf, in use or not.
    fn leaves(&self) -> impl Iterator<Item = Vec<u8>> {
        (PAGE_BYTES..self.bytes).step_by(PAGE_BYTES as usize).filter_map(|start| {
            let page = self.read(start..start + PAGE_BYTES);
            match used_bytes(&page).filter(|_| page.first() == Some(&LEAF))? {
                end if end > page.len() && end <= LARGEST_PAGE_BYTES => {
                    Some(self.read(start..start + end as u64))
                }
                _ => Some(page),
            }
        })
    }

    /// The root of every commit that has left a trace.
    pub fn all_roots(&self) -> impl Iterator<Item = Pointer> {
        self.leaves().filter_map(|page| table_root(&page))
    }

    /// The good rows of every leaf, in use or not.
    pub fn all_rows(&self) -> impl Iterator<Item = Vec<Row>> {
        self.leaves().map(|page| {
            let count = entries(&page).min(page.len() / 8);
            (0..count).filter_map(|index| good_row(&page, index)).collect()
        })
    }

    /// Reads the rows under a root, or with `only` just the leaf that would hold that key.
    pub fn walk(&self, root: Pointer, only: Option<&[u8]>) -> Tree {
        let (mut tree, mut work) = (Tree::default(), vec![(root, Gap::default(), 0)]);
        // Bound the walk, in case damaged pointers form a loop: no tree has more pages than its
        // file.
        let mut pages_left = self.bytes / PAGE_BYTES + 1;
        while let Some((pointer, span, depth)) = work.pop() {
            if depth > DEEPEST || pages_left == 0 {
                tree.gaps.push(span);
                continue;
            }
            pages_left -= 1;
            match self.follow(pointer) {
                (page, true) if page[0] == BRANCH => {
                    let children =
                        (0..=entries(&page)).rev().filter_map(|n| child(&page, n, &span));
                    let wanted =
                        children.filter(|(_, span)| only.is_none_or(|key| span.holds(key)));
                    work.extend(wanted.map(|(pointer, span)| (pointer, span, depth + 1)));
                }
                (page, is_sound) => tree.add_leaf(&page, is_sound, span),
            }
        }
        tree
    }
}

/// A branch is a count of keys, its children's checksums and pages, and the keys between them.
fn child(page: &[u8], index: usize, span: &Gap) -> Option<(Pointer, Gap)> {
    let count = entries(page);
    let (pages, ends) = (8 + 16 * (count + 1), 8 + 24 * (count + 1));
    let key = |index| item(page, ends, ends + 4 * count, index).map(<[u8]>::to_vec);
    let after = if index == 0 { span.after.clone() } else { key(index - 1) };
    let up_to = if index == count { span.up_to.clone() } else { key(index) };
    Some((pointer(page, pages + 8 * index, 8 + 16 * index)?, Gap { after, up_to }))
}

impl Tree {
    fn add_leaf(&mut self, page: &[u8], is_sound: bool, span: Gap) {
        let count = entries(page).min(page.len() / 8);
        let rows = (0..count).map(|index| good_row(page, index).filter(|row| span.holds(&row.0)));
        let rows = Vec::from_iter(rows);
        // A page that fails its checksum though all its rows are good may be a stale page that was
        // never overwritten.
        let is_suspect = !is_sound && rows.iter().all(Option::is_some);
        if is_suspect || rows.iter().all(Option::is_none) {
            let key = leaf_row(page, 0).0.filter(|_| count == 1 && !is_suspect);
            self.bad_keys.extend(key.map(<[u8]>::to_vec));
            return self.gaps.push(span);
        }
        let (mut after, mut in_gap) = (span.after, false);
        for (index, row) in rows.into_iter().enumerate() {
            let Some(row) = row else {
                self.bad_keys.extend(leaf_row(page, index).0.map(<[u8]>::to_vec));
                in_gap = true;
                continue;
            };
            let before = after.replace(row.0.clone());
            if std::mem::take(&mut in_gap) {
                self.gaps.push(Gap { after: before, up_to: after.clone() });
            }
            self.rows.push(row);
        }
        self.gaps.extend(in_gap.then_some(Gap { after, up_to: span.up_to }));
    }
}
