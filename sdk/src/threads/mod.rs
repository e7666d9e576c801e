//! The threads that all of a process's consumers share. None of them is the application's.

mod pool;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// Two runtimes, so that a source that blocks its thread holds up no commit and no check.
pub(crate) struct Threads {
    pub sources: Runtime,
    /// One thread, which runs the timers. The store and the sinks are called on the [pool]'s
    /// threads.
    pub control: Runtime,
}

impl Threads {
    /// The shared threads, which start at the first call that succeeds and run until the process
    /// ends.
    pub fn get() -> Result<&'static Self> {
        static THREADS: OnceLock<Threads> = OnceLock::new();
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = STARTING.lock();
        if let Some(threads) = THREADS.get() {
            return Ok(threads);
        }
        let workers =
            std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
        let runtime = |name: &str, workers| {
            let built = Builder::new_multi_thread()
                .thread_name(name)
                .worker_threads(workers)
                .enable_all()
                .build();
            built.map_err(|cause| Error::io("can't start the consumer's threads", cause))
        };
        pool::start().map_err(|cause| Error::io("can't start the consumer's threads", cause))?;
        let sources = runtime("leftoff-source", workers)?;
        match runtime("leftoff-control", 1) {
            Ok(control) => Ok(THREADS.get_or_init(|| Self { sources, control })),
            Err(error) => {
                // A plain drop would panic inside the application's runtime.
                sources.shutdown_background();
                Err(error)
            }
        }
    }
}

/// Starts `work`, which may block, on threads that all of leftoff shares. The work occupies a
/// thread only while it is polled, and has no tokio runtime. It goes on if the result is dropped,
/// and a panic is an error that names `what`.
pub fn unblock<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    what: &'static str,
    work: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F> {
    let started = Threads::get().map(|threads| {
        let (done, result) = oneshot::channel();
        let alive = std::sync::Arc::new(());
        let name = std::sync::Arc::downgrade(&alive);
        let schedule = move |runnable, info: async_task::ScheduleInfo| {
            let turn = pool::Turn { runnable, task: name.clone() };
            pool::schedule(turn, info.woken_while_running, threads);
        };
        let task = async move {
            let result = guarded_future(what, work).await;
            drop(alive);
            drop(done.send(result));
        };
        let (first_poll, task) = async_task::spawn(task, async_task::WithInfo(schedule));
        task.detach();
        first_poll.schedule();
        result
    });
    async move { started?.await.unwrap_or_else(|_| Err(panicked(what, &()))) }
}

/// Sleeps on leftoff's own timer, so that the caller needs none.
pub async fn sleep_until(time: Instant) -> Result<()> {
    let sleep = {
        let _timers = Threads::get()?.control.enter();
        tokio::time::sleep_until(time.into())
    };
    sleep.await;
    Ok(())
}

/// Turns a panic into an error, which would otherwise be a silent stall.
pub(crate) fn guarded<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|cause| Err(panicked(what, &*cause)))
}

/// As [`guarded`], for a future.
pub(crate) async fn guarded_future<T>(
    what: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = AssertUnwindSafe(call).catch_unwind().await;
    outcome.unwrap_or_else(|cause| Err(panicked(what, &*cause)))
}

fn panicked(what: &str, cause: &(dyn Any + Send)) -> Error {
    let text = cause.downcast_ref::<String>().map(String::as_str);
    let text = text.or(cause.downcast_ref::<&str>().copied());
    let error = Error::new(ErrorKind::Panicked, format!("{what} panicked"));
    text.into_iter().fold(error, Error::with_cause)
}

/// Asks `ready` now and after each signal, until it answers.
pub(crate) async fn until<T>(
    signal: &tokio::sync::Notify,
    mut ready: impl FnMut() -> Option<T>,
) -> T {
    loop {
        // Register before calling `ready`, so that a signal just after the call is not missed.
        let changed = signal.notified();
        if let Some(result) = ready() {
            return result;
        }
        changed.await;
    }
}
