//! What the source, the application and the supervisor share.
//!
//! It is one [`State`] behind one lock, taken a few times a batch and never a record. The state
//! does no I/O. It holds no `Feed`, `Ack` or `Records` either, since dropping those takes the lock.

mod acks;
mod feeds;
mod health;
mod holds;
mod lane;
mod lanes;
mod queue;
mod state;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

pub(crate) use acks::{LaneCommit, Receipt, Verdict};

pub(crate) use feeds::{FeedId, Order};
pub(crate) use health::backoff;
pub(crate) use lane::Closing;
pub(crate) use lanes::Wanted;
pub(crate) use queue::{Delivery, Load};
pub(crate) use state::{Settings, State, Work};

/// Who waits for something in the state.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Waiter {
    Application,
    Source,
    Supervisor,
    Lister,
    Committer,
}

pub(crate) struct Hub {
    state: Mutex<State>,
    signals: [Notify; 5],
    /// For a source that reads on a plain thread.
    source_thread: Condvar,
    pub store_id: String,
}

impl Hub {
    pub fn new(settings: Settings, store_id: String) -> Arc<Self> {
        let (signals, source_thread) = Default::default();
        Arc::new(Self { state: Mutex::new(State::new(settings)), signals, source_thread, store_id })
    }

    /// Runs `change` under the lock, then wakes whoever it asked for.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let (wakes, retired) = (state.take_wakes(), std::mem::take(&mut state.retired));
        drop(state);
        drop(retired);
        for (signal, _) in self.signals.iter().zip(wakes).filter(|(_, wake)| *wake) {
            signal.notify_waiters();
        }
        if wakes[Waiter::Source as usize] {
            self.source_thread.notify_all();
        }
        result
    }

    /// Waits until `ready` gives something. Cancel-safe.
    pub async fn wait<T>(&self, who: Waiter, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            // Made before the look, so that a change just after it is not missed.
            let signal = self.signals[who as usize].notified();
            if let Some(result) = self.update(&mut ready) {
                return result;
            }
            signal.await;
        }
    }

    pub async fn source_waits_for<T>(&self, ready: impl FnMut(&mut State) -> Option<T>) -> T {
        // A source that always finds room would otherwise starve its thread's other tasks.
        tokio::task::coop::consume_budget().await;
        self.wait(Waiter::Source, ready).await
    }

    pub fn source_blocks_until(&self, deadline: Instant, ready: impl Fn(&State) -> bool) {
        self.source_thread.wait_while_until(
            &mut self.state.lock(),
            |state| !ready(state),
            deadline,
        );
    }

    pub fn settle(&self, receipt: Receipt, verdict: Verdict) {
        self.update(|state| state.settle(receipt, verdict));
    }
}

/// Room that delivered records take up until they are dropped.
pub(crate) struct Permit {
    pub hub: Arc<Hub>,
    pub load: Load,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.hub.update(|state| state.unload(self.load));
    }
}
