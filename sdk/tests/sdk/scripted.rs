//! The source that a test writes to.

use leftoff::conformance::{self, Fixture};
use leftoff::sources::{NewRecord, Scripted};
use leftoff::{
    Batch, Consumer, ConsumerBuilder, Error, ErrorKind, Event, Monitor, Result, Start, Store,
    Timestamp,
};

use crate::puppet::{batch, soon};

pub struct Rig {
    pub store: Store,
    pub source: Scripted,
}

impl Rig {
    pub fn new() -> Self {
        Self { store: Store::in_memory().unwrap(), source: Scripted::new() }
    }

    pub fn following(&self) -> ConsumerBuilder {
        Consumer::builder(&self.store, "s", self.source.clone())
    }

    pub fn bounded(&self) -> ConsumerBuilder {
        self.following().stop_at_end(true)
    }
}

/// Acks a batch, and gives its values.
pub fn values(batch: Batch) -> Vec<String> {
    let text = |value: Option<&[u8]>| String::from_utf8(value.unwrap().into()).unwrap();
    let values = batch.iter().map(|record| text(record.value())).collect();
    batch.ack();
    values
}

/// The values of one whole run.
pub async fn read(builder: ConsumerBuilder) -> Result<Vec<String>> {
    let (mut consumer, mut seen) = (builder.start().await?, Vec::new());
    loop {
        match soon(consumer.next()).await {
            Ok(Some(batch)) => seen.extend(values(batch)),
            end => return end.and(consumer.close().await).map(|()| seen),
        }
    }
}

#[derive(Default)]
pub struct Logs {
    source: Scripted,
    count: usize,
}

impl Fixture for Logs {
    type Source = Scripted;

    fn source(&self) -> Scripted {
        self.source.clone()
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let numbers = self.count..self.count + count;
        self.count = numbers.end;
        for number in numbers.clone() {
            self.source.append(["a", "b"][number % 2], [number.to_string()])?;
        }
        Ok(numbers.map(|number| number.to_string().into()).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        self.source.expire("a", u64::MAX).and(self.source.expire("b", u64::MAX)).map(|()| true)
    }
}

#[tokio::test]
async fn scripted_passes_the_conformance_suite() {
    let dir = tempfile::tempdir().unwrap();
    let not_applicable = conformance::run(&dir, async || Logs::default()).await;
    assert_eq!(not_applicable, ["replacement_is_never_read_as_the_same_log"]);
}

#[tokio::test]
async fn splits_that_come_split_merge_and_finish_during_a_run_are_read_in_their_order() {
    let rig = Rig::new();
    let mut consumer = rig.following().start().await.unwrap();
    rig.source.append("root", ["root"]).unwrap();
    assert_eq!(values(batch(&mut consumer).await), ["root"]);

    rig.source.split("root", ["left", "right"]).unwrap();
    rig.source.append("left", ["half"]).unwrap();
    rig.source.append("right", ["half"]).unwrap();
    rig.source.merge(["left", "right"], "merged").unwrap();
    rig.source.append("merged", ["whole"]).unwrap();
    rig.source.finish("merged").unwrap();
    let mut seen = Vec::new();
    loop {
        match soon(consumer.next_event()).await.unwrap().unwrap() {
            Event::Batch(batch) => seen.extend(values(batch)),
            Event::Finished { split, .. } if split == "merged" => break,
            _ => {}
        }
    }
    assert_eq!(seen, ["half", "half", "whole"]);
}

#[tokio::test]
async fn a_start_at_a_time_gives_the_records_from_then_on_with_all_their_parts() {
    let (rig, at) = (Rig::new(), |second| Timestamp::from_second(second).unwrap());
    let record = |second: i64| NewRecord::new("v").key("k").header("h", "x").timestamp(at(second));
    rig.source.append("a", [NewRecord::new("timeless"), record(10), record(20)]).unwrap();
    rig.source.append("a", [NewRecord::tombstone()]).unwrap();
    let mut consumer = rig.bounded().start_at(Start::Time(at(11))).start().await.unwrap();
    let batch = batch(&mut consumer).await;
    let [first, second] = Vec::from_iter(batch.iter())[..] else { panic!("{batch:?}") };
    assert_eq!((first.key(), first.timestamp()), (Some(&b"k"[..]), Some(at(20))));
    assert!(first.headers().eq([("h", Some(&b"x"[..]))]));
    assert_eq!((second.value(), second.position().offset()), (None, Some(3)));
    batch.ack();
}

#[tokio::test]
async fn an_outage_is_waited_out_and_another_failure_stops_the_consumer() {
    let (rig, often) = (Rig::new(), std::time::Duration::from_millis(10));
    rig.source.append("a", ["before"]).unwrap();
    let monitor = Monitor::new().delay(often).interval(often);
    let mut consumer = rig.following().monitor(monitor).start().await.unwrap();
    assert_eq!(values(batch(&mut consumer).await), ["before"]);

    rig.source.fail(Error::new(ErrorKind::Unreachable, "it is down"));
    rig.source.append("a", ["after"]).unwrap();
    loop {
        match soon(consumer.next_event()).await.unwrap().unwrap() {
            Event::MonitorFailed { error, .. } if error.summary().contains("it is down") => break,
            event => assert!(!matches!(event, Event::Batch(_)), "{event:?}"),
        }
    }
    rig.source.recover();
    assert_eq!(values(batch(&mut consumer).await), ["after"]);

    rig.source.fail(Error::invalid("it is broken"));
    assert_eq!(soon(consumer.next()).await.unwrap_err().to_string(), "it is broken");
}

#[tokio::test]
async fn a_step_that_no_log_could_take_is_refused_and_changes_nothing() {
    let rig = Rig::new();
    rig.source.append("a", ["0"]).unwrap();
    rig.source.append("done", [""; 0]).unwrap();
    rig.source.finish("done").unwrap();
    for (result, kind) in [
        (rig.source.append("done", ["x"]), ErrorKind::NotActive),
        (rig.source.merge(["a", "missing"], "c"), ErrorKind::NotFound),
        (rig.source.split("a", ["b", "done"]), ErrorKind::InvalidInput),
        (rig.source.expire("missing", 1), ErrorKind::NotFound),
    ] {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    rig.source.append("a", (1..3000).map(|number| number.to_string())).unwrap();
    assert!(read(rig.bounded()).await.unwrap().into_iter().eq((0..3000).map(|n| n.to_string())));
}
