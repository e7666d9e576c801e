//! Showing a plan, and applying it if told to.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::rc::Rc;

use leftoff::reset::{Decision, Remark};
use leftoff::sources::Kafka;
use leftoff::{
    Admin, Change, Checkpoint, Plan, Position, Result, Split, SplitChange, SplitId, Status,
};
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use crate::output::{self, say};
use crate::plain::plain;
use crate::{client, natural, table};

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

impl Row<'_> {
    fn cells(mut self) -> [String; 5] {
        if !self.notes.is_empty() {
            self.effect = format!("{} ({})", self.effect, self.notes.join("; "));
        }
        let [before, after] = self.change.cells();
        [self.source, self.change.split, &before, &after, self.effect.trim_start()]
            .map(|cell| plain(cell).into_owned())
    }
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
    let splits = count(plan.split_changes() as u64, "split");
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
    /// Applies `plan` if told to, and prints it. Drop the plan's snapshot first: it may lock the
    /// store.
    pub fn conclude(&self, admin: &Admin, plan: Plan, remarks: Option<Remarks<'_>>) -> Result<()> {
        // Apply before printing: a closed pipe ends the command with success, so the change must
        // already be made.
        self.report(self.apply(admin, plan)?, remarks)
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
        let plan = self.apply(admin, plan)?;
        let printed = output::print(|out| self.write(out, &plan, None));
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

    fn apply(&self, admin: &Admin, plan: Plan) -> Result<Plan> {
        if self.execute { admin.apply(&plan) } else { Ok(plan) }
    }

    fn report(&self, plan: Plan, remarks: Option<Remarks<'_>>) -> Result<()> {
        let printed = output::print(|out| self.write(out, &plan, remarks));
        if !plan.already_read().is_empty() {
            say("These descendants were already read. They stay where they are, so their \
                 ancestors' records will come after theirs:");
            let mut names = plan.already_read().to_vec();
            names.sort_by(|a, b| natural::order(a, b));
            names.iter().for_each(|name| say(format_args!("  {}", plain(name))));
        }
        if plan.keeps_state() && plan.split_changes() > 0 {
            say("This source has application state, which a reset leaves as it is. A count or a \
                 sum kept there takes in replayed records again, and misses skipped ones.");
        }
        self.sum_up(&plan, remarks);
        printed
    }

    fn write(
        &self,
        out: &mut dyn Write,
        plan: &Plan,
        remarks: Option<Remarks<'_>>,
    ) -> io::Result<()> {
        let lines = Lines::new(plan, remarks);
        if self.json {
            return output::write_json(out, &lines);
        }
        if lines.order.is_empty() {
            return Ok(());
        }
        let header = ["SOURCE", "SPLIT", "BEFORE", "AFTER", "EFFECT"].map(String::from);
        let rows = lines.order.iter().map(|line| lines.with_row(line, |row| row.cells()));
        table::write_rows(out, [header].into_iter().chain(rows))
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
            None if plan.split_changes() == 0 && plan.state_changes() == 0 => {
                say("Nothing changed: no split is affected.")
            }
            None if self.execute => say(format_args!("Changed {extent}.")),
            None => say(format_args!(
                "Nothing changed: this is a plan for {extent}. To apply it, add {flags}."
            )),
        }
    }
}

/// The lines of a plan. There may be millions, so each is made only when it is written.
struct Lines<'a> {
    plan: &'a Plan,
    remarks: Option<Remarks<'a>>,
    order: Vec<Line>,
}

struct Line {
    source: Rc<str>,
    split: SplitId,
    /// The split's index in the plan, or `None` if it has remarks but does not change.
    index: Option<usize>,
}

impl<'a> Lines<'a> {
    fn new(plan: &'a Plan, remarks: Option<Remarks<'a>>) -> Self {
        let mut order = Vec::<Line>::with_capacity(plan.split_changes());
        for (index, change) in (0..).map_while(|index| plan.split_change(index)).enumerate() {
            let same = order.last().filter(|last| &*last.source == change.source());
            let source = same.map_or_else(|| change.source().into(), |last| last.source.clone());
            order.push(Line { source, split: change.split().clone(), index: Some(index) });
        }
        if let Some(Remarks { source, decision, .. }) = remarks {
            let changed = BTreeSet::from_iter(order.iter().map(|line| line.split.clone()));
            let left = decision.remarked().filter(|(id, _)| !changed.contains(*id));
            order.extend(left.map(|(id, _)| Line {
                source: source.into(),
                split: id.clone(),
                index: None,
            }));
        }
        order.sort_unstable_by(|a, b| {
            natural::order(&a.source, &b.source).then_with(|| natural::order(&a.split, &b.split))
        });
        Self { plan, remarks, order }
    }

    fn with_row<T>(&self, line: &Line, take: impl FnOnce(Row<'_>) -> T) -> T {
        let Line { source, split, index } = line;
        let remarks = self.remarks.map_or(&[][..], |remarks| remarks.decision.remarks(split));
        let stored = self.remarks.and_then(|remarks| remarks.stored.get(split));
        let planned = index.and_then(|index| self.plan.split_change(index));
        let (change, effect) = match &planned {
            None => (Moved::new(split, stored, stored), "left as it is".into()),
            // In a group, the reset was decided from the group's positions rather than the store's.
            Some(change)
                if self.remarks.is_some()
                    && stored.and_then(Split::position)
                        != change.before().and_then(Split::position) =>
            {
                (Moved::new(split, stored, change.after()), "moves the group".into())
            }
            // The source was replaced, so the distance between the old and new offsets means
            // nothing.
            Some(change) if remarks.contains(&Remark::AcceptsReplaced) => {
                (Moved::of(change), "starts anew".into())
            }
            Some(change) => (Moved::of(change), effect(change)),
        };
        take(Row { source, change, effect, notes: remarks.iter().map(Remark::to_string).collect() })
    }
}

impl Serialize for Lines<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut array = serializer.serialize_seq(Some(self.order.len()))?;
        for line in &self.order {
            self.with_row(line, |row| array.serialize_element(&row))?;
        }
        array.end()
    }
}
