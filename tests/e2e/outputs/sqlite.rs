//! A table of SQLite, read with `sqlite3`.

use super::readers::sql;
use super::{append, follow, ingest, is_committed, lines, run_printed_reset, sh, start, with_log};
use crate::tool;

const OUT: &str = "--out sqlite:db";
const VALUES: &str = "SELECT value FROM records ORDER BY rowid";

#[test]
fn a_table_s_name_and_a_record_stay_text() {
    let tool = tool();
    tool.write("in.log", b"007\n1e3\n'); DROP TABLE other; --\n\xff\xfe\xfd\na\0b\n\n");
    sql(&tool, "CREATE TABLE other (a)");
    ingest(&tool, "--out sqlite:db?table=a%22(x);%20DROP%20TABLE%20other;--%26");
    let select = r#"SELECT "offset", quote(value), quote(key) FROM "a""(x); DROP TABLE other;--&" ORDER BY rowid"#;
    let expected = "0|'007'|NULL\n4|'1e3'|NULL\n8|'''); DROP TABLE other; --'|NULL\n33|X'FFFEFD'|NULL\n37|X'610062'|NULL\n41|''|NULL\n";
    assert_eq!([sql(&tool, select), sql(&tool, "SELECT count(*) FROM other")], [expected, "0\n"]);
}

#[test]
fn other_programs_use_the_database_meanwhile_and_rowid_rises_though_they_delete_rows() {
    let tool = with_log(0..3);
    let mut running = follow(&tool, OUT);
    assert_eq!(sql(&tool, "DELETE FROM records RETURNING rowid"), "1\n2\n3\n");
    append(&tool, 3..5);
    running.wait_until("all is committed", |_| is_committed(&tool));
    assert_eq!(sql(&tool, "SELECT rowid, value FROM records"), "4|3\n5|4\n");
}

#[test]
fn the_database_s_checkpoint_wins_when_it_or_the_store_is_restored() {
    let tool = with_log(0..3);
    ingest(&tool, OUT);
    sh(&tool, "leftoff dump --out dump; cp db backup");
    append(&tool, 3..5);
    ingest(&tool, OUT);
    sh(&tool, "cp backup db");
    ingest(&tool, OUT).expect_stderr("2 new records");
    sh(&tool, "rm -r leftoff-state; leftoff restore dump --execute");
    append(&tool, 5..6);
    ingest(&tool, OUT).expect_stderr("1 new records");
    assert_eq!(sql(&tool, VALUES), lines(0..6));
}

#[test]
fn a_restored_database_gets_the_rows_of_splits_that_began_after_its_backup() {
    let tool = with_log(0..3);
    let out = format!("*.new {OUT}");
    tool.write("earlier.new", "went to another output\n");
    ingest(&tool, "*.new --out elsewhere");
    append(&tool, 3..4);
    ingest(&tool, &out);
    sh(&tool, "cp db backup; echo 4 >> earlier.new; echo 5 > later.new");
    ingest(&tool, &out);
    sh(&tool, "cp backup db");
    ingest(&tool, &out).expect_stderr("has gone back");
    assert_eq!(sql(&tool, "SELECT value FROM records ORDER BY value"), lines(3..6));
    assert_eq!(ingest(&tool, &out).stderr, "0 new records\n");
    sh(&tool, "rm db");
    ingest(&tool, &out).expect_stderr("no longer has the rows").expect_stderr("0 new records");
}

#[test]
fn going_back_to_a_table_repeats_nothing_that_went_elsewhere_meanwhile() {
    for (elsewhere, is_killed) in [("sqlite:db?table=other", false), ("out", false), ("out", true)]
    {
        let tool = with_log(0..3);
        let running = follow(&tool, OUT);
        if is_killed {
            running.kill()
        } else {
            running.terminate()
        };
        append(&tool, 3..5);
        ingest(&tool, &format!("--out {elsewhere}")).expect_stderr("2 new records");
        append(&tool, 5..6);
        ingest(&tool, OUT);
        assert_eq!(sql(&tool, VALUES), lines(0..3) + &lines(5..6));
    }
}

#[test]
fn a_commit_that_only_the_database_had_at_a_kill_does_not_reach_the_next_output() {
    let tool = with_log(0..3);
    ingest(&tool, OUT);
    append(&tool, 3..5);
    super::kill_before_the_store_s_commit(&tool, OUT);
    append(&tool, 5..6);
    ingest(&tool, "--out out --format raw");
    assert_eq!([sql(&tool, VALUES), tool.read("out")], [lines(0..5), lines(5..6)]);
}

#[test]
fn two_stores_with_one_name_share_a_table_and_keep_their_own_places() {
    let tool = tool();
    for records in [2, 4] {
        crate::ok(&tool, &format!("ingest gen:?splits=1&records={records} --name g {OUT}"));
        let other = format!("ingest gen:?splits=1&records=1{records} --name g --store other {OUT}");
        crate::ok(&tool, &other);
    }
    assert_eq!(sql(&tool, VALUES), [0..2, 0..12, 2..4, 12..14].map(lines).concat());
}

#[test]
fn of_two_copies_of_a_store_the_one_that_is_overtaken_stops() {
    let tool = with_log(0..3);
    ingest(&tool, OUT);
    sh(&tool, "cp -a leftoff-state copy");
    append(&tool, 3..4);
    let mut first = follow(&tool, OUT);
    first.signal(leftoff_tests::Signal::STOP);
    append(&tool, 4..6);
    ingest(&tool, &format!("{OUT} --store copy"));
    first.signal(leftoff_tests::Signal::CONT);
    first.wait().expect_code(3).expect_stderr("a copy of this store");
    assert_eq!(sql(&tool, VALUES), lines(0..6));
}

#[test]
fn a_row_that_the_table_rejects_stops_the_run_there_with_the_command_that_skips_it() {
    let tool = with_log(0..5000);
    let columns = r#"split, "offset", "key", value CHECK (value NOT IN ('1234', '4000', '4001')), timestamp, headers"#;
    sql(&tool, &format!("CREATE TABLE records ({columns}, extra DEFAULT 7)"));
    let output = start(&tool, OUT).wait().expect_code(2).expect_stderr("CHECK constraint");
    let output = output.expect_stderr(&format!(" at {}:", lines(0..1234).len()));
    assert_eq!(sql(&tool, VALUES), lines(0..1234));
    run_printed_reset(&tool, &output);
    ingest(&tool, &format!("{OUT} --on-rejected skip"));
    ingest(&tool, OUT).expect_stderr("0 new records");
    assert_eq!(sql(&tool, VALUES), [0..1234, 1235..4000, 4002..5000].map(lines).concat());
    assert_eq!(crate::ok(&tool, "history").stdout.matches("CHECK constraint").count(), 2);
}

#[test]
fn a_database_that_is_moved_away_stops_the_run() {
    let tool = with_log(0..3);
    let running = follow(&tool, OUT);
    sh(&tool, "rm db");
    running.wait().expect_code(1).expect_stderr("moved or deleted");
}
