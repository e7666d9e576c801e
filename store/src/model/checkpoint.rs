//! Checkpoints, and the rule that they never go back.

use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Position, Result, limits};

/// Whether a split is still copying existing data, or following changes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// Copying what existed at the start. Every streaming position comes after this phase.
    Snapshot,
    /// Following the log.
    #[default]
    Streaming,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Snapshot => "snapshot",
            Self::Streaming => "streaming",
        })
    }
}

/// All that a source needs to resume a split: the next position, and which log it belongs to.
///
/// It is serialisable, so a sink can keep it in its own transaction. Don't store the `Display`
/// form, which leaves fields out. Every later release reads this JSON:
///
/// ```
/// use leftoff_store::{Checkpoint, Phase, Position};
///
/// let json = r#"{"position":"42","phase":"snapshot","resets":1,"identity":"aWQ=","detail":"AP8="}"#;
/// let checkpoint = Checkpoint::new(Position::Offset(42))
///     .with_phase(Phase::Snapshot)
///     .with_resets(1)
///     .with_identity("id")
///     .with_detail([0, 255]);
/// assert_eq!(serde_json::from_str::<Checkpoint>(json)?, checkpoint);
/// assert_eq!(serde_json::to_string(&checkpoint)?, json);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) position: Position,
    #[serde(default)]
    pub(crate) phase: Phase,
    #[serde(default)]
    pub(crate) resets: u64,
    #[serde(default)]
    pub(crate) identity: Opaque,
    #[serde(default)]
    pub(crate) detail: Opaque,
}

impl Checkpoint {
    /// A streaming checkpoint with no identity.
    pub fn new(position: Position) -> Self {
        let (identity, detail) = Default::default();
        Self { position, phase: Phase::Streaming, resets: 0, identity, detail }
    }

    /// Sets the phase.
    #[must_use]
    pub fn with_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    /// Sets the source's own bytes that tell this log from another of the same name, such as a
    /// topic's id. A commit without an identity keeps the stored one.
    #[must_use]
    pub fn with_identity(self, identity: impl AsRef<[u8]>) -> Self {
        Self { identity: identity.as_ref().into(), ..self }
    }

    /// Sets the source's own bytes that hold for this position alone, such as a leader epoch or a
    /// snapshot's last key. They are dropped whenever the position is set without them.
    #[must_use]
    pub fn with_detail(self, detail: impl AsRef<[u8]>) -> Self {
        Self { detail: detail.as_ref().into(), ..self }
    }

    /// Sets the count of resets. The store keeps the true count, and a commit ignores this one.
    #[must_use]
    pub fn with_resets(self, resets: u64) -> Self {
        Self { resets, ..self }
    }

    /// Another position in the same log and phase, without the detail.
    #[must_use]
    pub fn moved_to(&self, position: Position) -> Self {
        let identity = self.identity.clone();
        Self { position, identity, detail: Opaque::default(), ..*self }
    }

    /// What to read next.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The phase.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// How many resets and restores the split had seen when this checkpoint was made.
    pub fn resets(&self) -> u64 {
        self.resets
    }

    /// See [`with_identity`](Self::with_identity). Empty if there is none.
    pub fn identity(&self) -> &[u8] {
        self.identity.bytes()
    }

    /// See [`with_detail`](Self::with_detail). Empty if there is none.
    pub fn detail(&self) -> &[u8] {
        self.detail.bytes()
    }

    /// Whether a commit may move a split from `earlier` to here: the phase decides first.
    pub fn may_follow(&self, earlier: &Self) -> bool {
        self.phase > earlier.phase
            || (self.phase == earlier.phase && self.position.may_follow(&earlier.position))
    }

    pub(crate) fn is_at(&self, other: &Self) -> bool {
        self.phase == other.phase && self.position == other.position
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.position.check()?;
        limits::check("an identity", self.identity().len(), limits::OPAQUE_BYTES)?;
        limits::check("a checkpoint's detail", self.detail().len(), limits::OPAQUE_BYTES)
    }
}

impl From<Position> for Checkpoint {
    fn from(position: Position) -> Self {
        Self::new(position)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.phase {
            Phase::Streaming => self.position.fmt(f),
            phase => write!(f, "{} ({phase})", self.position),
        }
    }
}

/// Where a commit or a reset puts a split: a [`Position`], which keeps the split's phase and
/// identity, or a whole [`Checkpoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Next {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) keeps_phase: bool,
}

impl Next {
    /// The checkpoint that this gives a split that is at `stored`.
    pub fn over(self, stored: Option<&Checkpoint>) -> Checkpoint {
        let mut next = self.checkpoint;
        if let Some(stored) = stored {
            if self.keeps_phase {
                next.phase = stored.phase;
            }
            if next.identity().is_empty() {
                next.identity = stored.identity.clone();
            }
        }
        next
    }
}

impl From<Position> for Next {
    fn from(position: Position) -> Self {
        Self { checkpoint: position.into(), keeps_phase: true }
    }
}

impl From<Checkpoint> for Next {
    fn from(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, keeps_phase: false }
    }
}

/// Shared bytes that cost nothing when empty. Base64 through serde.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Opaque(Option<Arc<[u8]>>);

impl Opaque {
    fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl From<&[u8]> for Opaque {
    fn from(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }
}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.bytes().escape_ascii())
    }
}

impl Serialize for Opaque {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(self.bytes()))
    }
}

impl<'de> Deserialize<'de> for Opaque {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64.decode(String::deserialize(deserializer)?);
        Ok(bytes.map_err(serde::de::Error::custom)?.as_slice().into())
    }
}
