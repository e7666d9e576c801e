//! Stores and dumps that a release wrote open whole. Their fixtures never change.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use leftoff_store::dump::{DumpOptions, RestoreOptions};
use leftoff_store::sim::{Access, Disk, SimDisk};
use leftoff_store::{
    Admin, Change, Checkpoint, Commit, HistoryKind, Inherit, Phase, Position, Reset, Status, limits,
};
use tempfile::TempDir;

use crate::acked::ranges;
use crate::dump::{content, dump, restore, text};
use crate::history::{flood, history};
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

const FORMATS: [u8; 2] = [1, 2];

fn fixture(format: u8, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}/{name}.gz"))
}

fn unpack(format: u8, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(fixture(format, name)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn store_of(format: u8, prefix: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    for name in FILES {
        fs::write(dir.path().join(name), unpack(format, &format!("{prefix}-{name}"))).unwrap();
    }
    dir
}

/// Writes a fixture of the newest format, which must not exist yet.
fn pack(name: &str, bytes: &[u8]) {
    let file = File::create_new(fixture(FORMATS[FORMATS.len() - 1], name)).unwrap();
    let mut file = GzEncoder::new(file, Compression::best());
    file.write_all(bytes).and_then(|()| file.try_finish()).unwrap();
}

fn pack_store(prefix: &str, dir: &Path) {
    for name in FILES {
        pack(&format!("{prefix}-{name}"), &fs::read(dir.join(name)).unwrap());
    }
}

fn streaming() -> Checkpoint {
    Checkpoint::new(at("at:3.1200")).with_identity("table").with_detail([0, 255])
}

/// All that `write_the_fixtures` put in, the history aside.
fn expect_whole(format: u8, scratch: &Scratch) {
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

    assert_eq!(scratch.source.splits_and_dropped().unwrap().1, u64::from(format > 1));

    let released = String::from_utf8(unpack(format, "dump.jsonl")).unwrap();
    assert_eq!(content(&dump(scratch))[1..], content(&released)[1..]);
    // It still works as a store.
    scratch.source.delete("t2").unwrap();
    scratch.expect("merged", Status::Active, Some("at:3.1200"));
    scratch.commit("busy", "31");
}

#[test]
fn a_closed_and_a_crashed_store_of_each_format_open_whole() {
    use HistoryKind::{Delete, PossibleGap, Reset, Skip};
    for (format, name) in FORMATS.into_iter().flat_map(|f| [(f, "closed"), (f, "crashed")]) {
        let dir = store_of(format, name);
        Admin::new(&dir).verify().unwrap().into_result().unwrap();
        let scratch = Scratch::at(dir);
        let history = history(&scratch);
        let kinds = Vec::from_iter(history.iter().map(|entry| entry.kind()));
        assert_eq!(kinds, [Delete, Reset, Skip, PossibleGap][..if format == 1 { 3 } else { 4 }]);
        expect_whole(format, &scratch);
        scratch.store.change(Change::undo(history[1].id())).unwrap();
        scratch.reopen().expect("busy", Status::Active, Some("20"));
    }
}

#[test]
fn the_crashed_fixtures_have_their_last_commits_in_the_journal_alone() {
    for format in FORMATS {
        let dir = store_of(format, "crashed");
        let mut journal = fs::read(dir.path().join("journal")).unwrap();
        journal[4096..].fill(0);
        fs::write(dir.path().join("journal"), journal).unwrap();
        Scratch::at(dir).expect("busy", Status::Active, Some("10"));
    }
}

#[test]
fn a_dump_of_each_format_restores_whole() {
    for format in FORMATS {
        let (scratch, file) = (Scratch::new(), unpack(format, "dump.jsonl"));
        restore(&scratch, str::from_utf8(&file).unwrap(), RestoreOptions::new()).unwrap();
        expect_whole(format, &scratch);
    }
}

#[test]
fn acked_ranges_and_a_forgotten_source_of_format_2_open_whole() {
    let (restored, file) = (Scratch::new(), unpack(2, "acked-dump.jsonl"));
    let (opened, file) = (Scratch::at(store_of(2, "acked")), String::from_utf8(file).unwrap());
    restore(&restored, &file, RestoreOptions::new()).unwrap();
    assert_eq!(dump(&opened), file);
    for scratch in [&opened, &restored] {
        assert_eq!(scratch.split("folded").acked(), ranges());
        assert_eq!(scratch.split("journaled").acked(), ranges());
        assert_eq!(scratch.split("advanced").acked(), []);
    }
    assert_eq!(history(&opened)[0].kind(), HistoryKind::Forget);
    opened.store.change(Change::undo(1)).unwrap();
    assert_eq!(opened.store.source("old").unwrap().get("k").unwrap(), Some(b"v".into()));
}

#[test]
fn a_reset_from_format_1_outlasts_any_number_of_skips_and_its_id_is_not_used_again() {
    let scratch = Scratch::at(store_of(1, "crashed"));
    flood(&scratch, limits::HISTORY_ENTRIES as usize);
    let ids = Vec::from_iter(history(&scratch).iter().map(|entry| entry.id()));
    assert_eq!(ids, Vec::from_iter((1..=2).chain(4..4 + limits::HISTORY_ENTRIES)));
    scratch.store.change(Change::undo(2)).unwrap();
    scratch.expect("busy", Status::Active, Some("20"));
}

#[test]
fn an_upgrade_that_is_cut_short_at_any_moment_loses_nothing() {
    let disk = SimDisk::new(0);
    disk.create_dir(Path::new("/s")).unwrap();
    for name in FILES {
        let file = disk.open(&Path::new("/s").join(name), Access::Create).unwrap();
        file.write_at(0, &unpack(1, &format!("crashed-{name}"))).unwrap();
        file.sync().unwrap();
    }
    ["/s", "/"].iter().for_each(|dir| disk.sync_dir(Path::new(dir)).unwrap());
    let released = String::from_utf8(unpack(1, "dump.jsonl")).unwrap();
    let records = |dump: &str| Vec::from_iter(dump.lines().skip(1).map(str::to_owned));
    let mut expected = records(&released);
    expected.pop();

    let (_store, moments) = disk.record(|| disk.options(2).open("/s").unwrap());
    assert!(moments.len() > 3);
    for (index, moment) in moments.iter().enumerate() {
        let cuts = (0..4).map(|seed| moment.after_power_cut(4 * index as u64 + seed));
        for disk in cuts.chain([moment.after_kill(0)]) {
            let snapshot = disk.options(2).open("/s").unwrap().snapshot().unwrap();
            assert_eq!(snapshot.verify().unwrap().problems(), [""; 0]);
            let mut found = records(&text(&snapshot, &DumpOptions::new()).unwrap());
            found.pop();
            assert_eq!(found, expected, "moment {index}");
        }
    }
}

#[test]
#[ignore = "run once for a new format, with its number in `FORMATS` and its folder made"]
fn write_the_fixtures() {
    let scratch = Scratch::new();
    KINDS.iter().for_each(|kind| scratch.commit(kind, kind));
    scratch.commit("busy", "10");
    let dropped = Commit::new().add("old", None).gone(["old"]).listing([""; 0], [""; 0]);
    scratch.source.commit(dropped.keep_tombstones(0)).unwrap();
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
    source.commit(Commit::new().possible_gap(&busy, at("16").into(), "rotated away")).unwrap();
    (17..30).for_each(|next| busy.commit(Position::Offset(next)).unwrap());
    let last = Commit::new().advance(&busy, at("30")).put("rows", [0, 255]).remove("removed");
    source.commit(last).unwrap();

    pack("dump.jsonl", dump(&scratch).as_bytes());
    pack_store("crashed", scratch.dir.path());
    scratch.store.close().unwrap();
    pack_store("closed", scratch.dir.path());
}

#[test]
#[ignore = "run once for a new format, as `write_the_fixtures` is"]
fn write_the_fixtures_with_acked_ranges() {
    let ack = |scratch: &Scratch, split: &str| {
        let lease = scratch.source.acquire(split).unwrap();
        scratch
            .source
            .commit(Commit::new().advance(&lease, at("7")).acked(&lease, ranges()))
            .unwrap();
    };
    let scratch = Scratch::new();
    scratch
        .store
        .source("old")
        .unwrap()
        .commit(Commit::new().add("0", None).put("k", "v"))
        .unwrap();
    scratch.store.change(Change::forget("old")).unwrap();
    ["folded", "advanced"].iter().for_each(|split| ack(&scratch, split));

    // The rest stays in the journal.
    let scratch = scratch.reopen();
    ack(&scratch, "journaled");
    scratch.commit("advanced", "50");
    pack("acked-dump.jsonl", dump(&scratch).as_bytes());
    pack_store("acked", scratch.dir.path());
}
