//! What `leftoff ingest` holds in memory.

use std::io::Read;
use std::process::Stdio;

use leftoff_tests::kafka::{Kafka, Message};
use leftoff_tests::wait_until;

use super::rig::Child;
use crate::tool;

/// A figure of `/proc/PID/status`, in KiB.
fn status(child: &Child, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.0.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_thousand_partitions_take_under_128_mib_both_stalled_and_at_full_speed() {
    const RECORDS: u64 = 400_000;
    const LINE_BYTES: u64 = 500;
    let (topic, tool) = (Kafka::shared().topic(1000), tool());
    let value = vec![b'x'; LINE_BYTES as usize - 1];
    let message = |n: u64| Message::new(&value[..]).partition((n / 50 % 1000) as i32);
    topic.producer(&[]).produce((0..RECORDS).map(message));

    let words = ["ingest", &topic.url(), "--name", "wide", "--format", "raw", "--follow", "-q"];
    let mut child = Child(tool.command(words).stdout(Stdio::piped()).spawn().unwrap());
    let mut stdout = child.0.stdout.take().unwrap();
    stdout.read_exact(&mut [0]).unwrap();
    let (mut last, mut unchanged) = (0, 0);
    wait_until("it has stopped growing behind the full pipe", || {
        let peak = status(&child, "VmHWM:");
        unchanged = if std::mem::replace(&mut last, peak) == peak { unchanged + 1 } else { 0 };
        unchanged == 60
    });
    let rest = RECORDS * LINE_BYTES - 1;
    assert_eq!(std::io::copy(&mut stdout.by_ref().take(rest), &mut std::io::sink()).unwrap(), rest);
    let peak = status(&child, "VmHWM:");
    eprintln!("the peak was {last} KiB when stalled, and {peak} KiB in the end");
    assert!(peak < 128 << 10);
    drop(child);
    topic.delete();
}

#[test]
fn a_backlog_that_unpacks_a_thousandfold_takes_under_256_mib() {
    const RECORDS: u64 = 100_000;
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    let producer = topic.producer(&[("compression.type", "zstd"), ("linger.ms", "200")]);
    producer.produce((0..RECORDS).map(|_| Message::new([b'x'; 9999])));
    let words = ["ingest", &topic.url(), "--name", "packed", "--format", "raw", "--follow", "-q"];
    let mut child = Child(tool.command(words).stdout(Stdio::piped()).spawn().unwrap());
    let mut stdout = child.0.stdout.take().unwrap().take(RECORDS * 10_000);
    assert_eq!(std::io::copy(&mut stdout, &mut std::io::sink()).unwrap(), RECORDS * 10_000);
    let peak = status(&child, "VmHWM:");
    eprintln!("the peak was {peak} KiB");
    assert!(peak < 256 << 10);
}
