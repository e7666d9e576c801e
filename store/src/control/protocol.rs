//! The messages. Each is the protocol's version, a 32-bit length, and that much bincode.

use std::io::{self, Read};

use bincode::{BorrowDecode, Encode};

use crate::disk::codec::{self, Stored, WireCheckpoint, WireSplit, numbered, optional};
use crate::dump::restore::{WireItem, WireSourcePlan};
use crate::model::{ids, names};
use crate::plan::{Action, Changes, SeenResets};
use crate::{Change, Error, ErrorKind, Inherit, Next, Plan, Reset, SplitChange};

const MAGIC: [u8; 3] = *b"lfo";
const VERSION: u8 = 2;

pub(super) const REQUEST_BYTES: usize = 16 << 20;
pub(super) const RESPONSE_BYTES: usize = 48 << 20;

#[derive(Encode, BorrowDecode)]
pub(super) enum Request<'a> {
    /// Shows that the holder is awake before anything is asked of it.
    Hello,
    /// Takes the snapshot that this connection's reads come from.
    Snapshot,
    Get(&'a [u8]),
    Page {
        prefix: &'a [u8],
        from: &'a [u8],
    },
    Apply(WireChange<'a>),
    CheckFiles,
    /// A part of a restore, each item with its line. It is kept until the connection ends.
    Stage {
        source: &'a str,
        part: Vec<(u64, WireItem<'a>)>,
    },
    /// Makes the restore that this connection has staged.
    Restore {
        replace: bool,
        who: &'a str,
        reason: &'a str,
    },
    Id,
    /// Asks for the holder's report, which comes back as a `Response::Row`.
    Report,
}

#[derive(Encode, BorrowDecode)]
pub(super) enum Response<'a> {
    Failed {
        kind: u8,
        message: &'a str,
        advice: Option<&'a str>,
        source_name: Option<&'a str>,
        /// Each is JSON.
        remedies: Vec<&'a str>,
    },
    Done,
    Row(Option<&'a [u8]>),
    Page {
        rows: Vec<(&'a [u8], &'a [u8])>,
        next: Option<&'a [u8]>,
    },
    /// `effects` is left out if it would not fit a response.
    Applied {
        history_id: Option<u64>,
        effects: Option<WireEffects<'a>>,
        state_changes: u64,
        keeps_state: bool,
    },
    Restored(Vec<WireSourcePlan<'a>>),
    Id(&'a str),
}

pub(super) fn encode(message: impl Encode) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &[VERSION, 0, 0, 0, 0]].concat();
    codec::append(&mut bytes, message);
    let length = u32::try_from(bytes.len() - 8).unwrap_or(u32::MAX);
    bytes[4..8].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads one message's bytes. A bad header is [`io::ErrorKind::InvalidData`].
pub(crate) fn receive(mut stream: impl Read, most_bytes: usize) -> io::Result<Vec<u8>> {
    let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidData, why));
    let (mut start, mut length) = ([0; 4], [0; 4]);
    stream.read_exact(&mut start)?;
    let [magic @ .., version] = start;
    if magic != MAGIC {
        return invalid("this is not leftoff's control protocol".into());
    }
    if version != VERSION {
        return invalid(format!("one side speaks control protocol {version}, the other {VERSION}"));
    }
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    if length as usize > most_bytes {
        return invalid(format!("a message has {length} bytes, and the limit is {most_bytes}"));
    }
    let mut bytes = Vec::new();
    stream.take(length.into()).read_to_end(&mut bytes)?;
    if bytes.len() < length as usize { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

pub(super) fn decode<'a, T: BorrowDecode<'a, ()>>(mut bytes: &'a [u8]) -> Option<T> {
    codec::take(&mut bytes).filter(|_| bytes.is_empty())
}

numbered!(ErrorKind: 0 InvalidInput, 1 NotFound, 2 Unsupported, 3 GoesBack, 4 NotActive,
    5 UnknownParent, 6 Cycle, 7 OtherParents, 8 MixedParents, 9 Fenced, 10 Hole, 11 AckDropped,
    12 StalePlan, 13 Io, 14 OutcomeUnknown, 15 Unreachable, 16 MonitorLimit, 17 Closed,
    18 Expired, 19 BeyondEnd, 20 Replaced, 21 Diverged, 22 Damaged, 23 NewerFormat, 24 Held,
    25 Panicked, 26 Stalled, 27 SinkFailed, 28 Rejected);

pub(super) fn failure(error: &Error) -> Vec<u8> {
    let (kind, message, advice) = (error.kind().to_wire(), &error.summary(), error.advice());
    let json = Vec::from_iter(error.remedies().iter().flat_map(serde_json::to_string));
    let (source_name, remedies) = (error.source_name(), json.iter().map(String::as_str).collect());
    encode(Response::Failed { kind, message, advice, source_name, remedies })
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct WireChange<'a> {
    action: WireAction<'a>,
    who: &'a str,
    reason: &'a str,
    expected: Vec<(&'a str, u64)>,
}

type WireNext<'a> = (WireCheckpoint<'a>, bool);

#[derive(Encode, BorrowDecode)]
enum WireAction<'a> {
    Reset { source: &'a str, reset: WireReset<'a> },
    Undo { id: u64 },
    Lineage { source: &'a str, parents: Vec<&'a str>, children: Vec<&'a str>, inherit: u8 },
    Delete { source: &'a str, splits: Option<Vec<&'a str>> },
    Gc { cutoff_ms: i64 },
    Forget { source: &'a str },
}

#[derive(Encode, BorrowDecode)]
struct WireReset<'a> {
    targets: Vec<(&'a str, Option<WireNext<'a>>)>,
    children: Vec<(&'a str, Vec<&'a str>, u8)>,
    cleared: Vec<&'a [u8]>,
    state: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> WireReset<'a> {
    fn of(reset: &'a Reset) -> Self {
        let Reset { targets, children, cleared, state, .. } = reset;
        let targets = targets.iter().map(|(id, to)| (id.as_str(), to.as_ref().map(Next::to_wire)));
        let children = children.iter().map(|(id, of, how)| (id.as_str(), names(of), how.to_wire()));
        Self {
            targets: targets.collect(),
            children: children.collect(),
            cleared: cleared.iter().map(Vec::as_slice).collect(),
            state: state.iter().map(|(key, value)| (&key[..], value.as_deref())).collect(),
        }
    }

    fn into_reset(self) -> Option<Reset> {
        let reset = self.cleared.into_iter().fold(Reset::new(""), Reset::remove_prefix);
        let reset = self.state.into_iter().fold(reset, |reset, change| match change {
            (key, Some(value)) => reset.put(key, value),
            (key, None) => reset.remove(key),
        });
        let set = |reset: Reset, (id, to): (&str, _)| match to {
            Some(to) => Some(reset.set(id, Next::from_wire(to)?)),
            None => Some(reset.inherit(id)),
        };
        let reset = self.targets.into_iter().try_fold(reset, set)?;
        let child = |reset: Reset, (id, parents, inherit): (&str, Vec<&str>, u8)| {
            Some(reset.child(parents, id, Inherit::from_wire(inherit)?))
        };
        self.children.into_iter().try_fold(reset, child)
    }
}

impl Stored for Change {
    type Wire<'a> = WireChange<'a>;

    fn to_wire(&self) -> WireChange<'_> {
        let action = match &self.action {
            Action::Reset { source, reset } => {
                WireAction::Reset { source, reset: WireReset::of(reset) }
            }
            Action::Forget { source } => WireAction::Forget { source },
            Action::Undo { id } => WireAction::Undo { id: *id },
            Action::Lineage { source, parents, children, inherit } => WireAction::Lineage {
                source,
                parents: names(parents),
                children: names(children),
                inherit: inherit.to_wire(),
            },
            Action::Delete { source, splits } => {
                WireAction::Delete { source, splits: splits.as_deref().map(names) }
            }
            Action::Gc { cutoff_ms } => WireAction::Gc { cutoff_ms: *cutoff_ms },
        };
        let expected = self.expected.iter().collect();
        WireChange { action, who: &self.who, reason: &self.reason, expected }
    }

    fn from_wire(wire: WireChange<'_>) -> Option<Self> {
        let action = match wire.action {
            WireAction::Reset { source, reset } => {
                Action::Reset { source: source.into(), reset: reset.into_reset()? }
            }
            WireAction::Forget { source } => Action::Forget { source: source.into() },
            WireAction::Undo { id } => Action::Undo { id },
            WireAction::Lineage { source, parents, children, inherit } => Action::Lineage {
                source: source.into(),
                parents: ids(parents),
                children: ids(children),
                inherit: Inherit::from_wire(inherit)?,
            },
            WireAction::Delete { source, splits } => {
                Action::Delete { source: source.into(), splits: splits.map(ids) }
            }
            WireAction::Gc { cutoff_ms } => Action::Gc { cutoff_ms },
        };
        let mut expected = SeenResets::default();
        wire.expected.into_iter().for_each(|(id, resets)| expected.push(id, resets));
        Some(Self { action, who: wire.who.into(), reason: wire.reason.into(), expected })
    }
}

#[derive(Encode, BorrowDecode)]
pub(super) struct WireEffects<'a> {
    changes: Vec<(&'a str, &'a str, [Option<WireSplit<'a>>; 2])>,
    already_read: Vec<&'a str>,
}

impl<'a> WireEffects<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let change = |change: &'a SplitChange| {
            let rows = [change.before(), change.after()].map(|s| s.map(|s| s.row.to_wire()));
            (change.source(), change.split().as_str(), rows)
        };
        let changes = plan.changes().iter().map(change).collect();
        Self { changes, already_read: names(&plan.already_read) }
    }

    /// Replaces the planned changes in `plan` with those that the holder made.
    pub fn update(self, plan: &mut Plan) -> Option<()> {
        let mut changes = Changes::default();
        for (source, id, [before, after]) in self.changes {
            changes.push(source, id, [optional(before)?.as_ref(), optional(after)?.as_ref()]);
        }
        plan.changes = changes.into();
        plan.already_read = ids(self.already_read);
        Some(())
    }
}
