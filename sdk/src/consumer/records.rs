//! Records that the application owns.

use std::fmt;
use std::sync::Arc;

use super::driver::Hub;
use super::machine::Input;
use crate::record::{Load, Slice};
use crate::{Iter, Position, Record, SplitId, Timestamp};

/// The records of a [`Batch`](crate::Batch). They count against the consumer's bounds until they
/// are dropped.
pub struct Records {
    slice: Slice,
    split: SplitId,
    hub: Arc<Hub>,
}

impl Records {
    pub(super) fn new(mut slice: Slice, split: SplitId, hub: Arc<Hub>) -> Self {
        slice.loosen(hub.most_pinned_bytes());
        Self { slice, split, hub }
    }

    pub(super) fn slice(&self) -> &Slice {
        &self.slice
    }

    pub(super) fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.slice.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.slice.is_empty()
    }

    /// The record at `index`.
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        self.iter().nth(index)
    }

    /// The records, in order.
    pub fn iter(&self) -> Iter<'_> {
        self.slice.iter()
    }

    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let mut freed = self.slice.load();
        let rest = self.slice.split_off(count);
        freed -= self.slice.load();
        freed -= rest.load();
        self.unload(freed);
        self.slice.loosen(self.hub.most_pinned_bytes());
        Self::new(rest, self.split.clone(), self.hub.clone())
    }

    fn unload(&self, load: Load) {
        if load != Load::default() {
            self.hub.step(Input::Unload(load));
        }
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        self.unload(self.slice.load());
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl IntoIterator for Records {
    type Item = OwnedRecord;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        IntoIter(self)
    }
}

/// An iterator that takes [`Records`] apart.
#[derive(Debug)]
pub struct IntoIter(Records);

impl Iterator for IntoIter {
    type Item = OwnedRecord;

    fn next(&mut self) -> Option<OwnedRecord> {
        let rest = (!self.0.is_empty()).then(|| self.0.split_off(1))?;
        Some(OwnedRecord::new(std::mem::replace(&mut self.0, rest)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for IntoIter {}

/// One record that can go to any thread or task. Cheap to clone.
///
/// It shares its bytes with the rest of its batch, and counts against the consumer's bounds by its
/// own size until it is dropped. Once the shared buffers that held records keep alive reach twice
/// the [bound on bytes](crate::ConsumerBuilder::max_bytes_in_flight), further records are copied
/// out instead.
///
/// ```
/// # use leftoff::{Consumer, Store, sources::Generator};
/// # let (store, source) = (Store::in_memory()?, Generator::new().records(3));
/// # let mut consumer = Consumer::builder(&store, "numbers", source).start_blocking()?;
/// # let batch = consumer.next().unwrap()?;
/// let (records, ack) = batch.into_parts();
/// let threads = records.into_iter().map(|record| std::thread::spawn(move || println!("{record:?}")));
/// Vec::from_iter(threads).into_iter().for_each(|thread| thread.join().unwrap());
/// ack.ack();
/// # consumer.close()?;
/// # Ok::<(), leftoff::Error>(())
/// ```
#[derive(Clone)]
pub struct OwnedRecord(Arc<Records>);

impl OwnedRecord {
    /// `records` must hold exactly one.
    pub(super) fn new(records: Records) -> Self {
        Self(Arc::new(records))
    }

    /// The record, for code that takes a borrowed one.
    pub fn as_record(&self) -> Record<'_> {
        self.0.slice.first()
    }

    /// See [`Record::value`].
    pub fn value(&self) -> Option<&[u8]> {
        self.as_record().value()
    }

    /// See [`Record::key`].
    pub fn key(&self) -> Option<&[u8]> {
        self.as_record().key()
    }

    /// See [`Record::timestamp`].
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.as_record().timestamp()
    }

    /// See [`Record::headers`].
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&str, Option<&[u8]>)> {
        self.as_record().headers()
    }

    /// See [`Record::position`].
    pub fn position(&self) -> Position {
        self.as_record().position()
    }

    /// The split that it is from.
    pub fn split(&self) -> &SplitId {
        &self.0.split
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().fmt(f)
    }
}
