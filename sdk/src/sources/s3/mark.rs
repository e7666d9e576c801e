//! What the store keeps of an object: its split's name, and its checkpoint's own bytes.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

use crate::{Checkpoint, Position, SplitId, Timestamp};

/// One content of one key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Version {
    pub key: String,
    /// The ETag, without its quotes.
    pub etag: String,
}

impl Version {
    /// `KEY@ETAG`, and from `KEY@ETAG~2` on for content that went away and came back.
    pub fn split(&self, generation: u64) -> SplitId {
        let mut name = escape(&self.key, "%") + "@" + &escape(&self.etag, "%@~");
        name.extend((generation > 1).then(|| format!("~{generation}")));
        name.into()
    }

    /// The version and the generation that a split's name stands for.
    pub fn of(split: &str) -> Option<(Self, u64)> {
        let (key, rest) = split.rsplit_once('@')?;
        let (etag, generation) = rest.split_once('~').unwrap_or((rest, "1"));
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        Some((Self { key: decode(key)?, etag: decode(etag)? }, generation.parse().ok()?))
    }
}

fn escape(text: &str, marks: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_ascii_control() || marks.contains(c) {
            true => drop(write!(escaped, "%{:02X}", c as u8)),
            false => escaped.push(c),
        }
    }
    escaped
}

/// A checkpoint's identity: `ETAG MODIFIED_MS`, and ` gzip` once it is known to be packed. That one
/// word stands for every packing, so that the stored format stays as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ObjectMark {
    pub etag: String,
    pub modified_ms: i64,
    pub is_packed: bool,
}

impl ObjectMark {
    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        let text = str::from_utf8(checkpoint.identity()).ok()?;
        let rest = text.strip_suffix(" gzip");
        let (etag, modified_ms) = rest.unwrap_or(text).rsplit_once(' ')?;
        let modified_ms = modified_ms.parse().ok()?;
        Some(Self { etag: etag.into(), modified_ms, is_packed: rest.is_some() })
    }

    fn checkpoint(&self, position: Position) -> Checkpoint {
        let gzip = if self.is_packed { " gzip" } else { "" };
        Checkpoint::new(position).with_identity(format!("{} {}{gzip}", self.etag, self.modified_ms))
    }

    pub fn at(&self, offset: u64) -> Checkpoint {
        self.checkpoint(Position::Offset(offset))
    }

    /// The checkpoint at the object's end. Its detail says that nothing follows, so deleting the
    /// object before its split is finished is no expiry.
    pub fn end_at(&self, offset: u64) -> Checkpoint {
        self.at(offset).with_detail(format!("end {offset}"))
    }

    /// The end of a text of unknown length: all of its lines were written before this time.
    pub fn end_by_time(&self) -> Checkpoint {
        let after = Timestamp::from_millisecond(self.modified_ms.saturating_add(1));
        self.checkpoint(Position::Time(after.unwrap_or(Timestamp::MAX)))
    }
}

/// Whether no line is left after `checkpoint`.
pub(super) fn is_end(checkpoint: &Checkpoint) -> bool {
    match checkpoint.position() {
        Position::Offset(offset) => checkpoint.detail() == format!("end {offset}").as_bytes(),
        Position::Time(time) => {
            ObjectMark::of(checkpoint).is_some_and(|mark| time.as_millisecond() > mark.modified_ms)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_name_gives_back_its_key_and_etag(
            key in "[a@~%0-2/ é\\x00\\n]{1,12}",
            etag in "[a@~%0-2 -]{1,8}",
            generation in 1..4u64,
        ) {
            let version = Version { key, etag };
            let split = version.split(generation);
            assert!(!split.contains(['\0', '\n']));
            assert_eq!(Version::of(&split), Some((version, generation)));
        }
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let mark = ObjectMark { etag: "9f-2".into(), modified_ms: 1500, is_packed: true };
        let end = mark.end_at(7);
        assert_eq!((end.identity(), end.detail()), (&b"9f-2 1500 gzip"[..], &b"end 7"[..]));
        assert_eq!(ObjectMark::of(&end), Some(mark.clone()));
        assert!(is_end(&end) && is_end(&mark.end_by_time()));
        assert!(!is_end(&mark.at(7)) && !is_end(&end.moved_to(Position::Offset(3))));
    }
}
