//! The sinks under test, and reading what they have written.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::FOLDER;
use crate::Sink;
use crate::sim::SimDisk;
use crate::sink::Format;
use crate::sinks::{Compression, Dir, File};

pub(super) const FILE: &str = "/out/now";
const DIR: &str = "/out/dir";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Output {
    File,
    Dir { compression: Compression, size: u64 },
}

impl Output {
    pub fn sink(self, disk: &SimDisk, format: Format) -> Box<dyn Sink> {
        match self {
            Self::File => {
                let mut file = File::new(FILE).format(format);
                file.disk = Arc::new(disk.clone());
                Box::new(file)
            }
            Self::Dir { compression, size } => {
                let mut dir = Dir::new(DIR).format(format).compress(compression).size(size);
                dir.disk = Arc::new(disk.clone());
                Box::new(dir)
            }
        }
    }

    /// Its files, oldest first, hidden ones too.
    pub fn files(self, disk: &SimDisk) -> Vec<PathBuf> {
        disk.list(Path::new(if self == Self::File { FOLDER } else { DIR })).unwrap_or_default()
    }

    /// The text of the files that are not hidden.
    pub fn text(self, disk: &SimDisk) -> String {
        self.files(disk)
            .iter()
            .filter(|path| !is_hidden(path))
            .map(|path| text_of(disk, path))
            .collect()
    }
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b".")
}

pub(super) fn text_of(disk: &SimDisk, path: &Path) -> String {
    let (bytes, mut text) = (disk.image().read(path).unwrap(), Vec::new());
    let unpacked = match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut text),
        Some("zst") => zstd::Decoder::new(&bytes[..]).unwrap().read_to_end(&mut text),
        _ => bytes.as_slice().read_to_end(&mut text),
    };
    unpacked.unwrap_or_else(|cause| panic!("{} is not whole: {cause}", path.display()));
    String::from_utf8_lossy(&text).into_owned()
}
