//! The errors that end a consumer's run, each with its way out.

use crate::{Error, ErrorKind, Position, Remedy, ResetTo, SplitId};

/// The error for a task that panicked or was cancelled.
pub fn died(what: &str, cause: tokio::task::JoinError) -> Error {
    let how = if cause.is_panic() { "panicked" } else { "was cancelled" };
    Error::new(ErrorKind::Panicked, format!("{what} {how}")).with_cause(cause)
}

/// The error for a server that has lost what it kept for us.
pub(crate) fn wiped(split: &SplitId, at: &Position, how: &str) -> Error {
    let message = format!("{} is at {at}, but {how}, so records may be lost", split.escape_debug());
    Error::new(ErrorKind::Expired, message)
        .with_split(split)
        .with_position(at.clone())
        .with_remedy(Remedy::AcceptGaps)
}

/// The error for a parent that came and went while the consumer was away.
pub(crate) fn unseen_parent(parent: &SplitId, child: &SplitId) -> Error {
    let message = format!("{parent:?}, a parent of {child:?}, expired before it was ever read");
    Error::new(ErrorKind::Expired, message).with_split(parent).with_remedy(Remedy::AcceptGaps)
}

/// The error for a position that can't be read from until an operator resets the split.
pub(crate) fn undecidable(
    source: &str,
    split: &SplitId,
    at: &Position,
    kind: ErrorKind,
    how: &str,
) -> Error {
    Error::new(kind, format!("{} is at {at}, but {how}", split.escape_debug()))
        .with_source_name(source)
        .with_split(split)
        .with_position(at.clone())
        .with_remedy(Remedy::reset(split, ResetTo::Earliest))
        .with_remedy(Remedy::reset(split, ResetTo::Latest))
}

/// The error for a position that has expired, with the range that is left if any is.
pub(crate) fn expiry(
    source: &str,
    split: &SplitId,
    at: &Position,
    range: Option<(Position, Option<Position>)>,
) -> Error {
    let error = |how: String, remedy| {
        Error::new(ErrorKind::Expired, format!("{} is at {at}, but {how}", split.escape_debug()))
            .with_source_name(source)
            .with_split(split)
            .with_position(at.clone())
            .with_remedy(remedy)
            .with_remedy(Remedy::AcceptGaps)
    };
    let Some((earliest, end)) = range else {
        let how = "it has left the source before it was read to its end";
        return error(how.into(), Remedy::delete(split));
    };
    let held = match &end {
        Some(end) => format!("holds {earliest} to {end}"),
        None => format!("starts at {earliest}"),
    };
    let count =
        earliest.offset().zip(at.offset()).map(|(earliest, at)| earliest.saturating_sub(at));
    let count = count.map_or(String::new(), |count| format!("{count} "));
    let how = format!("the source now {held} ({count}records expired)");
    error(how, Remedy::reset(split, ResetTo::Earliest)).with_available(earliest, end)
}

/// Logs an error with its way out, and `then` after its summary.
pub(crate) fn log_error(source: &str, error: &Error, then: &str) {
    // A subscriber can downcast the field, to word the remedies in its own way.
    let whole: &(dyn std::error::Error + 'static) = error;
    tracing::error!(source, error = whole, hint = error.hint(), "{}{then}", error.summary());
}
