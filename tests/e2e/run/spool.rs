//! The spool, before outputs that need no server.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::*;
use crate::file::rig::{append, lines, padded, remove, rotate};
use crate::outputs::sh;
use crate::{ok, run};

/// The output is out of reach until there is a file `up`.
const GATED: &str =
    "[pipeline.a]\nurl = 'a.log'\nformat = 'raw'\nexec = 'test -e up && cat >> a.out'\n";

/// Spools `text` with the output down, and is then killed.
fn with_spooled(text: &str, size: &str) -> Tool {
    let tool = configured(&format!("{GATED}spool = '{size}'"));
    tool.write("a.log", text);
    let mut running = start(&tool);
    await_health(&mut running, 503, |one| one["spool"]["records"] == text.lines().count());
    running.kill();
    tool
}

#[test]
fn records_come_out_of_a_spool_as_they_would_without_one() {
    let tool = tool();
    tool.write("c.log", "2026-03-01T08:00:00Z stderr F \u{e9}\n\n");
    for source in ["gen:?splits=1&records=3000&split-at=1000", "c.log --container"] {
        let name = &source[..1];
        let [mut plain, mut spooled] = [("1", ""), ("2", " --spool 16KiB")].map(|(number, spool)| {
            ok(&tool, &format!("ingest {source} --name {name}{number} --store {number} --out {name}{number}{spool}"));
            Vec::from_iter(tool.read(&format!("{name}{number}")).lines().map(String::from))
        });
        // Splits have no order among them.
        [&mut plain, &mut spooled]
            .into_iter()
            .for_each(|lines| lines.sort_by_key(|line| line.split('"').nth(3).map(String::from)));
        assert!(plain.len() >= 2 && plain == spooled, "{source}");
    }
    assert_eq!(
        tool.path("2/spool")
            .read_dir()
            .unwrap()
            .flat_map(|folder| folder.unwrap().path().read_dir().unwrap())
            .count(),
        0
    );
}

#[test]
fn a_full_spool_makes_the_source_wait_and_drops_nothing() {
    let (tool, text) =
        (configured(&format!("{GATED}spool = '100KiB'\nbatch-age = '10ms'")), padded(0..5000, 100));
    tool.write("a.log", &text);
    let mut running = start(&tool);
    let health = await_health(&mut running, 503, |one| {
        one["spool"]["is_full"] == true && one["lag"].as_u64() < Some(410_000)
    });
    assert!(
        health[0]["lag"].as_u64() > Some(350_000) && spooled_bytes(&tool) < 101 << 10,
        "{health:?}"
    );
    remove(&tool, "a.log");
    tool.write("up", "");
    await_text(&tool, &mut running, "a.out", &text);
    await_health(&mut running, 200, |one| one["spool"]["records"] == 0);
    running.wait_until("the space is back", |_| spooled_bytes(&tool) < 16 << 10);
}

#[test]
fn a_full_disk_loses_nothing_and_the_run_goes_on_when_there_is_room() {
    let monitor = "monitor-delay = '10ms'\nmonitor-interval = '10ms'";
    let tool = configured(&format!("{}spool = '1GiB'\n{monitor}", copying("a")));
    tool.write("a.log", padded(0..10, 100));
    let mut running = start(&tool);
    await_text(&tool, &mut running, "a.out", &padded(0..10, 100));
    let limit_files = |running: &Running, bytes: Option<u64>| {
        let most = getrlimit(Resource::Fsize).maximum;
        let limit = Rlimit { current: bytes.or(most), maximum: most };
        prlimit(Pid::from_raw(running.pid() as i32), Resource::Fsize, limit).unwrap();
    };
    limit_files(&running, Some(8000));
    append(&tool, "a.log", padded(10..3000, 100));
    await_health(&mut running, 503, |one| one["state"] == "stopped");
    limit_files(&running, None);
    await_text(&tool, &mut running, "a.out", &padded(0..3000, 100));
    await_health(&mut running, 200, |one| one["spool"]["records"] == 0);
}

#[test]
fn a_spool_that_is_taken_away_is_drained_first_into_the_output_of_the_day() {
    let tool = with_spooled(&lines("a", 0..5), "1MiB");
    run(&tool, "forget a --execute").expect_code(2).expect_stderr("not delivered");
    append(&tool, "a.log", lines("a", 5..8));
    ok(&tool, "ingest a.log --name a --out a.out --format raw").expect_stderr("8 new records");
    assert_eq!((tool.read("a.out"), spooled_bytes(&tool)), (lines("a", 0..8), 0));
    assert!(!ok(&tool, "status").stdout.contains("spool"));
    append(&tool, "a.log", lines("a", 8..9));
    ok(&tool, "ingest a.log --name a --out a.out --format raw --spool 1MiB");
    assert_eq!(tool.read("a.out"), lines("a", 0..9));
}

#[test]
fn a_dump_holds_what_was_delivered_so_a_new_disk_reads_the_rest_again() {
    let tool = configured(&format!("{GATED}spool = '1MiB'"));
    tool.write("up", "");
    tool.write("a.log", lines("a", 0..3));
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["records"] == 3 && one["spool"]["records"] == 0);
    remove(&tool, "up");
    append(&tool, "a.log", lines("a", 3..6));
    rotate(&tool, "a.log", 1);
    append(&tool, "a.log", lines("a", 6..9));
    await_health(&mut running, 503, |one| one["spool"]["records"] == 6);
    ok(&tool, "dump --out backup");
    running.kill();
    assert_eq!(ok(&tool, "dump").stdout, tool.read("backup"));

    std::fs::remove_dir_all(tool.store()).unwrap();
    ok(&tool, "restore backup --execute");
    ok(&tool, "verify");
    tool.write("up", "");
    once(&tool).expect_code(0).expect_stderr("6 new records");
    assert_eq!(tool.read("a.out"), lines("a", 0..9));
}

#[test]
fn a_dump_takes_a_finished_parent_back_and_its_children_wait_for_it() {
    let (tool, source) = (tool(), "ingest gen:?splits=1&records=20&split-at=10 --name g --out");
    let mut running = tool.spawn(
        format!("{source} kafka://127.0.0.1:1/t --spool 1MiB --follow --metrics 127.0.0.1:0")
            .split(' '),
    );
    running.wait_until("it serves", |running| running.stderr().contains("/healthz"));
    await_health(&mut running, 503, |one| one["spool"]["records"] == 30);
    ok(&tool, "dump --out backup");
    ok(&tool, "--store new restore backup --execute");
    ok(&tool, "--store new verify");
    let splits = ok(&tool, "--store new status --json").json();
    assert_eq!([0, 1, 2].map(|at| splits[at]["status"].clone()), ["active", "waiting", "waiting"]);
    ok(&tool, &format!("--store new {source} out")).expect_stderr("30 new records");
}

#[test]
fn damage_is_found_and_is_an_expiry_of_its_own_records_alone() {
    for accepts_gaps in [false, true] {
        let (text, tool) = (padded(0..600, 100), with_spooled(&padded(0..600, 100), "160KiB"));
        assert!(ok(&tool, "verify").stdout.contains("600 spooled records"));
        let (second, log) = (&segments(&tool)[1], tool.read("a.log"));
        let mut bytes = std::fs::read(second).unwrap();
        bytes[500] ^= 1;
        std::fs::write(second, bytes).unwrap();
        let number = |at: usize| {
            segments(&tool)[at].file_stem().unwrap().to_str().unwrap().parse::<usize>().unwrap()
        };
        let (from, to) = (number(1), number(2));
        let lost = format!("{} records of the spool", to - from);
        assert!(run(&tool, "verify").expect_code(4).stdout.contains(&lost) && log == text);

        tool.write("up", "");
        if accepts_gaps {
            configure(&tool, &format!("{GATED}spool = '1MiB'\non-expired = 'earliest'"));
        } else {
            let stderr = once(&tool).expect_code(3).expect_stderr(&lost).stderr;
            assert_eq!(tool.read("a.out"), padded(0..from, 100));
            sh(&tool, stderr[stderr.find("leftoff --store").unwrap()..].lines().next().unwrap());
        }
        once(&tool).expect_code(0);
        assert_eq!(tool.read("a.out"), padded(0..from, 100) + &padded(to..600, 100));
        assert_eq!(
            ok(&tool, "history a --json").json()[0]["kind"],
            if accepts_gaps { "gap" } else { "reset" }
        );
    }
}

#[test]
fn a_record_that_the_output_refuses_is_skipped_in_the_spool_which_fills_meanwhile() {
    let tool = configured("[pipeline.a]\nurl = 'a.log'\nspool = '1MiB'\nout = 'sqlite:db'");
    let columns = "split, offset, key, value CHECK (value != 'bad'), timestamp, headers";
    sh(&tool, &format!(r#"sqlite3 db "CREATE TABLE records ({columns})""#));
    tool.write("a.log", "one\nbad\ntwo\n");
    let mut running = start(&tool);
    await_health(&mut running, 503, |one| one["state"] == "stopped");
    remove(&tool, "a.log");
    append(&tool, "a.log", "three\n");
    await_health(&mut running, 503, |one| one["spool"]["records"] == 3);
    let stderr = running.stderr();
    assert!(
        stderr.contains("the record of a.log at 4") && stderr.contains(r#"on-rejected = "skip""#),
        "{stderr}"
    );
    sh(&tool, stderr[stderr.find("leftoff --store").unwrap()..].lines().next().unwrap());
    await_health(&mut running, 200, |one| one["records"] == 3);
    assert_eq!(
        sh(&tool, "sqlite3 -cmd '.timeout 60000' db 'SELECT value FROM records'"),
        "one\ntwo\nthree\n"
    );
}

#[test]
fn a_database_that_is_ahead_of_a_restored_dump_gets_no_row_twice() {
    let (tool, line) =
        (tool(), "ingest gen:?splits=2&records=COUNT --name g --out sqlite:db --spool 1MiB");
    ok(&tool, &line.replace("COUNT", "10"));
    ok(&tool, "dump --out backup");
    ok(&tool, &line.replace("COUNT", "20"));
    std::fs::remove_dir_all(tool.store()).unwrap();
    ok(&tool, "restore backup --execute");
    ok(&tool, &line.replace("COUNT", "30"));
    assert_eq!(
        sh(&tool, "sqlite3 db 'SELECT count(*), count(DISTINCT split || value) FROM records'"),
        "60|60\n"
    );
}

#[test]
fn a_reload_keeps_the_deleted_logs_that_a_full_spool_holds_open() {
    let tool = configured(&format!("{GATED}spool = '8KiB'"));
    tool.write("a.log", padded(0..2000, 100));
    let mut running = start(&tool);
    await_health(&mut running, 503, |one| one["spool"]["is_full"] == true);
    for first in [2000, 4000] {
        rotate(&tool, "a.log", 2);
        append(&tool, "a.log", padded(first..first + 2000, 100));
        let lag = (first + 1800) * 100;
        await_health(&mut running, 503, |one| one["lag"].as_u64() > Some(lag as u64));
        remove(&tool, "a.log.1");
    }
    configure(&tool, &format!("{GATED}spool = '1GiB'"));
    assert!(reload(&mut running));
    await_health(&mut running, 503, |one| one["spool"]["records"] == 6000);
    tool.write("up", "");
    await_text(&tool, &mut running, "a.out", &padded(0..6000, 100));
}

#[test]
fn each_output_goes_on_exactly_in_the_run_that_drains_a_spool_which_was_taken_away() {
    for (out, read) in [
        ("o --format raw", "cat o"),
        ("dir:d --format raw", "cat d/*"),
        ("sqlite:db", "sqlite3 db 'SELECT value FROM records'"),
    ] {
        let tool = with_spooled(&lines("a", 0..5), "1MiB");
        append(&tool, "a.log", lines("a", 5..10));
        let output = run(&tool, &format!("ingest a.log --name a --out {out}")).expect_code(0);
        assert!(!output.stderr.contains("locked"), "{}", output.stderr);
        assert_eq!(sh(&tool, read), lines("a", 0..10));
    }
}

#[test]
fn an_output_whose_folder_has_gone_stops_neither_its_source_nor_another_pipeline() {
    let away = "[pipeline.b]\nurl = 'b.log'\nout = 'm/b.out'\nformat = 'raw'\nspool = '1MiB'\n";
    let tool = configured(&(copying("a") + away));
    ["a.log", "b.log"].into_iter().for_each(|log| tool.write(log, lines("a", 0..2)));
    sh(&tool, "mkdir m");
    once(&tool);
    sh(&tool, "mv m unmounted");
    ["a.log", "b.log"].into_iter().for_each(|log| append(&tool, log, lines("a", 2..4)));
    let mut running = start(&tool);
    await_text(&tool, &mut running, "a.out", &lines("a", 0..4));
    await_health(&mut running, 503, |one| one["name"] == "a" || one["spool"]["records"] == 2);
    assert!(reload(&mut running));
    sh(&tool, "mv unmounted m");
    await_text(&tool, &mut running, "m/b.out", &lines("a", 0..4));
}

#[test]
fn a_time_in_the_future_hides_no_lag_and_a_failing_output_has_no_last_commit() {
    let tool = configured(&format!("{GATED}spool = '1MiB'\ncontainer = true"));
    tool.write("a.log", "2999-01-01T00:00:00Z stdout F early\n");
    let health = await_health(&mut start(&tool), 503, |one| one["lag_seconds"].as_u64() > Some(0));
    assert!(health[0]["last_commit"].is_null());
}
