//! A gateway's long outage: containers' logs, stack traces and changes go through spools to a broker
//! that is down while the logs rotate away, and while leftoff is killed and reloaded.

use std::time::{Duration, Instant};

use leftoff_tests::kafka::Cluster;
use leftoff_tests::{Tool, rng};
use rdkafka::Message;
use serde_json::Value;

use super::rig::{Db, ITEMS, ids, parse};
use crate::file::rig::{append, rotate};
use crate::ok;
use crate::outputs::readers::kafka::messages;
use crate::run::{await_health, configure, configured, reload, spooled_bytes, start};

const KILLS: usize = 30;
const KEPT_FILES: usize = 2;
const RECORDS_A_ROUND: usize = 200;

/// Every round ends in the midst of a record, so every rotation cuts one.
struct Writers {
    db: Db,
    rounds: usize,
}

fn trace(number: usize) -> String {
    format!("2026-03-01 error {number}\n  at first({number})\n  at second({number})")
}

impl Writers {
    fn round(&mut self, tool: &Tool, is_last: bool) {
        let (mut pods, mut traces) = (String::new(), String::new());
        let cri =
            |stream, tag, text: String| format!("2026-03-01T08:00:00Z {stream} {tag} {text}\n");
        for number in self.rounds * RECORDS_A_ROUND..(self.rounds + 1) * RECORDS_A_ROUND {
            let is_followed = !is_last || number + 1 < (self.rounds + 1) * RECORDS_A_ROUND;
            if number == 0 {
                pods += &cri("stdout", 'P', "out 0".into());
                traces += "2026-03-01 error 0\n";
            }
            pods += &(cri("stderr", 'F', format!("err {number}"))
                + &cri("stdout", 'F', " ends".into()));
            traces += &format!("{}\n", trace(number).split_once('\n').unwrap().1);
            if is_followed {
                pods += &cri("stdout", 'P', format!("out {}", number + 1));
                traces += &format!("2026-03-01 error {}\n", number + 1);
            }
        }
        append(tool, "logs/pod.log", pods);
        append(tool, "logs/app.log", traces);
        self.db.add(RECORDS_A_ROUND);
        self.rounds += 1;
    }

    /// How many records of a pipeline are whole.
    fn count(&self, pipeline: &Value) -> usize {
        self.rounds * RECORDS_A_ROUND * if pipeline["name"] == "pods" { 2 } else { 1 }
    }
}

#[test]
fn three_pipelines_lose_and_repeat_nothing_through_an_outage_with_kills_and_reloads() {
    let (mut cluster, mut writers, mut rng) =
        (Cluster::start(1), Writers { db: Db::new(ITEMS), rounds: 0 }, rng());
    let topics = [(); 3].map(|()| cluster.kafka().topic(1));
    let ([pods, app, orders], db) = (topics.each_ref().map(|topic| topic.url()), writers.db.url());
    let config = |wait: &str, size: usize| {
        format!(
            "[pipeline.pods]\nurl = 'logs/pod.log'\ncontainer = true\nspool = '{size}MiB'\nout = '{pods}'\n\
             [pipeline.app]\nurl = 'logs/app.log'\nmultiline = '^\\d{{4}}-'\nmultiline-wait = '{wait}'\n\
             spool = '64MiB'\nout = '{app}'\n\
             [pipeline.orders]\nurl = '{db}'\nspool = '64MiB'\nout = '{orders}'\n"
        )
    };
    let tool = configured(&config("1h", 64));
    ["logs/pod.log", "logs/app.log"].into_iter().for_each(|name| tool.write(name, ""));
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["state"] == "idle");
    writers.round(&tool, false);
    let is_delivered = |one: &Value| one["spool"]["records"] == 0 && one["lag_seconds"].is_u64();
    await_health(&mut running, 200, |one| {
        one["records"] == writers.count(one) && is_delivered(one)
    });

    cluster.kill_broker(1);
    for kill in 0..KILLS {
        // With two files kept, the logs rotate away ten times over.
        ["logs/pod.log", "logs/app.log"]
            .into_iter()
            .for_each(|name| rotate(&tool, name, KEPT_FILES));
        writers.round(&tool, kill + 1 == KILLS);
        if kill % 4 == 0 {
            configure(&tool, &config("1h", 65 + kill));
            assert!(reload(&mut running));
        }
        let kill_at = Instant::now() + Duration::from_micros(rng.u64(..300_000) >> rng.u8(..5));
        running.wait_until("it is time", |_| Instant::now() >= kill_at);
        running.kill();
        running = start(&tool);
        // The last trace is held until its wait is over.
        let held = |one: &Value| usize::from(one["name"] == "app" && kill + 1 == KILLS);
        let waiting =
            |one: &Value| writers.count(one) / writers.rounds * (writers.rounds - 1) - held(one);
        await_health(&mut running, 503, |one| one["spool"]["records"] == waiting(one));
    }
    let is_cut_off =
        |one: &Value| one["state"] == "cut off" && one["lag_seconds"].as_u64() >= Some(1);
    let health = await_health(&mut running, 503, is_cut_off);
    assert!(
        health.iter().all(|one| one["cause"].as_str().unwrap().contains("Kafka")),
        "{health:?}"
    );
    assert!(spooled_bytes(&tool) > 1 << 20);
    ok(&tool, "verify");

    configure(&tool, &config("10ms", 64));
    assert!(reload(&mut running));
    cluster.start_broker(1);
    await_health(&mut running, 200, |one| {
        is_delivered(one) && one["state"] == "idle" && one["lag_seconds"] == 0
    });
    running.wait_until("the space is back", |_| spooled_bytes(&tool) < 3 * (16 << 10));
    running.terminate().expect_code(0);

    let [pods, app, orders] = topics.each_ref().map(|topic| {
        let text = |message: &rdkafka::message::OwnedMessage| {
            String::from_utf8(message.payload().unwrap().into())
        };
        Vec::from_iter(messages(cluster.kafka(), topic).iter().flat_map(text))
    });
    let numbers = 0..writers.rounds * RECORDS_A_ROUND;
    assert!(
        pods.into_iter()
            .eq(numbers.clone().flat_map(|n| [format!("err {n}"), format!("out {n} ends")]))
    );
    assert!(app.into_iter().eq(numbers.clone().map(trace)));
    assert!(ids(&parse(&orders)).into_iter().eq(numbers.map(|number| number as u64 + 1)));
    // A file that goes just before a kill can't be told from one that went during the stop.
    let history = ok(&tool, "history --json").json();
    assert!(
        history.as_array().unwrap().iter().all(|entry| entry["kind"] == "possible-gap"),
        "{history}"
    );
}
