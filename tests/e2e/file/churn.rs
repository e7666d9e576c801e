//! Many files that come and go.

use std::collections::HashSet;
use std::fs;
use std::ops::Range;

use leftoff_tests::{Running, Tool};

use super::rig::{
    append, assert_no_history, assert_out, assert_quiet, await_count, follow, ingest, remove,
    rename, rows, series,
};
use crate::{ok, tool};

const GLOB: &str = "logs/*.log";
const KEPT_TOMBSTONES: usize = 1000;
/// More than the tombstones that are kept, and than the entries of the history.
const MANY: Range<usize> = 0..1100;

/// A log that stays, since the tombstones of an empty folder are all kept.
fn tool_with_a_lasting_log() -> Tool {
    let tool = tool();
    tool.write("logs/lasting.log", "lasting\n");
    tool
}

fn write_jobs(tool: &Tool, numbers: Range<usize>) {
    numbers.for_each(|n| tool.write(&format!("logs/job-{n}.log"), format!("job {n}\n")));
}

fn remove_jobs(tool: &Tool, numbers: Range<usize>) {
    numbers.for_each(|n| remove(tool, &format!("logs/job-{n}.log")));
}

fn splits(tool: &Tool, status: &str) -> Vec<String> {
    let rows = rows(tool, "status").into_iter().filter(|row| row["status"] == status);
    rows.map(|row| row["split"].as_str().unwrap().into()).collect()
}

fn resident_mib(run: &Running) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn deleting_1100_files_that_were_read_is_quiet_and_costs_a_reset_no_undo() {
    let tool = tool_with_a_lasting_log();
    write_jobs(&tool, MANY);
    ingest(&tool, GLOB);
    let before = tool.read("out");
    append(&tool, "logs/lasting.log", "skipped by mistake\n");
    ok(&tool, "reset app --split logs/lasting.log --to-latest --execute");
    let reset = rows(&tool, "history");

    remove_jobs(&tool, MANY);
    let clean_up = ingest(&tool, GLOB);
    assert_out(&tool, &before);
    ok(&tool, &format!("undo {} --execute", reset[0]["id"]));
    assert_quiet(&clean_up);
    assert_eq!(rows(&tool, "history").len(), 2, "the reset and its undo");
    ingest(&tool, GLOB);
    assert_out(&tool, &(before + "skipped by mistake\n"));
}

#[test]
fn memory_store_and_metrics_stay_flat_as_followed_files_come_and_go() {
    const ROUNDS: usize = 4;
    const FILES_PER_ROUND: usize = 2500;
    const FILES_AT_ONCE: usize = 500;
    /// The store's cache and its journal's changes may fill up meanwhile.
    const GROWTH_MIB: u64 = 14;
    // With an arena for each thread, glibc keeps up to 30 MiB more, at a pace that depends on load.
    let tool = tool_with_a_lasting_log().env("MALLOC_ARENA_MAX", "1");
    let (mut run, mut memory) = (follow(&tool, GLOB), Vec::new());
    for round in 0..ROUNDS {
        for first in (round * FILES_PER_ROUND..(round + 1) * FILES_PER_ROUND).step_by(FILES_AT_ONCE)
        {
            write_jobs(&tool, first..first + FILES_AT_ONCE);
            await_count(&tool, &mut run, 1 + first + FILES_AT_ONCE);
            remove_jobs(&tool, first..first + FILES_AT_ONCE);
        }
        // A deleted file is held open for a while, so only then are the rounds comparable.
        run.wait_until("the deleted files' splits end", |_| splits(&tool, "active").len() == 1);
        memory.push(resident_mib(&run));
    }
    assert!(memory[ROUNDS - 1] <= memory[0] + GROWTH_MIB, "MiB after each round: {memory:?}");
    run.wait_until("the oldest tombstones are dropped", |_| {
        splits(&tool, "deleted").len() == KEPT_TOMBSTONES
    });
    run.wait_until("no series names a deleted file", |run| {
        let series = series(run);
        let names = |file| series.iter().any(|line| line.contains(file));
        names("lasting.log") && !names("job-")
    });
    run.terminate().expect_code(0);
    let (out, files) = (tool.read("out"), 1 + ROUNDS * FILES_PER_ROUND);
    assert_eq!((out.lines().count(), HashSet::<_>::from_iter(out.lines()).len()), (files, files));
    assert_no_history(&tool);
}

#[test]
fn files_of_a_folder_that_was_missing_or_empty_for_a_while_do_not_repeat() {
    let (tool, glob) = (tool(), "*/*.log");
    tool.write("other/lasting.log", "lasting\n");
    write_jobs(&tool, MANY);
    ingest(&tool, glob);
    let before = tool.read("out");
    // As when a disk is not mounted. No wildcard matches a name that starts with a dot.
    rename(&tool, "logs", ".away/logs");
    ingest(&tool, glob);
    fs::create_dir(tool.path("logs")).unwrap();
    ingest(&tool, glob);
    rename(&tool, ".away/logs", "logs");
    ingest(&tool, glob);
    assert_out(&tool, &before);
}

/// Makes `logs/app.log` anew so many times, and has `drop_tombstone` follow each deletion.
fn names_are_not_reused(times: usize, drop_tombstone: impl Fn(&Tool)) {
    let (tool, mut names) = (tool_with_a_lasting_log(), HashSet::new());
    for time in 1..=times {
        tool.write("logs/app.log", format!("file {time}\n"));
        ingest(&tool, GLOB);
        let name = splits(&tool, "active").into_iter().find(|name| name.contains("app.log"));
        let name = name.expect("a split of app.log");
        assert!(names.insert(name.clone()), "{name} is used again");
        if time < times {
            remove(&tool, "logs/app.log");
            ingest(&tool, GLOB);
            drop_tombstone(&tool);
            assert!(!splits(&tool, "deleted").contains(&name), "{name} is still a tombstone");
        }
    }
}

#[test]
fn name_of_a_split_is_not_used_again_after_gc_dropped_its_tombstone() {
    names_are_not_reused(4, |tool| {
        // `gc` keeps a tombstone until a listing has left it out.
        ingest(tool, GLOB);
        ok(tool, "gc --older-than 0s --execute");
    });
}

#[test]
fn name_of_a_split_is_not_used_again_after_newer_tombstones_pushed_it_out() {
    names_are_not_reused(2, |tool| {
        write_jobs(tool, MANY);
        ingest(tool, GLOB);
        remove_jobs(tool, MANY);
        // The first run ends the splits, and the second no longer lists them.
        ingest(tool, GLOB);
        ingest(tool, GLOB);
    });
}
