//! The errors that end a consumer's run, each with its way out.

use crate::{Error, ErrorKind, Position, SplitId};

/// The error for a task that panicked or was cancelled.
pub(crate) fn died(what: &str, cause: tokio::task::JoinError) -> Error {
    let how = if cause.is_panic() { "panicked" } else { "was cancelled" };
    Error::new(ErrorKind::Panicked, format!("{what} {how}")).with_cause(cause)
}

/// The error for a server that has lost what it kept for us.
pub(crate) fn wiped(split: &SplitId, at: &Position, how: &str) -> Error {
    let message = format!("{} is at {at}, but {how}, so records may be lost", split.escape_debug());
    Error::new(ErrorKind::Expired, message)
        .with_split(split)
        .with_position(at.clone())
        .with_hint("record the gap and go on:  leftoff ingest … --on-expired earliest")
}

/// The error for a parent that came and went while the consumer was away.
pub(crate) fn unseen_parent(parent: &SplitId, child: &SplitId) -> Error {
    let message = format!("{parent:?}, a parent of {child:?}, expired before it was ever read");
    Error::new(ErrorKind::Expired, message)
        .with_split(parent)
        .with_hint("record the gap and go on:  leftoff ingest … --on-expired earliest")
}

/// The error for a position that only an operator can mend.
pub(crate) fn undecidable(
    source: &str,
    split: &SplitId,
    at: &Position,
    kind: ErrorKind,
    how: &str,
) -> Error {
    let reset = |to| reset_command(source, split, kind == ErrorKind::Replaced, to);
    let (earliest, latest) = (reset("earliest"), reset("latest"));
    Error::new(kind, format!("{} is at {at}, but {how}", split.escape_debug()))
        .with_split(split)
        .with_position(at.clone())
        .with_hint(format!(
            "read all that it holds:  {earliest}\nread only what is new:   {latest}"
        ))
}

/// The error for a position that has expired, with the range that is left if any is.
pub(crate) fn expiry(
    source: &str,
    split: &SplitId,
    at: &Position,
    range: Option<(Position, Option<Position>)>,
) -> Error {
    let always = "always:     leftoff ingest … --on-expired earliest";
    let error = |how: String| {
        let message = format!("{} is at {at}, but {how}", split.escape_debug());
        Error::new(ErrorKind::Expired, message).with_split(split).with_position(at.clone())
    };
    let Some((earliest, end)) = range else {
        let delete = format!("leftoff delete {} --split {} --execute", word(source), word(split));
        return error("it has left the source before it was read to its end".into())
            .with_hint(format!("skip it:    {delete}\n{always}"));
    };
    let held = match &end {
        Some(end) => format!("holds {earliest} to {end}"),
        None => format!("starts at {earliest}"),
    };
    let count =
        earliest.offset().zip(at.offset()).map(|(earliest, at)| earliest.saturating_sub(at));
    let count = count.map_or(String::new(), |count| format!("{count} "));
    error(format!("the source now {held} ({count}records expired)"))
        .with_available(earliest, end)
        .with_hint(format!(
            "skip them:  {}\n{always}",
            reset_command(source, split, false, "earliest")
        ))
}

fn reset_command(source: &str, split: &SplitId, others_too: bool, to: &str) -> String {
    let others = if others_too { "   (name each replaced split, or use --all-splits)" } else { "" };
    let others = if to == "earliest" { others } else { "" };
    format!("leftoff reset {} --split {} --to-{to} --execute{others}", word(source), word(split))
}

/// A name as one word of a shell command.
pub(crate) fn word(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || "-_.:/@+".contains(c)) {
        name.into()
    } else if name.chars().any(char::is_control) {
        format!("$'{}'", name.as_bytes().escape_ascii())
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
