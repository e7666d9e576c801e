//! Handling records in parallel, in order per key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leftoff::source::{Capabilities, Command};
use leftoff::sources::Generator;
use leftoff::{
    Consumer, ConsumerBuilder, ErrorKind, HealthState, Monitor, OwnedRecord, Position, Reset,
    Store, Workers,
};
use parking_lot::Mutex;
use tokio::sync::{Barrier, mpsc, oneshot};

use crate::puppet::{Stage, send, soon, until};

fn offset(record: &OwnedRecord) -> u64 {
    record.position().offset().unwrap()
}

fn numbers(store: &Store, records: u64) -> ConsumerBuilder {
    Consumer::builder(store, "s", Generator::new().splits(1).records(records)).stop_at_end(true)
}

fn workers(count: usize, keys: u64) -> Workers {
    Workers::new(count)
        .key_by(move |record| offset(record) % keys)
        .backoff(Duration::ZERO, Duration::ZERO)
}

fn reasons(store: &Store) -> Vec<String> {
    store.snapshot().unwrap().history().map(|entry| entry.unwrap().reason().to_owned()).collect()
}

/// Runs workers whose every attempt waits for the test's word.
fn steer(
    workers: Workers,
    consumer: Consumer,
) -> (Attempts, tokio::task::JoinHandle<leftoff::Result<()>>) {
    let (sender, attempts) = mpsc::unbounded_channel();
    let run = workers.run(consumer, move |record| {
        let (verdict, outcome) = oneshot::channel();
        sender.send((offset(&record), verdict)).unwrap();
        async { outcome.await.map_err(|_| "it failed") }
    });
    (Attempts(attempts), tokio::spawn(run))
}

struct Attempts(mpsc::UnboundedReceiver<(u64, oneshot::Sender<()>)>);

impl Attempts {
    /// The next must be at this record. It fails if the sender is dropped.
    async fn expect(&mut self, offset: u64) -> oneshot::Sender<()> {
        let (at, verdict) = soon(self.0.recv()).await.unwrap();
        assert_eq!(at, offset);
        verdict
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_is_handled_in_order_through_failures_and_by_all_workers_at_once() {
    let store = Store::in_memory().unwrap();
    let (all_running, seen) =
        (Arc::new(Barrier::new(16)), Arc::new(Mutex::new(BTreeMap::<_, Vec<_>>::new())));
    let rng = Mutex::new(fastrand::Rng::with_seed(1));
    let handler = |record: OwnedRecord| {
        let (all_running, seen, fails) =
            (all_running.clone(), seen.clone(), rng.lock().u8(..5) == 0);
        async move {
            let offset = offset(&record);
            if offset < 16 {
                all_running.wait().await;
            } else if fails {
                return Err("a hiccup");
            }
            seen.lock().entry(offset % 50).or_default().push(offset);
            Ok(())
        }
    };
    soon(workers(16, 50).run(numbers(&store, 10_000).start().await.unwrap(), handler))
        .await
        .unwrap();
    let expected = (0..50).map(|key| (key, Vec::from_iter((key..10_000).step_by(50))));
    assert_eq!(*seen.lock(), expected.collect());
    assert!(numbers(&store, 10_000).start().await.unwrap().next().await.unwrap().is_none());
}

#[tokio::test]
async fn a_failing_record_holds_up_its_own_key_alone_and_only_that_key_comes_again() {
    let store = Store::in_memory().unwrap();
    let consumer = numbers(&store, 20_000).max_records_in_flight(500).start().await.unwrap();
    let (handle, done) = (consumer.handle(), Mutex::new(0));
    let an_hour = Duration::from_secs(3600);
    let run = workers(1, 100).backoff(an_hour, an_hour).run(consumer, |record| {
        let works = offset(&record) != 7;
        *done.lock() += usize::from(works);
        async move { works.then_some(()).ok_or("stuck") }
    });
    let stop = async {
        until(|| *done.lock() == 19_800).await;
        handle.stop();
    };
    soon(async { tokio::join!(run, stop).0 }).await.unwrap();

    let again = Mutex::new(Vec::new());
    let run = workers(1, 100).run(numbers(&store, 20_000).start().await.unwrap(), |record| {
        again.lock().push(offset(&record));
        async { Ok::<_, &str>(()) }
    });
    soon(run).await.unwrap();
    assert_eq!(*again.lock(), Vec::from_iter((7..20_000).step_by(100)));
}

#[tokio::test]
async fn a_stuck_key_fills_no_more_than_the_bound() {
    let store = Store::in_memory().unwrap();
    let consumer = numbers(&store, u64::MAX)
        .max_records_in_flight(5000)
        .monitor(Monitor::new().stall_after(Duration::from_millis(200)));
    let consumer = consumer.start().await.unwrap();
    let handle = consumer.handle();
    let (mut attempts, _run) = steer(Workers::new(8), consumer);
    let _stuck = attempts.expect(0).await;
    until(|| handle.health().cause().is_some_and(|cause| cause.to_string().contains("holds 8192")))
        .await;
    assert_eq!(handle.offsets_read(), 8192);
}

#[tokio::test]
async fn a_record_is_skipped_after_its_attempts_with_its_last_error_in_the_history() {
    let store = Store::in_memory().unwrap();
    let (mut attempts, run) =
        steer(workers(4, 1).skip_after(3), numbers(&store, 2).start().await.unwrap());
    for _ in 0..3 {
        attempts.expect(0).await;
    }
    attempts.expect(1).await.send(()).unwrap();
    soon(run).await.unwrap().unwrap();
    assert_eq!(reasons(&store), ["it failed"]);
}

#[tokio::test]
async fn a_record_is_passed_over_only_once_its_dead_letter_has_succeeded() {
    let (store, letters) = (Store::in_memory().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (sent, seen_by_letter) = (letters.clone(), store.clone());
    let workers = workers(4, 1).dead_letter_after(1, move |record, error| {
        sent.lock().push((offset(&record), error, reasons(&seen_by_letter).len()));
        std::future::ready((sent.lock().len() == 3).then_some(()).ok_or("the queue is down"))
    });
    let (mut attempts, run) = steer(workers, numbers(&store, 2).start().await.unwrap());
    attempts.expect(0).await;
    attempts.expect(1).await.send(()).unwrap();
    soon(run).await.unwrap().unwrap();
    assert_eq!(*letters.lock(), vec![(0, "it failed".to_owned(), 0); 3]);
    assert_eq!(reasons(&store), ["it failed"]);
}

#[tokio::test]
async fn a_reset_drops_waiting_records_and_the_new_ones_wait_for_their_keys_running_handler() {
    let store = Store::in_memory().unwrap();
    let consumer = numbers(&store, 10).stop_at_end(false).start().await.unwrap();
    let (handle, an_hour) = (consumer.handle(), Duration::from_secs(3600));
    let (mut attempts, run) = steer(workers(4, 2).backoff(an_hour, an_hour), consumer);
    let running = attempts.expect(0).await;
    attempts.expect(1).await;
    handle.reset(Reset::new("").set("0", Position::Offset(8))).await.unwrap();
    attempts.expect(9).await.send(()).unwrap();
    running.send(()).unwrap();
    let last = attempts.expect(8).await;
    handle.stop();
    last.send(()).unwrap();
    soon(run).await.unwrap().unwrap();
    let stored = store.source("s").unwrap().find("0").unwrap().unwrap();
    assert_eq!(stored.position(), Some(&Position::Offset(10)));
}

#[tokio::test]
async fn a_split_that_is_taken_at_the_deadline_is_worked_on_no_longer() {
    let mut stage = Stage::new(&["a", "b"]);
    stage.puppet.capabilities = Capabilities::new().server_assigned();
    let (consumer, []) = stage.start(stage.builder().revoke_deadline(Duration::ZERO)).await;
    stage.link().assigned([("a".into(), None), ("b".into(), None)]);
    let [a, b] = stage.feeds().await;
    let (mut attempts, _run) = steer(workers(4, 1), consumer);
    send(&a, 0..5);
    let running = attempts.expect(0).await;
    stage.link().revoked(&["a".into()]);
    while !matches!(soon(stage.link().command()).await, Command::Released(_)) {}
    send(&b, 100..101);
    running.send(()).unwrap();
    attempts.expect(100).await;
}

#[tokio::test]
async fn children_are_handled_after_their_parents_last_record() {
    let (store, source) =
        (Store::in_memory().unwrap(), Generator::new().splits(1).records(3).split_at(2));
    let consumer = Consumer::builder(&store, "s", source).stop_at_end(true).start().await.unwrap();
    let (mut attempts, run) = steer(Workers::new(4), consumer);
    for offset in [0, 1, 2, 2] {
        attempts.expect(offset).await.send(()).unwrap();
    }
    soon(run).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_panic_ends_the_run_shows_in_the_health_and_passes_over_nothing() {
    for place in ["key", "call", "future"] {
        let store = Store::in_memory().unwrap();
        let check = move |here, record: &OwnedRecord| {
            assert!(here != place || offset(record) != 3, "a bug")
        };
        let consumer = numbers(&store, 10).start().await.unwrap();
        let handle = consumer.handle();
        let workers = Workers::new(4).key_by(move |record| check("key", record)).skip_after(1);
        let run = workers.run(consumer, |record| {
            check("call", &record);
            async move {
                check("future", &record);
                Ok::<_, &str>(())
            }
        });
        assert_eq!(soon(run).await.unwrap_err().kind(), ErrorKind::Panicked);
        assert!(handle.health().cause().unwrap().summary().contains("a bug"));
        let stored = store.source("s").unwrap().find("0").unwrap().unwrap();
        let next = Position::Offset(if place == "key" { 0 } else { 3 });
        assert_eq!((stored.position(), stored.acked().len()), (Some(&next), 0));
    }
}

#[tokio::test]
async fn no_handler_starts_for_a_paused_split_though_its_records_were_taken() {
    let mut stage = Stage::new(&["a", "b"]);
    let (consumer, [a, b]) = stage.start(stage.builder()).await;
    let handle = consumer.handle();
    let (mut attempts, _run) = steer(Workers::new(1), consumer);
    send(&a, 0..5);
    let running = attempts.expect(0).await;
    handle.pause_splits(["a"]);
    send(&b, 100..101);
    running.send(()).unwrap();
    attempts.expect(100).await.send(()).unwrap();
    handle.resume();
    attempts.expect(1).await;
}

#[tokio::test]
async fn the_monitors_limit_ends_the_run_with_records_still_waiting() {
    let (store, is_down) = (Store::in_memory().unwrap(), Arc::new(Mutex::new(false)));
    let sink_is_down = is_down.clone();
    let monitor = Monitor::new().delay(Duration::ZERO).interval(Duration::from_millis(1));
    let monitor = monitor.check_sink(move || match *sink_is_down.lock() {
        true => Err(leftoff::Error::invalid("the sink is down")),
        false => Ok(()),
    });
    let consumer = numbers(&store, 100).monitor(monitor).start().await.unwrap();
    let handle = consumer.handle();
    let (mut attempts, run) = steer(Workers::new(4), consumer);
    let running = attempts.expect(0).await;
    *is_down.lock() = true;
    until(|| handle.health().state() == HealthState::Stopped).await;
    running.send(()).unwrap();
    assert_eq!(soon(run).await.unwrap().unwrap_err().kind(), ErrorKind::MonitorLimit);
    assert!(attempts.0.try_recv().is_err());
}

#[tokio::test]
async fn health_names_a_record_that_keeps_failing_until_a_reset_passes_it() {
    let (store, monitor) =
        (Store::in_memory().unwrap(), Monitor::new().stall_after(Duration::from_millis(20)));
    let consumer = numbers(&store, 2).monitor(monitor).start().await.unwrap();
    let (handle, an_hour) = (consumer.handle(), Duration::from_secs(3600));
    let (mut attempts, run) = steer(Workers::new(4).backoff(an_hour, an_hour), consumer);
    attempts.expect(0).await;
    let says =
        |words| handle.health().cause().is_some_and(|cause| cause.to_string().contains(words));
    until(|| says(r#"the record at 0 of "0" failed: it failed"#)).await;
    handle.reset(Reset::new("").set("0", Position::Offset(1))).await.unwrap();
    let last = attempts.expect(1).await;
    assert!(!says("failed"));
    last.send(()).unwrap();
    soon(run).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_revoked_split_is_handled_up_to_its_furthest_started_record_and_given_back() {
    let mut stage = Stage::new(&["a"]);
    stage.puppet.capabilities = Capabilities::new().server_assigned();
    let (consumer, []) =
        stage.start(stage.builder().revoke_deadline(Duration::from_secs(3600))).await;
    stage.link().assigned([("a".into(), None)]);
    let [feed] = stage.feeds().await;
    let (mut attempts, _run) =
        steer(Workers::new(4).key_by(|record| offset(record) == 2), consumer);
    send(&feed, 0..1000);
    let running = [attempts.expect(0).await, attempts.expect(2).await];
    stage.link().revoked(&["a".into()]);
    running.into_iter().for_each(|verdict| verdict.send(()).unwrap());
    attempts.expect(1).await.send(()).unwrap();
    while !matches!(soon(stage.link().command()).await, Command::Released(_)) {}
    assert_eq!(stage.stored("a"), Some(3));
}
