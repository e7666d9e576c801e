//! A file whose writes wait in memory.
//!
//! redb writes as it opens, and repairs after a crash. Holding those writes back lets us check
//! the whole store before any byte of it changes, and read a crashed store on a read-only disk.

use std::io;

use parking_lot::{Mutex, RwLock};

use super::DiskFile;
use super::ahead::ReadAhead;

#[derive(Debug)]
pub(super) struct DeferredFile {
    file: Box<dyn DiskFile>,
    /// The calls held back, or `None` once released. redb writes only as it opens and closes while
    /// calls are held, so they take a few pages per GiB of store.
    held: RwLock<Option<HeldCalls>>,
}

#[derive(Debug)]
struct HeldCalls {
    stored_bytes: u64,
    bytes: u64,
    calls: Vec<Call>,
    ahead: Mutex<ReadAhead>,
}

#[derive(Debug)]
enum Call {
    Write(u64, Vec<u8>),
    SetSize(u64),
    Sync,
}

impl DeferredFile {
    pub fn new(file: Box<dyn DiskFile>) -> io::Result<Self> {
        let bytes = file.size()?;
        let held =
            HeldCalls { stored_bytes: bytes, bytes, calls: Vec::new(), ahead: Mutex::default() };
        Ok(Self { file, held: RwLock::new(Some(held)) })
    }

    /// Makes the held calls in their order, syncs included, and passes later ones straight on.
    /// After a failure it goes on holding, so nothing more reaches the disk.
    pub fn release(&self) -> io::Result<()> {
        let mut held = self.held.write();
        for call in held.iter().flat_map(|held| &held.calls) {
            match call {
                Call::Write(offset, data) => self.file.write_at(*offset, data)?,
                Call::SetSize(bytes) => self.file.set_size(*bytes)?,
                Call::Sync => self.file.sync()?,
            }
        }
        *held = None;
        Ok(())
    }

    /// Keeps the call if writes are being held.
    fn hold(&self, call: impl FnOnce(&mut u64) -> Call) -> bool {
        let mut held = self.held.write();
        held.as_mut().map(|held| held.calls.push(call(&mut held.bytes))).is_some()
    }
}

impl DiskFile for DeferredFile {
    fn size(&self) -> io::Result<u64> {
        self.held.read().as_ref().map_or_else(|| self.file.size(), |held| Ok(held.bytes))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let held = self.held.read();
        let Some(held) = held.as_ref() else { return self.file.read_at(offset, out) };
        let end = offset.saturating_add(out.len() as u64);
        if end > held.bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let index = |at: u64| (at.clamp(offset, end) - offset) as usize;
        let (stored, added) = out.split_at_mut(index(held.stored_bytes));
        if !stored.is_empty() {
            held.ahead.lock().read_at(&*self.file, held.stored_bytes, offset, stored)?;
        }
        added.fill(0);
        for call in &held.calls {
            match call {
                Call::Write(at, data) => {
                    let part = &mut out[index(*at)..index(at + data.len() as u64)];
                    if !part.is_empty() {
                        let skip = offset.saturating_sub(*at) as usize;
                        part.copy_from_slice(&data[skip..skip + part.len()]);
                    }
                }
                Call::SetSize(bytes) => out[index(*bytes)..].fill(0),
                Call::Sync => {}
            }
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let held = self.hold(|bytes| {
            *bytes = (*bytes).max(offset + data.len() as u64);
            Call::Write(offset, data.to_vec())
        });
        if held { Ok(()) } else { self.file.write_at(offset, data) }
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let held = self.hold(|bytes| {
            *bytes = size;
            Call::SetSize(size)
        });
        if held { Ok(()) } else { self.file.set_size(size) }
    }

    fn sync(&self) -> io::Result<()> {
        if self.hold(|_| Call::Sync) { Ok(()) } else { self.file.sync() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{Access, Disk, VolatileDisk};

    #[test]
    fn a_held_write_past_the_end_grows_the_file_only_as_seen_through_it() {
        let disk = VolatileDisk::default();
        let open = |access| disk.open("file".as_ref(), access).unwrap();
        let deferred = DeferredFile::new(open(Access::Create)).unwrap();
        deferred.write_at(10, b"abc").unwrap();
        assert_eq!((deferred.size().unwrap(), open(Access::Read).size().unwrap()), (13, 0));
        deferred.release().unwrap();
        assert_eq!(open(Access::Read).size().unwrap(), 13);
    }
}
