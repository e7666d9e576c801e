//! One simulated file: what reads see, what is durable, and the changes between the two.

use std::sync::Arc;

use fastrand::Rng;

const PAGE_BYTES: usize = 4096;
/// The most that a disk writes atomically.
const SECTOR_BYTES: usize = 512;

type Page = [u8; PAGE_BYTES];
static ZEROS: Page = [0; PAGE_BYTES];

/// Bytes in pages that copies share. A page that is absent holds zeros.
#[derive(Clone, Default)]
pub(super) struct Pages {
    pages: Vec<Option<Arc<Page>>>,
    pub bytes: usize,
}

/// Splits a range at the multiples of `unit`, as starts and lengths.
fn pieces(start: usize, bytes: usize, unit: usize) -> impl Iterator<Item = (usize, usize)> {
    let end = start + bytes;
    let next = move |at: usize| end.min((at / unit + 1) * unit);
    std::iter::successors(Some(start), move |at| Some(next(*at)))
        .take_while(move |at| *at < end)
        .map(move |at| (at, next(at) - at))
}

impl Pages {
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        for (at, bytes) in pieces(offset, out.len(), PAGE_BYTES) {
            let page = self.pages.get(at / PAGE_BYTES).and_then(Option::as_deref).unwrap_or(&ZEROS);
            out[at - offset..][..bytes].copy_from_slice(&page[at % PAGE_BYTES..][..bytes]);
        }
    }

    /// Writes within one page, leaving the length alone.
    fn write(&mut self, at: usize, data: &[u8]) -> &Arc<Page> {
        let index = at / PAGE_BYTES;
        self.pages.resize(self.pages.len().max(index + 1), None);
        let page = self.pages[index].get_or_insert_with(|| Arc::new(ZEROS));
        Arc::make_mut(page)[at % PAGE_BYTES..][..data.len()].copy_from_slice(data);
        page
    }

    fn cut(&mut self, bytes: usize) {
        self.pages.truncate(bytes.div_ceil(PAGE_BYTES));
        if let Some(Some(page)) = self.pages.get_mut(bytes / PAGE_BYTES) {
            Arc::make_mut(page)[bytes % PAGE_BYTES..].fill(0);
        }
        self.bytes = bytes;
    }

    /// Makes a change, asking `keep` for each sector of it.
    fn apply(&mut self, change: &Change, keep: &mut dyn FnMut() -> bool) {
        match change {
            Change::Write { at, bytes, page } => {
                for (at, _) in pieces(*at, *bytes, SECTOR_BYTES).filter(|_| keep()) {
                    let start = at - at % SECTOR_BYTES;
                    self.write(start, &page[start % PAGE_BYTES..][..SECTOR_BYTES]);
                }
            }
            Change::Grow(bytes) if keep() => self.bytes = *bytes,
            Change::Cut(bytes) if keep() => self.cut(*bytes),
            Change::Grow(_) | Change::Cut(_) => {}
        }
    }
}

#[derive(Clone)]
enum Change {
    /// A range within one page, and that page as the write left it.
    Write {
        at: usize,
        bytes: usize,
        page: Arc<Page>,
    },
    Grow(usize),
    Cut(usize),
}

#[derive(Clone, Default)]
pub(super) struct Content {
    pub cached: Pages,
    durable: Pages,
    unsynced: Vec<Change>,
    /// A failed sync has left data in the cache that no later sync will write.
    has_lost_writes: bool,
}

impl Content {
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        for (at, bytes) in pieces(offset, data.len(), PAGE_BYTES) {
            let page = self.cached.write(at, &data[at - offset..][..bytes]).clone();
            self.unsynced.push(Change::Write { at, bytes, page });
            self.set_size(self.cached.bytes.max(at + bytes));
        }
    }

    pub fn set_size(&mut self, bytes: usize) {
        if bytes != self.cached.bytes {
            let change = if bytes < self.cached.bytes { Change::Cut } else { Change::Grow }(bytes);
            self.cached.apply(&change, &mut || true);
            self.unsynced.push(change);
        }
    }

    pub fn sync(&mut self) {
        if self.has_lost_writes {
            self.unsynced.iter().for_each(|change| self.durable.apply(change, &mut || true));
        } else {
            self.durable = self.cached.clone();
        }
        self.unsynced.clear();
    }

    /// What Linux does when write-back fails: some sectors arrive, and all are marked clean.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        let mut keep = chooser(rng);
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write { .. } => self.durable.apply(&change, &mut keep),
                Change::Grow(_) | Change::Cut(_) => self.durable.apply(&change, &mut || true),
            }
        }
        self.has_lost_writes = true;
    }

    pub fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let mut pages = self.durable.clone();
        let mut keep = chooser(rng);
        self.unsynced.iter().for_each(|change| pages.apply(change, &mut keep));
        pages.cut(pages.bytes);
        Self { cached: pages.clone(), durable: pages, ..Self::default() }
    }
}

/// Picks a subset. A fair coin alone would hardly ever keep all, none, a prefix or whole pages.
pub(super) fn chooser(rng: &mut Rng) -> impl FnMut() -> bool + use<> {
    let mut rng = rng.fork();
    let mut keeping = rng.bool();
    let changes_per_256 = [0, 0, 2, 8, 32, 128][rng.usize(..6)];
    move || {
        keeping ^= rng.u8(..) < changes_per_256;
        keeping
    }
}
