//! What it takes to write a sink of your own.
//!
//! A [`Sink`] takes records, and makes them and their checkpoints durable as one. A
//! [`Pipeline`](crate::Pipeline) does the rest: pacing, acks, retries, resets and revokes. Check
//! yours with [`conformance`].

pub mod conformance;
mod context;
mod description;
mod format;
pub(crate) mod mapped;
mod pacer;
mod parcel;
pub(crate) mod pump;

use std::collections::BTreeMap;
use std::fmt;

pub use self::context::{Context, Stamp};
pub(crate) use self::context::{Deliveries, Offered};
pub use self::description::{Description, Guarantee, Pace};
pub use self::format::{Format, Formatter, ValueAs, append_headers};
use crate::{Checkpoint, Commit, Iter, Result, SplitId};

/// The checkpoints that some splits go on from. A checkpoint is `Serialize`: keep all of it.
pub type Checkpoints = BTreeMap<SplitId, Checkpoint>;

/// Where a pipeline's records go.
///
/// Its calls come one at a time, on threads of leftoff's own, and may block. First comes `recover`, then
/// rounds of `write`, `prepare` and `publish`, and last `close`. Exactly once takes one of two ways:
///
/// | way | `prepare` | `recover` |
/// |---|---|---|
/// | [in the store](Recovered::InStore) | makes the records durable, and gives state that the store commits with their checkpoints | reads that state, publishes what it covers, and takes back the rest |
/// | [in the sink](Recovered::InSink) | commits the checkpoints in the records' own transaction | rolls back, and gives the checkpoints that it has |
///
/// After any error the next call is `recover`, and all that was not committed is written again. The
/// error's [kind](crate::ErrorKind) says what follows:
///
/// | kind | the pipeline |
/// |---|---|
/// | `Unreachable` | waits out the outage, with back-off |
/// | `Io` | tries again until the [monitor](crate::Monitor)'s limit, and with smaller commits if the disk is full |
/// | `Fenced` | goes on at once |
/// | `Rejected` | makes smaller commits until it has found the record, and then stops with its position |
/// | any other | stops |
///
/// ```
/// use std::sync::{Arc, Mutex};
///
/// use leftoff::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
/// use leftoff::{Iter, Pipeline, Result, Sink, SplitId, Store, sources::Generator};
///
/// /// Stands for a database. Holding the lock is its transaction.
/// type Database = Arc<Mutex<(Vec<Vec<u8>>, Checkpoints)>>;
///
/// struct Rows {
///     database: Database,
///     pending: Vec<Vec<u8>>,
/// }
///
/// impl Sink for Rows {
///     fn describe(&self) -> Description {
///         Description::new(Guarantee::ExactlyOnce)
///     }
///
///     fn recover(&mut self, _: &Context) -> Result<Recovered> {
///         self.pending.clear();
///         Ok(Recovered::InSink(self.database.lock().unwrap().1.clone()))
///     }
///
///     fn write(&mut self, _: &Context, _: &SplitId, records: Iter<'_>) -> Result<usize> {
///         let count = records.len();
///         self.pending.extend(records.map(|record| record.value().unwrap_or_default().to_vec()));
///         Ok(count)
///     }
///
///     fn prepare(&mut self, _: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
///         let (rows, kept) = &mut *self.database.lock().unwrap();
///         rows.append(&mut self.pending);
///         kept.extend(checkpoints.clone());
///         Ok(Prepared::done())
///     }
/// }
///
/// let (store, source) = (Store::in_memory()?, Generator::new().splits(2).records(5));
/// let sink = Rows { database: Database::default(), pending: Vec::new() };
/// let pipeline = Pipeline::new(&store, "numbers", source, sink).stop_at_end(true);
/// assert_eq!(pollster::block_on(pipeline.run(std::future::pending::<()>()))?, 10);
/// # Ok::<(), leftoff::Error>(())
/// ```
pub trait Sink: Send + 'static {
    /// Its guarantee, its pace and its files.
    fn describe(&self) -> Description;

    /// Finds what is wrong with the destination before there is a store. It makes nothing, and
    /// gives up within some seconds.
    fn probe(&mut self) -> Result<()> {
        Ok(())
    }

    /// Brings the destination in line with the last commit, and forgets all else that it was given.
    /// The first call comes before the source starts, and the source may yet prove to be mistyped,
    /// so leave making new things to [`check`](Self::check).
    fn recover(&mut self, context: &Context) -> Result<Recovered>;

    /// Takes records from the front of `records`, and says how many. Fewer than all means that it
    /// is full: the rest come again after the next `prepare`, and then it must take at least one.
    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize>;

    /// Whether it has no room for now, which a commit would not change. It then gets no `write`, and
    /// is asked again after each `check`.
    fn is_full(&self) -> bool {
        false
    }

    /// Makes all that it took since the last `prepare` durable. `checkpoints` are those after these
    /// records, and a sink that keeps them may get some with no record at all.
    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared>;

    /// Tells the sink that what it last prepared is committed, and may be shown. This call comes
    /// before the next `prepare`, but maybe after the next `write`.
    fn publish(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Looks at the destination. It comes once the source has started and after each later
    /// `recover`, before any `write`, and then about once a second between the other calls.
    fn check(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Ends a run. All that it took is committed or taken back, and the store knows that. Where a
    /// spool has been drained and goes out of use, `recover` then starts another run.
    fn close(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }
}

/// Whether the store or the sink knows how far the sink has come. A sink always gives the same
/// variant.
#[derive(Clone, Debug)]
pub enum Recovered {
    /// The store knows. This is the answer of a sink that is at least once, too.
    InStore,
    /// The sink knows. Each of these checkpoints wins over the store's, unless the store has seen a
    /// later reset. They must include those of the sink's last commit. Any other split goes on from
    /// the store's checkpoint.
    InSink(Checkpoints),
}

type Work = Box<dyn FnOnce() -> Result<Commit> + Send>;

/// What is left of a commit after [`Sink::prepare`].
#[must_use]
pub struct Prepared(Work);

impl Prepared {
    /// No work is left: the records are durable.
    pub fn done() -> Self {
        Self::with_state(Commit::new())
    }

    /// The records are durable, and the store must commit `state` with their checkpoints.
    pub fn with_state(state: Commit) -> Self {
        Self::later(|| Ok(state))
    }

    /// `work` makes the records durable and gives the state. It runs on another thread, while the
    /// sink takes the next records, and has ended before the next `prepare` or `recover`.
    pub fn later(work: impl FnOnce() -> Result<Commit> + Send + 'static) -> Self {
        Self(Box::new(work))
    }

    /// Does the work on this thread, for a sink that wraps another.
    pub fn finish(self) -> Result<Commit> {
        (self.0)()
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

impl<S: Sink + ?Sized> Sink for Box<S> {
    fn describe(&self) -> Description {
        (**self).describe()
    }

    fn probe(&mut self) -> Result<()> {
        (**self).probe()
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        (**self).recover(context)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        (**self).write(context, split, records)
    }

    fn is_full(&self) -> bool {
        (**self).is_full()
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        (**self).prepare(context, checkpoints)
    }

    fn publish(&mut self, context: &Context) -> Result<()> {
        (**self).publish(context)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        (**self).check(context)
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        (**self).close(context)
    }
}

/// Probes a sink that writes local files. A remote sink is not probed: that may be costly, and its
/// recovery finds the same faults.
pub(crate) fn probe_if_local(sink: &mut dyn Sink) -> Result<()> {
    if sink.describe().files.is_empty() {
        return Ok(());
    }
    sink.probe().or_else(|error| if error.kind().is_transient() { Ok(()) } else { Err(error) })
}
