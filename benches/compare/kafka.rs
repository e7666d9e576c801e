//! Reading the real broker: the SDK beside rdkafka's own consumer, the command beside kcat, and
//! the command's memory.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leftoff::sources::Kafka;
use leftoff::{Consumer, Store};
use rdkafka::consumer::{Consumer as _, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::broker::{Broker, RECORD_BYTES};
use crate::gateway::Run;
use crate::measure::{Cost, cost, ensure, figure, take_turns};
use crate::stores::sum_of_offsets;
use crate::{Result, tool};

const RECORDS: u64 = 8_000_000;
const PARTITIONS: i32 = 8;

/// What leftoff runs librdkafka with, given to every contender.
const SETTINGS: [(&str, &str); 7] = [
    ("queued.min.messages", "30000"),
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("check.crcs", "true"),
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
];

pub fn speed(dir: &Path) -> Result {
    // Before the long part: an older librdkafka lacks a setting, and is far slower without it.
    tool::run(Command::new("kcat").args(["-Xfetch.queue.backoff.ms=5", "-V"]))
        .map_err(|cause| format!("this suite needs kcat on librdkafka 2.2 or later: {cause}"))?;
    let broker = Broker::start()?;
    broker.fill("speed", PARTITIONS, RECORDS)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let all_read = |bytes: u64| ensure(bytes == RECORDS * RECORD_BYTES, "records were missed");

    println!("\nconsume {RECORDS} records of {RECORD_BYTES} bytes from {PARTITIONS} partitions");
    let stream = |_: &Path| cost(|| all_read(runtime.block_on(stream_consumer(&broker))?));
    let sdk = |dir: &Path| cost(|| all_read(runtime.block_on(sdk_consumer(&broker, dir))?));
    take_turns(dir, RECORDS, &[("StreamConsumer", &stream), ("leftoff", &sdk)])?;

    println!("\nthe same records to a file");
    let settings = SETTINGS.map(|(key, value)| format!("-X{key}={value}"));
    let to_file = |command: &mut Command, out: &Path| -> Result<Cost> {
        let cost = cost(|| tool::run(command.args(&settings)))?;
        tool::expect_size(out, RECORDS * (RECORD_BYTES + 1)).map(|()| cost)
    };
    let kcat = |dir: &Path| {
        let (mut kcat, out) = (Command::new("kcat"), dir.join("out"));
        kcat.args(["-C", "-e", "-q", "-t", "speed", "-b", &broker.address]);
        to_file(kcat.stdout(File::create(&out)?), &out)
    };
    let ingest = |dir: &Path| {
        let out = dir.join("out");
        to_file(tool::ingest(dir, &broker.url("speed"))?.arg("--out").arg(&out), &out)
    };
    take_turns(dir, RECORDS, &[("kcat -C, no sync", &kcat), ("ingest --out", &ingest)])
}

async fn stream_consumer(broker: &Broker) -> Result<u64> {
    let mut config = broker.config();
    config.extend(SETTINGS.map(|(key, value)| (key.into(), value.into())));
    config.set("group.id", "unused").set("enable.auto.offset.store", "false");
    let consumer: StreamConsumer = config.create()?;
    let mut partitions = TopicPartitionList::new();
    (0..PARTITIONS)
        .try_for_each(|n| partitions.add_partition_offset("speed", n, Offset::Offset(0)))?;
    consumer.assign(&partitions)?;
    let mut bytes = 0;
    for _ in 0..RECORDS {
        let message = consumer.recv().await?;
        bytes += black_box(message.payload()).ok_or(KafkaError::NoMessageReceived)?.len() as u64;
    }
    // Its close is left out of its time; ours, with the last commit, is not.
    std::thread::spawn(|| drop(consumer));
    Ok(bytes)
}

async fn sdk_consumer(broker: &Broker, dir: &Path) -> Result<u64> {
    let store = Store::open_or_create(dir)?;
    let set = |source: Kafka, (key, value)| source.set(key, value);
    let source = SETTINGS.into_iter().fold(Kafka::new(&broker.address).topic("speed"), set);
    let mut consumer = Consumer::builder(&store, "bench", source).stop_at_end(true).start().await?;
    let mut bytes = 0;
    while let Some(batch) = consumer.next().await? {
        for record in &batch {
            bytes += black_box(record.value()).ok_or("no value")?.len() as u64;
        }
        batch.ack();
    }
    consumer.close().await?;
    ensure(sum_of_offsets(&store, "bench")? == RECORDS, "the checkpoints are not at the end")?;
    Ok(bytes)
}

pub fn quiet_partitions(dir: &Path) -> Result {
    const QUIET: i32 = 3000;
    let broker = Broker::start()?;
    broker.fill("quiet", QUIET, 0)?;
    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-q", "-t", "quiet", "-b", &broker.address]);
    let mut ingest = tool::ingest(dir, &broker.url("quiet"))?;
    ingest.args(["-q", "--follow", "--out"]).arg(dir.join("out"));
    println!("\n{QUIET} quiet partitions");
    for (name, mut command) in [("kcat -C", kcat), ("ingest --follow", ingest)] {
        let mut run = Run(command.spawn()?);
        std::thread::sleep(Duration::from_secs(15));
        println!("  {name:<22} {:.2}% of a core", run.share_of_a_core(Duration::from_secs(30))?);
        ensure(run.0.try_wait()?.is_none(), "it has stopped")?;
    }
    Ok(())
}

pub fn memory(dir: &Path) -> Result {
    const WIDE: i32 = 1000;
    const STALL: Duration = Duration::from_secs(20);
    let broker = Broker::start()?;
    broker.fill("wide", WIDE, RECORDS)?;
    println!("\npeak memory of ingest in MiB, {RECORDS} records on {WIDE} partitions");
    println!("  {:<22} {:>9} {:>9} {:>9} {:>7}", "", "a third", "2 thirds", "the end", "s");

    let out = dir.join("out");
    let mut command = tool::ingest(&dir.join("fast"), &broker.url("wide"))?;
    watch_memory("at full speed", command.arg("--out").arg(&out), Duration::MAX)?;
    tool::expect_size(&out, RECORDS * (RECORD_BYTES + 1))?;

    let mut command = tool::ingest(&dir.join("stalled"), &broker.url("wide"))?;
    watch_memory("stdout never read", command.stdout(Stdio::piped()), STALL)
}

pub fn watch_memory(label: &str, command: &mut Command, longest: Duration) -> Result {
    let (mut child, started) = (command.arg("--quiet").spawn()?, Instant::now());
    let (status, mut peaks_kib) = (format!("/proc/{}/status", child.id()), Vec::new());
    while child.try_wait()?.is_none() && started.elapsed() < longest {
        peaks_kib.extend(figure(&status, "VmHWM:"));
        std::thread::sleep(Duration::from_millis(20));
    }
    let ended = child.try_wait()?;
    child.kill().and_then(|()| child.wait())?;
    if let Some(mut pipe) = child.stdout {
        ensure(pipe.read_to_end(&mut Vec::new())? >= 4096, "ingest never came to stall")?;
    }
    ensure(ended.is_none_or(|status| status.success()) && !peaks_kib.is_empty(), "ingest failed")?;
    let [a, b, c] = [1, 2, 3].map(|third| peaks_kib[(peaks_kib.len() - 1) * third / 3] / 1024);
    println!("  {label:<22} {a:>9} {b:>9} {c:>9} {:>7.1}", started.elapsed().as_secs_f64());
    Ok(())
}
