//! `leftoff forget`.

use super::*;

fn with_state(source: &SourceStore) {
    generated(source);
    source.commit(Commit::new().put("count", "160")).unwrap();
}

#[test]
fn forgetting_is_planned_first_shows_in_the_history_and_can_be_undone() {
    stopped_and_running(with_state, |tool| {
        let plan = ok(tool, "forget s").expect_stderr("3 splits and 1 key of application state");
        expect_line(&plan.expect_stderr("add --execute"), "s 1 50 - removed");
        assert_eq!(positions(tool), "0 10, 1 50, 2 100");

        ok(tool, "forget s --reason retired --execute").expect_stderr("leftoff undo 1");
        assert_eq!(fields(&ok(tool, "status --json").json(), &["source"]), "");
        let history = ok(tool, "history s --json").json();
        assert_eq!(fields(&history, &["kind", "reason"]), "forget retired");
        refused(tool, "forget s --execute", 2, "no source \"s\"");

        ok(tool, "undo 1 --execute").expect_stderr("1 key of application state");
        assert_eq!(fields(&ok(tool, "status --lag --json").json(), &["lag"]), "90, 50, 0");
    });
}

#[test]
fn a_source_with_no_splits_has_a_plan_too() {
    let tool = stopped(|source| source.commit(Commit::new().url("gen:")).unwrap());
    ok(&tool, "forget s").expect_stderr("a plan to forget s");
    ok(&tool, "forget s --execute").expect_stderr("Forgot s");
    run(&tool, "status s").expect_code(2);
}

#[test]
fn a_source_is_forgotten_only_once_its_consumer_has_stopped_and_is_then_read_afresh() {
    let (tool, url) = (crate::tool(), "gen:?splits=1&records=10");
    let mut ingest = tool.spawn(["ingest", url, "--name", "s", "--follow"]);
    ingest.wait_until("it writes", |ingest| !ingest.stdout().is_empty());
    ingest.wait_until("it has caught up", |_| states(&tool) == "0 active 10");
    refused(&tool, "forget s --execute", 2, "is in use");
    ingest.terminate().expect_code(0);

    ok(&tool, "forget s --execute");
    assert_eq!(ok(&tool, &format!("ingest {url} --name s")).stdout.lines().count(), 10);
    refused(&tool, "undo 1 --execute", 2, "is in use again");
}

#[test]
fn a_consumer_that_holds_no_lease_keeps_its_source_from_being_forgotten() {
    let tool = crate::tool();
    tool.write("app.log", "one\n");
    let mut ingest = tool.spawn(["ingest", "*.log", "--name", "s", "--follow"]);
    ingest.wait_until("it writes", |ingest| !ingest.stdout().is_empty());
    ok(&tool, "delete s --all-splits --execute");
    run(&tool, "forget s --execute").expect_code(2).expect_stderr("is in use");
    ingest.terminate().expect_code(0);
}
