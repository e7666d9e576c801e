//! Reading ahead in a file that is not being written.
//!
//! redb's integrity check reads one page at a time, and nine reads in ten are sequential.

use std::io;

use super::DiskFile;

const WINDOW_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    window: Vec<u8>,
    window_start: u64,
    last_end: u64,
}

impl ReadAhead {
    /// As [`DiskFile::read_at`], for a range within the `file_bytes` of `file`.
    pub fn read_at(
        &mut self,
        file: &dyn DiskFile,
        file_bytes: u64,
        offset: u64,
        out: &mut [u8],
    ) -> io::Result<()> {
        let follows = std::mem::replace(&mut self.last_end, offset + out.len() as u64) == offset;
        if follows && self.held(offset, out.len()).is_none() {
            self.window_start = offset;
            self.window.resize(WINDOW_BYTES.min(file_bytes - offset) as usize, 0);
            // A bad sector in a page that nothing uses must not fail the read.
            if file.read_at(offset, &mut self.window).is_err() {
                self.window.clear();
            }
        }
        let Some(bytes) = self.held(offset, out.len()) else { return file.read_at(offset, out) };
        out.copy_from_slice(bytes);
        Ok(())
    }

    fn held(&self, offset: u64, bytes: usize) -> Option<&[u8]> {
        let skip = usize::try_from(offset.checked_sub(self.window_start)?).ok()?;
        self.window.get(skip..)?.get(..bytes)
    }
}
