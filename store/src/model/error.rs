//! The one error type of the store and the SDK.

use std::fmt;
use std::sync::Arc;

use crate::{Position, Remedy, SplitId};

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, named for what the caller does next.
// A new kind goes last, since a program may cast a kind to its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, setting or file is not valid. Nothing changed.
    InvalidInput,
    /// The store, source, split or topic does not exist. Nothing changed.
    NotFound,
    /// The source or this build cannot do that. Nothing changed.
    Unsupported,
    /// The commit would move a checkpoint back. Only a reset or a restore does that.
    GoesBack,
    /// The split is waiting, finished or deleted, so it can't be leased.
    NotActive,
    /// A parent is not in the store.
    UnknownParent,
    /// A split would be its own ancestor.
    Cycle,
    /// The child is already recorded, with other parents or another kind of log.
    OtherParents,
    /// The parents of a merge are in different phases, or their positions can't be compared.
    MixedParents,
    /// The lease has ended, so the commit was refused whole. Read again from the checkpoint.
    Fenced,
    /// The acks leave out an earlier batch, so the commit was refused whole.
    Hole,
    /// A batch was dropped without an ack. Its split's checkpoint stays before it.
    AckDropped,
    /// A reset or a restore came between the plan and its application. Plan again.
    StalePlan,
    /// A read or a write failed, and nothing changed. Try again.
    Io,
    /// A write or a sync failed: the commit is either whole or absent. Read the store to see which.
    OutcomeUnknown,
    /// The source does not answer. Try again.
    Unreachable,
    /// The monitor's checks failed too many times in a row.
    MonitorLimit,
    /// The store or the consumer was closed, or the reader of a sink's pipe has left.
    Closed,
    /// The records at the checkpoint are no longer in the source.
    Expired,
    /// The checkpoint is past the source's end.
    BeyondEnd,
    /// The source has the same name but is another log.
    Replaced,
    /// The source lost records that were already read, and has others in their place. Or a sink's
    /// destination is no longer as the store left it.
    Diverged,
    /// The store's files fail their checks. They were left as they are.
    Damaged,
    /// A later version of leftoff wrote this.
    NewerFormat,
    /// Another process holds the store.
    Held,
    /// Reading waits for the application. It is a cause in a consumer's health, and no call fails
    /// with it.
    Stalled,
    /// A sink failed in a way that trying again within this run can't mend.
    SinkFailed,
    /// A sink's destination will never take a record. Skip it, or change the destination.
    Rejected,
    /// A source, a handler or leftoff itself panicked. That is a bug; every commit so far is kept.
    Panicked,
}

impl ErrorKind {
    /// The exit code of the `leftoff` command for this kind.
    pub fn exit_code(self) -> u8 {
        use ErrorKind::*;
        match self {
            Fenced | Hole | AckDropped | StalePlan | Io | OutcomeUnknown | Unreachable
            | MonitorLimit | Closed | Panicked | Stalled | SinkFailed => 1,
            InvalidInput | NotFound | Unsupported | GoesBack | NotActive | UnknownParent
            | Cycle | OtherParents | MixedParents | Rejected => 2,
            Expired | BeyondEnd | Replaced | Diverged => 3,
            Damaged | NewerFormat => 4,
            Held => 5,
        }
    }

    /// Whether the same call may succeed later with nobody's help.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Io | Self::OutcomeUnknown | Self::Unreachable)
    }
}

/// An error with a [kind](Error::kind), a cause chain and often a way out: in
/// [words](Error::hint) for a person, and as [remedies](Error::remedies) for a program.
///
/// `{}` prints the message alone; `{:#}` adds the causes and the way out.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    advice: Option<String>,
    remedies: Vec<Remedy>,
    /// The advice and the remedies, in words.
    hint: Option<String>,
    source_name: Option<String>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    split: Option<SplitId>,
    position: Option<Position>,
    available: Option<(Position, Option<Position>)>,
}

impl Error {
    /// Makes an error. The message names the thing and what is wrong with it.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            advice: None,
            remedies: Vec::new(),
            hint: None,
            source_name: None,
            cause: None,
            split: None,
            position: None,
            available: None,
        }))
    }

    /// Makes an [`ErrorKind::InvalidInput`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Makes an [`ErrorKind::NotFound`] error, whose hint is the one of `names` that is nearest to
    /// `wanted`.
    pub fn not_found(
        message: impl Into<String>,
        wanted: &str,
        names: impl IntoIterator<Item = String>,
    ) -> Self {
        // A suggestion is not worth reading a million splits for, or comparing whole paths.
        const MOST_NAMES: usize = 20_000;
        const MOST_CHARACTERS: usize = 64;
        let end = |name: &str| String::from_iter(name.chars().rev().take(MOST_CHARACTERS));
        let wanted = end(wanted);
        let error = Self::new(ErrorKind::NotFound, message);
        match names
            .into_iter()
            .take(MOST_NAMES)
            .min_by_key(|name| strsim::osa_distance(&end(name), &wanted))
        {
            Some(nearest) => error.with_hint(format!("the nearest name is {nearest:?}")),
            None => error,
        }
    }

    /// Makes an [`ErrorKind::Io`] error.
    pub fn io(message: impl Into<String>, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, message).with_cause(cause)
    }

    pub(crate) fn damaged(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("the store is damaged: {what}"))
            .with_remedy(Remedy::Salvage)
    }

    pub(crate) fn newer(what: &str, found: u32, known: u32) -> Self {
        let message = format!("{what} has format {found}, and this leftoff reads up to {known}");
        Self::new(ErrorKind::NewerFormat, message).with_hint("upgrade leftoff")
    }

    fn with(mut self, set: impl FnOnce(&mut Details)) -> Self {
        set(Arc::make_mut(&mut self.0));
        self
    }

    fn with_way_out(self, set: impl FnOnce(&mut Details)) -> Self {
        self.with(|details| {
            set(details);
            let mut ways = Vec::from_iter(details.advice.clone());
            ways.extend(details.remedies.iter().map(Remedy::to_string));
            details.hint = (!ways.is_empty()).then(|| ways.join("\nor "));
        })
    }

    /// Sets the [advice](Self::advice): a way out, in words, that no [`Remedy`] stands for.
    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        self.with_way_out(|details| details.advice = Some(hint.into()))
    }

    /// Adds a remedy, as an alternative to the advice and to the remedies added earlier.
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        self.with_way_out(|details| details.remedies.push(remedy))
    }

    /// Copies the advice and the remedies of `other`, an error that this one wraps or replaces.
    #[must_use]
    pub fn with_way_out_of(self, other: &Self) -> Self {
        self.with_way_out(|details| {
            details.advice.clone_from(&other.0.advice);
            details.remedies.clone_from(&other.0.remedies);
            details.source_name = details.source_name.take().or(other.0.source_name.clone());
        })
    }

    /// Names the source that the error is about, as the store does.
    #[must_use]
    pub fn with_source_name(self, name: impl Into<String>) -> Self {
        self.with(|details| details.source_name = Some(name.into()))
    }

    /// Adds the cause.
    #[must_use]
    pub fn with_cause(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.with(|details| details.cause = Some(cause.into().into()))
    }

    /// Names the split that the error is about.
    #[must_use]
    pub fn with_split(self, split: impl Into<SplitId>) -> Self {
        self.with(|details| details.split = Some(split.into()))
    }

    /// Gives the position that could not be read.
    #[must_use]
    pub fn with_position(self, position: Position) -> Self {
        self.with(|details| details.position = Some(position))
    }

    /// Gives the range that the source holds. Not every source knows its end.
    #[must_use]
    pub fn with_available(self, earliest: Position, end: Option<Position>) -> Self {
        self.with(|details| details.available = Some((earliest, end)))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The way out, for a person to read: the advice and then each remedy, on a line of its own.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// What would mend it, for a program to act on. Any one of them is enough.
    pub fn remedies(&self) -> &[Remedy] {
        &self.0.remedies
    }

    /// The [hint](Self::hint) without the remedies, for a program that words remedies itself.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }

    /// The name in the store of the source that the error is about, where that is known.
    pub fn source_name(&self) -> Option<&str> {
        self.0.source_name.as_deref()
    }

    /// The split that the error is about.
    pub fn split(&self) -> Option<&SplitId> {
        self.0.split.as_ref()
    }

    /// The position that could not be read.
    pub fn position(&self) -> Option<&Position> {
        self.0.position.as_ref()
    }

    /// The earliest position that the source holds in that split.
    pub fn earliest(&self) -> Option<&Position> {
        self.0.available.as_ref().map(|(earliest, _)| earliest)
    }

    /// The end of that split, where the source knows one.
    pub fn end(&self) -> Option<&Position> {
        self.0.available.as_ref()?.1.as_ref()
    }

    /// The message and its causes on one line, without the way out.
    pub fn summary(&self) -> String {
        let causes = std::iter::successors(std::error::Error::source(self), |c| c.source());
        causes.fold(self.0.message.clone(), |text, cause| format!("{text}: {cause}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            return f.write_str(&self.0.message);
        }
        f.write_str(&self.summary())?;
        self.hint().into_iter().flat_map(str::lines).try_for_each(|line| write!(f, "\n  {line}"))
    }
}

// `fn main() -> Result<()>` prints this, so it reads as a message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}
