//! What the checks share: a fixture, a store, and ways to read and compare.

use std::collections::BTreeMap;
use std::path::Path;

use super::Fixture;
use super::watchdog::Watchdog;
use crate::source::Source;
use crate::{Batch, Consumer, ConsumerBuilder, Phase, Reset, Result, Store};

pub(super) const NAME: &str = "conformance";

pub(super) type Values = Vec<Vec<u8>>;

pub(super) struct Rig<F> {
    watchdog: Watchdog,
    pub fixture: F,
    pub store: Store,
}

impl<F: Fixture> Rig<F> {
    pub fn new(watchdog: Watchdog, dir: &Path, fixture: F) -> Self {
        let check = watchdog.check;
        let store = Store::options().create(true).control_socket(false).open(dir);
        Self {
            watchdog,
            fixture,
            store: store.unwrap_or_else(|error| panic!("{check}: {error:?}")),
        }
    }

    pub fn source(&self) -> F::Source {
        let _noting = self.watchdog.start_notes("the fixture's source");
        self.fixture.source()
    }

    pub async fn append(&mut self, count: usize) -> Result<Values> {
        self.watchdog.wait_for("the fixture's append", self.fixture.append(count)).await
    }

    pub async fn expire(&mut self) -> Result<bool> {
        self.watchdog.wait_for("the fixture's expire", self.fixture.expire()).await
    }

    pub async fn replace(&mut self) -> Result<bool> {
        self.watchdog.wait_for("the fixture's replace", self.fixture.replace()).await
    }

    pub async fn start(&self, builder: ConsumerBuilder) -> Result<Consumer> {
        let awaited = "a consumer to start: the source's list or locate has not returned";
        self.watchdog.wait_for(awaited, builder.start()).await
    }

    pub async fn reset(&self, consumer: &Consumer, reset: Reset) -> Result<()> {
        self.watchdog
            .wait_for("a reset to be taken", consumer.handle().reset(reset))
            .await
            .map(drop)
    }

    pub async fn close(&self, consumer: Consumer) -> Result<()> {
        let awaited =
            "a consumer to close: the source's read has not returned after Command::Close";
        self.watchdog.wait_for(awaited, consumer.close()).await
    }

    pub fn is_seekable(&self) -> bool {
        self.source().capabilities().is_seekable()
    }

    pub fn following(&self) -> ConsumerBuilder {
        Consumer::builder(&self.store, NAME, self.source())
    }

    pub fn bounded(&self) -> ConsumerBuilder {
        self.following().stop_at_end(true)
    }

    #[track_caller]
    pub fn require(&self, holds: bool, claim: std::fmt::Arguments<'_>) {
        assert!(holds, "{}: {claim}", self.watchdog.check);
    }

    /// The next batch, whose positions must go forward and end at or before its checkpoint.
    pub async fn next(&self, consumer: &mut Consumer) -> Result<Option<Batch>> {
        let awaited =
            "a batch or the run's end: a feed has neither sent its records nor called caught_up";
        let batch = self.watchdog.wait_for(awaited, consumer.next()).await?;
        if let Some(batch) = &batch {
            let positions =
                batch.iter().flat_map(|record| [record.position(), record.next_position()]);
            let positions =
                Vec::from_iter(positions.chain([batch.checkpoint().position().clone()]));
            for pair in positions.windows(2) {
                let (earlier, later) = (&pair[0], &pair[1]);
                self.require(
                    later.may_follow(earlier),
                    format_args!("{later} came after {earlier}"),
                );
            }
            // A snapshot's rows may share one position, and differ in the checkpoint's detail.
            for record in batch.iter().filter(|_| batch.checkpoint().phase() != Phase::Snapshot) {
                let position = record.position();
                let moves = position != record.next_position();
                self.require(moves, format_args!("the record at {position} is its own next"));
            }
        }
        Ok(batch)
    }

    pub fn values(&self, batch: &Batch) -> Values {
        batch
            .iter()
            .map(|record| self.fixture.essence(record.value().unwrap_or_default()))
            .collect()
    }

    /// Acks up to `count` records, stopping inside a batch if need be, and nacks the rest of it.
    pub async fn take(&self, consumer: &mut Consumer, count: usize) -> Result<Values> {
        let mut values = Vec::new();
        while values.len() < count {
            let Some(mut batch) = self.next(consumer).await? else { break };
            let rest = batch.split_off(count - values.len());
            values.extend(self.values(&batch));
            batch.ack();
            rest.nack();
        }
        Ok(values)
    }

    /// Acks records until all of `expected` have come, counting those in `seen`.
    pub async fn take_until(
        &self,
        consumer: &mut Consumer,
        seen: &mut Values,
        expected: &Values,
    ) -> Result<()> {
        while surplus(seen, expected).values().any(|count| *count < 0) {
            let Some(batch) = self.next(consumer).await? else { break };
            seen.extend(self.values(&batch));
            batch.ack();
        }
        Ok(())
    }

    /// One whole run that acks up to `count` records.
    pub async fn run(&self, builder: ConsumerBuilder, count: usize) -> Result<Values> {
        let mut consumer = self.start(builder).await?;
        let values = self.take(&mut consumer, count).await?;
        self.close(consumer).await.map(|()| values)
    }

    pub async fn run_to_end(&self) -> Result<Values> {
        self.run(self.bounded(), usize::MAX).await
    }

    /// Each expected value came exactly once, or from a source that can't seek at least once.
    #[track_caller]
    pub fn expect(&self, seen: &Values, expected: &Values) {
        let may_repeat = !self.is_seekable();
        let wrong =
            surplus(seen, expected).into_iter().filter(|(_, n)| *n < 0 || (*n > 0 && !may_repeat));
        let wrong =
            Vec::from_iter(wrong.map(|(value, n)| format!("{n:+} × {}", value.escape_ascii())));
        let (count, some) = (wrong.len(), &wrong[..wrong.len().min(10)]);
        self.require(count == 0, format_args!("{count} values were lost or repeated: {some:?}"));
    }
}

/// How many times more each value was seen than expected.
fn surplus<'a>(seen: &'a Values, expected: &'a Values) -> BTreeMap<&'a [u8], i64> {
    let mut counts = BTreeMap::new();
    for (values, step) in [(seen, 1), (expected, -1)] {
        values.iter().for_each(|value| *counts.entry(value.as_slice()).or_default() += step);
    }
    counts
}
