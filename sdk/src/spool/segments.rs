//! A spool's files, and reading them by the numbers of their records.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::format::{HEADER_BYTES, Header, MAGIC, VERSION};
use crate::disk::{Disk, OpenFile};
use crate::source::Chunk;
use crate::{Commit, Error, ErrorKind, Result};

/// The folder in the store's directory that has a folder for each spool.
pub(crate) const FOLDER: &str = "spool";
pub(super) const END_KEY: &str = "end";
const EXTENSION: &str = ".segment";
/// How much is searched at once for the next frame after damage.
const SEARCH_BYTES: u64 = 64 << 10;

/// How far a spool is committed. It is in the state of the spool's own source, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct End {
    pub version: u32,
    pub id: u64,
    /// The number of the next record.
    pub next: u64,
    /// The last segment, by its first record, and how many of its bytes are committed.
    pub segment: u64,
    pub bytes: u64,
    /// The spool was drained, and the pipeline has since run without it.
    pub is_retired: bool,
}

impl End {
    pub fn new(next: u64) -> Self {
        let id = fastrand::u64(..);
        Self { version: VERSION, id, next, segment: next, bytes: 0, is_retired: false }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if let Ok(Versioned { version }) = serde_json::from_slice(bytes)
            && version > VERSION
        {
            let message =
                format!("the spool has format {version}, and this leftoff reads up to {VERSION}");
            return Err(Error::new(ErrorKind::NewerFormat, message).with_hint("upgrade leftoff"));
        }
        serde_json::from_slice(bytes).map_err(|cause| {
            Error::new(ErrorKind::Damaged, "the spool's state can't be read").with_cause(cause)
        })
    }

    pub fn to_commit(&self) -> Commit {
        Commit::new().put(END_KEY, serde_json::to_vec(self).unwrap_or_default())
    }
}

/// One spool's folder.
#[derive(Clone)]
pub(super) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub id: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    /// The number after its last record.
    pub until: u64,
    pub bytes: u64,
}

/// The segments, by the numbers of their first records.
pub(super) type Segments = BTreeMap<u64, Segment>;

impl Folder {
    pub fn new(disk: Arc<dyn Disk>, store: &std::path::Path, source: &str, id: u64) -> Self {
        // The id makes the folder's name unique, and the source's name is there for people.
        let plain = source.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let name = format!("{}-{id:016x}", String::from_iter(plain.take(64)));
        Self { disk, path: store.join(FOLDER).join(name), id }
    }

    pub fn path_of(&self, first: u64) -> PathBuf {
        self.path.join(format!("{first:020}{EXTENSION}"))
    }

    /// Every segment, with only the bytes that `end` says are committed. An uncommitted one has 0.
    pub fn list(&self, end: &End) -> io::Result<Segments> {
        let numbered = self.disk.list(&self.path)?.into_iter().filter_map(|file| {
            let first = file.name.to_str()?.strip_suffix(EXTENSION)?.parse().ok()?;
            Some((first, Segment { until: first, bytes: file.bytes }))
        });
        let (mut segments, mut until) = (Segments::from_iter(numbered), end.next);
        for (first, segment) in segments.iter_mut().rev() {
            match *first {
                first if first >= end.next => segment.bytes = 0,
                first if first == end.segment => segment.bytes = segment.bytes.min(end.bytes),
                _ => {}
            }
            (segment.until, until) = (until.max(*first), until.min(*first));
        }
        Ok(segments)
    }
}

/// What a reader finds at a number.
pub(super) enum FrameLookup<T> {
    Frame(T),
    /// The records from the one asked for up to, but not including, this number are damaged or
    /// missing.
    Lost(u64),
    End,
}

/// Where a record is: in the committed part of a segment, lost up to the next number that a segment
/// has, or past the end.
#[derive(Clone, Copy)]
pub(super) enum Whereabouts {
    In { first: u64, until: u64 },
    Lost(u64),
    End,
}

pub(super) fn whereabouts(segments: &Segments, end: u64, number: u64) -> Whereabouts {
    match segments.range(..=number).next_back() {
        _ if number >= end => Whereabouts::End,
        Some((first, segment)) if number < segment.until => {
            Whereabouts::In { first: *first, until: segment.until.min(end) }
        }
        _ => {
            let later = segments.range(number + 1..).next();
            Whereabouts::Lost(later.map_or(end, |(first, _)| end.min(*first)))
        }
    }
}

/// Reads frames. Going on from the last one takes no search.
#[derive(Default)]
pub(super) struct Reader {
    /// The last frame that was found: its segment, its offset and its first record.
    last: Option<(u64, u64, u64)>,
    /// Closed whenever the reader is idle, so that removing the segment frees its space.
    file: Option<Arc<dyn OpenFile>>,
    body: Vec<u8>,
}

impl Reader {
    pub fn rest(&mut self) {
        (self.file, self.body) = Default::default();
    }

    /// The records from `number` to the end of its frame.
    pub fn records(
        &mut self,
        folder: &Folder,
        at: Whereabouts,
        number: u64,
    ) -> io::Result<FrameLookup<Chunk>> {
        let header = match self.header(folder, at, number)? {
            FrameLookup::Frame(header) => header,
            FrameLookup::Lost(until) => return Ok(FrameLookup::Lost(until)),
            FrameLookup::End => return Ok(FrameLookup::End),
        };
        let (Some(file), Some((_, offset, _))) = (&self.file, self.last) else {
            return Ok(FrameLookup::End);
        };
        let start = offset + HEADER_BYTES as u64;
        if start + header.body_bytes() > file.length()? {
            return Ok(FrameLookup::Lost(header.until()));
        }
        self.body.resize(header.body_bytes() as usize, 0);
        file.read_at(start, &mut self.body)?;
        let records = header.records(&self.body, folder.id, number);
        Ok(records.map_or(FrameLookup::Lost(header.until()), FrameLookup::Frame))
    }

    /// The header of the frame that has the record `number`.
    pub fn header(
        &mut self,
        folder: &Folder,
        at: Whereabouts,
        number: u64,
    ) -> io::Result<FrameLookup<Header>> {
        let (first, until) = match at {
            Whereabouts::In { first, until } => (first, until),
            Whereabouts::Lost(until) => return Ok(FrameLookup::Lost(until)),
            Whereabouts::End => return Ok(FrameLookup::End),
        };
        let last = self.last.filter(|(segment, _, record)| *segment == first && *record <= number);
        let mut offset = last.map_or(0, |(_, offset, _)| offset);
        let file = match self.file.take().filter(|_| last.is_some()) {
            Some(file) => file,
            None => match folder.disk.open_to_read(&folder.path_of(first)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    return Ok(FrameLookup::Lost(until));
                }
                file => file?,
            },
        };
        let (length, mut bytes) = (file.length()?, [0; HEADER_BYTES]);
        while offset + HEADER_BYTES as u64 <= length {
            file.read_at(offset, &mut bytes)?;
            match Header::decode(&bytes, folder.id) {
                None => offset = next_magic(&*file, offset + 1, length)?,
                Some(header) if header.first > number => {
                    return Ok(FrameLookup::Lost(header.first.min(until)));
                }
                Some(header) if header.until() > number => {
                    (self.last, self.file) = (Some((first, offset, header.first)), Some(file));
                    return Ok(FrameLookup::Frame(header));
                }
                Some(header) => offset += HEADER_BYTES as u64 + header.body_bytes(),
            }
        }
        Ok(FrameLookup::Lost(until))
    }
}

/// The next offset at which a frame may start.
fn next_magic(file: &dyn OpenFile, mut offset: u64, length: u64) -> io::Result<u64> {
    let mut bytes = Vec::new();
    while offset + HEADER_BYTES as u64 <= length {
        // Read little at first, as records may be full of the magic bytes.
        let want = (2 * bytes.len() as u64).clamp(256, SEARCH_BYTES);
        bytes.resize(want.min(length - offset) as usize, 0);
        file.read_at(offset, &mut bytes)?;
        if let Some(at) = memchr::memmem::find(&bytes, &MAGIC) {
            return Ok(offset + at as u64);
        }
        offset += (bytes.len() - MAGIC.len()) as u64;
    }
    Ok(length)
}
