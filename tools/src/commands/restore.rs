//! `leftoff restore`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use leftoff::dump::{self, Format, ReadOptions, RestoreOptions, SourcePlan};
use leftoff::{Admin, Error, Result};

use crate::output::{self, say};
use crate::plain::plain;
use crate::preview::{Moved, effect, way_back};
use crate::table::Table;
use crate::{bar, locate, natural};

#[derive(Debug, clap::Args)]
pub(crate) struct Restore {
    /// A dump or another system's offsets; - is stdin
    file: PathBuf,

    /// The source that the offsets are for, or the only source to take from a dump
    #[arg(long, value_name = "SOURCE")]
    source: Option<String>,

    /// The file's format, which is otherwise detected
    #[arg(long, value_name = "F", value_parser = super::dump::format_parser(&[]))]
    format: Option<Format>,

    /// The consumer group, or KCL stream, to take from a file that has several
    #[arg(long, value_name = "ID")]
    group: Option<String>,

    /// The file holds last-read offsets, so add one to each
    #[arg(long)]
    last_read: bool,

    /// Also remove those sources' splits and state that the file does not name
    #[arg(long)]
    replace: bool,

    /// Take a dump that was changed by hand, and so fails its checksum
    #[arg(long)]
    edited: bool,

    /// Why, for the history [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Make the change, and the store if there is none. Without this, only the plan is shown
    #[arg(long)]
    execute: bool,
}

impl Restore {
    pub fn run(self, store: &Path) -> Result<()> {
        let bar = bar::new("reading");
        let restore = self.read(&bar)?;
        bar.set_message(if self.execute { "restoring" } else { "planning" });
        let admin = Admin::new(store);
        if restore.format() != Format::Native {
            refuse_for_a_group(&admin, &admin.plan_restore(&restore)?)
                .inspect_err(|_| bar.finish_and_clear())?;
        }
        let plans =
            if self.execute { admin.restore(&restore) } else { admin.plan_restore(&restore) };
        bar.finish_and_clear();
        restore.notes().iter().for_each(|note| say(format_args!("note: {}", plain(note))));
        let plans = plans?;
        let printed = output::print(|out| write_table(out, &plans));
        warn_of_servers(&admin, &plans);
        self.sum_up(restore.format(), &plans);
        printed
    }

    fn read(&self, bar: &indicatif::ProgressBar) -> Result<dump::Restore> {
        let is_stdin = self.file == Path::new("-");
        let name = if is_stdin { "stdin".into() } else { self.file.display().to_string() };
        let file = ReadOptions::new().format(self.format).group(self.group.clone());
        let options = RestoreOptions::new()
            .file(file.last_read(self.last_read))
            .source(self.source.clone())
            .replace(self.replace)
            .edited(self.edited)
            .reason(self.reason.clone().unwrap_or_else(|| format!("from {name}")))
            .progress(bar::follow(bar));
        if is_stdin {
            return options.read(io::stdin().lock());
        }
        let file = File::open(&self.file)
            .map_err(|cause| Error::invalid(format!("can't open {name}")).with_cause(cause))?;
        bar.set_length(file.metadata().map_or(0, |found| found.len()));
        options.read(bar.wrap_read(file))
    }

    fn sum_up(&self, format: Format, plans: &[SourcePlan]) {
        let splits = |plan: &SourcePlan| plan.added() + plan.changed() + plan.removed();
        let hidden = plans.iter().map(|plan| splits(plan) - plan.first_changes().len() as u64);
        if let hidden @ 1.. = hidden.sum::<u64>() {
            say(format_args!("{hidden} more splits are not shown."));
        }
        for plan in plans {
            let source = plain(plan.source());
            let (added, changed, removed) = (plan.added(), plan.changed(), plan.removed());
            say(format_args!(
                "{source}: splits added {added}, changed {changed}, removed {removed}; \
                 keys of state changed {}",
                plan.state_changes()
            ));
            if plan.changes_info() {
                say("  The source's own record changes: its URL, whether it has started, or its \
                     count of dropped splits.");
            }
            if !plan.already_read().is_empty() {
                let names = plan.already_read().iter().map(|name| plain(name));
                say(format_args!(
                    "  These descendants were already read, and stay where they are: {}",
                    Vec::from_iter(names).join(", ")
                ));
            }
            if let Some(id) = plan.history_id() {
                say(format_args!("  {}", way_back(id)));
            }
        }
        let changes = |plan: &SourcePlan| plan.history_id().is_some() || plan.changes_info();
        match (self.execute, plans.iter().any(changes)) {
            (true, true) => say(format_args!("Restored the {format} file.")),
            (true, false) => say("Nothing changed: the store already holds what the file says."),
            (false, _) => say(format_args!(
                "Nothing changed: this is a plan for the {format} file. To apply it, add --execute."
            )),
        }
    }
}

/// Refuses to restore offsets to a source that is read in a Kafka group. The restore would seem to
/// work, but the group's own offsets would win.
fn refuse_for_a_group(admin: &Admin, plans: &[SourcePlan]) -> Result<()> {
    let Ok(snapshot) = admin.snapshot() else { return Ok(()) };
    for info in plans.iter().filter_map(|plan| snapshot.source(plan.source()).ok()) {
        if let Some(group) = info.url().and_then(locate::group_of) {
            let source = info.name();
            return Err(Error::invalid(format!(
                "{source} is read in Kafka group {group}, which a restore can't move"
            ))
            .with_hint(format!(
                "move the group: leftoff reset {source} --from-file FILE --execute"
            )));
        }
    }
    Ok(())
}

/// Warns of sources whose server decides what is read next, as in a Kafka group or a subscription.
/// A restore changes only the store.
fn warn_of_servers(admin: &Admin, plans: &[SourcePlan]) {
    // A plan may be for a store that does not exist yet.
    let Ok(snapshot) = admin.snapshot() else { return };
    for info in plans.iter().filter_map(|plan| snapshot.source(plan.source()).ok()) {
        if !info.is_seekable() {
            let source = plain(info.name());
            say(format_args!(
                "warning: {source} can't seek, so it goes on from wherever its server is."
            ));
        }
        if let Some(group) = info.url().and_then(locate::group_of) {
            let (source, group) = (plain(info.name()), plain(&group));
            say(format_args!(
                "warning: {source} is read in Kafka group {group}, and a restore changes only this \
                 store. The group's offsets win, unless this store wrote them.\n  \
                 To move the group: leftoff reset {source} --from-file FILE"
            ));
        }
    }
}

fn write_table(out: &mut dyn Write, plans: &[SourcePlan]) -> io::Result<()> {
    let mut changes = Vec::from_iter(plans.iter().flat_map(SourcePlan::first_changes));
    changes.sort_by(|a, b| {
        natural::order(a.source(), b.source()).then_with(|| natural::order(a.split(), b.split()))
    });
    let mut table = Table::new(["SOURCE", "SPLIT", "BEFORE", "AFTER", "EFFECT"]);
    for change in &changes {
        let [before, after] = Moved::of(change).cells();
        table.push([change.source(), change.split(), &before, &after, &effect(change)]);
    }
    if changes.is_empty() { Ok(()) } else { table.write(out) }
}
