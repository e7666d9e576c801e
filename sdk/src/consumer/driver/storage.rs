//! Performing the machine's requests on the store. It holds the leases, and blocks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Filter;
use crate::consumer::event::notice_about;
use crate::consumer::machine::{
    self, Answer, Cause, Closing, EndedLease, Input, LaneCommit, Leased, Leasing, Opening, Request,
    Settings, Task,
};
use crate::source::Known;
use crate::{Checkpoint, Commit, ErrorKind, Lease, Result, SourceStore, SplitId, Status, Watch};

/// Passes a change in the store to the state machine, on the thread that made the change.
type Tell = Arc<dyn Fn(Input) + Send + Sync>;

pub(crate) struct Storage {
    pub store: SourceStore,
    pub(super) settings: Settings,
    pub(super) filter: Filter,
    /// The sink's checkpoints for splits that the store does not know yet.
    pub(super) kept: BTreeMap<SplitId, Checkpoint>,
    leases: HashMap<u64, Lease>,
    tell: Tell,
    watch: Option<Watch>,
}

impl Storage {
    pub fn new(
        store: SourceStore,
        settings: Settings,
        filter: Filter,
        kept: BTreeMap<SplitId, Checkpoint>,
        tell: Tell,
    ) -> Self {
        Self { store, settings, filter, kept, leases: HashMap::new(), tell, watch: None }
    }

    /// Checks that the stored source is this one, applies the sink's checkpoints and starts
    /// watching the store. Returns notices for the application.
    pub fn open(&mut self) -> Result<Vec<String>> {
        if let Some(stored) = self.store.info()? {
            self.settings.capabilities.check_binding(&stored)?;
        }
        let notices = match self.settings.delivers_progress {
            true => self.resume_known_splits()?,
            false => Vec::new(),
        };
        let tell = self.tell.clone();
        self.watch =
            Some(self.store.watch(move |splits| tell(Input::StoreChanged(splits.to_vec()))));
        Ok(notices)
    }

    /// Takes the sink's checkpoints for splits that the store has, and leaves the rest for discovery.
    fn resume_known_splits(&mut self) -> Result<Vec<String>> {
        let (mut commit, mut overruled, mut missing) = (Commit::new(), Vec::new(), Vec::new());
        for split in self.store.splits()? {
            let id = split.id().clone();
            match self.kept.remove(&id) {
                Some(kept) if split.resets() <= kept.resets() => {
                    commit = commit.resume(id, kept, "the sink's checkpoint won");
                }
                Some(kept) if split.position() != Some(kept.position()) => overruled.push(id),
                None if self.settings.sink_keeps_all
                    && split.status() == Status::Active
                    && split.was_read() =>
                {
                    missing.push(id)
                }
                _ => {}
            }
        }
        self.store.commit(commit)?;
        let notices = [
            (
                overruled,
                "the sink's checkpoint is from before the last reset, so the store's is used",
            ),
            (missing, "the sink has no checkpoint, so what was read before does not come again"),
        ];
        Ok(notices.iter().filter_map(|(splits, what)| notice_about(splits, what)).collect())
    }

    /// The source's splits, and whether its start policy has been applied.
    pub fn known(&self) -> Result<(Known, bool)> {
        let is_started = self.store.info()?.is_some_and(|info| info.is_started());
        let mut known = Known::of(&self.store)?;
        known.handover.clone_from(&self.settings.handover);
        Ok((known, is_started))
    }

    pub fn perform(&mut self, Request { retired, task }: Request) -> Result<Answer> {
        retired.iter().for_each(|lease| drop(self.leases.remove(lease)));
        match task {
            Task::Commit(lanes, state) => {
                let commit = lanes.iter().try_fold(state, |commit, lane| self.add(commit, lane))?;
                self.store.commit(commit).map(|()| Answer::Written)
            }
            Task::Heartbeat => {
                self.store.heartbeat(self.settings.schedule.interval / 2).map(|()| Answer::Written)
            }
            Task::Renew(leases) => self.renew(&leases).map(Answer::Renewed),
            Task::Record(recording) => self.record(*recording).map(Answer::Recorded),
            Task::Lease { closing, opening } => self.lease(closing, opening).map(Answer::Leased),
        }
    }

    fn held(&self, lease: u64) -> Result<&Lease> {
        self.leases.get(&lease).ok_or_else(machine::closed)
    }

    fn add(&self, mut commit: Commit, lane: &LaneCommit) -> Result<Commit> {
        let lease = self.held(lane.lease)?;
        for note in lane.notes.iter().cloned() {
            commit = commit.advance(lease, note.from);
            commit = match note.cause {
                Cause::Skip => commit.skip(lease, note.to, note.reason),
                Cause::Gap => commit.gap(lease, note.to, note.reason),
                Cause::PossibleGap => commit.possible_gap(lease, note.to, note.reason),
            };
        }
        commit = commit.advance(lease, lane.next.clone());
        // These skipped records lie beyond the checkpoint. Each history entry holds the checkpoint,
        // which is safe for an undo to return to, so the record's own position goes in the reason.
        for (_, note) in &lane.skips_ahead {
            commit =
                commit.skip(lease, lane.next.clone(), format!("at {}: {}", note.from, note.reason));
        }
        if let Some(ranges) = &lane.ranges {
            commit = commit.acked(lease, ranges.clone());
        }
        Ok(match &lane.closing {
            Some(Closing::Finish) => commit.finish(lease),
            Some(Closing::Delete) => commit.gone([&lane.split]),
            Some(Closing::Expire(reason)) => commit.expire(&lane.split, reason),
            Some(Closing::Restart | Closing::Release(_)) | None => commit,
        })
    }

    fn renew(&mut self, leases: &[(u64, u64)]) -> Result<Vec<(SplitId, Option<Leased>)>> {
        let mut renewed = Vec::new();
        for (old, new) in leases {
            let old = self.held(*old)?;
            let lease = match old.renew() {
                Err(error) if error.kind() == ErrorKind::Fenced => None,
                lease => Some((*new, lease?)),
            };
            renewed.push((old.split().clone(), lease));
        }
        let keep =
            |(split, lease): (_, Option<_>)| (split, lease.map(|(n, lease)| self.keep(n, lease)));
        Ok(renewed.into_iter().map(keep).collect())
    }

    fn keep(&mut self, number: u64, lease: Lease) -> Leased {
        let (tell, split) = (self.tell.clone(), lease.split().clone());
        lease.on_end(move |why| tell(Input::LeaseEnded(EndedLease { split, lease: number, why })));
        let leased = Leased { lease: number, checkpoint: lease.checkpoint(), acked: lease.acked() };
        self.leases.insert(number, lease);
        leased
    }

    fn status(&self, split: &SplitId) -> Result<Option<Status>> {
        Ok(self.store.find(split)?.map(|split| split.status()))
    }

    fn lease(&mut self, closing: Vec<SplitId>, opening: Vec<Opening>) -> Result<Leasing> {
        let (mut leasing, mut active) = (Leasing::default(), Vec::new());
        for split in closing {
            let has_children = !self.store.children(&split)?.is_empty();
            leasing.closing.push((split, has_children));
        }
        for opening in opening {
            match self.status(&opening.split)? {
                Some(Status::Active) => active.push(opening),
                None => leasing.unknown.push(opening.split),
                // Return the active children now, so that a bounded run does not end before reading
                // them. The store reports them only after the parent's lease ends, and not at all
                // after a commit of unknown outcome.
                Some(Status::Finished | Status::Deleted) => {
                    for child in self.store.children(&opening.split)? {
                        if self.status(&child)? == Some(Status::Active) {
                            leasing.heirs.push(child);
                        }
                    }
                }
                Some(_) => {}
            }
        }
        if active.is_empty() {
            return Ok(leasing);
        }
        let from_server = active.iter().filter_map(|o| Some((&o.split, o.from_server.clone()?)));
        self.store.commit(from_server.fold(Commit::new(), |commit, (split, checkpoint)| {
            commit.resume(split, checkpoint, "the server's position won")
        }))?;
        let leases = self.store.acquire_all(active.iter().map(|opening| &opening.split))?;
        for (opening, lease) in active.into_iter().zip(leases) {
            let leased = self.keep(opening.lease, lease);
            leasing.opened.push((opening, leased));
        }
        Ok(leasing)
    }
}
