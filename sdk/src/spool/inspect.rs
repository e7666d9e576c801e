//! Looking at a spool from outside. Nothing is changed, and its pipeline may be running.

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Level;
use super::segments::{END_KEY, End, Folder, FrameLookup, Reader, Segments, whereabouts};
use crate::disk::{OsDisk, failed};
use crate::spooled::{SPLIT, name_for};
use crate::{Admin, Result, Snapshot, Timestamp};

/// Records of a spool that can't be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The name of its pipeline.
    pub source: String,
    /// Their numbers in the spool.
    pub records: Range<u64>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, records: Range { start, end } } = self;
        let count = end - start;
        write!(
            f,
            "{count} records of the spool of {source:?} are damaged or gone, from number {start} on"
        )
    }
}

struct View {
    folder: Folder,
    segments: Segments,
    waiting: Range<u64>,
}

impl View {
    fn of(admin: &Admin, snapshot: &Snapshot, source: &str) -> Result<Option<Self>> {
        let name = name_for(source);
        if !snapshot.source(&name).is_ok_and(|info| info.is_spool()) {
            return Ok(None);
        }
        let stored = snapshot.state(&name, END_KEY.as_bytes()).next().transpose()?;
        let end = stored.map(|(_, json)| End::decode(&json)).transpose()?;
        let Some(end) = end.filter(|end| !end.is_retired) else { return Ok(None) };
        let delivered = snapshot.split(&name, SPLIT)?.position().and_then(|at| at.offset());
        let folder = Folder::new(Arc::new(OsDisk), admin.path(), source, end.id);
        let segments = folder.list(&end).map_err(failed("read", &folder.path))?;
        Ok(Some(Self { folder, segments, waiting: delivered.unwrap_or(0).min(end.next)..end.next }))
    }

    fn damage(&self) -> io::Result<Vec<Range<u64>>> {
        let (mut reader, mut next, mut lost) = (Reader::default(), self.waiting.start, Vec::new());
        loop {
            let at = whereabouts(&self.segments, self.waiting.end, next);
            next = match reader.records(&self.folder, at, next)? {
                FrameLookup::Frame(chunk) => next + chunk.len() as u64,
                FrameLookup::Lost(until) => {
                    let start = lost.pop_if(|last: &mut Range<u64>| last.end == next);
                    lost.push(start.map_or(next, |last| last.start)..until);
                    until
                }
                FrameLookup::End => return Ok(lost),
            };
        }
    }
}

/// How much the spool of `source` holds, or `None` if it has none. It reads no record.
///
/// # Errors
/// The store or the spool can't be read.
pub fn level(admin: &Admin, snapshot: &Snapshot, source: &str) -> Result<Option<Level>> {
    let Some(View { folder, segments, waiting }) = View::of(admin, snapshot, source)? else {
        return Ok(None);
    };
    let at = whereabouts(&segments, waiting.end, waiting.start);
    let since = match Reader::default().header(&folder, at, waiting.start) {
        Ok(FrameLookup::Frame(header)) => Timestamp::from_millisecond(header.since_ms).ok(),
        Ok(_) => None,
        Err(cause) => return Err(failed("read", &folder.path)(cause)),
    };
    let bytes = segments.values().map(|segment| segment.bytes).sum();
    Ok(Some(Level { records: waiting.end - waiting.start, bytes, since, ..Level::default() }))
}

/// Reads every record that waits in a store's spools. Returns how many there are, and the damage.
///
/// # Errors
/// The store or a spool can't be read.
pub fn verify(admin: &Admin) -> Result<(u64, Vec<Damage>)> {
    let (mut records, mut damage) = (0, Vec::new());
    let spools = admin.snapshot()?.sources()?.into_iter().filter(|info| info.is_spool());
    for spool in spools {
        let Some(source) = spool.name().strip_suffix(&name_for("")) else { continue };
        let look = || View::of(admin, &admin.snapshot()?, source);
        let Some(view) = look()? else { continue };
        let lost = view.damage().map_err(failed("read", &view.folder.path))?;
        // Records that were delivered during the check may have been removed, which is not damage.
        let delivered = look()?.map_or(u64::MAX, |view| view.waiting.start);
        let lost = lost.into_iter().map(|lost| lost.start.max(delivered)..lost.end);
        let lost = lost.filter(|lost| !lost.is_empty());
        damage.extend(lost.map(|records| Damage { source: source.into(), records }));
        records += view.waiting.end - view.waiting.start;
    }
    Ok((records, damage))
}
