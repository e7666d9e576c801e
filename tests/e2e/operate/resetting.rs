use leftoff::{
    Admin, Change, Checkpoint, Commit, ErrorKind, Inherit, Position, Reset, SourceStore,
};

use super::*;

#[test]
fn a_plan_changes_nothing_until_it_is_executed() {
    stopped_and_running(generated, |tool| {
        let plan = ok(tool, "reset s --all-splits --to-offset 50").expect_stderr("--execute");
        expect_line(&plan, "s 0 10 50 skips 40");
        expect_line(&plan, "s 1 50 50 stays");
        expect_line(&plan, "s 2 100 50 replays 50");
        assert_eq!(positions(tool), "0 10, 1 50, 2 100");
        assert_eq!(ok(tool, "history --json").stdout.trim(), "[]");

        let done = ok(tool, "reset s --all-splits --to-offset 50 --execute");
        assert_eq!(done.expect_stderr("leftoff undo 1").stdout, plan.stdout);
        assert_eq!(positions(tool), "0 50, 1 50, 2 50");
    });
}

#[test]
fn each_target_moves_the_named_splits_and_no_other() {
    stopped_and_running(generated, |tool| {
        for (target, expected) in [
            ("--shift-by -7", "0 3, 1 43, 2 100"),
            ("--shift-by 2", "0 5, 1 45, 2 100"),
            ("--to-current", "0 5, 1 45, 2 100"),
            ("--to-latest", "0 100, 1 100, 2 100"),
            ("--to-offset 42", "0 42, 1 42, 2 100"),
            ("--to-earliest", "0 0, 1 0, 2 100"),
        ] {
            ok(tool, &format!("reset s --split 0 --split 1 {target} --execute"));
            assert_eq!(positions(tool), expected, "{target}");
        }
    });
}

#[test]
fn a_target_outside_the_range_is_clamped_and_the_plan_says_so() {
    let tool = stopped(generated);
    let plan = ok(&tool, "reset s --all-splits --shift-by -20");
    expect_line(&plan, "s 0 10 0 replays 10 (clamped to the earliest position)");
    expect_line(&plan, "s 1 50 30 replays 20");
    let plan = ok(&tool, "reset s --split 1 --to-offset 18446744073709551615");
    expect_line(&plan, "s 1 50 100 skips 50 (clamped to the end)");
}

#[test]
fn without_a_source_positions_work_unchecked_and_the_other_targets_say_why_not() {
    let tool = stopped(|source| add(source, &[("0", "10")]));
    let plan = ok(&tool, "reset s --split 0 --to-offset 9007199254740993 --execute");
    assert!(plan.expect_stderr("no URL").stdout.contains("not checked"));
    ok(&tool, "reset s --all-splits --shift-by 2 --execute");
    assert_eq!(positions(&tool), "0 9007199254740995");
    refused(&tool, "reset s --all-splits --to-latest --execute", 2, "--url");
    refused(&tool, "reset s --expired --to-offset 1 --execute", 2, "--url");

    ok(&tool, "reset s --all-splits --to-latest --url gen:?splits=1&records=70 --execute");
    assert_eq!(positions(&tool), "0 70");
}

#[test]
fn a_split_that_only_the_source_has_is_added() {
    let tool = stopped(generated);
    let plan = ok(&tool, "reset s --split 3 --to-offset 7 --url gen:?splits=5 --execute");
    expect_line(&plan, "s 3 - 7 added");
    assert_eq!(positions(&tool), "0 10, 1 50, 2 100, 3 7");
}

#[test]
fn all_splits_leaves_a_tombstone_alone_and_naming_it_brings_it_back() {
    stopped_and_running(generated, |tool| {
        ok(tool, "delete s --split 1 --execute");
        ok(tool, "reset s --all-splits --to-earliest --execute");
        assert_eq!(states(tool), "0 active 0, 1 deleted 50, 2 active 0");
        let plan = ok(tool, "reset s --split 1 --to-offset 5 --execute");
        expect_line(&plan, "s 1 50 5 replays 45, active again");
    });
}

/// `0` finished at 50. Of its children, `0.0` was read to 80 and `0.1` was not read.
fn family(source: &SourceStore) {
    let parent = source.acquire("0").unwrap();
    let commit = Commit::new().url("gen:?splits=1&records=100&split-at=50");
    let commit = commit.advance(&parent, Position::Offset(50)).finish(&parent);
    source.commit(commit.lineage(["0"], ["0.0", "0.1"], Inherit::Continue)).unwrap();
    source.acquire("0.0").unwrap().commit(Position::Offset(80)).unwrap();
}

#[test]
fn rewinding_a_parent_names_the_children_that_wait_again_and_those_already_read() {
    stopped_and_running(family, |tool| {
        let plan = ok(tool, "reset s --split 0 --to-offset 20 --execute");
        expect_line(&plan, "s 0.1 50 - waits again for its parents");
        plan.expect_stderr("already read").expect_stderr("\n  0.0\n");
        assert_eq!(states(tool), "0 active 20, 0.0 active 80, 0.1 waiting null");
    });
}

#[test]
fn all_splits_reopens_a_finished_parent_only_for_a_target_inside_it() {
    for (target, expected) in [
        ("--to-earliest", "0 active 0, 0.0 waiting null, 0.1 waiting null"),
        ("--to-offset 20", "0 active 20, 0.0 waiting null, 0.1 waiting null"),
        ("--to-offset 60", "0 finished 50, 0.0 active 60, 0.1 active 60"),
        ("--to-latest", "0 finished 50, 0.0 active 100, 0.1 active 100"),
        ("--shift-by -10", "0 finished 50, 0.0 active 70, 0.1 active 50"),
    ] {
        stopped_and_running(family, |tool| {
            ok(tool, &format!("reset s --all-splits {target} --execute"));
            assert_eq!(states(tool), expected, "{target}");
        });
    }
}

#[test]
fn undo_puts_back_positions_statuses_and_absence_as_a_new_entry() {
    stopped_and_running(family, |tool| {
        let before = states(tool);
        ok(tool, "reset s --all-splits --to-earliest --url gen:?splits=2 --reason oops --execute");
        let after = states(tool);
        expect_line(&ok(tool, "undo 1").expect_stderr("--execute"), "s 1 0 - removed");
        assert_eq!(states(tool), after);

        ok(tool, "undo 1 --execute");
        assert_eq!(states(tool), before);
        let history = ok(tool, "history s --json").json();
        assert_eq!(fields(&history, &["id", "kind", "reason"]), "1 reset oops, 2 undo undo of 1");
        ok(tool, "undo 2 --execute");
        assert_eq!(states(tool), after);
    });
}

#[test]
fn a_plan_is_stale_once_another_reset_has_touched_its_splits() {
    stopped_and_running(generated, |tool| {
        let admin = Admin::new(tool.store());
        let reset = Reset::new("").set("0", Position::Offset(1)).set("1", Position::Offset(1));
        let plan = admin.snapshot().unwrap().plan(Change::reset("s", reset)).unwrap();
        ok(tool, "reset s --split 1 --to-offset 60 --execute");
        assert_eq!(admin.apply(&plan).unwrap_err().kind(), ErrorKind::StalePlan);
        assert_eq!(positions(tool), "0 10, 1 60, 2 100");
    });
}

#[test]
fn only_an_absolute_target_accepts_a_replaced_source() {
    let tool = stopped(|source| {
        let old = Checkpoint::new(Position::Offset(10)).with_identity("another log");
        source.commit(Commit::new().add("0", Some(old)).url("gen:?splits=1")).unwrap();
    });
    let note = || fields(&ok(&tool, "status --lag --json").json(), &["next", "lag", "condition"]);
    refused(&tool, "reset s --all-splits --shift-by -1 --execute", 3, "was replaced");
    ok(&tool, "reset s --expired --to-earliest --execute").expect_stderr("Nothing changed");
    assert_eq!(note(), "10 null replaced");

    assert!(ok(&tool, "reset s --split 0 --to-offset 10 --execute").stdout.contains("accepts"));
    assert_eq!(note(), "10 990 null");
    ok(&tool, "undo 1 --execute");
    assert_eq!(note(), "10 null replaced");
}

#[test]
fn bad_input_to_a_reset_is_refused_with_its_cause() {
    stopped_and_running(generated, |tool| {
        for (line, text) in [
            ("ss --all-splits --to-earliest", "the nearest name is \"s\""),
            ("s --split 0 --split 22 --to-earliest", "the nearest name is \"2\""),
            ("s --all-splits --to-offset -1", "0 or more"),
            ("s --all-splits --to-offset 4.2E+11", "not a position"),
            ("s --all-splits --to-offset 18446744073709551616", "below 2^64"),
            ("s --all-splits --to-offset at:3.1200", "its positions are offsets"),
            ("s --all-splits --shift-by ten", "--shift-by"),
            ("s --all-splits --to-datetime yesterday", "2026-03-01T08:00:00Z"),
            ("s --all-splits --to-datetime 2026-03-01", "the generator has no times"),
            ("s --all-splits --by-duration 15", "15m"),
            ("s --all-splits --by-duration 7000000d", "too long"),
            ("s --all-splits --to-earliest --to-latest", "cannot be used with"),
            ("s --all-splits --split 0 --to-latest", "cannot be used with"),
            ("s --all-splits", "--to-earliest"),
            ("s --to-earliest", "--all-splits"),
            ("s --all-splits --to-offset 1 --url gen:?size=1", "no setting"),
        ] {
            refused(tool, &format!("reset {line} --execute"), 2, text);
        }
        refused(tool, "undo 7 --execute", 2, "no entry 7");
    });
}

#[test]
fn expired_selects_only_the_splits_that_are_before_the_earliest_record() {
    // The generator's children begin where their parent split, and that has moved from 50 to 70.
    let moved = "--url gen:?splits=1&records=100&split-at=70";
    stopped_and_running(family, |tool| {
        let status = ok(tool, &format!("status s --lag --json {moved}")).json();
        assert_eq!(fields(&status, &["lag", "condition"]), "0 null, 20 null, 50 expired");
        let plan = ok(tool, &format!("reset s --expired --to-earliest --execute {moved}"));
        expect_line(&plan, "s 0.1 50 70 skips 20");
        assert_eq!(states(tool), "0 finished 50, 0.0 active 80, 0.1 active 70");
    });
}

#[test]
fn a_broker_that_never_answers_leaves_an_offset_unchecked_and_shows_no_password() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("kafka://{}/orders", silent.local_addr().unwrap());
    let tool = stopped(|source| {
        add(source, &[("orders:0", "10")]);
        source.commit(Commit::new().url(&url)).unwrap();
    });
    let ask = |line: &str, code| {
        let output = run(&tool, &format!("{line} --timeout 1s -X sasl.password=hunter2"));
        assert!(!(output.stdout.clone() + &output.stderr).contains("hunter2"), "{output}");
        output.expect_code(code)
    };
    ask("reset s --all-splits --to-earliest --execute", 1).expect_stderr("did not answer");
    ask("reset s --all-splits --to-offset 7 --execute", 0).expect_stderr("not checked");
    assert_eq!(fields(&ask("status --lag --json", 1).json(), &["next", "lag"]), "7 null");
}

#[test]
fn a_plan_says_that_it_leaves_application_state_but_not_the_state_of_an_out_file() {
    for (key, says) in [("count", true), ("leftoff.ingest.out", false)] {
        let fill = |source: &SourceStore| {
            generated(source);
            source.commit(Commit::new().put(key, "160")).unwrap();
        };
        stopped_and_running(fill, |tool| {
            for flags in ["", " --execute"] {
                let plan = ok(tool, &format!("reset s --all-splits --to-earliest{flags}"));
                assert_eq!(plan.stderr.contains("has application state"), says, "{plan}");
            }
        });
    }
}
