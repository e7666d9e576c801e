//! Aligned tables, for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::plain::plain;

/// A cell wider than this overflows its column, rather than widening it for every row.
const WIDEST_COLUMN: usize = 100;

pub(crate) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = &'static str>) -> Self {
        Self { rows: vec![header.into_iter().map(Into::into).collect()] }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect());
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write_rows(out, self.rows.iter())
    }
}

/// Writes rows of plain text, the header first. It iterates twice, to measure and then to write, so
/// the rows need not all be in memory.
pub(crate) fn write_rows(
    out: &mut dyn Write,
    rows: impl Iterator<Item = impl AsRef<[String]>> + Clone,
) -> io::Result<()> {
    let mut widths = Vec::new();
    for row in rows.clone() {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (cell, widest) in row.as_ref().iter().zip(&mut widths) {
            *widest = Some(cell.width()).filter(|w| *w <= WIDEST_COLUMN).unwrap_or(0).max(*widest);
        }
    }
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.as_ref().iter().zip(&widths) {
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
