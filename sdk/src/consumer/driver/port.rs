//! The calls that a source makes on its consumer.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::{Core, Hub};
use crate::Result;
use crate::consumer::machine::{Input, Machine};
use crate::record::Slice;
use crate::source::Chunk;
use crate::source::port::{FeedId, FeedInput, LinkInput, Order, Port};

impl Port for Arc<Hub> {
    fn is_bounded(&self) -> bool {
        self.settings.bounded
    }

    fn store_id(&self) -> &str {
        &self.store_id
    }

    fn source_name(&self) -> &str {
        &self.settings.name
    }

    fn has_room(&self) -> bool {
        self.look(Machine::has_room)
    }

    fn is_feeding(&self, feed: &FeedId) -> bool {
        self.look(|machine| machine.is_feeding(feed))
    }

    fn take_order(&self, run: u64) -> Option<Order> {
        if !self.look(|machine| machine.has_order(run)) {
            return None;
        }
        self.step(Input::TakeOrder { run }).order
    }

    fn changes(&self) -> &Notify {
        &self.source
    }

    fn block(&self, run: u64, for_room: bool, deadline: Instant) {
        let must_wait = |Core { machine, .. }: &mut Core| {
            !(machine.has_order(run) || (for_room && machine.has_room()))
        };
        self.source_thread.wait_while_until(&mut self.core.lock(), must_wait, deadline);
    }

    fn slice(&self, chunk: Chunk) -> Slice {
        Slice::new(chunk, &self.pinned)
    }

    fn take_from_feed(&self, feed: FeedId, input: FeedInput) -> Result<()> {
        self.step(Input::Feed(feed, input)).refusal.map_or(Ok(()), Err)
    }

    fn take_from_link(&self, run: u64, mut input: LinkInput) {
        if let LinkInput::Holding(errors) = &mut input {
            errors.retain(|error| error.split().is_none_or(|split| self.filter.takes(split)));
        }
        self.step(Input::Link { run, input });
    }
}
