//! `reset --from-file`, and resets of the file source.

use leftoff_tests::Running;

use super::*;

fn orders(source: &SourceStore) {
    add(source, &[("orders:0", "10"), ("orders:1", "20"), ("orders:2", "30")]);
}

#[test]
fn a_file_moves_the_splits_that_it_names_and_no_other() {
    stopped_and_running(orders, |tool| {
        tool.write("offsets.csv", "\u{feff}orders,0,5\r\norders,1,9007199254740993\r\n");
        let plan = ok(tool, "reset s --from-file offsets.csv").expect_stderr("not checked");
        expect_line(&plan, "s orders:0 10 5 replays 5 (not checked against the source)");
        ok(tool, "reset s --split orders:0 --from-file offsets.csv --last-read --execute");
        assert_eq!(positions(tool), "orders:0 6, orders:1 20, orders:2 30");
        ok(tool, "reset s --all-splits --from-file offsets.csv --format kafka-csv --execute");
        assert_eq!(positions(tool), "orders:0 5, orders:1 9007199254740993, orders:2 30");
    });
}

#[test]
fn a_file_on_stdin_gives_one_groups_offsets_and_leaves_a_tombstone() {
    let tool = stopped(orders);
    ok(&tool, "delete s --split orders:2 --execute");
    tool.write("groups.csv", "a,orders,0,1\nb,orders,0,2\nb,orders,2,3\n");
    let mut reset = tool.command("reset s --from-file - --group b --execute".split(' '));
    reset.stdin(std::fs::File::open(tool.path("groups.csv")).unwrap());
    let plan = Running::start(&mut reset).wait().expect_code(0);
    expect_line(&plan, "s orders:2 30 30 left as it is (it is finished or deleted)");
    assert_eq!(positions(&tool), "orders:0 2, orders:1 20, orders:2 30");
}

#[test]
fn a_bad_file_is_refused_whole() {
    let tool = stopped(orders);
    for (contents, flags, text) in [
        ("orders,0,5\norders,1,4.2E+11\n", "", "line 2"),
        ("orders,0,5\norder,1,7\n", "", "the nearest name is \"orders:1\""),
        ("a,orders,0,1\nb,orders,0,2\n", "", "--group"),
        ("orders,0,5\n", " --split orders:1", "no position for it"),
        ("orders,0,5\n", " --format yaml", "kafka-csv"),
        (r#"{"orders":{"0":5,"1":-1}}"#, "", "--url"),
        ("", "", "empty"),
    ] {
        tool.write("offsets", contents);
        refused(&tool, &format!("reset s --from-file offsets{flags} --execute"), 2, text);
    }
    refused(&tool, "reset s --from-file missing --execute", 2, "can't open missing");
    refused(&tool, "reset s --all-splits --to-offset 1 --last-read --execute", 2, "--from-file");
}

#[test]
fn a_log_file_that_has_grown_is_neither_replaced_nor_expired() {
    let tool = crate::tool();
    let ingest = || ok(&tool, "ingest app.log --name s --format raw").stdout;
    tool.write("app.log", "one\ntwo\n");
    assert_eq!(ingest(), "one\ntwo\n");
    let mut log = std::fs::File::options().append(true).open(tool.path("app.log")).unwrap();
    std::io::Write::write_all(&mut log, b"three\n").unwrap();

    let status = ok(&tool, "status --lag --json").json();
    assert_eq!(fields(&status, &["next", "lag", "condition"]), "8 6 null");
    assert_eq!(ok(&tool, "reset s --expired --to-earliest --execute").stdout, "");
    ok(&tool, "reset s --all-splits --shift-by -4 --execute");
    assert_eq!(ingest(), "two\nthree\n");
    let plan = ok(&tool, "reset s --all-splits --to-earliest --execute");
    assert!(plan.stdout.ends_with("replays 14\n"), "{plan}");
    assert_eq!(ingest(), "one\ntwo\nthree\n");
}
