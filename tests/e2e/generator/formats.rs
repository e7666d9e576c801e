//! What a run writes and says.

use super::{lines, new_records, ranges, run};
use crate::tool;

#[test]
fn jsonl_is_one_object_a_record_and_a_second_run_has_none() {
    let tool = tool();
    let first = run(&tool, "splits=1&records=2", "");
    let expected = "{\"split\":\"0\",\"offset\":\"0\",\"value\":\"0\"}\n\
                    {\"split\":\"0\",\"offset\":\"1\",\"value\":\"1\"}\n";
    assert_eq!((&*first.stdout, &*first.stderr), (expected, "2 new records\n"));
    let second = run(&tool, "splits=1&records=2", "");
    assert_eq!((&*second.stdout, &*second.stderr), ("", "0 new records\n"));
}

#[test]
fn raw_is_the_value_and_a_newline_and_a_later_run_reads_only_what_is_new() {
    let tool = tool();
    assert_eq!(run(&tool, "splits=1&records=3", "--format raw").stdout, lines(0..3));
    assert_eq!(run(&tool, "splits=1&records=5", "--format raw --out -").stdout, lines(3..5));
}

#[test]
fn start_applies_once_and_a_later_run_says_that_it_is_ignored() {
    let tool = tool();
    let first = run(&tool, "splits=1&records=3", "--start latest");
    assert_eq!(first.stderr, "0 new records\n");
    let later = run(&tool, "splits=1&records=5", "--start latest");
    assert_eq!(ranges(&later.stdout), [("0", 3..5)].into());
    assert_eq!(new_records(&later.expect_stderr("--start is ignored")), 2);
}

#[test]
fn quiet_says_nothing_and_verbose_says_more() {
    let tool = tool();
    assert_eq!(run(&tool, "splits=1&records=1", "-q").stderr, "");
    run(&tool, "splits=1&records=2", "-v").expect_stderr("debug: assigned");
}

#[test]
fn a_log_line_holds_no_terminal_escape() {
    let tool = tool();
    let out = "--out o\x1b[2J";
    super::recovery::interrupt(&tool, out);
    let output = run(&tool, "splits=1&records=5", out).expect_stderr(r"o\u{1b}[2J");
    assert!(!output.stderr.contains('\x1b'), "{output}");
}

#[test]
fn out_may_be_a_device_or_a_fifo() {
    let tool = tool();
    assert_eq!(new_records(&run(&tool, "splits=1&records=3", "--out /dev/null")), 3);
    let fifo = tool.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    let reader = std::thread::spawn(move || std::fs::read_to_string(fifo).unwrap());
    run(&tool, "splits=1&records=50000", "--format raw --out fifo");
    assert!(reader.join().unwrap() == lines(3..50_000));
}
