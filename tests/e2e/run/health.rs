//! Pipelines that fail beside others, and what says so.

use std::path::Path;
use std::process::Command;

use super::*;
use crate::file::rig::{append, lines};
use crate::outputs::sh;
use crate::{ok, run};

#[test]
fn a_pipeline_that_needs_a_decision_waits_for_its_reset_and_stops_no_other() {
    let tool = configured(&["a", "b"].map(copying).concat());
    ["a", "b"].into_iter().for_each(|name| tool.write(&format!("{name}.log"), lines(name, 0..2)));
    once(&tool).expect_code(0);
    let unchecked = leftoff::Reset::new("").set("a.log", leftoff::Position::Offset(999));
    leftoff::Store::open(tool.store()).unwrap().source("a").unwrap().reset(unchecked).unwrap();
    append(&tool, "b.log", lines("b", 2..3));
    once(&tool).expect_code(3).expect_stderr("error: a: ").expect_stderr("1 new records");

    let mut running = start(&tool);
    let health = await_health(&mut running, 503, |one| {
        one["state"] == if one["name"] == "a" { "stopped" } else { "idle" }
    });
    let cause = health[0]["cause"].as_str().unwrap();
    assert!(cause.contains("999") && ok(&tool, "status").stdout.contains(cause), "{cause}");
    assert_eq!(ok(&tool, "status a --json").json()[0]["pipeline"]["state"], "stopped");
    assert_eq!(run(&tool, "status --health --json").expect_code(1).json()["healthy"], false);
    ok(&tool, "status b --health");
    append(&tool, "b.log", lines("b", 3..4));
    await_text(&tool, &mut running, "b.out", &lines("b", 0..4));

    let stderr = running.stderr();
    assert!(stderr.contains("it waits for a reset or a reload"), "{stderr}");
    sh(&tool, stderr[stderr.find("leftoff --store").unwrap()..].lines().next().unwrap());
    await_text(&tool, &mut running, "a.out", &lines("a", 0..2).repeat(2));
    await_health(&mut running, 200, |one| one["cause"].is_null() && one["last_commit"].is_string());
}

#[test]
fn a_pipeline_starts_again_by_itself_where_time_may_mend_it() {
    let tool = configured(&copying("a"));
    tool.write("a.log", lines("a", 0..2));
    let other_writer = std::fs::File::create(tool.path("a.out")).unwrap();
    other_writer.lock().unwrap();
    let mut running = start(&tool);
    await_health(&mut running, 503, |one| {
        one["cause"].as_str().is_some_and(|cause| cause.contains("locked"))
    });
    other_writer.unlock().unwrap();
    await_text(&tool, &mut running, "a.out", &lines("a", 0..2));
    running.terminate().expect_code(0).expect_stderr("it starts again in 1 s");
}

#[test]
fn floods_and_outputs_that_hang_starve_no_other_pipeline() {
    let hangs = (0..6).map(|n| format!("[pipeline.hang{n}]\nurl = 'gen:'\nexec = 'while [ -e leftoff.toml ]; do sleep 1; done'\n"));
    let floods = (0..2).map(|n| {
        format!("[pipeline.flood{n}]\nurl = 'gen:?records=999999999999'\nout = '/dev/null'\n")
    });
    let tool = configured(&String::from_iter(hangs.chain(floods).chain([copying("a")])));
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| {
        !one["name"].as_str().unwrap().starts_with("flood") || one["records"] != 0
    });
    for count in 1..4 {
        append(&tool, "a.log", lines("a", count - 1..count));
        await_text(&tool, &mut running, "a.out", &lines("a", 0..count));
    }
}

#[test]
fn many_quiet_pipelines_share_a_few_threads() {
    let names = Vec::from_iter((0..50).map(|number| format!("p{number}")));
    let tool = configured(&String::from_iter(names.iter().map(|name| copying(name))));
    names.iter().for_each(|name| tool.write(&format!("{name}.log"), "one\n"));
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["records"] == 1);
    let threads = |running: &Running| {
        std::fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap().count()
    };
    running.wait_until("the spare threads have left", |running| threads(running) < 20);
}

#[test]
fn max_lag_is_exit_1_while_a_record_waits_whether_or_not_the_store_runs() {
    let tool = configured("[pipeline.a]\nurl = 'a.log'\nspool = '1MiB'\nexec = 'test -e up'");
    tool.write("a.log", "one\n");
    let mut running = start(&tool);
    await_health(&mut running, 503, |one| one["lag_seconds"].as_u64() >= Some(2));
    run(&tool, "status --max-lag 1s").expect_code(1).expect_stderr(r#"record of "a" is"#);
    running.kill();
    run(&tool, "status --max-lag 1s").expect_code(1);
    assert!(ok(&tool, "status --max-lag 1h").stdout.contains("The spool of a has 1 record"));

    tool.write("up", "");
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["records"] == 1 && one["lag_seconds"] == 0);
    ok(&tool, "status --max-lag 1s");
}

#[test]
fn promtool_takes_the_metrics_and_the_alert_rules_and_each_rule_has_its_series() {
    let tool = configured("[pipeline.'a\"b']\nurl = 'a.log'\nspool = '1MiB'\nout = 'a.out'");
    tool.write("a.log", "one\n");
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["records"] == 1);
    let metrics = get(&running, "/metrics").1;
    tool.write("metrics", &metrics);
    sh(&tool, "promtool check metrics < metrics");

    let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/alerts.yml");
    Running::start(Command::new("promtool").args(["check", "rules"]).arg(&rules))
        .wait()
        .expect_code(0);
    let rules = std::fs::read_to_string(rules).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let names = Vec::from_iter(words.filter(|word| word.starts_with("leftoff_")));
    assert!(names.len() > 5);
    names.iter().for_each(|name| {
        assert!(metrics.contains(&format!("\n{name}{{")), "no {name} in {metrics}")
    });
}

#[test]
fn pipelines_that_were_killed_together_recover_without_taking_each_others_locks() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let tool = configured(&names.map(copying).concat());
    for round in 1..=6 {
        let text = "line\n".repeat(round);
        names.iter().for_each(|name| append(&tool, &format!("{name}.log"), "line\n"));
        let mut running = start(&tool);
        names
            .iter()
            .for_each(|name| await_text(&tool, &mut running, &format!("{name}.out"), &text));
        assert!(!running.stderr().contains("locked"), "{}", running.stderr());
        running.kill();
    }
}

#[test]
fn max_lag_is_exit_1_for_a_pipeline_that_has_never_reached_its_output() {
    let tool = configured("[pipeline.a]\nurl = 'a.log'\nout = 'kafka://127.0.0.1:1/x'");
    tool.write("a.log", "line\n");
    let mut running = start(&tool);
    await_health(&mut running, 503, |_| true);
    assert_eq!(tool.run(["status", "--max-lag", "1s"]).code, Some(1));
}

#[test]
fn a_topic_is_refused_as_its_own_output() {
    let tool =
        configured("[pipeline.a]\nurl = 'kafka://127.0.0.1:1/x,y'\nout = 'kafka://127.0.0.1:1/y'");
    assert!(once(&tool).stderr.contains("also an input"));
}
