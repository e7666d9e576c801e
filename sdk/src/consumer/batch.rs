//! Batches and their acks.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::driver::Hub;
use super::machine::{Input, Receipt, Settlement, Standing};
use crate::{AckedRange, Checkpoint, Iter, Record, Records, SplitId};

/// Records from one split, in order, and the duty to ack them.
///
/// It can go to any task, and batches can be acked in any order: a split's checkpoint moves only
/// past records that are all acked. Dropping one without an ack fails the consumer with
/// [`ErrorKind::AckDropped`](crate::ErrorKind::AckDropped), and its records come again at the
/// next start.
#[derive(Debug)]
#[must_use = "a batch must be acked"]
pub struct Batch {
    records: Records,
    ack: Ack,
}

impl Batch {
    pub(super) fn new(records: Records, receipt: Receipt) -> Self {
        let ack = Ack { hub: records.hub().clone(), receipt, range: None };
        Self { records, ack }
    }

    /// The split that its records are from.
    pub fn split(&self) -> &SplitId {
        self.ack.split()
    }

    /// The checkpoint after it, for a sink to keep in its own transaction and hand to
    /// [`resume_from`](crate::ConsumerBuilder::resume_from). It covers the split's earlier batches too.
    pub fn checkpoint(&self) -> &Checkpoint {
        self.ack.checkpoint()
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The record at `index`.
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        self.records.get(index)
    }

    /// The records, in order.
    pub fn iter(&self) -> Iter<'_> {
        self.records.iter()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.records.slice().load().bytes
    }

    /// The checkpoint before it.
    pub(crate) fn start(&self) -> &Checkpoint {
        &self.ack.receipt.from
    }

    /// See [`Ack::ack`].
    pub fn ack(self) {
        self.into_ack().ack();
    }

    /// See [`Ack::nack`].
    pub fn nack(self) {
        self.ack.nack();
    }

    /// Separates the records from the ack, so that a sink can drop the records and ack much later.
    /// Iterating over the records by value gives each as an [`OwnedRecord`](crate::OwnedRecord).
    pub fn into_parts(mut self) -> (Records, Ack) {
        if self.ack.hub.look(|machine| machine.wants_range(&self.ack.receipt)) {
            self.ack.range = self.records.slice().to_range();
        }
        (self.records, self.ack)
    }

    /// Drops the records and keeps the ack.
    pub fn into_ack(self) -> Ack {
        self.into_parts().1
    }

    /// Keeps the first `count` records, or all if there are fewer, and returns the rest as a batch
    /// with its own ack. An empty part needs no ack. Each part counts against the consumer's bounds
    /// by its own size.
    pub fn split_off(&mut self, count: usize) -> Self {
        let count = count.min(self.len());
        let rest = self.ack.receipt.split_off(self.records.slice(), count);
        Self::new(self.records.split_off(count), rest)
    }

    /// Acks the records before `index`, passes over the one at `index`, and returns the rest.
    /// The history gets its position and `reason`, in the commit that passes over it.
    ///
    /// # Panics
    /// If there is no record at `index`.
    #[track_caller]
    pub fn skip(mut self, index: usize, reason: impl Into<String>) -> Self {
        assert!(index < self.len(), "can't skip record {index} of a batch of {}", self.len());
        let mut poison = self.split_off(index);
        let rest = poison.split_off(1);
        self.ack();
        poison.into_ack().skip(reason.into());
        rest
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = Record<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// The duty to ack a batch, without its records. It is small, and counts against no bound.
#[must_use = "an ack must be used: call `ack`, or give it to `commit`"]
pub struct Ack {
    hub: Arc<Hub>,
    receipt: Receipt,
    /// The records' positions and hash, by which a restart recognises them as acked. Set only if
    /// they may be acked before earlier records.
    range: Option<AckedRange>,
}

impl Ack {
    /// The batch's split.
    pub fn split(&self) -> &SplitId {
        &self.receipt.split
    }

    /// The checkpoint after the batch.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.receipt.next
    }

    /// The number of records in the batch.
    pub fn records(&self) -> u64 {
        let Range { start, end } = self.receipt.tickets;
        if self.receipt.has_records { end - start } else { 0 }
    }

    /// Says that the work on these records is durable. The checkpoint follows within the
    /// [commit interval](crate::ConsumerBuilder::commit_interval). After a reset it does nothing.
    pub fn ack(mut self) {
        let range = self.range.take();
        self.settle(Settlement::Ack(range));
    }

    pub(crate) fn skip(mut self, reason: String) {
        let range = self.range.take();
        self.settle(Settlement::Skip(range, reason));
    }

    pub(super) fn standing(&self) -> Standing {
        self.hub.look(|machine| machine.standing(&self.receipt))
    }

    /// Whether this ack no longer counts: its records will be delivered again, or their split now
    /// belongs to another consumer.
    pub(crate) fn is_void(&self) -> bool {
        self.standing() == Standing::Void
    }

    /// A sort key that rises in the order in which a split's records are delivered.
    pub(super) fn place(&self) -> (u64, u64) {
        (self.receipt.lane, self.receipt.tickets.start)
    }

    /// Asks for these records again, and for all of the split's after them, once the batches
    /// before them are acked. There is no pause, so wait first if your sink is failing.
    pub fn nack(mut self) {
        self.settle(Settlement::Nack);
    }

    fn settle(&mut self, settlement: Settlement) {
        if !self.receipt.tickets.is_empty() {
            let receipt = self.disarm();
            self.hub.step(Input::Settle(receipt, settlement));
        }
    }

    fn disarm(&mut self) -> Receipt {
        let receipt = self.receipt.clone();
        self.receipt.tickets = 0..0;
        receipt
    }

    pub(super) fn is_from(&self, hub: &Arc<Hub>) -> bool {
        Arc::ptr_eq(&self.hub, hub)
    }

    pub(super) fn into_receipt(mut self) -> Receipt {
        self.disarm()
    }
}

impl From<Batch> for Ack {
    fn from(batch: Batch) -> Self {
        batch.into_ack()
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        self.settle(Settlement::Dropped);
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("split", self.split()).field("next", self.checkpoint()).finish()
    }
}
