//! The batches of one commit, without their records.

use super::Checkpoints;
use crate::{Ack, Batch, Error, ErrorKind, Position, Remedy, ResetTo, SplitId};

/// What is neither acked nor committed when this is dropped is read again.
#[derive(Default)]
pub(super) struct Parcel {
    acks: Vec<Ack>,
    pub records: u64,
    pub checkpoints: Checkpoints,
    /// The first record's split, its position and the one after it.
    first: Option<(SplitId, Position, Position)>,
}

impl Parcel {
    pub fn add(&mut self, batch: Batch) {
        if let Some(record) = batch.get(0).filter(|_| self.first.is_none()) {
            self.first = Some((batch.split().clone(), record.position(), record.next_position()));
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

    /// The error that names its only record as the one that the sink has rejected.
    pub fn blame(&self, rejection: &Error, is_seekable: bool) -> Error {
        let Some((split, at, next)) = self.first.clone() else { return rejection.clone() };
        let (name, why) = (split.escape_debug(), rejection.summary());
        let message = format!("the output rejects the record of {name} at {at}: {why}");
        let error = Error::new(ErrorKind::Rejected, message).with_way_out_of(rejection);
        let skip = is_seekable.then(|| Remedy::reset(&split, ResetTo::Position(next)));
        let remedies = skip.into_iter().chain([Remedy::SkipRejected]);
        remedies.fold(error.with_split(split).with_position(at), Error::with_remedy)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.acks.drain(..).for_each(Ack::nack);
    }
}
