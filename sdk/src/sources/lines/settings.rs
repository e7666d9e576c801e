//! What a user may say about a text's lines.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::{Error, Result};

pub(super) const MAX_LINE_SETTING: &str = "max.line.bytes";
const ENCODING_SETTING: &str = "encoding";

/// The highest limit that may be set. Such a line still fits a chunk once it is UTF-8.
const HIGHEST_MAX_LINE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LineSettings {
    /// The longest line, in bytes as it was written.
    pub max_line_bytes: usize,
    /// For a text with no byte order mark. With `None` its bytes pass as they are.
    pub(super) encoding: Option<&'static Encoding>,
}

impl Default for LineSettings {
    fn default() -> Self {
        Self { max_line_bytes: 16 << 20, encoding: None }
    }
}

impl LineSettings {
    /// The settings' keys.
    pub const KEYS: [&str; 2] = [MAX_LINE_SETTING, ENCODING_SETTING];

    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            MAX_LINE_SETTING => {
                let bad = |_| Error::invalid(format!("{key} must be a number of bytes"));
                self.max_line_bytes = value.parse().map_err(bad)?;
            }
            ENCODING_SETTING => self.encoding = Some(encoding_named(value)?),
            _ => {
                return Err(Error::invalid(format!("lines have no setting {key:?}"))
                    .with_hint(format!("their settings are {}", Self::KEYS.join(", "))));
            }
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        if (1..=HIGHEST_MAX_LINE_BYTES).contains(&self.max_line_bytes) {
            return Ok(());
        }
        let why = format!("{MAX_LINE_SETTING} must be from 1 to {HIGHEST_MAX_LINE_BYTES}");
        Err(Error::invalid(why))
    }
}

fn encoding_named(label: &str) -> Result<&'static Encoding> {
    let Some(encoding) = Encoding::for_label(label.as_bytes()) else {
        return Err(Error::invalid(format!("there is no encoding {label:?}"))
            .with_hint("give a WHATWG label, such as utf-16le, windows-1252 or shift_jis"));
    };
    // Other encodings shift between states, so reading could not resume at a line.
    if encoding.is_ascii_compatible() || encoding == UTF_16LE || encoding == UTF_16BE {
        return Ok(encoding);
    }
    Err(Error::invalid(format!("the encoding {label:?} can't be decoded one line at a time"))
        .with_hint("convert the text first, or set no encoding and get its bytes as they are"))
}
