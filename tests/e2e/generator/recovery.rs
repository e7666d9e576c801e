//! The `--out` file after a run that was killed, and after one that was not.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use leftoff_tests::{Output, Tool, rng};

use super::{committed, lines, new_records, ranges, run, start};
use crate::tool;

/// Stands for what a killed run wrote after its last commit.
const TAIL: &str = "3\n4";

/// Kills a run, to the file `--out NAME`, that has committed records 0 to 2.
pub(super) fn interrupt(tool: &Tool, out: &str) {
    let mut running = start(tool, "splits=1&records=3", &format!("--format raw --follow {out}"));
    running.wait_until("all is committed", |_| committed(tool) == 3);
    running.kill();
    append(tool, out.trim_start_matches("--out "), TAIL);
}

fn interrupted() -> Tool {
    let tool = tool();
    interrupt(&tool, "--out out");
    tool
}

fn append(tool: &Tool, name: &str, text: &str) {
    File::options().append(true).open(tool.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Reads records 3 and 4.
fn resume(tool: &Tool, flags: &str) -> Output {
    run(tool, "splits=1&records=5", &format!("--format raw {flags}"))
}

/// Kills runs at random moments, from start-up on, and then lets one end.
fn kill_again_and_again(tool: &Tool, query: &str) {
    let (mut rng, mut cuts) = (rng(), 0);
    let size = || fs::metadata(tool.path("out")).map_or(0, |found| found.len());
    for _ in 0..25 {
        let (before, rate) = (size(), rng.u32(5_000..20_000));
        let mut running = start(tool, &format!("{query}&rate={rate}"), "--out out --follow");
        if rng.bool() {
            let is_done = || tool.path("out").exists() && committed(tool) >= 400_000;
            running.wait_until("it writes", |_| size() > before || is_done());
        }
        std::thread::sleep(Duration::from_micros(1 << rng.u8(6..19)));
        let output = running.kill();
        assert_eq!(output.code, None, "{output}");
        cuts += u32::from(output.stderr.contains("uncommitted bytes"));
    }
    run(tool, query, "--out out");
    assert!(cuts > 0, "no kill left a tail");
}

#[test]
fn kills_at_random_moments_leave_every_record_once() {
    let tool = tool();
    kill_again_and_again(&tool, "splits=4&records=100000");
    assert_eq!(ranges(&tool.read("out")), ["0", "1", "2", "3"].map(|s| (s, 0..100_000)).into());
}

#[test]
fn kills_while_splits_divide_leave_every_record_once() {
    let tool = tool();
    kill_again_and_again(&tool, "splits=2&records=100000&split-at=10000");
    let parents = ["0", "1"].map(|split| (split, 0..10_000));
    let children = ["0.0", "0.1", "1.0", "1.1"].map(|split| (split, 10_000..100_000));
    assert_eq!(ranges(&tool.read("out")), parents.into_iter().chain(children).collect());
}

#[test]
fn the_tail_of_an_interrupted_run_is_cut_and_a_copy_is_kept() {
    let tool = interrupted();
    assert_eq!(new_records(&resume(&tool, "--out out").expect_stderr("3 uncommitted bytes")), 2);
    assert_eq!(tool.read("out"), lines(0..5));
    assert_eq!(tool.read("leftoff-state/last-cut"), TAIL);
}

#[test]
fn every_file_of_the_store_is_private_even_if_its_folder_is_not() {
    let tool = interrupted();
    fs::set_permissions(tool.store(), fs::Permissions::from_mode(0o755)).unwrap();
    resume(&tool, "--out out");
    assert!(tool.store().join("last-cut").exists());
    for file in fs::read_dir(tool.store()).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[test]
fn recovery_follows_a_rename_within_the_folder() {
    let tool = interrupted();
    fs::rename(tool.path("out"), tool.path("out.1")).unwrap();
    tool.write("out", "someone else's, and longer than the old one\n");
    resume(&tool, "--out out");
    assert_eq!(tool.read("out.1"), lines(0..3));
    assert_eq!(tool.read("out"), "someone else's, and longer than the old one\n3\n4\n");
}

#[test]
fn recovery_follows_a_renamed_folder_that_the_next_run_names() {
    let tool = tool();
    fs::create_dir(tool.path("old")).unwrap();
    interrupt(&tool, "--out old/out");
    fs::rename(tool.path("old"), tool.path("new")).unwrap();
    resume(&tool, "--out new/out");
    assert_eq!(tool.read("new/out"), lines(0..5));
}

#[test]
fn the_tail_is_cut_when_the_next_run_names_another_file_or_none() {
    let tool = interrupted();
    resume(&tool, "--out other");
    assert_eq!([tool.read("out"), tool.read("other")], [lines(0..3), lines(3..5)]);

    let tool = interrupted();
    assert_eq!([resume(&tool, "").stdout, tool.read("out")], [lines(3..5), lines(0..3)]);
}

#[test]
fn another_source_of_the_store_cuts_the_tail_before_it_appends() {
    let tool = interrupted();
    tool.ok("ingest gen:?splits=1&records=1 --name other --format raw --out out".split(' '));
    resume(&tool, "--out out");
    assert_eq!(tool.read("out"), "0\n1\n2\n0\n3\n4\n");
}

#[test]
fn what_another_store_appended_after_the_interruption_is_not_cut() {
    let tool = interrupted();
    run(&tool, "splits=1&records=1", "--format raw --out out --store other");
    let before = tool.read("out");
    resume(&tool, "--out out").expect_stderr("nothing is cut");
    assert_eq!(tool.read("out"), before + "3\n4\n");
}

#[test]
fn a_file_that_was_replaced_rewritten_or_shortened_is_not_cut() {
    for (text, deleted_first) in
        [("0\n1\n2\nmine\n", true), ("all of it mine\n", false), ("0\n", false)]
    {
        let tool = interrupted();
        if deleted_first {
            fs::remove_file(tool.path("out")).unwrap();
        }
        tool.write("out", text);
        resume(&tool, "--out out").expect_stderr("nothing is cut");
        assert_eq!(tool.read("out"), format!("{text}3\n4\n"));
    }
}

#[test]
fn a_file_that_was_there_before_is_appended_to_on_a_line_of_its_own() {
    let tool = tool();
    tool.write("out", "no newline");
    run(&tool, "splits=1&records=0", "--out out");
    assert_eq!(tool.read("out"), "no newline");
    resume(&tool, "--out out");
    assert_eq!(tool.read("out"), "no newline\n0\n1\n2\n3\n4\n");
}

#[test]
fn an_edit_after_a_clean_stop_is_kept() {
    let tool = tool();
    let mut running = start(&tool, "splits=1&records=3", "--format raw --out out --follow");
    running.wait_until("all is committed", |_| committed(&tool) == 3);
    running.terminate().expect_code(0);
    append(&tool, "out", "mine\n");
    resume(&tool, "--out out");
    assert_eq!(tool.read("out"), "0\n1\n2\nmine\n3\n4\n");
}

#[test]
fn a_store_restored_from_a_dump_cuts_nothing() {
    for store in ["new-store", "leftoff-state"] {
        let tool = interrupted();
        tool.ok(["dump", "--out", "dump"]);
        resume(&tool, "--out out");
        tool.ok(["restore", "dump", "--execute", "--store", store]);
        resume(&tool, &format!("--out out --store {store}")).expect_stderr("was restored");
        assert_eq!(tool.read("out"), lines(0..5) + &lines(3..5), "{store}");
    }
}

#[test]
fn a_run_that_goes_on_after_a_live_restore_is_recovered() {
    let tool = tool();
    let mut running = start(&tool, "splits=1&records=3", "--format raw --out out --follow");
    running.wait_until("all is committed", |_| committed(&tool) == 3);
    tool.ok(["dump", "--out", "dump"]);
    tool.ok(["restore", "dump", "--execute"]);
    super::running::reset(&tool, "0", 2);
    running.wait_until("it is read again", |_| committed(&tool) == 3);
    running.kill();
    append(&tool, "out", TAIL);
    resume(&tool, "--out out");
    assert_eq!(tool.read("out"), "0\n1\n2\n2\n3\n4\n");
}
