//! Aligned tables, for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::output::plain;

/// A wider cell sticks out, rather than pushing its whole column apart.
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
        let width = |column: usize| {
            let widths = self.rows.iter().filter_map(|row| Some(row.get(column)?.width()));
            widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
        };
        let widths = Vec::from_iter((0..self.rows[0].len()).map(width));
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
