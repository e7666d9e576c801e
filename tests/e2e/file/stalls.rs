//! Files that grow and rotate while the output takes nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use leftoff_tests::Running;

use super::rig::{
    Pipe, append, assert_no_history, assert_out, follow, ingest, length, metric, padded, rename,
    series,
};
use crate::tool;

/// More lines than a consumer queues, so that a stalled output holds back the reading.
pub const BACKLOG: usize = 120_000;

fn has_open(run: &Running, path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", run.pid())).into_iter().flatten();
    descriptors.flatten().any(|descriptor| identity(&descriptor.path()) == identity(path))
}

#[test]
fn generations_that_rotation_deletes_while_the_output_is_stalled_all_arrive() {
    let (tool, all) = (tool(), padded(0..10 + 8 * BACKLOG, 100));
    let (first, rest) = all.as_bytes().split_at(10 * 100);
    tool.write("app.log", first);
    ingest(&tool, "app.log");
    let (pipe, mut run) = (Pipe::stalled(&tool), follow(&tool, "app.log --out pipe"));
    for (before, generation) in rest.chunks(BACKLOG * 100).enumerate() {
        append(&tool, "app.log", generation);
        // No reader could save a file that came and went between two looks.
        run.wait_until("the file has been seen", |run| has_open(run, &tool.path("app.log")));
        // If no look is complete between two rotations, it can't rule out a third.
        run.wait_until("the file has a split", |run| {
            series(run).iter().filter(|line| line.starts_with("leftoff_lag{")).count() > before
        });
        rename(&tool, "app.log", "app.log.1");
        tool.write("app.log", "");
    }
    pipe.finish(&tool, run, &all);
    assert_out(&tool, &all);
    assert_no_history(&tool);
}

#[test]
fn lag_rises_as_a_file_grows_while_the_output_is_stalled() {
    /// More than a pipe holds.
    const DELIVERED: u64 = 2 << 20;
    let tool = tool();
    tool.write("app.log", "");
    let (_pipe, mut run) = (Pipe::stalled(&tool), follow(&tool, "app.log --out pipe"));
    for round in 0..3 {
        append(&tool, "app.log", padded(round * BACKLOG..(round + 1) * BACKLOG, 100));
        let end = length(&tool, "app.log");
        run.wait_until(&format!("the lag is about {end}"), |run| {
            (end - DELIVERED..=end).contains(&metric(run, "leftoff_lag"))
        });
    }
}
