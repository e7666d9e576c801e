//! A read-only file whose reads fail once the store may have been opened for writing again.
//!
//! A store that can't recover is read through a second, read-only redb. The writer knows nothing of
//! that reader, and once it has recovered it reuses the reader's pages.

use std::io;
use std::sync::Weak;

use super::DiskFile;

#[derive(Debug)]
pub(super) struct ExpiringFile {
    pub file: Box<dyn DiskFile>,
    /// Its owner drops it before the file is next written, which makes later reads fail.
    pub unwritten: Weak<()>,
}

impl DiskFile for ExpiringFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let read = self.file.read_at(offset, out);
        // Check after the read, since a writer may have started during it.
        match self.unwritten.upgrade() {
            Some(_) => read,
            None => Err(io::Error::other("the store was reopened since this snapshot was taken")),
        }
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn set_size(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
