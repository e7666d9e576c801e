//! The `--out` file beside other programs: rotation, copies and a second start.

use std::fs;

use leftoff_tests::{Signal, Tool};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{
    INGEST, append, follow, ingest, is_committed, lines, run_printed_reset, sh, start, with_log,
};

const OUT: &str = "--out out --format raw";

fn logrotate(tool: &Tool, options: &str) {
    tool.write(
        "rotate.conf",
        format!("{} {{\n{}\n}}\n", tool.path("out").display(), options.replace(", ", "\n")),
    );
    sh(tool, "PATH=$PATH:/usr/sbin logrotate --force --state rotate.state rotate.conf");
}

#[test]
fn it_goes_on_in_a_new_file_when_logrotate_renames_the_old() {
    for options in
        ["rotate 2", "rotate 2, create", "rotate 2, compress", "rotate 2, compress, delaycompress"]
    {
        let tool = with_log(0..100);
        let mut running = follow(&tool, OUT);
        for round in 1..=3 {
            logrotate(&tool, options);
            append(&tool, round * 100..round * 100 + 100);
            running.wait_until("all is committed", |_| is_committed(&tool));
        }
        running.terminate().expect_code(0);
        assert_eq!(sh(&tool, "zcat -f out.2* out.1* out"), lines(100..400), "{options}");
    }
}

#[test]
fn each_record_is_in_exactly_one_file_when_renames_come_in_mid_commit() {
    let tool = crate::tool();
    let line = "ingest gen:?splits=1&records=1000000&rate=400000 --name g --out out --format raw";
    let mut running = tool.spawn(line.split(' '));
    let mut renames = 0;
    leftoff_tests::wait_until("it ends", || {
        let is_long = tool.path("out").metadata().is_ok_and(|found| found.len() > 1 << 20);
        if is_long && fs::rename(tool.path("out"), tool.path(format!("old.{renames:04}"))).is_ok() {
            renames += 1;
        }
        renames >= 8 || !running.is_running()
    });
    running.wait().expect_code(0).expect_stderr("1000000 new records");
    assert!(renames > 0 && sh(&tool, "touch out; cat old.* out") == lines(0..1_000_000));
}

#[test]
fn sighup_reopens_the_file_and_ends_nothing() {
    let tool = with_log(0..3);
    let mut running = follow(&tool, OUT);
    running.signal(Signal::HUP);
    fs::rename(tool.path("out"), tool.path("out.1")).unwrap();
    running.signal(Signal::HUP);
    running.wait_until("there is a new file", |_| tool.path("out").exists());
    append(&tool, 3..5);
    running.wait_until("all is committed", |_| is_committed(&tool));
    running.kill();
    ingest(&tool, OUT);
    assert_eq!([tool.read("out.1"), tool.read("out")], [lines(0..3), lines(3..5)]);
}

#[test]
fn copytruncate_is_reported_as_a_loss_with_the_reset_that_replays_it() {
    let tool = with_log(0..100);
    let running = follow(&tool, OUT);
    logrotate(&tool, "rotate 2, copytruncate");
    let output = running.wait().expect_code(1).expect_stderr("may be lost").expect_stderr("dir:");
    run_printed_reset(&tool, &output);
    ingest(&tool, OUT);
    assert_eq!(tool.read("out"), lines(0..100));
}

#[test]
fn what_another_program_appends_during_a_run_stops_it_and_is_never_cut() {
    let tool = with_log(0..3);
    let running = follow(&tool, OUT);
    sh(&tool, "echo mine >> out");
    running.wait().expect_code(1).expect_stderr("another program has written");
    append(&tool, 3..4);
    ingest(&tool, OUT);
    assert_eq!(tool.read("out"), "0\n1\n2\nmine\n3\n");
}

/// A folder `job` with the store and the file of a run that was killed, and had a tail.
fn killed_in_a_folder() -> Tool {
    let tool = with_log(0..3);
    sh(&tool, "mkdir -p job; ln -s job/state leftoff-state");
    follow(&tool, "--store job/state --out job/out --format raw").kill();
    sh(&tool, r"printf '3\n4' >> job/out");
    append(&tool, 3..5);
    tool
}

#[test]
fn a_run_in_a_copy_of_the_folder_is_exact_and_leaves_the_original_alone() {
    for copy in ["cp -a job copy", "cp -r job copy", "mkdir copy; tar -cC job . | tar -xC copy"] {
        let tool = killed_in_a_folder();
        sh(&tool, copy);
        ingest(&tool, "--store copy/state --out copy/out --format raw");
        assert_eq!(
            [tool.read("job/out"), tool.read("copy/out")],
            ["0\n1\n2\n3\n4", &lines(0..5)],
            "{copy}"
        );
        ingest(&tool, "--store job/state --out job/out --format raw");
        assert_eq!(tool.read("job/out"), lines(0..5), "{copy}");
    }
}

#[test]
fn a_copy_of_the_store_never_reaches_back_whatever_its_output() {
    for (out, code) in [("--out other", 0), ("", 0), ("--out dir:archive", 0), ("--out job/out", 2)]
    {
        let tool = killed_in_a_folder();
        sh(&tool, "cp -a job/state copy");
        start(&tool, &format!("--store copy {out}")).wait().expect_code(code);
        assert_eq!(tool.read("job/out"), "0\n1\n2\n3\n4", "{out}");
    }
}

#[test]
fn a_store_or_a_folder_that_was_moved_to_another_disk_still_cuts_its_tail() {
    for (moving, flags) in [
        ("cp -a job/state new; rm -r job/state", "--store new --out job/out"),
        ("cp -r job new; rm -r job; mv new job", "--store job/state --out job/out"),
    ] {
        let tool = killed_in_a_folder();
        sh(&tool, moving);
        ingest(&tool, &format!("{flags} --format raw"));
        assert_eq!(tool.read("job/out"), lines(0..5), "{moving}");
    }
}

#[test]
fn a_first_start_onto_an_output_that_was_filled_from_that_url_is_refused() {
    for out in ["out", "dir:archive", "sqlite:db"] {
        let tool = with_log(0..3);
        ingest(&tool, &format!("--out {out}"));
        let contents = "find . -type f ! -path '*/leftoff-state/*' | sort | xargs cksum";
        let before = sh(&tool, contents);
        let elsewhere = out.replace(':', ":../").replace("out", "../out");
        for slip in [
            format!("leftoff ingest in.log --name ap --out {out}"),
            format!("leftoff {INGEST} --store other --out {out}"),
            format!(
                "mkdir -p below; cd below; leftoff ingest ../in.log --name app --out {elsewhere}"
            ),
        ] {
            let output = super::shell(&tool, &slip).wait().expect_code(2).expect_stderr("--start");
            output.expect_stderr(r#"read as "app""#).expect_stderr("/leftoff-state");
        }
        assert_eq!(sh(&tool, contents), before);
        ingest(&tool, &format!("--store other --start earliest --out {out}"))
            .expect_stderr("3 new");
        tool.write("other.log", "another source\n");
        crate::ok(&tool, &format!("ingest other.log --name other --out {out}"));
    }
}

#[test]
fn an_output_that_was_emptied_can_be_filled_afresh() {
    let tool = with_log(0..3);
    ingest(&tool, OUT);
    sh(&tool, "rm -r leftoff-state; : > out");
    ingest(&tool, OUT);
    assert_eq!(tool.read("out"), lines(0..3));
}

#[test]
fn smaller_commits_use_the_room_that_is_left() {
    const ROOM: u64 = 6 << 20;
    let tool = with_log(0..1);
    let mut running = follow(&tool, OUT);
    let limit = Rlimit { current: Some(ROOM), maximum: None };
    prlimit(Pid::from_raw(running.pid() as i32), Resource::Fsize, limit).unwrap();
    append(&tool, 1..1_000_000);
    running.wait_until("it is full", |running| running.stderr().contains("File too large"));
    running.kill();
    // This cuts the tail, and reads nothing.
    ingest(&tool, &format!("{OUT} --until 0"));
    let text = tool.read("out");
    assert!(text.len() as u64 > ROOM - 8, "only {} bytes are used", text.len());
    assert!(text == lines(0..text.lines().count() as u64));
}
