//! A pipeline's handle, and what it is doing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::leg::Window;
use crate::spool::Level;
use crate::{Error, ErrorKind, Handle, Health, HealthState, Timestamp};

/// A pipeline's run, for other tasks. Cheap to clone, and it answers after the run too.
#[derive(Clone, Debug)]
pub struct PipelineHandle(Arc<Shown>);

#[derive(Debug, Default)]
struct Shown {
    name: String,
    /// The leg that fills the spool, and the one that has the user's sink.
    intake: Arc<Window>,
    output: Arc<Window>,
    has_spool: AtomicBool,
    level: Arc<Mutex<Level>>,
}

/// A pipeline's health at one moment. As JSON, it is an entry of `/healthz`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PipelineHealth {
    /// Its name.
    pub name: String,
    /// What it is doing. With a spool, this is the worse of its two halves' states. A pipeline that
    /// has come to its source's end is idle.
    pub state: HealthState,
    /// Why it is stalled, is cut off or has failed, on one line.
    pub cause: Option<String>,
    /// The `cause` as an error. Only the process that runs the pipeline has it.
    #[serde(skip)]
    pub error: Option<Error>,
    /// When it last committed a delivery, if it has since it started.
    #[serde(with = "as_text")]
    pub last_commit: Option<Timestamp>,
    /// How long its oldest undelivered record has waited, or `None` while the source is not being read
    /// and nothing is known to wait.
    pub lag_seconds: Option<u64>,
    /// What is left to read, in the source's own units, if it gives any.
    pub lag: Option<u64>,
    /// The records delivered since it started.
    pub records: u64,
    /// Its spool, if it has one.
    pub spool: Option<Level>,
}

impl PipelineHealth {
    /// Whether it is reading or idle.
    pub fn is_healthy(&self) -> bool {
        matches!(self.state, HealthState::Reading | HealthState::Idle)
    }
}

impl PipelineHandle {
    pub(super) fn new(name: &str) -> Self {
        Self(Arc::new(Shown { name: name.into(), ..Shown::default() }))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn intake(&self) -> &Arc<Window> {
        &self.0.intake
    }

    pub(super) fn output(&self) -> &Arc<Window> {
        &self.0.output
    }

    pub(super) fn level(&self) -> Arc<Mutex<Level>> {
        self.0.level.clone()
    }

    pub(super) fn begin(&self, has_spool: bool) {
        for window in [self.intake(), self.output()] {
            (*window.consumer.lock(), *window.ended.lock()) = (None, None);
        }
        self.0.has_spool.store(has_spool, Ordering::Relaxed);
    }

    /// The records delivered so far.
    pub fn records(&self) -> u64 {
        self.output().pump.records.load(Ordering::Relaxed)
    }

    /// The source's consumer, once it has started.
    pub fn consumer(&self) -> Option<Handle> {
        let has_spool = self.0.has_spool.load(Ordering::Relaxed);
        if has_spool { self.intake() } else { self.output() }.consumer.lock().clone()
    }

    /// Has the sink [look at its destination](crate::Sink::check) now, as after its file was rotated.
    pub fn check_sink(&self) {
        self.output().pump.check_now.notify_one();
    }

    /// What it is doing and why, and how far it is behind. It waits for no store, source or sink.
    pub fn health(&self) -> PipelineHealth {
        let spool = self.0.has_spool.load(Ordering::Relaxed).then(|| self.0.level.lock().clone());
        // A spool that is only being drained has no limit, and no intake leg to look at.
        let intake = spool.as_ref().and_then(|level| level.limit).map(|_| Look::at(self.intake()));
        let output = Look::at(self.output());
        let source = if spool.is_some() { intake.as_ref() } else { Some(&output) };
        let source = source.and_then(|look| look.consumer.as_ref());
        let source = source.filter(|health| health.state() != HealthState::Stopped);
        let splits = source.iter().flat_map(|health| health.splits());
        let spooled = spool.as_ref().and_then(|level| level.since);
        let spooled = spooled
            .map(|since| Timestamp::now().duration_since(since).try_into().unwrap_or_default());
        let unread = source
            .map(|_| splits.clone().map(|split| split.time_behind()).max().unwrap_or_default());

        let mut worst = &output;
        let is_full = spool.as_ref().is_some_and(|level| level.is_full);
        if let Some(intake) =
            intake.as_ref().filter(|intake| rank(intake.state) > rank(output.state))
        {
            worst = intake;
        }
        let waits_for_room =
            is_full && !std::ptr::eq(worst, &output) && worst.state == HealthState::Stalled;
        let error = match &worst.cause {
            Some(cause) if waits_for_room && cause.kind() == ErrorKind::Stalled => {
                Some(Error::new(
                    ErrorKind::Stalled,
                    "the spool or its disk is full, so the source waits",
                ))
            }
            cause => cause.clone(),
        };
        PipelineHealth {
            name: self.0.name.clone(),
            state: worst.state,
            cause: error.as_ref().map(Error::summary),
            error,
            last_commit: *self.output().pump.delivered_at.lock(),
            lag_seconds: spooled.max(unread).map(|lag: Duration| lag.as_secs()),
            lag: splits.filter_map(|split| split.lag()).reduce(u64::saturating_add),
            records: self.records(),
            spool,
        }
    }
}

/// One leg at one moment.
struct Look {
    state: HealthState,
    cause: Option<Error>,
    consumer: Option<Health>,
}

impl Look {
    fn at(window: &Window) -> Self {
        let (consumer, ended) = (window.consumer.lock().clone(), window.ended.lock().clone());
        let consumer = consumer.map(|consumer| consumer.health());
        let (state, cause) = match (ended, window.pump.trouble(), &consumer) {
            (Some(Err(error)), ..) => (HealthState::Stopped, Some(error)),
            (Some(Ok(true)), ..) => (HealthState::Idle, None),
            (Some(Ok(false)), ..) => (HealthState::Stopped, None),
            (None, Some(trouble), _) if trouble.kind() == ErrorKind::Unreachable => {
                (HealthState::CutOff, Some(trouble))
            }
            (None, Some(trouble), _) => (HealthState::Stalled, Some(trouble)),
            (None, None, Some(health)) => (health.state(), health.cause().cloned()),
            (None, None, None) => (HealthState::Starting, None),
        };
        Self { state, cause, consumer }
    }
}

/// The higher, the worse.
fn rank(state: HealthState) -> usize {
    use HealthState::*;
    [Idle, Reading, Paused, Starting, Stalled, CutOff, Stopped]
        .iter()
        .take_while(|s| **s != state)
        .count()
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::Timestamp;

    pub fn serialize<S: Serializer>(time: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
        time.map(|time| format!("{time:.3}")).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
    }
}
