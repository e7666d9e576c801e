//! Aligned tables, for people.

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str};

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
            let width = measure_text_width(cell);
            if width <= WIDEST_COLUMN {
                *widest = width.max(*widest);
            }
        }
    }
    for row in rows {
        let cells = row.as_ref().iter().zip(&widths);
        let padded = cells.map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        writeln!(out, "{}", Vec::from_iter(padded).join("  ").trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_on_screen_and_a_long_cell_widens_only_its_row() {
        let long = "x".repeat(WIDEST_COLUMN + 1);
        let mut table = Table::new(["SPLIT", "AT"]);
        [["日本語", "1"], [&long, "2"], ["a", ""]].into_iter().for_each(|row| table.push(row));
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            format!("SPLIT   AT\n日本語  1\n{long}  2\na\n")
        );
    }
}
