//! Moving the positions of a member of a group, where the group's offsets are the ones that count.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{self, Instant};

use super::Kafka;
use super::place::{Committed, Partition};
use crate::consumer::{SERVER_TAKES_RESET, reset_not_taken};
use crate::source::Known;
use crate::source::kit::died;
use crate::{Admin, Change, Checkpoint, Error, ErrorKind, Plan, Reset, Result, Split, SplitChange};

/// Stands for a store's id in a commit that must win over every store.
const NO_STORE: &str = "reset";

impl Kafka {
    /// The `stored` splits, each where the [group](Self::group) has it. A member's store knows
    /// nothing of what the others have read, so [decide](crate::reset::Request::decide) from these.
    pub async fn group_positions(&self, stored: &Known) -> Result<Known> {
        let Some(group) = self.group_id() else { return Ok(stored.clone()) };
        let partitions =
            Vec::from_iter(stored.iter().filter_map(|split| Partition::of(split.id())));
        let committed = self.brokers().committed(group, &partitions).await?;
        let moved =
            |split: &Split| Some(committed.get(&Partition::of(split.id())?)?.checkpoint.clone());
        let moved =
            |split: &Split| moved(split).map_or_else(|| split.clone(), |at| split.moved_to(at));
        Ok(Known::from_iter(stored.iter().map(moved)).with_dropped(stored.dropped()))
    }

    /// Makes a reset or an undo in a store, and returns once the [group](Self::group) has it too.
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`], with nothing changed, if the group has members and the store's
    /// own consumer does not hold every partition. [`ErrorKind::OutcomeUnknown`] if that consumer
    /// has not passed the change on within 30 seconds. Otherwise as [`Admin::apply`].
    pub async fn apply(&self, admin: &Admin, change: Change) -> Result<Plan> {
        let planned = change.clone();
        let plan = with(admin, move |admin| plan(admin, planned)).await?;
        let targets = targets(&plan);
        let Some(group) = self.group_id().filter(|_| !targets.is_empty()) else {
            return with(admin, move |admin| admin.apply(&plan)).await;
        };
        let row = |(partition, at): (&Partition, &Checkpoint)| {
            Committed::write(partition, at, NO_STORE, false).ok_or_else(|| {
                Error::invalid(format!("{partition} can't go to {at}: a group holds only offsets"))
                    .with_hint("reset it to the earliest, or give an offset")
            })
        };
        let rows = targets.iter().map(row).collect::<Result<Vec<_>>>()?;
        let partitions = Vec::from_iter(targets.keys().cloned());
        let before = self.brokers().committed(group, &partitions).await?;

        if self.brokers().commit_unless_joined(group, &rows).await? {
            // First move the store to the group's old offsets, so that an undo goes back to where
            // the group was.
            let missed = plan.changes().iter().filter_map(|change| {
                let at = &before.get(&Partition::of(change.split())?)?.checkpoint;
                let stored = change.before().and_then(Split::position);
                (stored != Some(at.position())).then_some((change, at.clone()))
            });
            let (mut catch_up, mut source) = (Reset::new("the group's position"), None);
            for (change, at) in missed {
                (catch_up, source) = (catch_up.set(change.split(), at), Some(change.source()));
            }
            let catch_up = source.map(|source| Change::reset(source, catch_up));
            return with(admin, move |admin| {
                catch_up.map(|catch_up| apply(admin, catch_up)).transpose()?;
                apply(admin, change)
            })
            .await;
        }

        // A member commits as soon as it is given a partition, so the last writer is the owner.
        let store = with(admin, Admin::running_id).await?;
        let is_ours = |committed: &Committed| store.is_some() && committed.store == store;
        if let Some(other) = partitions.iter().find(|p| !before.get(p).is_some_and(is_ours)) {
            let message = format!("group {group} has members, and {other} is not this store's");
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_split(other.split())
                .with_hint(
                    "reset it in the store of the member that reads it, or stop every member",
                ));
        }
        let applied = with(admin, move |admin| admin.apply(&plan)).await?;
        let (targets, deadline) = (self::targets(&applied), Instant::now() + SERVER_TAKES_RESET);
        while Instant::now() < deadline {
            let now = self.brokers().committed(group, &partitions).await.unwrap_or_default();
            let has = |(partition, at): (&Partition, &Checkpoint)| {
                now.get(partition)
                    .is_some_and(|c| is_ours(c) && c.checkpoint.resets() >= at.resets())
            };
            if targets.iter().all(has) {
                return Ok(applied);
            }
            time::sleep(Duration::from_millis(50)).await;
        }
        Err(reset_not_taken())
    }
}

fn targets(plan: &Plan) -> BTreeMap<Partition, Checkpoint> {
    let target = |change: &SplitChange| {
        let after = change.after()?;
        Some((Partition::of(after.id())?, after.checkpoint()?.clone().with_resets(after.resets())))
    };
    plan.changes().iter().filter_map(target).collect()
}

fn plan(admin: &Admin, change: Change) -> Result<Plan> {
    admin.snapshot()?.plan(change)
}

fn apply(admin: &Admin, change: Change) -> Result<Plan> {
    admin.apply(&plan(admin, change)?)
}

/// Works on the store off the async threads.
async fn with<T: Send + 'static>(
    admin: &Admin,
    work: impl FnOnce(&Admin) -> Result<T> + Send + 'static,
) -> Result<T> {
    let admin = admin.clone();
    let task = tokio::task::spawn_blocking(move || work(&admin));
    task.await.unwrap_or_else(|cause| Err(died("a store task", cause)))
}
