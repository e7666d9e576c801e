//! Times and durations, as people type them. Both functions fit clap's `value_parser`.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
pub(crate) use leftoff::units::duration;

/// RFC 3339, with a space for the `T`, and with the time, its seconds or its zone left out if
/// wanted. No zone means UTC.
pub(crate) fn time(text: &str) -> Result<Timestamp, String> {
    let bad = |why: &str| format!("{why}; write 2026-03-01T08:00:00Z, or 2026-03-01 08:00 for UTC");
    let text = text.trim();
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(bad("a bare number could be a date, seconds or milliseconds"));
    }
    let joined = join_time_and_zone(text);
    let pieces = Pieces::parse(&joined).map_err(|_| bad("that is not a valid time"))?;
    if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() {
        return Err(bad("a zone's name needs its offset, such as +01:00"));
    }
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    offset.to_timestamp(civil).map_err(|_| bad("that time is out of range"))
}

/// Turns `2026/03/01 08:00 +0100` and `2026-03-01 08:00 UTC` into what ISO 8601 allows.
fn join_time_and_zone(text: &str) -> String {
    let mut words = text.split_whitespace();
    let mut joined = words.next().unwrap_or_default().replacen('/', "-", 2);
    for word in words {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            joined.push('T');
        }
        joined.push_str(word);
    }
    let upper = joined.to_ascii_uppercase();
    match upper.strip_suffix("UTC").or(upper.strip_suffix("GMT")) {
        Some(in_utc) => in_utc.into(),
        None => joined,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn everyday_variants_of_a_time_give_the_same_instant() {
        for text in [
            "2026-03-01T08:00:00Z",
            "2026-03-01t08:00:00z",
            "2026-03-01T08:00:00.000",
            "2026-03-01T08:00",
            " 2026-03-01 08:00:00 ",
            "2026-03-01 08:00 UTC",
            "2026/03/01 08:00:00",
            "2026-03-01T09:00:00+01:00",
            "2026-03-01 09:00:00 +0100",
            "2026-03-01T03:00:00,000-05",
            "2026-03-01T09:00:00+01:00[Europe/Paris]",
        ] {
            assert_eq!(time(text).map(|time| time.as_second()), Ok(1_772_352_000), "{text}");
        }
        assert_eq!(time("2026-03-01"), time("2026-03-01T00:00:00Z"));
    }

    #[test]
    fn an_ambiguous_or_impossible_time_is_refused() {
        for text in [
            "",
            "1772352000",
            "01/03/2026",
            "2026-02-30",
            "2026-03-01 08:00 CET",
            "2026-03-01 08:00 PM",
            "2026-03-01 08 30",
            "2026-03-01T09:00[Europe/Paris]",
        ] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_iso_or_short() {
        let cases = [("PT15M", 900), ("15m", 900), ("1h30m", 5400), ("P1DT1S", 86_401), ("0", 0)];
        for (text, seconds) in cases {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        for text in ["", "15", "-15m", "P1M", "1y", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
