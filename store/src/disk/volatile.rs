//! One directory that lives in memory, for [`Store::in_memory`](crate::Store::in_memory).

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use super::{Access, Disk, DiskFile, Locked};

const PAGE_BYTES: usize = 4096;

/// A disk in memory. Only the store that made it can reach it, so locking always succeeds.
#[derive(Debug, Default)]
pub(crate) struct VolatileDisk {
    files: Mutex<HashMap<PathBuf, VolatileFile>>,
}

impl Disk for VolatileDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.files.lock().contains_key(path))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let mut files = self.files.lock();
        if access == Access::Create {
            files.insert(path.into(), VolatileFile::default());
        }
        Ok(Box::new(files.get(path).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn try_lock(&self, _: &Path, _: bool) -> io::Result<Locked> {
        Ok(Locked::Yes(Box::new(())))
    }
}

#[derive(Clone, Default)]
struct VolatileFile(Arc<Mutex<Content>>);

/// Sparse, because redb sizes its file far ahead of what it writes. An empty page is all zeros.
#[derive(Default)]
struct Content {
    bytes: usize,
    pages: Vec<Vec<u8>>,
}

impl Content {
    fn resize(&mut self, bytes: usize) {
        self.pages.resize_with(bytes.div_ceil(PAGE_BYTES), Vec::new);
        let cut = self.pages.get_mut(bytes / PAGE_BYTES);
        if let Some(tail) = cut.and_then(|page| page.get_mut(bytes % PAGE_BYTES..)) {
            tail.fill(0);
        }
        self.bytes = bytes;
    }
}

/// Where `length` bytes from `offset` start and end.
fn span(offset: u64, length: usize) -> io::Result<(usize, usize)> {
    let start = usize::try_from(offset).ok();
    let span = start.and_then(|start| Some((start, start.checked_add(length)?)));
    Ok(span.ok_or(io::ErrorKind::FileTooLarge)?)
}

impl DiskFile for VolatileFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().bytes as u64)
    }

    fn read_at(&self, offset: u64, mut out: &mut [u8]) -> io::Result<()> {
        let (content, (mut at, end)) = (self.0.lock(), span(offset, out.len())?);
        if end > content.bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while at < end {
            let (page, skip) = (&content.pages[at / PAGE_BYTES], at % PAGE_BYTES);
            let (part, rest) = out.split_at_mut((end - at).min(PAGE_BYTES - skip));
            let page = if page.is_empty() { &[0; PAGE_BYTES] } else { page.as_slice() };
            part.copy_from_slice(&page[skip..skip + part.len()]);
            (at, out) = (at + part.len(), rest);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, mut data: &[u8]) -> io::Result<()> {
        let (mut content, (mut at, end)) = (self.0.lock(), span(offset, data.len())?);
        if end > content.bytes {
            content.resize(end);
        }
        while at < end {
            let (page, skip) = (&mut content.pages[at / PAGE_BYTES], at % PAGE_BYTES);
            let (part, rest) = data.split_at((end - at).min(PAGE_BYTES - skip));
            if page.is_empty() {
                *page = vec![0; PAGE_BYTES];
            }
            page[skip..skip + part.len()].copy_from_slice(part);
            (at, data) = (at + part.len(), rest);
        }
        Ok(())
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.0.lock().resize(span(bytes, 0)?.0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for VolatileFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VolatileFile").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AckedRange, Commit, Position::Offset, Store};

    #[test]
    fn a_file_in_memory_agrees_with_a_vector() {
        let (file, mut model) = (VolatileFile::default(), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (at, length) = (rng.usize(..3 * PAGE_BYTES), rng.usize(1..2 * PAGE_BYTES));
            let mut bytes = vec![rng.u8(1..); length];
            match rng.u8(..3) {
                0 => {
                    file.set_size(at as u64).unwrap();
                    model.resize(at, 0);
                }
                1 => {
                    file.write_at(at as u64, &bytes).unwrap();
                    model.resize(model.len().max(at + length), 0);
                    model[at..at + length].copy_from_slice(&bytes);
                }
                _ => {
                    let read = file.read_at(at as u64, &mut bytes).ok().map(|()| &bytes[..]);
                    assert!(read == model.get(at..at + length));
                }
            }
            assert_eq!(file.size().unwrap(), model.len() as u64);
        }
    }

    #[test]
    fn a_store_in_memory_does_not_grow_with_its_commits() {
        let disk = Arc::new(VolatileDisk::default());
        let store = Store::options().create(true).disk(disk.clone(), 8).open("/s").unwrap();
        let source = store.source("s").unwrap();
        let pages_after = |offsets: std::ops::Range<u64>| {
            for next in offsets {
                let lease = source.acquire("0").unwrap();
                let range = AckedRange::new(Offset(next + 1), Offset(next + 2), 1, next);
                let commit = Commit::new().advance(&lease, Offset(next)).acked(&lease, vec![range]);
                source.commit(commit).unwrap();
            }
            let used = |file: &VolatileFile| {
                file.0.lock().pages.iter().filter(|page| !page.is_empty()).count()
            };
            disk.files.lock().values().map(used).sum::<usize>()
        };
        assert_eq!(pages_after(0..1000), pages_after(1000..5000));
    }
}
