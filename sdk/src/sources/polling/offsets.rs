//! Pages whose records have offsets. No I/O.

use super::{Page, Polled, foreign};
use crate::{Error, Position, Result};

pub(super) fn parse(at: &Position) -> Result<u64> {
    match at {
        Position::Beginning => Ok(0),
        _ => at.offset().ok_or_else(|| foreign(at, "offset")),
    }
}

pub(super) fn step(from: u64, page: Page<u64>) -> Result<Polled> {
    let bad = |what: String| {
        Error::invalid(format!("the polling function was asked for offset {from}, and gave {what}"))
            .with_hint("return the records from the given offset on, in rising order")
    };
    let (mut records, mut next) = (Vec::with_capacity(page.records.len()), from);
    for (offset, record) in page.offsets.into_iter().zip(page.records) {
        if offset < next {
            return Err(bad(format!("{offset} where the least could be {next}")));
        }
        next = offset.checked_add(1).ok_or_else(|| bad(format!("{offset}, which has no next")))?;
        records.push((Position::Offset(offset), Position::Offset(next), record));
    }
    match page.next {
        Some(cursor) if cursor < next => {
            Err(bad(format!("the cursor {cursor} where the least could be {next}")))
        }
        cursor => {
            let next = cursor.unwrap_or(next);
            let is_caught_up = page.is_last || next == from;
            Ok(Polled { records, next: Position::Offset(next), is_caught_up, notice: None })
        }
    }
}
