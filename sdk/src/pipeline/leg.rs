//! One consumer and one sink, from the sink's recovery to the close. A pipeline is one leg, or two
//! with a spool between them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sink::pump::{Outage, Parts, Pump, Watched, stopped};
use crate::sink::{Context, Recovered};
use crate::threads::unblock;
use crate::{ConsumerBuilder, Error, ErrorKind, Handle, Result, Sink};

pub(super) struct Leg {
    pub consumer: ConsumerBuilder,
    pub sink: Box<dyn Sink>,
    pub context: Context,
    pub is_seekable: bool,
    pub skips_rejected: bool,
    /// What to call after each commit that has records. `None` if the sink is the spool.
    pub on_filled: Option<Box<dyn FnMut() + Send>>,
}

/// What a leg shows to the pipeline's handle, over any number of runs.
#[derive(Debug, Default)]
pub(super) struct Window {
    pub pump: Arc<Watched>,
    pub consumer: Mutex<Option<Handle>>,
    /// How the last run ended. `Ok(true)` if it came to the source's end.
    pub ended: Mutex<Option<Result<bool>>>,
}

impl Leg {
    /// Runs on leftoff's own threads, until the context's stop.
    pub async fn run(self, window: &Arc<Window>) -> Result<()> {
        unblock("the sink", self.drive(window.clone())).await
    }

    async fn drive(self, window: Arc<Window>) -> Result<()> {
        let Self { consumer, mut sink, context, is_seekable, skips_rejected, on_filled } = self;
        let watched = window.pump.clone();
        let mut outage = Outage::new(context.store().name(), watched.clone());
        let recovered = loop {
            let began = Instant::now();
            if context.is_stopped_for(Duration::ZERO) {
                return Ok(());
            }
            match watched.call(|| sink.recover(&context)) {
                Ok(recovered) => break recovered,
                Err(error) if error.kind() != ErrorKind::Unreachable => return Err(error),
                Err(_) if context.is_stopped_for(Duration::ZERO) => {}
                Err(error) => outage.bear(error, began, &context).await?,
            }
        };
        outage.end();
        #[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
        if on_filled.is_some() {
            crate::sinks::close_interrupted_runs(&context)?;
        }

        let kept = match &recovered {
            Recovered::InSink(kept) if is_seekable => Some(kept.clone()),
            _ => None,
        };
        let mut consumer = tokio::select! {
            biased;
            () = stopped(&context) => return Ok(()),
            started = consumer.for_pipeline(kept, outage.check()).start() => started?,
        };
        *window.consumer.lock() = Some(consumer.handle());
        let on_filled = on_filled.unwrap_or_else(|| Box::new(|| {}));
        let parts =
            Parts { sink, context, watched, outage, skips_rejected, is_seekable, on_filled };
        let pumped = Pump::new(parts, consumer.handle(), &recovered).run(&mut consumer).await;
        let is_minor =
            |error: &Error| error.kind() == ErrorKind::Closed || consumer.handle().is_held(error);
        match pumped {
            Err(error) if is_minor(&error) => consumer.close().await.and(Err(error)),
            pumped => pumped.and(consumer.close().await),
        }
    }
}
