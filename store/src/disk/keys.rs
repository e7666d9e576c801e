//! The keys of the one table: a tag byte, then names with a NUL between them.

use crate::model::Author;

pub(crate) const META: &[u8] = b"m";
pub(crate) const NEXT_HISTORY_ID: &[u8] = b"i";
/// Format 1 had one span, of ids, for the whole history.
pub(crate) const FORMAT_1_SPAN: &[u8] = b"g";

pub(crate) const STATE: u8 = b'a';
pub(crate) const HEARTBEAT: u8 = b'b';
pub(crate) const CHILD: u8 = b'c';
pub(crate) const HISTORY_CHANGE: u8 = b'd';
pub(crate) const HISTORY_SPAN: u8 = b'e';
pub(crate) const HISTORY_ENTRY: u8 = b'h';
pub(crate) const SOURCE: u8 = b'n';
pub(crate) const HISTORY_QUEUE: u8 = b'q';
pub(crate) const DROPPED: u8 = b'r';
pub(crate) const SPLIT: u8 = b's';
pub(crate) const TOMBSTONE: u8 = b't';

fn key(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(parts.iter().map(|part| part.len() + 1).sum());
    for (index, part) in parts.iter().enumerate() {
        key.push(if index == 0 { tag } else { 0 });
        key.extend_from_slice(part);
    }
    key
}

pub(crate) fn source(source: &str) -> Vec<u8> {
    key(SOURCE, &[source.as_bytes()])
}

pub(crate) fn heartbeat(source: &str) -> Vec<u8> {
    key(HEARTBEAT, &[source.as_bytes()])
}

pub(crate) fn dropped(source: &str) -> Vec<u8> {
    key(DROPPED, &[source.as_bytes()])
}

/// The prefix of every key in a source's index of children.
pub(crate) fn children(source: &str) -> Vec<u8> {
    key(CHILD, &[source.as_bytes(), b""])
}

// With an empty last name, `split`, `tombstone`, `child` and `state` each give a prefix to scan.

pub(crate) fn split(source: &str, split: &str) -> Vec<u8> {
    key(SPLIT, &[source.as_bytes(), split.as_bytes()])
}

pub(crate) fn tombstone(source: &str, split: &str) -> Vec<u8> {
    key(TOMBSTONE, &[source.as_bytes(), split.as_bytes()])
}

pub(crate) fn child(source: &str, parent: &str, child: &str) -> Vec<u8> {
    key(CHILD, &[source.as_bytes(), parent.as_bytes(), child.as_bytes()])
}

pub(crate) fn state(source: &str, name: &[u8]) -> Vec<u8> {
    key(STATE, &[source.as_bytes(), name])
}

pub(crate) fn history_entry(id: u64) -> Vec<u8> {
    key(HISTORY_ENTRY, &[&id.to_be_bytes()])
}

pub(crate) fn history_changes(id: u64) -> Vec<u8> {
    key(HISTORY_CHANGE, &[&id.to_be_bytes()])
}

pub(crate) fn history_change(id: u64, index: u64) -> Vec<u8> {
    [history_changes(id).as_slice(), &index.to_be_bytes()].concat()
}

pub(crate) fn history_span(author: Author) -> Vec<u8> {
    vec![HISTORY_SPAN, author as u8]
}

/// The prefix of every key in an author's queue of history entries.
pub(crate) fn history_queue(author: Author) -> Vec<u8> {
    vec![HISTORY_QUEUE, author as u8]
}

pub(crate) fn history_place(author: Author, place: u64) -> Vec<u8> {
    [history_queue(author).as_slice(), &place.to_be_bytes()].concat()
}

/// The source and the split that a split's key names.
pub(crate) fn parse_split(key: &[u8]) -> Option<(&str, &str)> {
    std::str::from_utf8(key.strip_prefix(&[SPLIT])?).ok()?.split_once('\0')
}

/// The source and the split that a tombstone's key names.
pub(crate) fn parse_tombstone(key: &[u8]) -> Option<(&str, &str)> {
    std::str::from_utf8(key.strip_prefix(&[TOMBSTONE])?).ok()?.split_once('\0')
}

/// The source, the parent and the child that a key in the index of children names.
pub(crate) fn parse_child(key: &[u8]) -> Option<(&str, &str, &str)> {
    let (source, names) =
        std::str::from_utf8(key.strip_prefix(&[CHILD])?).ok()?.split_once('\0')?;
    names.split_once('\0').map(|(parent, child)| (source, parent, child))
}

/// The source whose own row, split, state or count of dropped splits a key names.
pub(crate) fn source_of(key: &[u8]) -> Option<&str> {
    let [SOURCE | SPLIT | STATE | DROPPED, names @ ..] = key else { return None };
    std::str::from_utf8(names.split(|byte| *byte == 0).next()?).ok()
}
