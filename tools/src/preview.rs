//! Showing a plan, and applying it if told to.

use std::collections::BTreeSet;
use std::io::{self, Write};

use leftoff::reset::{Decision, Remark};
use leftoff::sources::Kafka;
use leftoff::{Admin, Change, Checkpoint, Plan, Position, Result, Split, SplitChange, Status};
use serde::Serialize;

use crate::output::{self, plain, say};
use crate::table::Table;
use crate::{client, natural};

/// The flags of every command that plans.
#[derive(Debug, clap::Args)]
pub(crate) struct Execution {
    /// Make the change. Without this, only its plan is printed
    #[arg(long)]
    pub execute: bool,

    /// Print the plan as an array with one object a split
    #[arg(long)]
    json: bool,
}

/// One line of a plan.
#[derive(Serialize)]
struct Row<'a> {
    source: &'a str,
    #[serde(flatten)]
    change: Moved<'a>,
    effect: String,
    notes: Vec<String>,
}

/// A split before and after, as JSON shows it. A null status is the split's absence.
#[derive(Serialize)]
pub(crate) struct Moved<'a> {
    split: &'a str,
    before: Option<&'a Position>,
    after: Option<&'a Position>,
    status_before: Option<Status>,
    status_after: Option<Status>,
    #[serde(skip)]
    checkpoints: [Option<&'a Checkpoint>; 2],
}

impl<'a> Moved<'a> {
    pub fn of(change: &'a SplitChange) -> Self {
        Self::new(change.split(), change.before(), change.after())
    }

    fn new(split: &'a str, before: Option<&'a Split>, after: Option<&'a Split>) -> Self {
        Self {
            split,
            before: before.and_then(Split::position),
            after: after.and_then(Split::position),
            status_before: before.map(Split::status),
            status_after: after.map(Split::status),
            checkpoints: [before, after].map(|split| split?.checkpoint()),
        }
    }

    /// The checkpoints before and after, as a table shows them.
    pub fn cells(&self) -> [String; 2] {
        self.checkpoints.map(output::or_dash)
    }
}

/// What a change means for a split's reader.
pub(crate) fn effect(change: &SplitChange) -> String {
    let status = match [change.before(), change.after()].map(|split| split.map(Split::status)) {
        [_, None] => Some("removed"),
        [before, after] if before == after => None,
        [None, Some(Status::Waiting)] => Some("added, waits for its parents"),
        [None, _] => Some("added"),
        [_, Some(Status::Waiting)] => Some("waits again for its parents"),
        [_, Some(Status::Deleted)] => Some("becomes a tombstone"),
        [_, Some(Status::Finished)] => Some("finished again"),
        [Some(Status::Waiting), _] => Some("stops waiting"),
        _ => Some("active again"),
    };
    let [before, after] = [change.before(), change.after()].map(|split| split?.checkpoint());
    let status = status.or((before.is_some() && after.is_none()).then_some("loses its position"));
    let moves = before.zip(after).and_then(|(before, after)| {
        use std::cmp::Ordering::*;
        let distance = change.distance().filter(|_| before.phase() == after.phase());
        let order =
            (after.phase(), after.position()).partial_cmp(&(before.phase(), before.position()));
        match (order?, distance) {
            (Equal, _) => status.is_none().then(|| "stays".into()),
            (Greater, Some(distance)) => Some(format!("skips {distance}")),
            (Less, Some(distance)) => Some(format!("replays {}", -distance)),
            (Greater, None) => Some("moves forward".into()),
            (Less, None) => Some("moves back".into()),
        }
    });
    let acked = change.before().map_or(&[][..], Split::acked);
    let drops_acks = change.after().is_some_and(|after| after.acked().is_empty());
    let acks = (drops_acks && !acked.is_empty()).then(|| {
        let records = acked.iter().fold(0, |sum, range| range.records().saturating_add(sum));
        format!("drops the acks of {}", count(records, "later record"))
    });
    Vec::from_iter(moves.into_iter().chain(status.map(Into::into)).chain(acks)).join(", ")
}

/// Such as `1 split` or `2 splits`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The splits that a plan changes, and the keys of state if there are any.
fn extent(plan: &Plan) -> String {
    let splits = count(plan.changes().len() as u64, "split");
    match plan.state_changes() {
        0 => splits,
        keys => format!("{splits} and {} of application state", count(keys, "key")),
    }
}

pub(crate) fn way_back(history_id: u64) -> String {
    output::suggestion(&format!("To take it back: leftoff undo {history_id}"))
}

/// What `reset` knows beyond its plan.
#[derive(Clone, Copy)]
pub(crate) struct Remarks<'a> {
    pub source: &'a str,
    pub decision: &'a Decision,
    pub stored: &'a leftoff::source::Known,
}

impl Execution {
    /// Applies `plan` if told to, and prints it. The snapshot that made it must be gone.
    pub fn conclude(&self, admin: &Admin, plan: Plan, remarks: Option<Remarks<'_>>) -> Result<()> {
        // Applying comes first: a closed pipe ends the command quietly, as if all were done.
        self.report(if self.execute { admin.apply(&plan)? } else { plan }, remarks)
    }

    /// As [`conclude`](Self::conclude), for a change that a member's Kafka group must take too.
    pub fn conclude_in_group(
        &self,
        (admin, member): (&Admin, Option<Kafka>),
        (change, plan): (Change, Plan),
        remarks: Option<Remarks<'_>>,
    ) -> Result<()> {
        let Some(member) = member else { return self.conclude(admin, plan, remarks) };
        let group = plain(member.group_id().unwrap_or_default());
        if !self.execute {
            say(format_args!(
                "This moves group {group}, which must be empty unless this store's consumer \
                 holds these partitions."
            ));
            return self.report(plan, remarks);
        }
        let applied = client::block_on(member.apply(admin, change))?;
        say(format_args!("Group {group} has the change."));
        self.report(applied, remarks)
    }

    /// As [`conclude`](Self::conclude), for a plan that forgets `source`, even one with no splits.
    pub fn conclude_forgetting(&self, admin: &Admin, plan: Plan, source: &str) -> Result<()> {
        let plan = if self.execute { admin.apply(&plan)? } else { plan };
        let printed = output::print(|out| self.write(out, rows(&plan, None)));
        let whole = format!("{}, with its URL and {}", plain(source), extent(&plan));
        match plan.history_id() {
            Some(id) => say(format_args!("Forgot {whole}. {}", way_back(id))),
            None => say(format_args!(
                "Nothing changed: this is a plan to forget {whole}. To apply it, stop any consumer \
                 of this source, and add --execute."
            )),
        }
        printed
    }

    fn report(&self, plan: Plan, remarks: Option<Remarks<'_>>) -> Result<()> {
        let printed = output::print(|out| self.write(out, rows(&plan, remarks)));
        if !plan.already_read().is_empty() {
            say("These descendants were already read. They stay where they are, so their \
                 ancestors' records will come after theirs:");
            let mut names = plan.already_read().to_vec();
            names.sort_by(|a, b| natural::order(a, b));
            names.iter().for_each(|name| say(format_args!("  {}", plain(name))));
        }
        if plan.keeps_state() && !plan.changes().is_empty() {
            say("This source has application state, which a reset leaves as it is. A count or a \
                 sum kept there takes in replayed records again, and misses skipped ones.");
        }
        self.sum_up(&plan, remarks);
        printed
    }

    fn write(&self, out: &mut dyn Write, rows: Vec<Row<'_>>) -> io::Result<()> {
        if self.json {
            return output::write_json(out, &rows);
        }
        if rows.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(["SOURCE", "SPLIT", "BEFORE", "AFTER", "EFFECT"]);
        for Row { source, change, mut effect, notes } in rows {
            if !notes.is_empty() {
                effect = format!("{effect} ({})", notes.join("; "));
            }
            let [before, after] = change.cells();
            table.push([source, change.split, &before, &after, effect.trim_start()]);
        }
        table.write(out)
    }

    fn sum_up(&self, plan: &Plan, remarks: Option<Remarks<'_>>) {
        let extent = extent(plan);
        let mut remarks = remarks.iter().flat_map(|r| r.decision.remarked()).flat_map(|(_, r)| r);
        let flags = match remarks.any(|remark| remark.needs_allow_skip()) {
            true => "--allow-skip --execute",
            false => "--execute",
        };
        match plan.history_id() {
            Some(id) => say(format_args!("Changed {extent}. {}", way_back(id))),
            None if plan.changes().is_empty() && plan.state_changes() == 0 => {
                say("Nothing changed: no split is affected.")
            }
            None if self.execute => say(format_args!("Changed {extent}.")),
            None => say(format_args!(
                "Nothing changed: this is a plan for {extent}. To apply it, add {flags}."
            )),
        }
    }
}

fn rows<'a>(plan: &'a Plan, remarks: Option<Remarks<'a>>) -> Vec<Row<'a>> {
    let remarks_on = |split: &str| remarks.map_or(&[][..], |r| r.decision.remarks(split));
    let notes = |split: &str| Vec::from_iter(remarks_on(split).iter().map(Remark::to_string));
    let mut rows = Vec::from_iter(plan.changes().iter().map(|change| Row {
        source: change.source(),
        change: Moved::of(change),
        // Offsets of two logs have no distance.
        effect: match remarks_on(change.split()).contains(&Remark::AcceptsReplaced) {
            true => "starts anew".into(),
            false => effect(change),
        },
        notes: notes(change.split()),
    }));
    if let Some(Remarks { source, decision, stored }) = remarks {
        // In a group, the reset was decided from the group's positions rather than the store's.
        for (row, change) in rows.iter_mut().zip(plan.changes()) {
            let before = stored.get(change.split());
            if before.and_then(Split::position) != row.change.before {
                row.change = Moved::new(change.split(), before, change.after());
                row.effect = "moves the group".into();
            }
        }
        let changed = BTreeSet::from_iter(plan.changes().iter().map(SplitChange::split));
        rows.extend(decision.remarked().filter(|(id, _)| !changed.contains(id)).map(|(id, _)| {
            let change = Moved::new(id, stored.get(id), stored.get(id));
            Row { source, change, effect: "left as it is".into(), notes: notes(id) }
        }));
    }
    rows.sort_by(|a, b| {
        natural::order(a.source, b.source)
            .then_with(|| natural::order(a.change.split, b.change.split))
    });
    rows
}
