//! Changes to a store that a real consumer is reading from.

use leftoff_tests::{Running, wait_until};

use super::*;

/// The offsets of one split among the whole lines of `ingest`'s output, in their order.
fn offsets(jsonl: &str, split: &str) -> Vec<u64> {
    let lines = jsonl.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let records = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let records = records.filter(|record| record["split"] == split);
    records.map(|record| record["offset"].as_str().unwrap().parse().unwrap()).collect()
}

fn follow(tool: &Tool, url: &str, until: &str) -> Running {
    let mut ingest = tool.spawn(["ingest", url, "--name", "s", "--follow"]);
    ingest.wait_until("it writes", |ingest| !ingest.stdout().is_empty());
    ingest.wait_until("it has caught up", |_| states(tool) == until);
    ingest
}

#[test]
fn a_running_consumer_rereads_a_rewound_split_at_once_and_no_other() {
    let tool = crate::tool();
    let all_read = "0 active 100, 1 active 100";
    let mut ingest = follow(&tool, "gen:?splits=2&records=100", all_read);
    expect_line(&ok(&tool, "reset s --split 0 --shift-by -30 --execute"), "s 0 100 70 replays 30");
    ingest.wait_until("it has read them again", |_| states(&tool) == all_read);
    let read = ingest.terminate().expect_code(0).stdout;
    assert_eq!(offsets(&read, "0"), Vec::from_iter((0..100).chain(70..100)));
    assert_eq!(offsets(&read, "1"), Vec::from_iter(0..100));
}

#[test]
fn commits_below_the_old_high_mark_count_after_a_rewind() {
    const HIGH_MARK: u64 = 1_000_000;
    let tool = stopped(|source| add(source, &[("0", "1000000")]));
    let next = || positions(&tool)[2..].parse::<u64>().unwrap();
    let url = "gen:?splits=1&records=2000000&rate=200";
    let mut ingest = tool.spawn(["ingest", url, "--name", "s", "--follow"]);
    ingest.wait_until("it reads", |ingest| !ingest.stdout().is_empty());
    ok(&tool, "reset s --split 0 --to-earliest --execute");
    ingest.wait_until("a commit below the mark shows", |_| (1..HIGH_MARK).contains(&next()));
    ingest.kill();

    let kept = next();
    assert!((1..HIGH_MARK).contains(&kept), "{kept}");
    let mut again = tool.spawn(["ingest", url, "--name", "s", "--follow"]);
    again.wait_until("it reads", |again| again.stdout().contains('\n'));
    assert_eq!(offsets(&again.stdout(), "0")[0], kept);
}

#[test]
fn undoing_a_skip_makes_a_running_consumer_read_what_was_skipped() {
    let tool = stopped(generated);
    ok(&tool, "reset s --split 0 --to-offset 90 --execute");
    let all_read = "0 active 100, 1 active 100, 2 active 100";
    let mut ingest = follow(&tool, "gen:?splits=3&records=100", all_read);
    ok(&tool, "undo 1 --execute");
    ingest.wait_until("it has read them", |_| states(&tool) == all_read);
    let read = ingest.terminate().expect_code(0).stdout;
    assert_eq!(offsets(&read, "0"), Vec::from_iter((90..100).chain(10..100)));
}

#[test]
fn all_splits_to_earliest_rereads_a_running_family_once_and_parents_first() {
    let tool = crate::tool();
    let all_read = "0 finished 50, 0.0 active 100, 0.1 active 100";
    let mut ingest = follow(&tool, "gen:?splits=1&records=100&split-at=50", all_read);
    let first = ingest.stdout();
    ok(&tool, "reset s --all-splits --to-earliest --execute");
    ingest.wait_until("it has read all again", |_| states(&tool) == all_read);
    let read = ingest.terminate().expect_code(0).stdout;
    let again = &read[first.len()..];
    let parent = String::from_iter(again.split_inclusive('\n').take(50));
    assert_eq!(offsets(&parent, "0"), Vec::from_iter(0..50));
    assert_eq!(again.lines().count(), 150);
    for child in ["0.0", "0.1"] {
        assert_eq!(offsets(again, child), Vec::from_iter(50..100));
    }
}

#[test]
fn a_running_consumer_moves_on_to_the_children_of_a_split_that_the_operator_deletes() {
    let tool = crate::tool();
    let url = "gen:?splits=1&records=1000000&rate=200";
    let mut ingest = tool.spawn(["ingest", url, "--name", "s", "--follow"]);
    ingest.wait_until("it reads", |ingest| !ingest.stdout().is_empty());
    ok(&tool, "split s --parent 0 --child c --execute");
    let done = ok(&tool, "delete s --split 0 --json --execute").json();
    let end: u64 = done[0]["after"].as_str().unwrap().parse().unwrap();
    ingest.wait_until("it reads the child", |ingest| !offsets(&ingest.stdout(), "c").is_empty());
    assert_eq!(offsets(&ingest.stdout(), "c")[0], end);
}

#[test]
fn a_rewind_of_a_running_out_file_appends_each_record_once_more() {
    let tool = crate::tool();
    let line = "ingest gen:?splits=1&records=100 --name s --follow --out out.jsonl";
    let ingest = tool.spawn(line.split(' '));
    let is_done = || run(&tool, "status --json").stdout.contains(r#""next": "100""#);
    wait_until("it has caught up", is_done);
    ok(&tool, "reset s --all-splits --to-offset 95 --execute");
    wait_until("it has caught up again", is_done);
    ingest.terminate().expect_code(0);
    assert_eq!(offsets(&tool.read("out.jsonl"), "0"), Vec::from_iter((0..100).chain(95..100)));
}
