//! `leftoff dump`, `restore` and `verify`.

use std::collections::BTreeSet;
use std::fs;

use leftoff::{Admin, Position, Store};
use leftoff_tests::Tool;
use serde_json::Value;

use crate::{ok, run};

/// The offsets of the source `s`, by split.
fn offsets(tool: &Tool) -> Vec<u64> {
    let Ok(snapshot) = Admin::new(tool.store()).snapshot() else { return Vec::new() };
    snapshot.splits("s").filter_map(|split| split.unwrap().position()?.offset()).collect()
}

fn records(text: &str) -> Vec<String> {
    let whole = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    whole.map(|record| format!("{} {}", record["split"], record["offset"])).collect()
}

const SLOWLY: &str = "ingest gen:?splits=2&records=100000&rate=1000 --name s --follow --out out";

#[test]
fn after_a_disk_is_replaced_no_record_is_lost_and_the_output_is_not_cut() {
    let tool = crate::tool();
    let mut ingest = tool.spawn(SLOWLY.split(' '));
    ingest.wait_until("it commits", |_| offsets(&tool).iter().sum::<u64>() > 0);
    ok(&tool, "dump --out backup").expect_stderr("Dumped 2 splits");
    assert!(tool.read("backup").contains("leftoff.ingest.out"));
    let dumped = offsets(&tool);
    ingest.wait_until("it commits after the dump", |_| offsets(&tool) > dumped);
    ok(&tool, "verify");
    run(&tool, "dump --out out").expect_code(5).expect_stderr("locked");
    ingest.kill();
    let written = tool.read("out");

    fs::remove_dir_all(tool.store()).unwrap();
    ok(&tool, "restore backup").expect_stderr("add --execute");
    assert!(!tool.store().exists());
    ok(&tool, "restore backup --execute");
    let restored = offsets(&tool).iter().sum::<u64>() as usize;
    ok(&tool, "ingest gen:?splits=2&records=100000 --name s --out out");

    let all = tool.read("out");
    assert!(all.starts_with(&written), "the output was cut");
    assert_eq!(records(&all[written.len()..]).len(), 200_000 - restored);
    assert_eq!(BTreeSet::from_iter(records(&all)).len(), 200_000);
}

#[test]
fn a_running_ingest_reads_again_from_a_restored_dump_and_cuts_nothing() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=1&records=10 --name s --out out");
    ok(&tool, "dump --out backup");
    let mut ingest =
        tool.spawn("ingest gen:?splits=1&records=30 --name s --follow --out out".split(' '));
    ingest.wait_until("it is at the end", |_| offsets(&tool) == [30]);
    let output = ok(&tool, "restore backup --execute").expect_stderr("leftoff undo 1");
    assert!(output.stdout.contains("replays 20"), "{output}");
    ingest.wait_until("it is at the end again", |_| offsets(&tool) == [30]);
    ingest.terminate().expect_code(0);
    let expected = (0..30).chain(10..30).map(|offset| format!("\"0\" \"{offset}\""));
    assert_eq!(records(&tool.read("out")), Vec::from_iter(expected));
}

#[test]
fn a_restore_that_is_killed_leaves_all_of_it_or_none() {
    const SPLITS: usize = 2000;
    let tool = crate::tool();
    let write = |offset| {
        tool.write("csv", String::from_iter((0..SPLITS).map(|n| format!("t,{n},{offset}\n"))));
    };
    write(0);
    ok(&tool, "restore csv --source s --execute");
    let modified = || fs::metadata(tool.store().join("state.redb")).unwrap().modified().unwrap();
    let (mut stored, mut interrupted) = (0, 0);
    // Each round lets more writes through: first those of the open, and then the restore's own.
    for writes in 1.. {
        write(writes);
        let (mut last, mut seen) = (modified(), 0);
        let mut restore = tool.spawn("restore csv --source s --execute".split(' '));
        while seen < writes && restore.is_running() {
            seen += u64::from(std::mem::replace(&mut last, modified()) != last);
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        let code = restore.kill().code;
        let found = offsets(&tool);
        assert!(found == [stored; SPLITS] || found == [writes; SPLITS], "a part was restored");
        ok(&tool, "verify");
        stored = found[0];
        if code == Some(0) {
            assert_eq!(stored, writes);
            break;
        }
        interrupted += 1;
    }
    assert!(interrupted > 0);
}

#[test]
fn a_damaged_store_is_named_by_verify_and_saved_by_salvage() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=2&records=10 --name s");
    ok(&tool, "dump --out backup");
    let backup = tool.read("backup");
    fs::remove_file(tool.store().join("journal")).unwrap();
    let verified = run(&tool, "verify").expect_code(4).expect_stderr("--salvage");
    let behind = "any commit since the last fold is lost: splits may be behind";
    assert_eq!(verified.stdout, format!("journal is missing\n{behind}\n"));
    run(&tool, "dump --out backup").expect_code(4).expect_stderr("--salvage");
    run(&tool, "restore backup --execute").expect_code(4);
    assert_eq!(tool.read("backup"), backup);

    ok(&tool, "dump --salvage --out saved").expect_stderr("warning: journal is missing");
    fs::remove_dir_all(tool.store()).unwrap();
    ok(&tool, "restore saved --execute");
    assert_eq!(offsets(&tool), [10, 10]);
}

#[test]
fn links_to_files_that_are_gone_are_damage_and_not_a_first_start() {
    let tool = crate::tool();
    fs::create_dir(tool.store()).unwrap();
    for name in ["journal", "state.redb"] {
        std::os::unix::fs::symlink(tool.path("unmounted").join(name), tool.store().join(name))
            .unwrap();
    }
    for line in ["status", "verify", "ingest gen:?splits=1&records=1 --name s"] {
        run(&tool, line).expect_code(4).expect_stderr("journal is missing");
    }
    assert_eq!(fs::read_dir(tool.store()).unwrap().count(), 2);
}

#[test]
fn the_start_policy_applies_once_a_restore_into_a_new_store_is_undone() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=2&records=10 --name s --store old");
    ok(&tool, "dump --store old --out backup");
    ok(&tool, "restore backup --execute");
    ok(&tool, "undo 1 --execute");
    assert_eq!(ok(&tool, "ingest gen:?splits=2&records=10 --name s --start latest").stdout, "");
}

#[test]
fn a_restore_that_changes_only_the_url_says_so_and_is_undone() {
    let tool = crate::tool();
    let url = || {
        let source = Admin::new(tool.store()).snapshot().unwrap().source("s").unwrap();
        source.url().unwrap().to_owned()
    };
    ok(&tool, "ingest gen:?splits=1&records=10 --name s");
    tool.write("edited", ok(&tool, "dump").stdout.replace("records=10", "records=99"));
    ok(&tool, "restore edited --edited --replace").expect_stderr("its URL");
    ok(&tool, "restore edited --edited --replace --execute").expect_stderr("leftoff undo 1");
    assert_eq!(url(), "gen:?splits=1&records=99");
    ok(&tool, "undo 1 --execute");
    assert_eq!(url(), "gen:?splits=1&records=10");
    ok(&tool, "undo 2 --execute");
    assert_eq!(url(), "gen:?splits=1&records=99");
    ok(&tool, "verify");
    ok(&tool, "dump --out backup");
    ok(&tool, "restore backup").expect_stderr("changed 0");
}

#[test]
fn a_plan_names_a_split_that_loses_its_position() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=1&records=10 --name s");
    tool.write("edited", ok(&tool, "dump").stdout.replace(r#""next":"10""#, r#""next":null"#));
    let plan = ok(&tool, "restore edited --edited");
    assert!(plan.stdout.contains("loses its position"), "{plan}");
}

#[test]
fn bad_input_exits_with_its_code_and_makes_no_store() {
    let tool = crate::tool();
    tool.write("csv", "t,0,1\nt,1,4.2E+11\n");
    tool.write("good", "t,0,1\n");
    tool.write("newer", r#"{"type":"header","format":"leftoff-dump","version":9}"#);
    run(&tool, "restore csv --source s --execute").expect_code(2).expect_stderr("line 2");
    run(&tool, "restore good --execute").expect_code(2).expect_stderr("--source");
    run(&tool, "restore absent --execute").expect_code(2).expect_stderr("can't open absent");
    run(&tool, "restore - --execute").expect_code(2).expect_stderr("empty");
    run(&tool, "restore newer --execute").expect_code(4).expect_stderr("upgrade");
    for line in ["dump", "dump --salvage", "verify"] {
        run(&tool, line).expect_code(2).expect_stderr("no store");
    }
    assert!(!tool.store().exists());
}

#[test]
fn a_dump_replaces_only_a_dump_unless_it_is_forced() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=2&records=10 --name s --out records");
    let records = tool.read("records");
    run(&tool, "dump s --out records").expect_code(2).expect_stderr("--force");
    assert_eq!(tool.read("records"), records);
    ok(&tool, "dump s --out records --force");
    ok(&tool, "dump s --out records");
    tool.write("empty", "");
    ok(&tool, "dump s --out empty");

    tool.write("offsets", "orders,0,42\n");
    ok(&tool, "restore offsets --source orders --execute");
    for format in ["kafka-csv", "connect", "druid", "spark"].repeat(2) {
        ok(&tool, &format!("dump orders --format {format} --out {format}"));
    }
    tool.write("notes", "call Ann\n");
    run(&tool, "dump orders --format kafka-csv --out notes")
        .expect_code(2)
        .expect_stderr("--force");
}

#[test]
fn a_name_that_a_spreadsheet_would_take_for_a_formula_is_not_dumped_as_csv() {
    for topic in ["=1+1", "+1", "@SUM(A1)", "-1+A1"] {
        let tool = crate::tool();
        tool.write("offsets", format!(r#"{{"{topic}":{{"0":42}}}}"#));
        ok(&tool, "restore offsets --format spark --source s --execute");
        run(&tool, "dump --format kafka-csv").expect_code(2).expect_stderr("formula");
    }
}

#[test]
fn a_refused_dump_keeps_the_file_that_was_there() {
    let tool = crate::tool();
    ok(&tool, "ingest gen:?splits=2&records=10 --name s");
    ok(&tool, "dump --out backup");
    let last = tool.read("backup");
    tool.write("dumps/last", &last);
    run(&tool, "dump --format spark --out dumps/last").expect_code(2).expect_stderr("can't hold");
    run(&tool, "dump z --out dumps/last").expect_code(2).expect_stderr("nearest name");
    run(&tool, "dump --out leftoff-state/journal").expect_code(2);
    assert_eq!(tool.read("dumps/last"), last);
    assert_eq!(fs::read_dir(tool.path("dumps")).unwrap().count(), 1);
    ok(&tool, "verify");
}

#[test]
fn a_terminal_escape_in_a_name_survives_and_is_shown_as_plain_text() {
    let (tool, name) = (crate::tool(), "\u{1b}[2J,\"é\"\n");
    let store = Store::open_or_create(tool.path("old")).unwrap();
    store.source(name).unwrap().acquire(name).unwrap().commit(Position::Offset(1)).unwrap();
    ok(&tool, "dump --store old --out backup");
    let output = ok(&tool, "restore backup --execute");
    assert!(!format!("{}{}", output.stdout, output.stderr).contains('\u{1b}'), "{output}");
    assert_eq!(ok(&tool, "status --json").json()[0]["split"], name);
}
