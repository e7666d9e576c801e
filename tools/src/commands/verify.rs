//! `leftoff verify`.

use std::path::Path;

use leftoff::spooled::name_for;
use leftoff::{Admin, Error, ErrorKind, Result, spool};

use crate::output;
use crate::plain::plain;

pub(super) fn run(store: &Path) -> Result<()> {
    let admin = Admin::new(store);
    let verdict = admin.verify()?;
    let mut problems = verdict.problems();
    // If a whole file fails its checks, the error names no rows. Salvage reads the file's pages,
    // and names the rows that are lost.
    if verdict.rows() == 0 && !problems.is_empty() {
        let losses = admin.salvage().map(|salvage| salvage.losses()).unwrap_or_default();
        let first = problems[0].clone();
        problems.extend(losses.into_iter().filter(|loss| *loss != first));
    }
    let (spooled, damage) =
        if problems.is_empty() { spool::verify(&admin)? } else { <_>::default() };
    problems.extend(damage.iter().map(ToString::to_string));
    let printed = output::print(|out| {
        if problems.is_empty() {
            let (rows, splits) = (verdict.rows(), verdict.splits());
            let spooled = if spooled > 0 {
                format!(", and {spooled} spooled records")
            } else {
                String::new()
            };
            return writeln!(out, "ok: {rows} rows checked, {splits} of them splits{spooled}");
        }
        problems.iter().try_for_each(|problem| writeln!(out, "{}", plain(problem)))
    });
    verdict.into_result()?;
    damage.first().map_or(printed, |first| {
        Err(Error::new(ErrorKind::Damaged, "a spool is damaged; the checkpoints are sound")
            .with_source_name(name_for(&first.source))
            .with_hint("its pipeline delivers the records before the damage, and stops there with the command that skips it"))
    })
}
