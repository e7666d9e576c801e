//! What a local output was filled from.
//!
//! A mistyped name or store would start the source afresh, and append all of it a second time. The
//! new store knows nothing of the old one, so the output itself carries the note: an extended
//! attribute for each source, or a hidden file beside it where its file system has no attributes.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::sink::Description;
use crate::source::Capabilities;
use crate::{Error, Result};

/// The buffer for reading a note, which is larger than any source name and store path.
const MOST_NOTE_BYTES: usize = 16 << 10;

pub(super) struct Origin {
    output: PathBuf,
    url: String,
    attribute: String,
}

#[derive(Serialize, Deserialize)]
struct Note {
    name: String,
    store: String,
}

impl Origin {
    pub fn of(source: &Capabilities, sink: &Description) -> Option<Self> {
        let ((output, part), url) = (sink.filled.clone()?, source.url()?.to_owned());
        let hash = xxh3_64(format!("{url}\0{part}").as_bytes());
        Some(Self { output, url, attribute: format!("user.leftoff.from.{hash:016x}") })
    }

    fn sidecar(&self) -> PathBuf {
        let name = self.output.file_name().unwrap_or_default().to_string_lossy();
        self.output.with_file_name(format!(".{name}.{}", self.attribute))
    }

    fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; MOST_NOTE_BYTES];
        match rustix::fs::getxattr(&self.output, &self.attribute, &mut bytes[..]) {
            Ok(length) => Some(bytes[..length].to_vec()),
            Err(_) => fs::read(self.sidecar()).ok(),
        }
    }

    pub fn note(&self, name: &str, store: &Path) {
        let note = Note { name: name.into(), store: store.to_string_lossy().into() };
        let bytes = serde_json::to_vec(&note).unwrap_or_default();
        if self.read().as_ref() == Some(&bytes) {
            return;
        }
        let set = rustix::fs::setxattr(&self.output, &self.attribute, &bytes, XattrFlags::empty());
        if set == Err(rustix::io::Errno::NOTSUP)
            && let Err(cause) = fs::write(self.sidecar(), bytes)
        {
            tracing::debug!("can't note what {} is filled from: {cause}", self.output.display());
        }
    }

    pub fn check_unfilled(&self) -> Result<()> {
        let has_content = match fs::read_dir(&self.output) {
            Ok(mut entries) => entries.next().is_some(),
            Err(_) => fs::metadata(&self.output).is_ok_and(|found| found.len() > 0),
        };
        let note = self.read().filter(|_| has_content);
        let Some(Note { name, store }) = note.and_then(|n| serde_json::from_slice(&n).ok()) else {
            return Ok(());
        };
        let (output, url) = (self.output.display(), &self.url);
        Err(Error::invalid(format!(
            "{output} already has the records of {url}, read as {name:?} with the store {store}"
        ))
        .with_hint(
            "go on with that name and store, or say where to begin with the option `start_at`, which \
             may append them again",
        ))
    }
}
