//! `leftoff undo`, `split`, `delete`, `forget` and `gc`: changes that need no survey of the source.

use std::path::Path;
use std::time::Duration;

use leftoff::{Admin, Change, ErrorKind, HistoryKind, Inherit, Result};

use crate::client::ClientSettings;
use crate::output::say;
use crate::plain::plain;
use crate::preview::Execution;
use crate::{locate, parse};

#[derive(Debug, clap::Args)]
pub(crate) struct Undo {
    /// The entry's number in `leftoff history`
    id: u64,

    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    execution: Execution,

    #[command(flatten)]
    client: ClientSettings,
}

impl Undo {
    pub fn run(self, store: &Path) -> Result<()> {
        let (admin, id) = (Admin::new(store), self.id);
        let change = match &self.reason {
            Some(reason) => Change::undo(id).reason(format!("undo of {id}: {reason}")),
            None => Change::undo(id),
        };
        let snapshot = admin.snapshot()?;
        let plan = snapshot.plan(change.clone())?;
        let member = match plan.split_change(0).map(|first| snapshot.source(first.source())) {
            Some(Ok(info)) => locate::group_member(&info, None, &self.client)?,
            _ => None,
        };
        let mut entries = snapshot.history();
        let entry = entries.find(|entry| entry.iter().all(|entry| entry.id() == id)).transpose()?;
        drop(entries);
        drop(snapshot);
        if let Some(entry) = entry {
            let (kind, source, time) = (entry.kind(), plain(entry.source()), entry.time());
            say(format_args!("Entry {id} is the {kind} of {source} at {time:.0}."));
            if matches!(kind, HistoryKind::Restore) {
                say("Any application state that it replaced goes back too.");
            }
        }
        self.execution.conclude_in_group((&admin, member), (change, plan), None)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Split {
    /// The source's name in the store
    source: String,

    /// The split that splits. Several make a merge
    #[arg(long, value_name = "ID", required = true, num_args = 1..)]
    parent: Vec<String>,

    /// A new split, which waits until every parent is finished or deleted
    #[arg(long, value_name = "ID", required = true, num_args = 1..)]
    child: Vec<String>,

    /// The children have logs of their own, so they start at their beginning
    #[arg(long)]
    fresh: bool,

    #[command(flatten)]
    execution: Execution,
}

impl Split {
    pub fn run(self, store: &Path) -> Result<()> {
        let admin = Admin::new(store);
        let inherit = if self.fresh { Inherit::Fresh } else { Inherit::Continue };
        let snapshot = admin.snapshot()?;
        let change = Change::lineage(&self.source, &self.parent, &self.child, inherit);
        let plan = snapshot.plan(change).map_err(|error| {
            let parent = error.split().filter(|_| error.kind() == ErrorKind::UnknownParent);
            let missing = parent.and_then(|parent| snapshot.split(&self.source, parent).err());
            match missing.as_ref().and_then(|missing| missing.hint()) {
                Some(nearest) => error.with_hint(nearest),
                None => error,
            }
        })?;
        drop(snapshot);
        self.execution.conclude(&admin, plan, None)
    }
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("selection").required(true))]
pub(crate) struct Delete {
    /// The source's name in the store
    source: String,

    /// This split. May be repeated
    #[arg(long, value_name = "ID", group = "selection")]
    split: Vec<String>,

    /// Every split. The source's application state stays
    #[arg(long, group = "selection")]
    all_splits: bool,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,

    #[command(flatten)]
    execution: Execution,
}

impl Delete {
    pub fn run(self, store: &Path) -> Result<()> {
        let change = match self.all_splits {
            true => Change::delete_all(&self.source),
            false => Change::delete(&self.source, &self.split),
        };
        let admin = Admin::new(store);
        let plan = admin.snapshot()?.plan(change.reason(self.reason))?;
        self.execution.conclude(&admin, plan, None)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Forget {
    /// The source's name in the store
    source: String,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,

    #[command(flatten)]
    execution: Execution,
}

impl Forget {
    pub fn run(self, store: &Path) -> Result<()> {
        let admin = Admin::new(store);
        let plan = admin.snapshot()?.plan(Change::forget(&self.source).reason(self.reason))?;
        self.execution.conclude_forgetting(&admin, plan, &self.source)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Gc {
    /// Only tombstones that were deleted at least this long ago, such as 7d
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    older_than: Duration,

    #[command(flatten)]
    execution: Execution,
}

impl Gc {
    pub fn run(self, store: &Path) -> Result<()> {
        let admin = Admin::new(store);
        let plan = admin.snapshot()?.plan(Change::gc(self.older_than))?;
        if plan.split_changes() == 0 {
            say("A tombstone stays while it is younger than that, while its source lists it, and \
                 until its children have inherited.");
        }
        self.execution.conclude(&admin, plan, None)
    }
}
