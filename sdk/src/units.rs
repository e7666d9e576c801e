//! Sizes and durations, as people type them. An error says what to write instead.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Reads ISO 8601 (`PT15M`, `P1D`) or the short form (`15m`, `1h30m`, `250ms`, `7d`). A day is 24
/// hours.
pub fn duration(text: &str) -> Result<Duration, String> {
    let bad = |why: &str| format!("{why}; write 15m, 1h30m, 7d or PT15M");
    let span: Span = match text.trim() {
        "0" => Span::new(),
        text => text.parse().map_err(|_| bad("that is not a duration with a unit"))?,
    };
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| bad("months and years have no fixed length"))?;
    signed.try_into().map_err(|_| bad("a duration can't be negative"))
}

/// Reads a number of bytes, such as `4096`, `64MiB` or `1.5GB`. `MB` is a million.
pub fn bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text.trim())
        .map_err(|_| "that is not a size; write 4096, 64MiB or 10GB".into())
}
