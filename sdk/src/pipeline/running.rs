//! A pipeline's run: its checks, and then its legs.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::leg::{Leg, Window};
use super::origin::Origin;
use super::restarts::Restarts;
use super::{Pipeline, PipelineHandle, place};
use crate::disk::OsDisk;
use crate::sink::Context;
use crate::sink::mapped::Mapped;
use crate::spool::{Delivery, SMALLEST_BYTES, Spool, Spooled, Writer};
use crate::spooled::SPLIT;
use crate::threads::unblock;
use crate::{Error, ErrorKind, Remedy, Result, Sink};

/// When the stop was asked for.
pub(super) type Stop = watch::Receiver<Option<Instant>>;

pub(super) async fn stopped(stop: &Stop) {
    let _ = stop.clone().wait_for(Option::is_some).await;
}

/// Asks for the stop when it is dropped.
pub(super) struct Stopper(watch::Sender<Option<Instant>>);

impl Stopper {
    pub fn new() -> (Self, Stop) {
        let (ask, stop) = watch::channel(None);
        (Self(ask), stop)
    }

    pub fn stop(&self) {
        self.0.send_if_modified(|asked| asked.is_none() && asked.replace(Instant::now()).is_none());
    }

    /// Runs `work`, which heeds this stopper, and stops it when `stop` is ready.
    pub async fn during<T>(&self, work: impl Future<Output = T>, stop: impl Future) -> T {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            result = &mut work => return result,
            _ = stop => self.stop(),
        }
        work.await
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Which of a spooled pipeline's legs.
#[derive(Clone, Copy)]
enum Half {
    First,
    Second,
}

struct Halves<'a> {
    spool: &'a Arc<Spool>,
    restarts: Option<&'a Restarts>,
    stop: &'a Stop,
}

impl Halves<'_> {
    /// Runs one half, and with `restarts` again after each failure.
    async fn keep(&self, mut leg: Leg, half: Half, window: &Arc<Window>) -> Result<()> {
        let Self { spool, restarts, stop } = *self;
        loop {
            let (began, result) = (Instant::now(), leg.run(window).await);
            let result = result.map_err(|error| of_spool(error, spool));
            *window.ended.lock() = Some(result.clone().map(|()| true));
            let (Err(error), Some(restarts)) = (&result, restarts) else { return result };
            // `None` means that the stop has come. The error has been logged already.
            let Some(mut again) = restarts.after(error.clone(), began, window, stop).await else {
                return Ok(());
            };
            leg = match half {
                Half::First => again.first_half(spool, stop)?,
                Half::Second => {
                    let sink = Arc::new(Mutex::new(again.take_sink()));
                    again.second_half(spool, sink, stop)?
                }
            };
        }
    }
}

impl Pipeline {
    /// With `restarts`, a half that fails is started again while the other goes on.
    pub(super) async fn drive(self, stop: Stop, restarts: Option<Restarts>) -> Result<()> {
        let (handle, name) = (self.handle(), self.name.clone());
        let legs = self.run_legs(stop.clone(), restarts);
        let result = unblock("the pipeline", legs).await.map_err(|error| named(error, &name));
        handle.end(&result, stop.borrow().is_none());
        result
    }

    async fn run_legs(mut self, stop: Stop, restarts: Option<Restarts>) -> Result<()> {
        self.check()?;
        let (handle, source) = (self.handle(), self.store.source(&self.name)?);
        let (level, has_room) = (handle.level(), handle.intake().pump.check_now.clone());
        let spool = Spool::open(Arc::new(OsDisk), &source, self.spool.is_some(), level, has_room)?;
        handle.begin(spool.is_some());
        let Some(spool) = spool else {
            let whole = self.whole(&stop)?;
            return whole.run(handle.output()).await;
        };
        if self.spool.is_some() {
            return self.run_halves(&spool, stop, restarts).await;
        }

        spool.seal();
        let sink = Arc::new(Mutex::new(self.take_sink()));
        let drain = self.second_half(&spool, sink.clone(), &stop)?;
        drain.run(handle.output()).await.map_err(|error| of_spool(error, &spool))?;
        match Arc::into_inner(sink).filter(|_| spool.is_retired()) {
            Some(sink) => self.sink = Some(sink.into_inner()),
            None => return Ok(()),
        }
        handle.begin(false);
        let whole = self.whole(&stop)?;
        whole.run(handle.output()).await
    }

    async fn run_halves(
        mut self,
        spool: &Arc<Spool>,
        stop: Stop,
        restarts: Option<Restarts>,
    ) -> Result<()> {
        let (handle, follows, (halves, halt)) =
            (self.handle(), self.consumer.follows(), Stopper::new());
        let sink = Arc::new(Mutex::new(self.take_sink()));
        let (second, first) =
            (self.second_half(spool, sink, &halt)?, self.first_half(spool, &halt)?);
        let halves_of = Halves { spool, restarts: restarts.as_ref(), stop: &halt };
        let first = async {
            let result = halves_of.keep(first, Half::First, handle.intake()).await;
            // What was read is safe in the spool either way. After a failure, a run that follows
            // stops without draining the spool, as it might wait hours for its output.
            if result.is_err() && follows {
                halves.stop()
            } else {
                spool.seal()
            }
            result
        };
        let second = async {
            let result = halves_of.keep(second, Half::Second, handle.output()).await;
            halves.stop();
            result
        };
        let (first, second) =
            halves.during(async { tokio::join!(first, second) }, stopped(&stop)).await;
        second.and(first)
    }

    fn check(&mut self) -> Result<()> {
        let Self { store, source, consumer, .. } = self;
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let (stored, description) = (store.source(&self.name)?.info()?, sink.describe());
        self.spool.into_iter().try_for_each(|bytes| check_spool(bytes, source))?;
        stored.iter().try_for_each(|stored| source.check_binding(stored))?;
        place::check(store.path(), source, &description)?;
        let is_started = stored.is_some_and(|stored| stored.is_started());
        // Behind a spool that is in use, a bad output must not keep the source from being read.
        if !(is_started && self.spool.is_some()) {
            crate::sink::probe_if_local(sink)?;
        }
        if !(consumer.has_start() || is_started) {
            Origin::of(source, &description).iter().try_for_each(Origin::check_unfilled)?;
        }
        Ok(())
    }

    fn take_sink(&mut self) -> Box<dyn Sink> {
        let sink = self.sink.take().expect("a pipeline's sink is taken once");
        self.map.take().into_iter().fold(sink, |sink, map| Box::new(Mapped { sink, map }))
    }

    fn context(&self, stop: &Stop) -> Result<Context> {
        let mut context = Context::new(self.store.source(&self.name)?, stop.clone());
        context.follows = self.consumer.follows();
        context.give_up_after = self.consumer.longest_outage();
        Ok(context)
    }

    fn on_filled(&self, sink: &dyn Sink) -> Option<Box<dyn FnMut() + Send>> {
        let origin = Origin::of(&self.source, &sink.describe());
        let (name, store) = (self.name.clone(), self.store.path().to_owned());
        Some(Box::new(move || origin.iter().for_each(|origin| origin.note(&name, &store))))
    }

    fn whole(mut self, stop: &Stop) -> Result<Leg> {
        let (sink, context) = (self.take_sink(), self.context(stop)?);
        let (on_filled, is_seekable) = (self.on_filled(&sink), self.source.is_seekable());
        let Self { consumer, skips_rejected, .. } = self;
        Ok(Leg { consumer, sink, context, is_seekable, skips_rejected, on_filled })
    }

    fn first_half(self, spool: &Arc<Spool>, stop: &Stop) -> Result<Leg> {
        let sink = Box::new(Writer::new(spool.clone(), self.spool.unwrap_or(SMALLEST_BYTES)));
        let (context, is_seekable) = (self.context(stop)?, self.source.is_seekable());
        let consumer = self.consumer;
        Ok(Leg { consumer, sink, context, is_seekable, skips_rejected: false, on_filled: None })
    }

    fn second_half(
        &self,
        spool: &Arc<Spool>,
        sink: Arc<Mutex<Box<dyn Sink>>>,
        stop: &Stop,
    ) -> Result<Leg> {
        let sink = Box::new(Delivery::new(spool.clone(), sink, self.spool.is_none()));
        let mut context = self.context(stop)?;
        context.spool = Some(spool.clone());
        let consumer = self.consumer.for_spool(spool.own_name(), Spooled(spool.clone()));
        let (on_filled, skips_rejected) = (self.on_filled(&*sink), self.skips_rejected);
        Ok(Leg { consumer, sink, context, is_seekable: true, skips_rejected, on_filled })
    }
}

pub(super) fn check_spool(bytes: u64, source: &crate::source::Capabilities) -> Result<()> {
    if bytes < SMALLEST_BYTES {
        return Err(Error::invalid(format!("a spool of {bytes} bytes is too small"))
            .with_hint("give it 4KiB or more, with a unit, as in 2GiB"));
    }
    if source.server_assigned {
        return Err(Error::new(ErrorKind::Unsupported, "a member of a group can't have a spool")
            .with_hint("the next member would overtake it; read without the option `group`"));
    }
    Ok(())
}

fn named(error: Error, name: &str) -> Error {
    if error.source_name().is_some() { error } else { error.with_source_name(name) }
}

/// Explains a spool's error. One that a reset of the spool would mend gets the spool's source name,
/// which that reset needs.
fn of_spool(error: Error, spool: &Spool) -> Error {
    let error = Spooled::explain(error);
    let is_in_spool =
        |remedy: &Remedy| matches!(remedy, Remedy::Reset { splits, .. } if splits[..] == [SPLIT]);
    match error.remedies().iter().any(is_in_spool) {
        true => error.with_source_name(spool.own_name()),
        false => error,
    }
}

impl PipelineHandle {
    fn end(&self, result: &Result<()>, is_at_end: bool) {
        *self.output().ended.lock() = Some(result.clone().map(|()| is_at_end));
    }
}
