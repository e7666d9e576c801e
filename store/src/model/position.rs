//! Positions: what to read next.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result, limits};

/// What to read **next** in a split; never the last record read.
///
/// As text, and through serde, a position is `42`, `at:3.1200`, `after:4968.0`,
/// `time:2026-03-01T08:00:00Z`, `token:BASE64` or `beginning`.
///
/// ```
/// use leftoff_store::Position;
///
/// assert_eq!("42".parse::<Position>()?, Position::Offset(42));
/// assert!("at:3.99".parse::<Position>()? < "at:3.1200".parse()?);
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Position {
    /// The first record of a split that has not been read.
    Beginning,
    /// The record with this offset, or the first after it. 0 is a real position.
    Offset(u64),
    /// The record with this sequence number, or the first after it.
    At(Sequence),
    /// The first record after this sequence number, where the next number can't be computed.
    After(Sequence),
    /// The first record at or after this time.
    Time(Timestamp),
    /// An opaque position that only the source understands.
    Token(Vec<u8>),
}

impl Position {
    /// The offset, if this is one.
    pub fn offset(&self) -> Option<u64> {
        match self {
            Self::Offset(offset) => Some(*offset),
            _ => None,
        }
    }

    /// The token's bytes, if this is a token.
    pub fn token(&self) -> Option<&[u8]> {
        match self {
            Self::Token(token) => Some(token),
            _ => None,
        }
    }

    /// Whether a commit may move a split from `earlier` to here.
    pub fn may_follow(&self, earlier: &Self) -> bool {
        match (earlier, self) {
            (Self::Beginning | Self::Time(_), _) | (Self::Token(_), Self::Token(_)) => true,
            _ => earlier <= self,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Token(token) => limits::check("a token", token.len(), limits::OPAQUE_BYTES),
            _ => Ok(()),
        }
    }
}

/// `Beginning` is below every other position. Different kinds and different tokens have no order.
impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        use Position::*;
        match (self, other) {
            (Offset(a), Offset(b)) => Some(a.cmp(b)),
            (At(a), At(b)) | (After(a), After(b)) => Some(a.cmp(b)),
            (At(a), After(b)) => Some(a.cmp(b).then(Ordering::Less)),
            (After(a), At(b)) => Some(a.cmp(b).then(Ordering::Greater)),
            (Time(a), Time(b)) => Some(a.cmp(b)),
            _ if self == other => Some(Ordering::Equal),
            (Beginning, _) => Some(Ordering::Less),
            (_, Beginning) => Some(Ordering::Greater),
            _ => None,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Beginning => f.write_str("beginning"),
            Self::Offset(offset) => offset.fmt(f),
            Self::At(sequence) => write!(f, "at:{sequence}"),
            Self::After(sequence) => write!(f, "after:{sequence}"),
            Self::Time(time) => write!(f, "time:{time}"),
            Self::Token(token) => write!(f, "token:{}", BASE64.encode(token)),
        }
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |why: &str| {
            Error::invalid(format!("{} is not a position: {why}", excerpt(text))).with_hint(
                "write 42, at:3.1200, after:4968.0, time:2026-03-01T08:00:00Z, token:BASE64 \
                 or beginning",
            )
        };
        let position = match text.split_once(':') {
            None if text == "beginning" => Self::Beginning,
            None if is_decimal(text) => {
                Self::Offset(text.parse().map_err(|_| bad("an offset must be below 2^64"))?)
            }
            None => return Err(bad("an offset is a whole number, 0 or more")),
            Some(("at", rest)) => Self::At(rest.parse()?),
            Some(("after", rest)) => Self::After(rest.parse()?),
            Some(("time", rest)) => {
                Self::Time(rest.parse().map_err(|_| bad("the time is not RFC 3339"))?)
            }
            Some(("token", rest)) => {
                Self::Token(BASE64.decode(rest).map_err(|_| bad("the token is not base64"))?)
            }
            Some(_) => return Err(bad("its kind is unknown")),
        };
        position.check()?;
        Ok(position)
    }
}

impl Serialize for Position {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Dotted decimal numbers of any size, compared numerically part by part: `3.99` is below `3.1200`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sequence(
    // No part has a leading zero, so the longer of two parts is the greater.
    Arc<str>,
);

impl Sequence {
    /// Joins numbers, such as a term and an index.
    pub fn new(first: u64, rest: impl IntoIterator<Item = u64>) -> Self {
        Self(rest.into_iter().fold(first.to_string(), |text, n| format!("{text}.{n}")).into())
    }

    /// The numbers, as text, since they may not fit an integer type.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split('.')
    }

    /// The dotted text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Ord for Sequence {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().map(|part| (part.len(), part)).cmp(other.parts().map(|p| (p.len(), p)))
    }
}

impl PartialOrd for Sequence {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Sequence {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        limits::check("a sequence", text.len(), limits::OPAQUE_BYTES)?;
        if !text.split('.').all(is_decimal) {
            return Err(Error::invalid(format!("{} is not a sequence", excerpt(text)))
                .with_hint("write whole numbers with dots between them, such as 3.1200"));
        }
        let parts = text.split('.').map(|part| match part.trim_start_matches('0') {
            "" => "0",
            digits => digits,
        });
        Ok(Self(parts.collect::<Vec<_>>().join(".").into()))
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Quotes the start of a user's text, with control characters escaped.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
