//! Stores and dumps that a release wrote open whole. Their fixtures never change.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use leftoff_store::dump::RestoreOptions;
use leftoff_store::{
    Admin, Change, Checkpoint, Commit, HistoryKind, Inherit, Phase, Position, Reset, Status,
};
use tempfile::TempDir;

use crate::dump::{content, dump, restore};
use crate::support::{Scratch, at};

const FILES: [&str; 2] = ["state.redb", "journal"];
const KINDS: [&str; 6] = [
    "0",
    "18446744073709551615",
    "after:4968.0",
    "time:2026-03-01T08:00:00Z",
    "token:AP8=",
    "beginning",
];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-1/{name}.gz"))
}

fn unpack(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(fixture(name)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn store_of(prefix: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    for name in FILES {
        fs::write(dir.path().join(name), unpack(&format!("{prefix}-{name}"))).unwrap();
    }
    dir
}

fn streaming() -> Checkpoint {
    Checkpoint::new(at("at:3.1200")).with_identity("table").with_detail([0, 255])
}

/// All that `write_the_fixtures` put in, the history aside.
fn expect_whole(scratch: &Scratch) {
    KINDS.iter().for_each(|kind| scratch.expect(kind, Status::Active, Some(kind)));
    scratch.expect("T", Status::Deleted, Some("at:3.1200"));
    scratch.expect("t1", Status::Finished, Some("at:3.1300"));
    scratch.expect("merged", Status::Waiting, None);
    assert_eq!(scratch.split("merged").parents(), ["t1", "t2"]);
    assert_eq!(scratch.split("t2").checkpoint().unwrap().clone().with_resets(0), streaming());
    assert_eq!(scratch.split("copying").checkpoint().unwrap().phase(), Phase::Snapshot);
    scratch.expect("busy", Status::Active, Some("30"));
    assert_eq!(scratch.source.scan("").unwrap(), [(b"rows".into(), vec![0, 255])]);
    assert_eq!(scratch.source.info().unwrap().unwrap().url(), Some("gen:"));

    let released = String::from_utf8(unpack("dump.jsonl")).unwrap();
    assert_eq!(content(&dump(scratch))[1..], content(&released)[1..]);
    // It still works as a store.
    scratch.source.delete("t2").unwrap();
    scratch.expect("merged", Status::Active, Some("at:3.1200"));
    scratch.commit("busy", "31");
}

#[test]
fn a_closed_and_a_crashed_store_of_format_1_open_whole() {
    for name in ["closed", "crashed"] {
        let dir = store_of(name);
        Admin::new(&dir).verify().unwrap().into_result().unwrap();
        let scratch = Scratch::at(dir);
        let snapshot = scratch.store.snapshot().unwrap();
        let history = Vec::from_iter(snapshot.history().map(Result::unwrap));
        let kinds = Vec::from_iter(history.iter().map(|entry| entry.kind()));
        assert_eq!(kinds, [HistoryKind::Delete, HistoryKind::Reset, HistoryKind::Skip]);
        expect_whole(&scratch);
        scratch.store.change(Change::undo(history[1].id())).unwrap();
        scratch.reopen().expect("busy", Status::Active, Some("20"));
    }
}

#[test]
fn the_crashed_fixture_has_its_last_commits_in_the_journal_alone() {
    let dir = store_of("crashed");
    let mut journal = fs::read(dir.path().join("journal")).unwrap();
    journal[4096..].fill(0);
    fs::write(dir.path().join("journal"), journal).unwrap();
    Scratch::at(dir).expect("busy", Status::Active, Some("10"));
}

#[test]
fn a_dump_of_format_1_restores_whole() {
    let (scratch, file) = (Scratch::new(), String::from_utf8(unpack("dump.jsonl")).unwrap());
    restore(&scratch, &file, RestoreOptions::new()).unwrap();
    expect_whole(&scratch);
}

#[test]
#[ignore = "run once for a new format, with its folder in `fixture`"]
fn write_the_fixtures() {
    let pack = |name: &str, bytes: &[u8]| {
        let mut file =
            GzEncoder::new(File::create_new(fixture(name)).unwrap(), Compression::best());
        file.write_all(bytes).and_then(|()| file.try_finish()).unwrap();
    };
    let pack_store = |prefix: &str, dir: &Path| {
        for name in FILES {
            pack(&format!("{prefix}-{name}"), &fs::read(dir.join(name)).unwrap());
        }
    };
    let scratch = Scratch::new();
    KINDS.iter().for_each(|kind| scratch.commit(kind, kind));
    scratch.commit("busy", "10");
    let first = Commit::new()
        .add("T", Some(streaming()))
        .add("copying", Some(Checkpoint::new(at("5")).with_phase(Phase::Snapshot)))
        .delete(["T"], "cleaned up")
        .put("removed", "soon")
        .url("gen:")
        .started();
    scratch.source.commit(first).unwrap();

    // The rest stays in the journal.
    let scratch = scratch.reopen();
    let source = &scratch.source;
    source.split("T", ["t1", "t2"], Inherit::Continue).unwrap();
    source.merge(["t1", "t2"], "merged", Inherit::Continue).unwrap();
    let t1 = source.acquire("t1").unwrap();
    source.commit(Commit::new().advance(&t1, at("at:3.1300")).finish(&t1).heartbeat()).unwrap();
    scratch.commit("busy", "20");
    source.reset(Reset::new("bad deploy").set("busy", Position::Offset(15))).unwrap();
    let busy = source.acquire("busy").unwrap();
    source.commit(Commit::new().skip(&busy, at("16").into(), "poison")).unwrap();
    (17..30).for_each(|next| busy.commit(Position::Offset(next)).unwrap());
    let last = Commit::new().advance(&busy, at("30")).put("rows", [0, 255]).remove("removed");
    source.commit(last).unwrap();

    pack("dump.jsonl", dump(&scratch).as_bytes());
    pack_store("crashed", scratch.dir.path());
    scratch.store.close().unwrap();
    pack_store("closed", scratch.dir.path());
}
