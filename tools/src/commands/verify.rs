//! `leftoff verify`.

use std::path::Path;

use leftoff::{Admin, Result};

use crate::output::{self, plain};

pub(super) fn run(store: &Path) -> Result<()> {
    let admin = Admin::new(store);
    let verdict = admin.verify()?;
    let mut problems = verdict.problems();
    // A file that fails as a whole says little. Salvage looks inside it, and names the rows.
    if verdict.rows() == 0 && !problems.is_empty() {
        let losses = admin.salvage().map(|salvage| salvage.losses()).unwrap_or_default();
        let first = problems[0].clone();
        problems.extend(losses.into_iter().filter(|loss| *loss != first));
    }
    let printed = output::print(|out| {
        if problems.is_empty() {
            let (rows, splits) = (verdict.rows(), verdict.splits());
            return writeln!(out, "ok: {rows} rows checked, {splits} of them splits");
        }
        problems.iter().try_for_each(|problem| writeln!(out, "{}", plain(problem)))
    });
    verdict.into_result().and(printed)
}
