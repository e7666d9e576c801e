//! A wrapper that injects a fault, a `Blow`, at one step of a sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::sink::{Checkpoints, Context, Description, Prepared, Recovered};
use crate::{Error, ErrorKind, Iter, Result, Sink, SplitId};

/// Small, so that a short run has several commits.
const RECORDS_IN_A_COMMIT: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blow {
    /// The sink gets no more calls, and no ack of its commit is given.
    Crash,
    /// The call seems to fail, whether or not it was made, and the run goes on.
    Failure,
    /// A split is rewound.
    Reset,
    Stop,
}

type Rewind = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Before or after the `nth` call of one kind, from 1. Calls of different kinds may overlap, so
/// one count for all would name another step in each run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Step {
    when: &'static str,
    call: &'static str,
    nth: usize,
}

impl Blow {
    pub fn fits(self, Step { when, call, .. }: Step) -> bool {
        match self {
            Self::Crash => true,
            // No call follows a failed `close`, so that case is the same as a crash.
            Self::Failure => call != "close",
            // A stop or a reset just before a call acts the same as one just after the previous
            // call.
            Self::Stop => when == "after" && call != "close",
            Self::Reset => when == "after" && !["recover", "close"].contains(&call),
        }
    }
}

pub(super) struct Plan {
    blow: Option<(Blow, Step)>,
    rewind: Rewind,
    pub stop: Notify,
    /// The steps so far.
    pub steps: Mutex<Vec<Step>>,
    /// The sink's recovery answered `Recovered::InStore`.
    pub is_in_store: AtomicBool,
}

impl Plan {
    pub fn new(blow: Option<(Blow, Step)>, rewind: Rewind) -> Self {
        Self {
            blow,
            rewind,
            stop: Notify::new(),
            steps: Mutex::default(),
            is_in_store: false.into(),
        }
    }

    /// The fault in words, if its step has been reached.
    pub fn fallen(&self) -> Option<String> {
        let (blow, Step { when, call, nth }) =
            self.blow.filter(|(_, at)| self.steps.lock().contains(at))?;
        Some(format!("{blow:?} {when} {call} (number {nth})"))
    }

    pub fn has_crashed(&self) -> bool {
        matches!(self.blow, Some((Blow::Crash, at)) if self.steps.lock().contains(&at))
    }

    fn step(&self, when: &'static str, call: &'static str) -> Result<()> {
        let crash = || Err(Error::new(ErrorKind::SinkFailed, "the suite has crashed the sink"));
        if self.has_crashed() {
            return crash();
        }
        let mut steps = self.steps.lock();
        let nth = 1 + steps.iter().filter(|step| (step.when, step.call) == (when, call)).count();
        steps.push(Step { when, call, nth });
        let Some((blow, _)) = self.blow.filter(|(_, at)| steps.last() == Some(at)) else {
            return Ok(());
        };
        match blow {
            Blow::Crash => crash(),
            Blow::Failure => Err(Error::new(ErrorKind::Unreachable, "the suite has failed a call")),
            Blow::Reset => (self.rewind)(),
            Blow::Stop => {
                self.stop.notify_one();
                Ok(())
            }
        }
    }

    fn around<T>(&self, call: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.step("before", call)?;
        let result = work()?;
        self.step("after", call).map(|()| result)
    }
}

pub(super) struct Struck<S> {
    pub sink: S,
    pub plan: Arc<Plan>,
}

impl<S: Sink> Sink for Struck<S> {
    fn describe(&self) -> Description {
        self.sink.describe().paced(|pace| {
            pace.records = pace.records.min(RECORDS_IN_A_COMMIT);
            (pace.idle, pace.linger) = (std::time::Duration::from_millis(5), <_>::default());
        })
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        let note = |recovered: &Recovered| {
            self.plan.is_in_store.store(matches!(recovered, Recovered::InStore), Ordering::Relaxed)
        };
        self.plan.around("recover", || self.sink.recover(context).inspect(note))
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.plan.around("write", || self.sink.write(context, split, records))
    }

    fn is_full(&self) -> bool {
        self.sink.is_full()
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        let prepared = self.plan.around("prepare", || self.sink.prepare(context, checkpoints))?;
        let plan = self.plan.clone();
        Ok(Prepared::later(move || plan.around("the prepared work", || prepared.finish())))
    }

    fn publish(&mut self, context: &Context) -> Result<()> {
        self.plan.around("publish", || self.sink.publish(context))
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.plan.around("check", || self.sink.check(context))
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        self.plan.around("close", || self.sink.close(context))
    }
}
