//! From bytes to lines, for every source of text. No I/O.
//!
//! `magic` tells packed bytes from text, `unpack` unpacks them with a `decoder` for each stream,
//! and `split` cuts the text into lines by the user's `settings`.
//!
//! A line's position is the offset of its first byte in the text as it was written: after
//! unpacking, and before any change of encoding.

mod decoder;
mod magic;
mod settings;
mod split;
#[cfg(test)]
mod tests;
mod unpack;

pub(crate) use magic::{MAGIC_BYTES, Packing, packing};
pub(crate) use settings::LineSettings;
pub(crate) use split::{HOLE_BYTES, Lines, TooLong};
#[cfg(test)]
pub(crate) use tests::pack;
pub(crate) use unpack::Unpacker;
