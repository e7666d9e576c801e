//! The file source, on real files.

mod churn;
mod command;
mod conformance;
mod consumers;
mod events;
mod folder;
mod globs;
mod held;
mod identity;
mod joined;
mod kills;
mod moves;
mod names;
mod odd_bytes;
mod packed;
pub(crate) mod rig;
mod rotation;
mod rotators;
mod selection;
mod stalls;
mod text;
mod upgrade;

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, big_endian: bool) -> Vec<u8> {
    let bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
    text.encode_utf16().flat_map(bytes).collect()
}

/// A file's times come from a clock that lags by some milliseconds. After this, they are later than
/// all that has happened so far, as they are outside a test.
fn await_tick() {
    let now = std::time::SystemTime::now();
    let stamp = || tempfile::tempfile()?.metadata()?.created();
    leftoff_tests::wait_until("the files' clock moves on", || stamp().map_or(true, |at| at > now));
}

fn append(path: impl AsRef<std::path::Path>, bytes: impl AsRef<[u8]>) {
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

/// So many lines, each different, less their newlines.
fn numbered(name: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{name} {number:06} {:x}", number * 2_654_435_761)).collect()
}

fn text(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
