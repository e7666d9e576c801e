//! `leftoff ingest` under SIGKILL, alone and in a group.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use leftoff::Admin;
use leftoff_tests::kafka::{Kafka, Message, Topic};
use leftoff_tests::{DEADLINE, Running, Tool, rng, unique_name, wait_until};

use super::rig::{NAME, Seen, committed, fill, ingest, ingested, values};
use crate::tool;

fn length(tool: &Tool) -> u64 {
    std::fs::metadata(tool.path("out")).map_or(0, |file| file.len())
}

/// The sum of a stopped store's offsets.
fn durable(tool: &Tool) -> u64 {
    let snapshot = Admin::new(tool.store()).snapshot().unwrap();
    snapshot.splits(NAME).filter_map(|split| split.unwrap().position()?.offset()).sum()
}

#[test]
fn a_million_records_land_exactly_once_and_in_order_across_fifty_kills() {
    const RECORDS: u64 = 1_000_000;
    const KILLS: u64 = 50;
    const LINE_BYTES: u64 = 100;
    let (topic, tool, mut rng) = (Kafka::shared().topic(8), tool(), rng());
    let (producer, padding) = (topic.producer(&[]), "-".repeat(89));
    let message = |n: u64| {
        Message::new(format!("{} {:07} {padding}", n % 8, n / 8)).partition((n % 8) as i32)
    };
    let words = |more: &[&str]| ingest(&topic.url(), &[&["--format", "raw"], more].concat());
    let (round, mut mid_write, mut checkpoints) = (RECORDS / KILLS, 0, BTreeSet::new());
    // Records arrive a round at a time, so that no run can finish the topic before its kill.
    for first in (0..RECORDS).step_by(round as usize) {
        let (half, end) = (first + round / 2, first + round);
        let mut running = tool.spawn(words(&["--follow"]));
        producer.produce((first..half).map(message));
        if rng.bool() {
            running.wait_until("it writes", |_| length(&tool) > first * LINE_BYTES);
            running.wait_until("it commits", |_| durable(&tool) > first);
        }
        let moment = rng.u64(half + 1..end - round / 4) * LINE_BYTES;
        std::thread::scope(|scope| {
            scope.spawn(|| producer.produce((half..end).map(message)));
            // A write is committed within milliseconds, which is sooner than `wait_until` looks.
            let start = Instant::now();
            while length(&tool) < moment {
                assert!(running.is_running() && start.elapsed() < DEADLINE);
                std::thread::sleep(Duration::from_micros(500));
            }
            assert_eq!(running.kill().code, None);
        });
        let durable = durable(&tool);
        mid_write += u64::from(length(&tool) > durable * LINE_BYTES);
        checkpoints.insert(durable);
    }
    eprintln!("{mid_write} kills left a tail to cut, at {} checkpoints", checkpoints.len());
    assert!(mid_write >= KILLS / 2, "only {mid_write} kills fell between a write and its commit");
    assert!(checkpoints.len() as u64 >= KILLS / 4, "the runs made no progress: {checkpoints:?}");

    tool.ok(words(&[]));
    let mut next = [0; 8];
    for line in tool.read("out").lines() {
        let (partition, number) = (&line[..1], &line[2..9]);
        assert_eq!(line[10..], padding);
        let next = &mut next[partition.parse::<usize>().unwrap()];
        assert_eq!(number.parse(), Ok(*next), "in partition {partition}");
        *next += 1;
    }
    assert_eq!(next, [RECORDS / 8; 8]);
    tool.ok(words(&[])).expect_stderr("0 new records");
}

const PARTITIONS: i32 = 6;

/// Three members come and go while records are written. Returns what they wrote between them,
/// sorted, and what the topic holds.
fn churn(settings: &[&str], stop: impl Fn(Running)) -> (Seen, Seen) {
    const ROUNDS: u64 = 6;
    const EACH: u64 = 1000;
    let (topic, group, mut rng) = (Kafka::shared().topic(PARTITIONS), unique_name("group"), rng());
    let tools = [tool(), tool(), tool()];
    let settings = settings.iter().flat_map(|setting| ["-X", setting]);
    let more = Vec::from_iter(["--group", &group, "--follow"].into_iter().chain(settings));
    let start = |member: usize| tools[member].spawn(ingest(&topic.url(), &more));
    let mut members = Vec::from_iter((0..3).map(|member| Some(start(member))));
    for round in 0..ROUNDS {
        let victim = rng.usize(..3);
        let before = length(&tools[victim]);
        std::thread::scope(|scope| {
            scope.spawn(|| trickle(&topic, round * EACH..(round + 1) * EACH));
            let has_read = || length(&tools[victim]) > before;
            wait_until("it reads, or others have read it all", || {
                has_read() || committed(&group, &topic, PARTITIONS) == [Some((round + 1) * EACH); 6]
            });
            std::thread::sleep(Duration::from_millis(rng.u64(..300)));
            stop(members[victim].take().unwrap());
            members[victim] = Some(start(victim));
        });
    }
    let at_end = || committed(&group, &topic, PARTITIONS) == [Some(ROUNDS * EACH); 6];
    wait_until("the group is at the end", at_end);
    for (member, tool) in members.into_iter().flatten().zip(&tools) {
        wait_until("it has started", || {
            Admin::new(tool.store()).running_id().is_ok_and(|id| id.is_some())
        });
        member.terminate().expect_code(0);
    }
    let mut all = Seen::new();
    for seen in tools.iter().map(ingested) {
        seen.into_iter().for_each(|(split, values)| all.entry(split).or_default().extend(values));
    }
    assert!(tools.iter().filter(|tool| length(tool) > 0).count() > 1, "one member read it all");
    all.values_mut().for_each(|values| values.sort());
    (all, values(&topic, (0..PARTITIONS).map(|partition| (partition, 0..ROUNDS * EACH))))
}

/// Writes for about two seconds, so that rebalances fall among the records.
fn trickle(topic: &Topic, numbers: std::ops::Range<u64>) {
    for first in numbers.step_by(50) {
        fill(topic, PARTITIONS, first..first + 50);
        std::thread::sleep(Duration::from_millis(100));
    }
}

const QUICK: [&str; 2] = ["session.timeout.ms=6000", "heartbeat.interval.ms=200"];
const KIP_848: [&str; 1] = ["group.protocol=consumer"];

fn kills_lose_nothing(settings: &[&str]) {
    let (mut written, expected) = churn(settings, |member| assert_eq!(member.kill().code, None));
    written.values_mut().for_each(Vec::dedup);
    assert!(written == expected, "records were lost");
}

fn clean_stops_repeat_nothing(settings: &[&str]) {
    let stop = |member: Running| eprint!("{}", member.terminate().expect_code(0).stderr);
    let (written, expected) = churn(settings, stop);
    let counts = Vec::from_iter(written.values().map(Vec::len));
    assert!(written == expected, "the partitions gave {counts:?} records");
}

#[test]
fn three_classic_members_killed_at_random_lose_nothing() {
    kills_lose_nothing(&["session.timeout.ms=2000", "heartbeat.interval.ms=200"]);
}

#[test]
fn three_kip_848_members_killed_at_random_lose_nothing() {
    kills_lose_nothing(&KIP_848);
}

#[test]
fn three_cooperative_members_stopped_at_random_repeat_nothing() {
    clean_stops_repeat_nothing(&QUICK);
}

#[test]
fn three_eager_members_stopped_at_random_repeat_nothing() {
    clean_stops_repeat_nothing(&[&QUICK[..], &["partition.assignment.strategy=range"]].concat());
}

#[test]
fn three_kip_848_members_stopped_at_random_repeat_nothing() {
    clean_stops_repeat_nothing(&KIP_848);
}
