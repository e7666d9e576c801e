//! The bodies of the fuzz targets that need the store's insides. Each puts right checksums around
//! its input, so that the input reaches the code behind them, and panics if that code is wrong.

use std::fmt::Debug;
use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;

use super::{Fault, Image, SimDisk};
use crate::disk::codec::{self, Meta, Stored};
use crate::disk::frame::{self, Payload, RowUpdate};
use crate::disk::journal::{self, BLOCK_BYTES};
use crate::disk::{Access, Disk, files};
use crate::model::{HistorySpan, RowChange, SplitRow};
use crate::{
    AckedRange, Change, Commit, ErrorKind, HistoryEntry, Inherit, Position, Reset, Result,
    Snapshot, SourceInfo, Split, Store, control,
};

const DIR: &str = "/s";
const JOURNAL_BLOCKS: usize = 8;

/// A closed store with a row of every kind. Its names are short, so that a fuzzer can guess them.
static EXAMPLE: LazyLock<(Image, Meta)> = LazyLock::new(|| {
    let make = || -> Result<_> {
        let disk = SimDisk::new(0);
        let store = disk.options(JOURNAL_BLOCKS).create(true).open(DIR)?;
        let source = store.source("o")?;
        source.commit(Commit::new().advance(&source.acquire("a")?, Position::Offset(9)))?;
        source.split("a", ["b", "c"], Inherit::Continue)?;
        source.merge(["b", "c"], "d", Inherit::Fresh)?;
        source.commit(Commit::new().delete(["a"], "").put("k", "v").heartbeat())?;
        source.reset(Reset::new("").set("b", Position::Offset(3)))?;
        let range = AckedRange::new(Position::Offset(4), Position::Offset(6), 2, 1);
        source.commit(Commit::new().acked(&source.acquire("b")?, vec![range]))?;
        store.close()?;
        let file = disk.open(&Path::new(DIR).join(files::STATE), Access::Read);
        let database = crate::disk::Database::open(file.expect("it was closed"), Access::Read)?;
        Ok((disk.image(), files::read_meta(&database.read()?)?))
    };
    make().expect("the example store can be made")
});

/// Runs `work` on a copy of a small store, with the source `o` and its splits `a` to `d`.
pub fn with_example_store(work: impl FnOnce(&Store)) {
    let disk = EXAMPLE.0.after_kill(0);
    let store = disk.options(JOURNAL_BLOCKS).open(DIR).expect("the example store opens");
    work(&store);
    // Make the disk fail, so that the store skips its close, which would double the run's cost.
    disk.fail_for_good(Fault::Io, 0);
}

fn with_checksum(key: &[u8], body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(&[key, body].concat()).to_le_bytes()].concat()
}

fn show(split: &Split) {
    black_box(split.acked().iter().map(AckedRange::size_bytes).sum::<usize>());
    black_box((split.updated(), split.checkpoint().map(ToString::to_string)));
}

/// Reads all that a user can.
pub fn read_all(snapshot: &Snapshot) -> Result<()> {
    for source in snapshot.sources()? {
        for split in snapshot.splits(source.name()) {
            let split = split?;
            show(&split);
            snapshot.children(source.name(), split.id())?;
        }
        snapshot.state(source.name(), b"").try_for_each(|row| row.map(drop))?;
    }
    for entry in snapshot.history() {
        let entry = entry?;
        black_box(entry.time());
        for change in snapshot.changes(&entry) {
            black_box(change?.distance());
        }
    }
    Ok(())
}

/// Decodes the input as each kind of value. What decodes must survive being stored again.
pub fn values(input: &[u8]) {
    fn check<T: Stored + Debug + PartialEq>(row: &[u8]) -> Option<T> {
        let value = codec::decode::<T>(b"key", row).ok()?;
        let again = codec::decode::<T>(b"key", &codec::encode(b"key", &value));
        assert_eq!(again.ok().as_ref(), Some(&value));
        Some(value)
    }
    let row = with_checksum(b"key", input);
    if let Some(row) = check::<SplitRow>(&row) {
        show(&Split { id: "a".into(), row });
    }
    black_box(check::<HistoryEntry>(&row).map(|entry| entry.time()));
    check::<SourceInfo>(&row);
    check::<RowChange>(&row);
    check::<HistorySpan>(&row);
    check::<Meta>(&row);
    check::<Vec<u8>>(&row);
    check::<i64>(&row);
    check::<u64>(&row);
    check::<Change>(&row);
}

/// The payload with a right checksum after each row that it puts, if it can be decoded.
fn with_row_checksums(raw: &[u8]) -> Option<Vec<u8>> {
    let mut payload = Payload::default();
    payload.begin(codec::take(&mut &*raw)?, usize::MAX);
    let copy = |_, key: &[u8], step: RowUpdate<'_>| {
        match step {
            RowUpdate::Advance(next) => payload.advance(key, &next, false),
            RowUpdate::Set(body) => {
                payload.set(key, body.map(|b| with_checksum(key, b)).as_deref())
            }
        }
        Ok(())
    };
    frame::replay(raw, copy).ok()?;
    payload.fitting().map(<[u8]>::to_vec)
}

/// Writes the input into the journal of a store, which must open or be refused.
///
/// Each frame of the input is a byte that may spoil it, a byte for its length, and its payload.
pub fn frames(mut input: &[u8]) {
    let (disk, meta) = (EXAMPLE.0.after_kill(0), EXAMPLE.1);
    let file = disk.open(&Path::new(DIR).join(files::JOURNAL), Access::Write);
    let (file, mut bytes) = (file.expect("the example has a journal"), Vec::new());
    for block in 1..JOURNAL_BLOCKS as u64 {
        let [spoil, length, rest @ ..] = input else { break };
        let raw;
        (raw, input) = rest.split_at(rest.len().min(usize::from(*length)));
        let spoiled = |how: u8| u64::from(*spoil == how);
        let payload = with_row_checksums(raw).filter(|_| *spoil != 1);
        let meta = Meta { pass: meta.pass + spoiled(2), salt: meta.salt ^ spoiled(3), ..meta };
        let sequence = meta.sequence + block + spoiled(4);
        journal::encode_frame(&mut bytes, &meta, sequence, payload.as_deref().unwrap_or(raw));
        if *spoil == 5 {
            // The input is the frame's own head.
            let head = raw.iter().copied().chain(bytes[raw.len()..].iter().copied()).take(24);
            bytes.splice(..28, with_checksum(b"", &Vec::from_iter(head)));
        }
        file.write_at(block * BLOCK_BYTES as u64, &bytes).expect("the disk works");
    }
    let opened = disk.options(JOURNAL_BLOCKS).open(DIR);
    disk.fail_for_good(Fault::NoSpace, 0);
    if let Err(error) = opened.and_then(|store| read_all(&store.snapshot()?)) {
        assert!(matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NewerFormat), "{error:#}");
    }
}

/// Serves the input as one client's requests. Whatever they do, the store must stay readable.
///
/// Each request of the input is a byte for its length, and its body.
pub fn requests(mut input: &[u8]) {
    drop(control::receive(input, 1 << 10));
    with_example_store(|store| {
        let bodies = std::iter::from_fn(|| {
            let (length, rest) = input.split_first()?;
            let body;
            (body, input) = rest.split_at(rest.len().min(usize::from(*length)));
            Some(body)
        });
        control::answer_all(store, bodies);
        read_all(&store.snapshot().expect("the disk works")).expect("requests leave no bad row");
    });
}
