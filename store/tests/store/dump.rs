//! The native dump: what it carries, and what is refused.

use std::time::Duration;

use leftoff_store::dump::{DumpOptions, Format, RestoreOptions, SourcePlan};
use leftoff_store::{
    Admin, Change, Checkpoint, Commit, ErrorKind, Inherit, Phase, Position, Reset, Result,
    Snapshot, Status, Timestamp, limits,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::support::{Scratch, at};

pub fn text(snapshot: &Snapshot, options: &DumpOptions) -> Result<String> {
    let mut out = Vec::new();
    snapshot.dump(&mut out, options).map(|_| String::from_utf8(out).unwrap())
}

pub fn dump(scratch: &Scratch) -> String {
    text(&scratch.store.snapshot().unwrap(), &DumpOptions::new()).unwrap()
}

pub fn restore(scratch: &Scratch, file: &str, options: RestoreOptions) -> Result<Vec<SourcePlan>> {
    scratch.store.restore(&options.read(file.as_bytes())?)
}

/// A dump up to its history.
pub fn content(dump: &str) -> Vec<&str> {
    let is_end = |line: &str| ["history", "trailer"].iter().any(|t| line[9..].starts_with(t));
    dump.lines().take_while(|line| !is_end(line)).collect()
}

const NAMES: &[&str] = &["a", "b,c", "\"q\"", "two\nlines", "分片", "\u{1b}[2J", "{}\\", " ", "z"];

#[derive(Clone, Debug)]
enum Step {
    Commit(&'static str, Checkpoint),
    Reset(&'static str, Checkpoint),
    Lineage(Vec<&'static str>, &'static str, Inherit),
    Finish(&'static str),
    Delete(&'static str),
    List(Vec<&'static str>, Vec<&'static str>),
    Gc,
    Put(Vec<u8>, Vec<u8>),
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..9), select(NAMES).prop_map(Into::into)]
}

fn checkpoint() -> impl Strategy<Value = Checkpoint> {
    let sequence = || (any::<u128>(), any::<u64>()).prop_map(|(a, b)| format!("{a}{a}.{b}"));
    let time = (-9_000_000_000..9_000_000_000i64, 0..1_000_000_000);
    let position = prop_oneof![
        Just(Position::Beginning),
        select(&[0, (1 << 53) + 1, u64::MAX][..]).prop_map(Position::Offset),
        any::<u64>().prop_map(Position::Offset),
        sequence().prop_map(|text| at(&format!("at:{text}"))),
        sequence().prop_map(|text| at(&format!("after:{text}"))),
        time.prop_map(|(s, ns)| Position::Time(Timestamp::new(s, ns).unwrap())),
        bytes().prop_map(Position::Token),
    ];
    (position, prop::bool::weighted(0.1), bytes(), bytes()).prop_map(|(to, early, id, detail)| {
        let phase = if early { Phase::Snapshot } else { Phase::Streaming };
        Checkpoint::new(to).with_phase(phase).with_identity(id).with_detail(detail)
    })
}

fn step() -> impl Strategy<Value = Step> {
    let name = || select(NAMES);
    let inherit = select(&[Inherit::Continue, Inherit::Fresh][..]);
    prop_oneof![
        3 => (name(), checkpoint()).prop_map(|(split, to)| Step::Commit(split, to)),
        1 => (name(), checkpoint()).prop_map(|(split, to)| Step::Reset(split, to)),
        8 => (vec(name(), 1..3), name(), inherit).prop_map(|(p, c, i)| Step::Lineage(p, c, i)),
        1 => name().prop_map(Step::Finish),
        3 => name().prop_map(Step::Delete),
        1 => (vec(name(), 0..3), vec(name(), 0..3)).prop_map(|(s, p)| Step::List(s, p)),
        1 => Just(Step::Gc),
        1 => (bytes(), bytes()).prop_map(|(key, value)| Step::Put(key, value)),
    ]
}

fn take(step: Step, Scratch { store, source, .. }: &Scratch) -> Result<()> {
    match step {
        Step::Commit(split, to) => source.acquire(split)?.commit(to),
        Step::Reset(split, to) => source.reset(Reset::new("why\n").set(split, to)).map(drop),
        Step::Lineage(parents, child, inherit) => {
            source.commit(Commit::new().lineage(parents, [child], inherit))
        }
        Step::Finish(split) => source.commit(Commit::new().finish(&source.acquire(split)?)),
        Step::Delete(split) => source.delete(split),
        Step::List(splits, parents) => {
            source.commit(Commit::new().listing(splits, parents).url("gen:").started())
        }
        Step::Gc => store.change(Change::gc(Duration::ZERO)).map(drop),
        Step::Put(key, value) => source.commit(Commit::new().put(key, value)),
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_store_restored_into_a_new_one_dumps_the_same(steps in vec(step(), 1..60)) {
        let (old, new) = (Scratch::new(), Scratch::new());
        // The store refuses some steps, which leaves a history as good as any other.
        steps.into_iter().for_each(|step| drop(take(step, &old)));
        let first = dump(&old);
        restore(&new, &first, RestoreOptions::new()).unwrap();
        let second = dump(&new);
        prop_assert_eq!(content(&first), content(&second));
        prop_assert_eq!(old.source.splits().unwrap(), new.source.splits().unwrap());
        prop_assert_eq!(old.source.scan("").unwrap(), new.source.scan("").unwrap());
        for scratch in [&old, &new] {
            let problems = scratch.store.snapshot().unwrap().verify().unwrap().problems();
            prop_assert_eq!(problems, [""; 0]);
        }
        restore(&old, &first, RestoreOptions::new().replace(true)).unwrap();
        prop_assert_eq!(dump(&old), first);
    }
}

/// `P` is at 2^53 + 1 and was reset once, and `C` waits for it.
fn sample() -> (Scratch, String) {
    let scratch = Scratch::new();
    scratch.source.reset(Reset::new("").set("P", at("9007199254740993"))).unwrap();
    scratch.source.split("P", ["C"], Inherit::Continue).unwrap();
    scratch.source.commit(Commit::new().put("rows", "50").put("raw", [0, 255])).unwrap();
    let text = dump(&scratch);
    (scratch, text)
}

#[track_caller]
fn assert_refused(file: &str, edited: bool, kind: ErrorKind, cause: &str) {
    let dir = tempfile::tempdir().unwrap();
    let restore = RestoreOptions::new().edited(edited).read(file.as_bytes());
    let error = restore.and_then(|r| Admin::new(dir.path().join("new")).restore(&r)).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} lacks {cause:?}");
    assert!(!dir.path().join("new").exists());
}

#[test]
fn a_dump_of_version_1_keeps_its_records_and_its_checksum() {
    let golden = include_str!("../fixtures/format-1/every-field.jsonl");
    let scratch = Scratch::new();
    restore(&scratch, golden, RestoreOptions::new()).unwrap();
    assert_eq!(content(&dump(&scratch))[1..], content(golden)[1..]);
    scratch.expect("P", Status::Deleted, Some("9007199254740993"));
    assert_eq!(scratch.source.get("raw").unwrap().unwrap(), [0, 255]);
}

#[test]
fn a_dump_is_one_moment_while_commits_go_on() {
    let (scratch, before) = sample();
    let snapshot = Admin::new(&scratch.dir).snapshot().unwrap();
    scratch.commit("P", "9007199254740999");
    scratch.source.commit(Commit::new().put("rows", "56")).unwrap();
    assert_eq!(text(&snapshot, &DumpOptions::new()).unwrap(), before);
    assert_eq!(dump(&scratch), dump(&scratch.crash()));
}

#[test]
fn a_dump_saved_in_another_way_is_not_taken_as_edited() {
    let (old, clean) = sample();
    // `Value` sorts the keys.
    let values = Vec::from_iter(clean.lines().map(|l| serde_json::from_str::<Value>(l).unwrap()));
    let pretty = String::from_iter(values.iter().map(|value| format!("{value:#}\r\n\r\n")));
    let numbers = clean.replace("\"resets\":1", "\"resets\":\"1\"");
    let numbers = numbers.replace("\"9007199254740993\"", "9007199254740993");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let array = Value::from(values).to_string();
    for file in [format!("\u{feff}{pretty}").into(), numbers.into(), utf16, Vec::from(array)] {
        let new = Scratch::new();
        new.store.restore(&RestoreOptions::new().read(&file[..]).unwrap()).unwrap();
        assert_eq!(new.source.splits().unwrap(), old.source.splits().unwrap());
    }
}

#[test]
fn a_dump_cut_at_any_byte_is_refused_even_as_edited() {
    let (_scratch, whole) = sample();
    let options = RestoreOptions::new().edited(true).source("s".to_owned());
    for end in 0..whole.trim_end().len() {
        let error = options.read(&whole.as_bytes()[..end]).unwrap_err();
        let text = error.to_string();
        assert!(text.contains("cut") || text.contains("empty"), "{end}: {error:?}");
    }
    let headless = whole.split_once('\n').unwrap().1;
    assert_refused(headless, true, ErrorKind::InvalidInput, "line 1: this is not the header");
}

#[test]
fn a_changed_dump_needs_edited_and_then_a_typed_position_wins() {
    let (_scratch, clean) = sample();
    let edited = clean.replace("\"waiting\",\"next\":null", "\"waiting\",\"next\":\"7\"");
    assert_refused(&edited, false, ErrorKind::InvalidInput, "fails the trailer's checksum");
    let shorter = String::from_iter(clean.split_inclusive('\n').filter(|l| !l.contains("rows")));
    assert_refused(&shorter, false, ErrorKind::InvalidInput, "its trailer counts");

    let new = Scratch::new();
    restore(&new, &edited, RestoreOptions::new().edited(true)).unwrap();
    new.source.delete("P").unwrap();
    new.expect("C", Status::Active, Some("7"));
}

#[test]
fn a_bad_dump_is_refused_with_its_line_and_leaves_no_store() {
    use ErrorKind::*;
    let (_scratch, clean) = sample();
    let big = "\"9007199254740993\"";
    let twice = clean.replace("\"split\":\"C\"", "\"split\":\"P\"");
    assert_refused(
        &twice,
        true,
        InvalidInput,
        "line 4: this split is given another value on line 3",
    );
    for (from, to, kind, cause) in [
        ("\"version\":2", "\"version\":3,\"more\":[]", NewerFormat, "has format 3"),
        (big, "\"-1\"", InvalidInput, "line 4: \"-1\" is not a position"),
        (big, "-1", InvalidInput, "line 4: invalid type: integer `-1`"),
        (big, "1.5", InvalidInput, "line 4: invalid type: floating point"),
        (big, "\"18446744073709551616\"", InvalidInput, "below 2^64"),
        (big, &"[".repeat(99), InvalidInput, "line 4: the nesting passes the limit"),
        ("\"next\":null", "\"nxet\":null", InvalidInput, "line 3: unknown field `nxet`"),
        ("\"next\":null,", "", InvalidInput, "line 3: missing field `next`"),
        ("\"s\",\"split\":\"C\"", "\"t\",\"split\":\"C\"", InvalidInput, "no source record"),
        ("[\"P\"]", "[\"C\"]", Cycle, "line 3: \"C\" is its own ancestor"),
        ("\"resets\":1", "\"parents\":[\"C\"]", Cycle, "is its own ancestor"),
        ("[\"P\"]", "[\"Q\"]", UnknownParent, "line 3: \"C\" waits for \"Q\""),
    ] {
        assert_refused(&clean.replacen(from, to, 1), true, kind, cause);
    }
}

#[test]
fn a_record_with_no_end_is_refused_at_its_limit() {
    let start = "{\"format\":\"leftoff-dump\",\"version\":1}\n{\"type\":\"";
    let endless = std::io::Read::chain(start.as_bytes(), std::io::repeat(b'x'));
    let error = RestoreOptions::new().read(endless).unwrap_err().to_string();
    assert!(error.starts_with("line 2") && error.contains(&limits::DUMP_RECORD_BYTES.to_string()));
}

#[test]
fn each_written_format_reads_back_the_same_and_refuses_what_it_cannot_hold() {
    let splits = [("a,\"\nb:0", "0"), ("a,\"\nb:10", "9007199254740993"), ("a,\"\nb:2", "5")];
    for format in [Format::KafkaCsv, Format::Connect, Format::Druid, Format::Spark] {
        let (old, new) = (Scratch::new(), Scratch::new());
        splits.iter().for_each(|(split, position)| old.commit(split, position));
        let write = || text(&old.store.snapshot().unwrap(), &DumpOptions::new().format(format));
        restore(&new, &write().unwrap(), RestoreOptions::new().source("s".to_owned())).unwrap();
        splits.iter().for_each(|(split, next)| new.expect(split, Status::Active, Some(next)));

        for (split, position) in [("t:1", "at:3.1"), ("t:2", "9223372036854775808"), ("t", "1")] {
            old.commit(split, position);
            assert_eq!(write().unwrap_err().split().unwrap(), split);
            old.source.delete(split).unwrap();
        }
    }
}
