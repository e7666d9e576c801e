//! Rolling files.

use leftoff_tests::Tool;

use super::readers::{archive, names};
use super::{append, follow, ingest, is_committed, lines, run_printed_reset, sh, start, with_log};

const OUT: &str = "--out dir:archive?compress=zstd --format raw";

#[test]
fn files_end_with_the_record_that_fills_them_and_sort_in_order() {
    for (compress, extension) in [("none", ".log"), ("gzip", ".log.gz"), ("zstd", ".log.zst")] {
        let tool = with_log(1000..3500);
        ingest(&tool, &format!("--out dir:archive?size=999&compress={compress} --format raw"));
        let finished = names(&tool, false);
        assert_eq!((finished.len(), names(&tool, true).len()), (13, 0));
        assert!(
            finished[9].starts_with("000000000010-") && finished[9].ends_with(extension),
            "{finished:?}"
        );
        assert_eq!(archive(&tool), lines(1000..3500));
    }
}

#[test]
fn a_file_is_hidden_until_its_age_or_a_clean_stop_finishes_it() {
    let tool = with_log(0..3);
    let running = follow(&tool, OUT);
    assert_eq!((names(&tool, false).len(), names(&tool, true).len()), (0, 1));
    running.terminate().expect_code(0);
    assert_eq!((archive(&tool), names(&tool, true).len()), (lines(0..3), 0));

    append(&tool, 3..5);
    let mut running = follow(&tool, "--out dir:archive?age=1s --format raw");
    running.wait_until("it is finished", |_| names(&tool, false).len() == 2);
    running.terminate().expect_code(0);
    assert_eq!((archive(&tool), names(&tool, false).len()), (lines(0..5), 2));
}

#[test]
fn numbers_go_on_when_files_are_taken_away_and_never_go_back_after_a_restore() {
    let tool = with_log(0..3);
    ingest(&tool, OUT);
    sh(&tool, "mkdir taken; mv archive/* taken; leftoff dump --out dump");
    for numbers in [3..5, 5..7] {
        append(&tool, numbers);
        ingest(&tool, OUT);
    }
    sh(&tool, "leftoff restore dump --execute");
    ingest(&tool, OUT);
    assert_eq!(sh(&tool, "mv taken/* archive; ls archive | cut -c 12"), "1\n2\n3\n4\n");
    assert_eq!(archive(&tool), lines(0..7) + &lines(3..7));
}

#[test]
fn keep_deletes_only_the_oldest_of_the_source_s_own_files() {
    let tool = with_log(1000..2000);
    tool.write("archive/000000000001-another.log", "x".repeat(5000));
    tool.write("archive/notes.txt", "mine");
    ingest(&tool, "--out dir:archive?size=500&keep=1.6kB --format raw");
    assert_eq!(archive(&tool), "x".repeat(5000) + &lines(1700..2000) + "mine");
}

/// A run was killed with 0 to 2 committed in its hidden file, and a tail after them.
fn killed() -> Tool {
    let tool = with_log(0..3);
    follow(&tool, OUT).kill();
    sh(&tool, r"printf '3\n4' >> archive/.*.part");
    append(&tool, 3..5);
    tool
}

#[test]
fn what_a_killed_run_committed_is_finished_whatever_the_next_output_is() {
    for out in ["", "--out out", "--out sqlite:db", "--out dir:other"] {
        let tool = killed();
        ingest(&tool, out).expect_stderr("2 new records");
        assert_eq!((archive(&tool), names(&tool, true).len()), (lines(0..3), 0), "{out}");
    }
}

#[test]
fn a_copy_of_the_store_and_the_folder_is_exact_and_leaves_the_original_alone() {
    let tool = killed();
    sh(&tool, "mkdir copy; cp -r leftoff-state archive copy");
    let before = sh(&tool, "cksum archive/.*.part");
    start(&tool, &format!("--store copy/leftoff-state {OUT}"))
        .wait()
        .expect_code(2)
        .expect_stderr("a copy");
    ingest(&tool, "--store copy/leftoff-state --out dir:copy/archive?compress=zstd --format raw");
    assert_eq!(
        [sh(&tool, "zstdcat copy/archive/*"), sh(&tool, "cksum archive/.*.part")],
        [lines(0..5), before]
    );
    ingest(&tool, OUT);
    assert_eq!(archive(&tool), lines(0..5));
}

#[test]
fn a_restored_store_keeps_every_whole_record_of_the_hidden_file_and_says_so() {
    let tool = killed();
    sh(&tool, "leftoff dump --out dump; leftoff restore dump --execute --store new");
    ingest(&tool, &format!("--store new {OUT}")).expect_stderr("may repeat");
    assert_eq!((archive(&tool), names(&tool, true).len()), (lines(0..4) + &lines(3..5), 0));
}

#[test]
fn a_hidden_file_that_is_lost_stops_every_run_until_it_is_back_or_there_is_a_reset() {
    let tool = with_log(0..3);
    let running = follow(&tool, OUT);
    sh(&tool, "mv archive away");
    running.wait().expect_code(3).expect_stderr("6 bytes of committed records");
    start(&tool, OUT).wait().expect_code(3);
    sh(&tool, "mv away archive");
    append(&tool, 3..5);
    let mut running = follow(&tool, OUT);
    assert_eq!(archive(&tool), lines(0..3));

    running.wait_until("all is committed", |_| is_committed(&tool));
    sh(&tool, "rm -r archive");
    run_printed_reset(&tool, &running.wait().expect_code(3));
    ingest(&tool, OUT).expect_stderr("bytes that are gone");
    assert_eq!(archive(&tool), lines(0..5));
}

#[test]
fn a_hidden_file_that_no_run_will_finish_is_named() {
    let tool = killed();
    sh(&tool, "leftoff forget app --execute");
    ingest(&tool, &format!("{OUT} --start latest")).expect_stderr(".part holds the records");
}

#[test]
fn a_folder_has_one_writer_at_a_time() {
    let tool = with_log(0..3);
    let _running = follow(&tool, OUT);
    crate::run(&tool, "ingest gen: --name g --store other --out dir:archive").expect_code(5);
    assert!(!tool.path("other").exists());
}
