//! The batches of one commit, without their records.

use super::Checkpoints;
use crate::{Ack, Batch, Error, ErrorKind, Position, Remedy, ResetTo, SplitId};

/// The acks and checkpoints of one commit. Batches that are neither acked nor committed when this
/// is dropped are read again.
#[derive(Default)]
pub(super) struct Parcel {
    acks: Vec<Ack>,
    pub records: u64,
    pub checkpoints: Checkpoints,
    first: Option<First>,
}

/// Where a parcel's first record is.
#[derive(Clone)]
struct First {
    split: SplitId,
    at: Position,
    /// The split and the position of a reset that skips the record. Behind a spool, these are the
    /// spool's split and position.
    skip: (SplitId, Position),
}

impl Parcel {
    pub fn add(&mut self, batch: Batch) {
        if let Some(record) = batch.get(0).filter(|_| self.first.is_none()) {
            let split = batch.iter().relayed().map_or(batch.split(), |from| &from.split).clone();
            let next = record.checkpoint_after(batch.checkpoint()).position().clone();
            self.first =
                Some(First { split, at: record.position(), skip: (batch.split().clone(), next) });
        }
        self.records += batch.len() as u64;
        self.checkpoints.insert(batch.split().clone(), batch.checkpoint().clone());
        self.acks.push(batch.into_ack());
    }

    pub fn is_empty(&self) -> bool {
        self.checkpoints.is_empty()
    }

    /// Whether a split was reset or taken away since its batch came.
    pub fn has_void_acks(&self) -> bool {
        self.acks.iter().any(Ack::is_void)
    }

    pub fn take_acks(&mut self) -> Vec<Ack> {
        std::mem::take(&mut self.acks)
    }

    pub fn ack(&mut self) {
        self.acks.drain(..).for_each(Ack::ack);
    }

    /// Passes over its records, with an entry in the history.
    pub fn skip(&mut self, reason: &str) {
        for ack in self.acks.drain(..) {
            if ack.records() > 0 { ack.skip(reason.into()) } else { ack.ack() }
        }
    }

    /// The history's reason for skipping the parcel's only record. Behind a spool it names the
    /// original split and position, as the history has only the record's number in the spool.
    pub fn reason(&self, rejection: &Error) -> String {
        match self.first.as_ref().filter(|first| first.split != first.skip.0) {
            Some(First { split, at, .. }) => format!("{split} at {at}: {}", rejection.summary()),
            None => rejection.summary(),
        }
    }

    /// The error for a sink's rejection of the parcel's only record, which names that record.
    pub fn blame(&self, rejection: &Error, is_seekable: bool) -> Error {
        let Some(First { split, at, skip: (reset, next) }) = self.first.clone() else {
            return rejection.clone();
        };
        let (name, why) = (split.escape_debug(), rejection.summary());
        let message = format!("the output rejects the record of {name} at {at}: {why}");
        let error = Error::new(ErrorKind::Rejected, message).with_way_out_of(rejection);
        let skip = is_seekable.then(|| Remedy::reset(reset, ResetTo::Position(next)));
        let remedies = skip.into_iter().chain([Remedy::SkipRejected]);
        remedies.fold(error.with_split(split).with_position(at), Error::with_remedy)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.acks.drain(..).for_each(Ack::nack);
    }
}
