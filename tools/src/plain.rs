//! Text from outside, made safe to show.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor or reorder its text.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}
