//! From a consumer to a sink. One commit at most is under way, on other threads, while the sink
//! takes the next batches on this one. [`mending`] says what follows a failure.
//!
//! The pump runs on threads with no runtime, so that a sink may block, or use a runtime of its own.

mod mending;
mod watched;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub(crate) use self::mending::Outage;
pub(crate) use self::watched::Watched;
use super::pacer::Pacer;
use super::parcel::Parcel;
use super::{Context, Guarantee, Offered, Prepared, Recovered, Sink};
use crate::threads::{sleep_until, unblock};
use crate::{Batch, Consumer, Error, ErrorKind, Event, Handle, Result};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A commit that is under way. It returns its parcel, with any acks that it has not committed.
type Flight = Pin<Box<dyn Future<Output = (Parcel, Result<()>)> + Send>>;

pub(crate) struct Parts {
    pub sink: Box<dyn Sink>,
    pub context: Context,
    pub watched: Arc<Watched>,
    pub outage: Outage,
    pub skips_rejected: bool,
    pub is_seekable: bool,
    /// Called after each commit that has records.
    pub on_filled: Box<dyn FnMut() + Send>,
}

impl Parts {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Sink, &Context) -> T) -> T {
        self.watched.call(|| call(&mut *self.sink, &self.context))
    }
}

/// How a sink's records become delivered.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    InStore,
    InSink,
    AtLeastOnce,
}

pub(crate) struct Pump {
    parts: Parts,
    consumer: Handle,
    way: Way,
    linger: Duration,
    pacer: Pacer,
    /// What the sink has taken for the next commit.
    held: Parcel,
    /// The rest of a batch that the sink had no room for.
    rest: Option<Batch>,
    flight: Option<Flight>,
    /// The commit that has just failed.
    failed: Option<Parcel>,
    /// Commits that count as delivered once a check succeeds at or after the given time.
    lingering: VecDeque<(Instant, Parcel)>,
    check_at: Instant,
    /// The sink has committed checkpoints that the store may lack. A sink may keep only those of
    /// its last commit, so the store must have them before the next commit.
    owes_flush: bool,
    /// The sink has failed, and has not recovered since.
    is_broken: bool,
    /// The source has no more for now. The run does not end yet, as the last commit may release
    /// child splits, or be refused.
    is_draining: bool,
    /// How the run ends, once all that is held is settled.
    end: Option<Result<()>>,
}

impl Pump {
    pub fn new(parts: Parts, consumer: Handle, recovered: &Recovered) -> Self {
        let description = parts.sink.describe();
        let way = match (recovered, description.guarantee) {
            (Recovered::InSink(_), _) => Way::InSink,
            (Recovered::InStore, Guarantee::ExactlyOnce) => Way::InStore,
            (Recovered::InStore, Guarantee::AtLeastOnce) => Way::AtLeastOnce,
        };
        Self {
            parts,
            consumer,
            way,
            linger: if way == Way::AtLeastOnce { description.pace.linger } else { Duration::ZERO },
            pacer: Pacer::new(description.pace, Instant::now()),
            held: Parcel::default(),
            rest: None,
            flight: None,
            failed: None,
            lingering: VecDeque::new(),
            check_at: Instant::now(),
            owes_flush: false,
            is_broken: false,
            is_draining: false,
            end: None,
        }
    }

    /// Runs until the source's end, a failure that trying again can't mend, or the stop.
    pub async fn run(mut self, consumer: &mut Consumer) -> Result<()> {
        while !(self.end.is_some() && self.is_settled()) {
            let began = Instant::now();
            if let Err(error) = self.step(consumer).await
                && let Err(error) = self.mend(error, began).await
            {
                self.end = self.end.take().filter(Result::is_err).or(Some(Err(error)));
            }
        }
        self.rest.take().into_iter().for_each(Batch::nack);
        let mut closed = self.flush().await;
        if closed.is_ok() && !self.is_broken {
            closed = self.parts.call(|sink, context| sink.close(context));
        }
        self.end.take().unwrap_or(Ok(())).and(closed)
    }

    fn is_settled(&self) -> bool {
        self.held.is_empty() && self.flight.is_none() && self.lingering.is_empty()
    }

    async fn step(&mut self, consumer: &mut Consumer) -> Result<()> {
        let now = Instant::now();
        if self.next_check() <= now {
            return self.check(now);
        }
        self.is_draining &= !self.is_settled();
        let is_reading = self.end.is_none() && !self.is_draining && !self.parts.sink.is_full();
        if !is_reading {
            self.pacer.hurry();
        }
        let due = self.pacer.due().filter(|_| self.flight.is_none());
        if due.is_some_and(|due| due <= now) {
            return self.start_commit().await;
        }
        let has_room = is_reading && self.pacer.room() > 0;
        let wake_at = due.into_iter().fold(self.next_check(), Instant::min);
        let Self { flight, parts, rest, end, .. } = self;
        tokio::select! {
            biased;
            Some((parcel, result)) = async { Some(flight.as_mut()?.await) } => {
                self.flight = None;
                self.end_commit(parcel, result)?;
                self.flush().await?;
                return self.parts.call(|sink, context| sink.publish(context));
            }
            () = stopped(&parts.context), if end.is_none() => self.end = Some(Ok(())),
            () = parts.watched.check_now.notified() => self.check_at = now,
            Some(batch) = async { rest.take() }, if has_room => return self.offer(batch),
            event = consumer.next_event(), if has_room => return self.handle(event),
            slept = sleep_until(wake_at) => slept?,
        }
        Ok(())
    }

    fn next_check(&self) -> Instant {
        self.lingering.front().map_or(self.check_at, |(at, _)| self.check_at.min(*at))
    }

    fn check(&mut self, now: Instant) -> Result<()> {
        self.parts.call(|sink, context| sink.check(context))?;
        if self.is_settled() {
            self.parts.outage.end_if_quiet();
        }
        self.check_at = Instant::now() + CHECK_EVERY;
        let ripe = self.lingering.partition_point(|(at, _)| *at <= now);
        Vec::from_iter(self.lingering.drain(..ripe)).into_iter().for_each(|(_, p)| self.deliver(p));
        Ok(())
    }

    fn handle(&mut self, event: Result<Option<Event>>) -> Result<()> {
        let is_held = |error: &Error| self.consumer.is_held(error);
        match event {
            Ok(Some(Event::Batch(batch))) => return self.offer(batch),
            Ok(Some(Event::AcksWanted { .. })) => self.pacer.hurry(),
            // The consumer has already logged the other events.
            Ok(Some(_)) => {}
            Err(error) if !is_held(&error) => self.end = Some(Err(error)),
            end if self.is_settled() => self.end = Some(end.map(drop)),
            _ => self.is_draining = true,
        }
        Ok(())
    }

    fn offer(&mut self, mut batch: Batch) -> Result<()> {
        let offered = batch.len().min(self.pacer.room().try_into().unwrap_or(usize::MAX));
        let written = if offered == 0 { Ok(0) } else { self.write(&batch, offered) };
        let taken = written.as_ref().map_or(offered, |taken| offered.min(*taken));
        if taken < batch.len() {
            self.rest = Some(batch.split_off(taken));
        }
        self.pacer.took(Instant::now(), taken as u64, batch.memory_bytes(), taken < offered);
        if taken > 0 || offered == 0 {
            self.held.add(batch);
        } else if self.held.is_empty() {
            return Err(Error::new(ErrorKind::SinkFailed, "the sink is empty and takes no record"));
        }
        written.map(drop)
    }

    fn write(&mut self, batch: &Batch, count: usize) -> Result<usize> {
        let (from, next) = (batch.start().clone(), batch.checkpoint().clone());
        self.parts.context.batch = Some(Offered { from, next, records: batch.len() });
        self.parts
            .call(|sink, context| sink.write(context, batch.split(), batch.iter().first(count)))
    }

    async fn start_commit(&mut self) -> Result<()> {
        self.flush().await?;
        // The store can't refuse what the sink has committed, so check for a reset before the sink
        // commits.
        if self.way == Way::InSink && self.held.has_void_acks() {
            return Err(Error::new(ErrorKind::Fenced, "a split was reset or taken away"));
        }
        self.pacer.let_go();
        let mut parcel = std::mem::take(&mut self.held);
        let prepared =
            match self.parts.call(|sink, context| sink.prepare(context, &parcel.checkpoints)) {
                Ok(prepared) => prepared,
                Err(error) => return self.end_commit(parcel, Err(error)),
            };
        let (way, consumer, watched) =
            (self.way, self.consumer.clone(), self.parts.watched.clone());
        let prepared = Prepared::later(move || watched.call(|| prepared.finish()));
        self.flight = Some(Box::pin(async move {
            let result = commit(prepared, &mut parcel, way, &consumer).await;
            (parcel, result)
        }));
        Ok(())
    }

    fn end_commit(&mut self, parcel: Parcel, result: Result<()>) -> Result<()> {
        if result.is_err() {
            self.failed = Some(parcel);
            return result;
        }
        self.pacer.committed(parcel.records);
        self.parts.outage.end();
        match self.linger {
            Duration::ZERO => self.deliver(parcel),
            linger => self.lingering.push_back((Instant::now() + linger, parcel)),
        }
        Ok(())
    }

    fn deliver(&mut self, mut parcel: Parcel) {
        parcel.ack();
        self.owes_flush |= self.way == Way::InSink;
        self.parts.watched.records.fetch_add(parcel.records, Ordering::Relaxed);
        if parcel.records > 0 {
            *self.parts.watched.delivered_at.lock() = Some(crate::Timestamp::now());
            (self.parts.on_filled)();
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.owes_flush {
            self.consumer.flush().await?;
            self.owes_flush = false;
        }
        Ok(())
    }
}

async fn commit(
    prepared: Prepared,
    parcel: &mut Parcel,
    way: Way,
    consumer: &Handle,
) -> Result<()> {
    let state = unblock("the sink", async { prepared.finish() }).await?;
    match way {
        Way::InStore => consumer.commit(parcel.take_acks(), state).await,
        _ if state.is_empty() => Ok(()),
        _ => consumer.commit(Vec::<Batch>::new(), state).await,
    }
}

pub(crate) async fn stopped(context: &Context) {
    let _ = context.stop.clone().wait_for(Option::is_some).await;
}
