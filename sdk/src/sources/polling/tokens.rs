//! Pages that only a token names, and positions within them. No I/O.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Page, Polled, foreign};
use crate::sources::NewRecord;
use crate::{Error, Position, Result};

/// Starts a position that is more than a token. No text starts with this byte.
const WITHIN_PAGE: u8 = 0xff;
/// The longest token, which leaves room for the rest of a position within the store's limit.
const LONGEST_TOKEN_BYTES: usize = 60 << 10;

/// A page, and how much of it has been read.
///
/// At a page's start its position is the bare token, so that an operator can reset to one.
/// Otherwise it is [`WITHIN_PAGE`], the count and the hash as big-endian `u64`s, and then, unless it
/// is the first page, a colon and the token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PagePlace {
    pub token: Option<String>,
    count: u64,
    /// The hash of the keys and values of the first `count` records.
    hash: u64,
}

impl PagePlace {
    fn start_of(token: Option<String>) -> Self {
        Self { token, ..Self::default() }
    }

    pub fn parse(at: &Position) -> Result<Self> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
        let parse = || match at.token()? {
            [WITHIN_PAGE, rest @ ..] => {
                let (count, rest) = rest.split_first_chunk()?;
                let (hash, rest) = rest.split_first_chunk()?;
                let token =
                    if rest.is_empty() { None } else { Some(text(rest.strip_prefix(b":")?)?) };
                Some(Self {
                    token,
                    count: u64::from_be_bytes(*count),
                    hash: u64::from_be_bytes(*hash),
                })
            }
            token => Some(Self::start_of(Some(text(token)?))),
        };
        match at {
            Position::Beginning => Ok(Self::default()),
            _ => parse().ok_or_else(|| foreign(at, "page's token")),
        }
    }

    fn position(&self) -> Position {
        if let Some(token) = self.token.as_ref().filter(|_| self.count == 0) {
            return Position::Token(token.clone().into());
        }
        let mut bytes =
            [&[WITHIN_PAGE][..], &self.count.to_be_bytes(), &self.hash.to_be_bytes()].concat();
        if let Some(token) = &self.token {
            bytes.push(b':');
            bytes.extend(token.bytes());
        }
        Position::Token(bytes)
    }

    fn pass(&mut self, record: &NewRecord) {
        self.count += 1;
        for part in [&record.key, &record.value] {
            let seed = self.hash ^ u64::from(part.is_some());
            self.hash = xxh3_64_with_seed(part.as_deref().unwrap_or_default(), seed);
        }
    }
}

pub(super) fn step(from: &PagePlace, page: Page<String>) -> Result<Polled> {
    let bytes = page.next.as_ref().map_or(0, String::len);
    if bytes > LONGEST_TOKEN_BYTES {
        let message =
            format!("a page's token has {bytes} bytes, and the limit is {LONGEST_TOKEN_BYTES}");
        return Err(Error::invalid(message));
    }
    let mut place = PagePlace::start_of(from.token.clone());
    let read = page.records.iter().take(from.count.try_into().unwrap_or(usize::MAX));
    read.for_each(|record| place.pass(record));
    let has_changed = place != *from;
    if has_changed {
        place = PagePlace::start_of(from.token.clone());
    }
    let mut records = Vec::new();
    for record in page.records.into_iter().skip(place.count as usize) {
        let position = place.position();
        place.pass(&record);
        records.push((position, place.position(), record));
    }
    // A page that names itself as the next is the last so far. Keep the position within it, so that
    // its records are not delivered again.
    let following = page.next.filter(|token| Some(token) != from.token.as_ref());
    let is_caught_up = page.is_last || following.is_none();
    let next = following.map_or(place, |token| PagePlace::start_of(Some(token))).position();
    let notice = "a page has changed since it was read in part, so all of it is delivered again";
    Ok(Polled { records, next, is_caught_up, notice: has_changed.then_some(notice) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let mut place = PagePlace::start_of(Some("t".into()));
        assert_eq!(place.position(), Position::Token(b"t".into()));
        place.pass(&NewRecord::new("value").key("key"));
        assert_eq!(place.position().to_string(), "token:/wAAAAAAAAABB9eWb3W1/b46dA==");
    }

    proptest::proptest! {
        #[test]
        fn a_place_is_read_back_as_it_was_written(token: Option<String>, count in 0..3u64, hash: u64) {
            let place = PagePlace { token, count, hash: if count == 0 { 0 } else { hash } };
            assert_eq!(PagePlace::parse(&place.position()).unwrap(), place);
        }
    }

    #[test]
    fn a_position_that_is_cut_short_or_of_another_kind_is_refused() {
        for at in [
            Position::Token(vec![WITHIN_PAGE; 16]),
            Position::Token(vec![0xfe]),
            Position::Offset(1),
        ] {
            assert!(PagePlace::parse(&at).is_err(), "{at}");
        }
    }
}
