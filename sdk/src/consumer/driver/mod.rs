//! Runs the state machine, and supplies its lock, the time, threads, the store and the source.
//!
//! Any thread may [step](Hub::step) the machine, which happens a few times a batch. That thread
//! starts the step's effects, but they run on other threads.

mod discovery;
mod filter;
mod listing;
mod port;
mod recording;
mod storage;

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time;

pub(crate) use self::filter::Filter;
pub(super) use self::storage::Storage;
use super::machine::{self, Call, Delivery, Effects, Input, Machine, Request, Settings};
use super::monitor::SinkCheck;
use crate::record::Pinned;
use crate::source::{AnySource, Link, Source};
use crate::threads::{Threads, guarded, guarded_future, unblock, until};
use crate::{Checkpoint, Result, SourceStore, SplitId, Start};

/// How long `start` waits for the source's first answer before it goes on offline.
const FIRST_ANSWER: Duration = Duration::from_secs(15);
/// How long `close` waits for the source to tell its server and hang up.
const SOURCE_CLOSE: Duration = Duration::from_secs(10);

/// All that a consumer is made of.
pub(super) struct Parts {
    pub settings: Settings,
    pub store: SourceStore,
    pub source: AnySource,
    pub start: Start,
    pub filter: Filter,
    /// The checkpoints that the sink has kept.
    pub kept: BTreeMap<SplitId, Checkpoint>,
    pub sink_check: Option<SinkCheck>,
}

/// What the application, the source and the store's thread share.
pub(crate) struct Hub {
    pub settings: Settings,
    pub filter: Filter,
    pub store_id: String,
    core: Mutex<Core>,
    application: Notify,
    source: Notify,
    /// For a source that reads on a plain thread.
    source_thread: Condvar,
    timer: Notify,
    threads: &'static Threads,
    pinned: Pinned,
    // Both are `None` once the consumer is gone, so that a handle keeps nothing open.
    storage: Mutex<Option<Storage>>,
    tasks: Mutex<Option<Tasks>>,
}

struct Core {
    machine: Machine,
    /// Whoever waits for the next delivery.
    taker: Option<Waker>,
    /// Whoever waits for each of the machine's calls.
    callers: VecDeque<oneshot::Sender<Result<()>>>,
}

/// The source, the sink's check, and the tasks that list and read the source.
struct Tasks {
    source: AnySource,
    start: Start,
    sink_check: Option<SinkCheck>,
    listing: Option<JoinHandle<()>>,
    reading: Option<JoinHandle<()>>,
}

/// The result of a call, which goes on whether or not this is polled.
pub(super) struct CallResult(oneshot::Receiver<Result<()>>);

impl Future for CallResult {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|sent| sent.unwrap_or_else(|_| Err(machine::closed())))
    }
}

impl Hub {
    pub(super) fn new(parts: Parts) -> Result<Arc<Self>> {
        let Parts { settings, store, source, start, filter, kept, sink_check } = parts;
        let machine = Machine::new(settings.clone(), Instant::now());
        let hub = Arc::new(Self {
            settings,
            filter,
            store_id: store.store().id(),
            core: Mutex::new(Core { machine, taker: None, callers: VecDeque::new() }),
            application: Notify::new(),
            source: Notify::new(),
            source_thread: Condvar::new(),
            timer: Notify::new(),
            threads: Threads::get()?,
            pinned: Pinned::default(),
            storage: Mutex::new(None),
            tasks: Mutex::new(Some(Tasks {
                source,
                start,
                sink_check,
                listing: None,
                reading: None,
            })),
        });
        let weak = Arc::downgrade(&hub);
        let tell = move |input| drop(weak.upgrade().map(|hub| hub.step(input)));
        let storage =
            Storage::new(store, hub.settings.clone(), hub.filter.clone(), kept, Arc::new(tell));
        *hub.storage.lock() = Some(storage);
        Ok(hub)
    }

    /// Makes the first step, and waits for the source's first answer.
    pub(super) async fn start(self: &Arc<Self>) -> Result<()> {
        for notice in self.with_storage(Storage::open).await? {
            self.step(Input::Notice(notice));
        }
        self.threads.control.spawn(self.clone().keep_time());
        self.step(Input::Tick);
        let has_answer = |m: &Machine| m.has_listed() || m.is_stopped() || m.listing_has_failed();
        self.wait_at_most(FIRST_ANSWER, has_answer).await;
        self.look(|m| m.failure().filter(|_| !m.has_listed()).cloned().map_or(Ok(()), Err))
    }

    pub fn look<T>(&self, look: impl FnOnce(&Machine) -> T) -> T {
        look(&self.core.lock().machine)
    }

    /// Steps the machine, starts its effects, and returns its reply.
    pub fn step(self: &Arc<Self>, input: Input) -> Effects {
        self.step_with(input, |_, _| {})
    }

    /// `under_lock` sees the effects before any other thread can make a step.
    fn step_with(
        self: &Arc<Self>,
        input: Input,
        under_lock: impl FnOnce(&mut Core, &Effects),
    ) -> Effects {
        let mut core = self.core.lock();
        let mut effects = core.machine.step(Instant::now(), input);
        let taker = core.taker.take_if(|_| effects.wake_application);
        under_lock(&mut core, &effects);
        let callers = Vec::from_iter(core.callers.drain(..effects.results.len()));
        drop(core);

        for (caller, result) in callers.into_iter().zip(effects.results.drain(..)) {
            let _ = caller.send(result);
        }
        if effects.wake_application {
            taker.into_iter().for_each(Waker::wake);
            self.application.notify_waiters();
        }
        if effects.wake_source {
            self.source.notify_waiters();
            self.source_thread.notify_all();
        }
        if effects.wake_timer {
            self.timer.notify_one();
        }
        if let Some(request) = effects.request.take() {
            self.perform(request);
        }
        if effects.list || effects.read.is_some() || effects.check_sink {
            self.start_tasks(&effects);
        }
        effects
    }

    fn perform(self: &Arc<Self>, request: Request) {
        let hub = self.clone();
        drop(unblock("a call of the store", async move {
            let answer = hub.on_storage(|storage| storage.perform(request));
            hub.step(Input::Answer(answer));
            Ok(())
        }));
    }

    fn on_storage<T>(&self, work: impl FnOnce(&mut Storage) -> Result<T>) -> Result<T> {
        guarded("the store or the filter on splits", || {
            work(self.storage.lock().as_mut().ok_or_else(machine::closed)?)
        })
    }

    /// Runs `work` on a blocking thread, to its end even if the future is dropped.
    pub(super) async fn with_storage<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Storage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let hub = self.clone();
        unblock("a call of the store", async move { hub.on_storage(work) }).await
    }

    fn start_tasks(self: &Arc<Self>, effects: &Effects) {
        let mut tasks = self.tasks.lock();
        let Some(tasks) = tasks.as_mut() else { return };
        if effects.list {
            let listing = listing::list(self.clone(), tasks.source.clone(), tasks.start.clone());
            tasks.listing = Some(self.threads.sources.spawn(listing));
        }
        if let Some(run) = effects.read {
            let (hub, source) = (self.clone(), tasks.source.clone());
            tasks.reading = Some(self.threads.sources.spawn(async move {
                let link = Link::new(Arc::new(hub.clone()), run);
                let result = guarded_future("the source", source.read(link)).await;
                hub.step(Input::ReadEnded(result));
            }));
        }
        if let Some(SinkCheck(check)) = tasks.sink_check.clone().filter(|_| effects.check_sink) {
            let hub = self.clone();
            drop(unblock("the check of the sink", async move {
                let checked = guarded("the check of the sink", || Ok(check()));
                hub.step(checked.map_or_else(Input::Fail, Input::SinkChecked));
                Ok(())
            }));
        }
    }

    async fn keep_time(self: Arc<Self>) {
        while !self.look(Machine::is_closed) {
            match self.look(Machine::alarm) {
                None => self.timer.notified().await,
                Some(at) => {
                    if time::timeout_at(at.into(), self.timer.notified()).await.is_err() {
                        self.step(Input::Tick);
                    }
                }
            }
        }
    }

    pub(super) fn call(self: &Arc<Self>, call: Call) -> CallResult {
        let (caller, result) = oneshot::channel();
        self.step_with(Input::Call(call), |core, _| core.callers.push_back(caller));
        CallResult(result)
    }

    pub(super) fn poll_delivery(self: &Arc<Self>, context: &mut Context<'_>) -> Poll<Delivery> {
        let effects = self.step_with(Input::TakeDelivery, |core, effects| {
            core.taker = effects.delivery.is_none().then(|| context.waker().clone());
        });
        if effects.wake_application && effects.delivery.is_none() {
            // This step queued a delivery after it found the queue empty, so poll again.
            context.waker().wake_by_ref();
        }
        effects.delivery.map_or(Poll::Pending, Poll::Ready)
    }

    /// Waits until `holds` is true, checking whenever a step wakes the application. Cancel-safe.
    pub(super) async fn wait(&self, holds: impl Fn(&Machine) -> bool) {
        until(&self.application, || self.look(&holds).then_some(())).await;
    }

    /// As [`Self::wait`], and says whether it came in time. The caller needs no timer of its own.
    pub(super) async fn wait_at_most(
        self: &Arc<Self>,
        limit: Duration,
        holds: impl Fn(&Machine) -> bool + Send + Sync + 'static,
    ) -> bool {
        let hub = self.clone();
        let waiting = async move { time::timeout(limit, hub.wait(holds)).await.is_ok() };
        self.threads.control.spawn(waiting).await.unwrap_or(false)
    }

    /// The most bytes of chunks that held records may keep alive. Past this, records that are a
    /// small part of their chunk are copied out of it.
    pub(super) fn most_pinned_bytes(&self) -> usize {
        self.settings.most_in_flight.bytes.saturating_mul(2)
    }

    /// After the machine has closed, waits for the source to return, and drops it.
    pub(super) async fn await_source(&self) {
        let Some(Tasks { listing, reading, .. }) = self.tasks.lock().take() else { return };
        let closing = self.threads.control.spawn(async {
            listing.iter().for_each(JoinHandle::abort);
            let aborts = reading.as_ref().map(JoinHandle::abort_handle);
            let ended = futures_util::future::join_all(listing.into_iter().chain(reading));
            if time::timeout(SOURCE_CLOSE, ended).await.is_err() {
                tracing::warn!("the source did not close in time");
                aborts.inspect(|reading| reading.abort());
            }
        });
        let _ = closing.await;
    }

    /// After the machine has closed, drops the source and the store.
    pub(super) fn let_go(&self) {
        // Dropping the source or the store may step the machine, so no lock is held meanwhile.
        let tasks = self.tasks.lock().take();
        let storage = self.storage.lock().take();
        if let Some(Tasks { listing, reading, .. }) = &tasks {
            listing.iter().chain(reading).for_each(JoinHandle::abort);
        }
        drop(storage);
        self.timer.notify_one();
    }
}
