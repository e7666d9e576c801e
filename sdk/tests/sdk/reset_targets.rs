//! The rules of `leftoff::reset` that the generator can't show: times, groups and odd sources.

use std::time::Duration;

use leftoff::reset::{Decision, Remark, Request, Select, To};
use leftoff::source::{Capabilities, Known, Link, SplitInfo, Target};
use leftoff::{
    Checkpoint, Commit, ErrorKind, Inherit, Position, Result, Source, SourceStore, SplitId, Store,
    Timestamp,
};
use tempfile::TempDir;

/// Each split holds the offsets 500 to 1000, and a record's time in seconds is its offset.
struct Logs {
    capabilities: Capabilities,
    splits: Vec<SplitInfo>,
    identity: &'static str,
    is_silent: bool,
}

fn logs() -> Logs {
    let splits = vec![SplitInfo::new("a")];
    Logs { capabilities: Capabilities::new(), splits, identity: "first", is_silent: false }
}

impl Source for Logs {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        if self.is_silent {
            std::future::pending::<()>().await;
        }
        Ok(self.splits.clone())
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let offset = match at {
            Target::Earliest => Some(500),
            Target::Time(time) => Some(time.as_second().clamp(500, 1000) as u64),
            Target::Group(group) => group.parse().ok(),
            _ => Some(1000),
        };
        let at = |offset| Checkpoint::new(Position::Offset(offset)).with_identity(self.identity);
        Ok(vec![offset.map(at); splits.len()])
    }

    async fn read(&self, _: Link) -> Result<()> {
        unreachable!("a reset reads no records")
    }
}

struct Stored {
    source: SourceStore,
    _dir: TempDir,
}

impl Stored {
    /// The split `a` at this offset of the first log.
    fn at(offset: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let source = Store::open_or_create(&dir).unwrap().source("s").unwrap();
        let start = Checkpoint::new(Position::Offset(offset)).with_identity("first");
        source.commit(Commit::new().add("a", Some(start))).unwrap();
        Self { source, _dir: dir }
    }

    async fn reset(&self, logs: &Logs, request: Request) -> Result<Decision> {
        let known = Known::from_iter(self.source.splits()?);
        let survey = request.survey(logs, &known, Duration::from_secs(8)).await;
        let decision = request.decide(&known, &survey)?;
        self.source.reset(decision.reset().clone()).map(|_| decision)
    }

    fn checkpoint(&self) -> Checkpoint {
        self.source.find("a").unwrap().unwrap().checkpoint().unwrap().clone()
    }

    fn offset(&self) -> u64 {
        self.checkpoint().position().offset().unwrap()
    }
}

fn all(to: To) -> Request {
    Request::new(Select::All, to)
}

fn only(split: &str, to: To) -> Request {
    Request::new(Select::Splits(vec![split.into()]), to)
}

fn time(second: i64) -> To {
    To::Time(Timestamp::from_second(second).unwrap())
}

#[tokio::test]
async fn a_time_after_the_newest_record_gives_the_end_and_says_so() {
    let stored = Stored::at(1000);
    let decision = stored.reset(&logs(), all(time(5000))).await.unwrap();
    assert_eq!((stored.offset(), decision.remarks("a")), (1000, &[Remark::AfterNewest][..]));
}

#[tokio::test]
async fn a_time_goes_back_freely_and_forward_only_with_allow_skip() {
    let stored = Stored::at(700);
    stored.reset(&logs(), all(time(600))).await.unwrap();
    let refused = stored.reset(&logs(), all(time(601))).await.unwrap_err();
    assert_eq!((refused.kind(), stored.offset()), (ErrorKind::InvalidInput, 600));

    let decision = stored.reset(&logs(), all(time(601)).allow_skip(true)).await.unwrap();
    assert_eq!((stored.offset(), decision.remarks("a")), (601, &[Remark::SkipsUnread][..]));
}

#[tokio::test]
async fn a_time_that_passes_over_expired_records_alone_is_no_skip() {
    let stored = Stored::at(100);
    stored.reset(&logs(), all(time(300))).await.unwrap();
    assert_eq!(stored.offset(), 500);
}

#[tokio::test]
async fn a_groups_offset_is_clamped_and_a_split_without_one_stays() {
    let (stored, group) = (Stored::at(700), |name: &str| To::Group(name.into()));
    let decision = stored.reset(&logs(), all(group("none"))).await.unwrap();
    assert_eq!((stored.offset(), decision.remarks("a")), (700, &[Remark::NoSuchPlace][..]));
    let refused = stored.reset(&logs(), only("a", group("none"))).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);

    let decision = stored.reset(&logs(), all(group("7"))).await.unwrap();
    assert_eq!((stored.offset(), decision.remarks("a")), (500, &[Remark::ClampedToEarliest][..]));
}

#[tokio::test(start_paused = true)]
async fn a_silent_source_is_given_up_within_the_patience() {
    let (stored, silent) = (Stored::at(700), Logs { is_silent: true, ..logs() });
    let started = tokio::time::Instant::now();
    let decision = stored.reset(&silent, all(To::ShiftBy(-600))).await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 8);
    assert_eq!((stored.offset(), decision.remarks("a")), (100, &[Remark::NotChecked][..]));
    let refused = stored.reset(&silent, all(To::Earliest)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unreachable);
}

#[tokio::test]
async fn a_source_that_cannot_seek_refuses_even_a_plain_position() {
    let queue = Logs { capabilities: Capabilities::new().cannot_seek(), ..logs() };
    let request = all(To::Position(Position::Offset(600)));
    let refused = Stored::at(700).reset(&queue, request).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
    assert!(refused.to_string().contains("can't seek"), "{refused}");
}

#[tokio::test]
async fn a_replaced_split_that_is_also_out_of_range_has_not_expired() {
    let (stored, replaced) = (Stored::at(100), Logs { identity: "second", ..logs() });
    let request = Request::new(Select::Expired, To::Earliest);
    let decision = stored.reset(&replaced, request.clone()).await.unwrap();
    assert_eq!((stored.offset(), decision.remarks("a")), (100, &[Remark::Replaced][..]));
    stored.reset(&logs(), request).await.unwrap();
    assert_eq!(stored.offset(), 500);
}

#[tokio::test]
async fn an_identity_that_may_change_is_not_taken_for_another_log() {
    let capabilities = Capabilities::new().identity_may_change();
    let (stored, grown) = (Stored::at(700), Logs { capabilities, identity: "first+", ..logs() });
    let decision = stored.reset(&grown, all(To::ShiftBy(-1000))).await.unwrap();
    assert_eq!(decision.remarks("a"), [Remark::ClampedToEarliest]);
    assert_eq!((stored.offset(), stored.checkpoint().identity()), (500, &b"first"[..]));
}

#[tokio::test]
async fn a_child_that_the_store_lacks_is_never_added_without_its_lineage() {
    let (stored, mut logs) = (Stored::at(700), logs());
    logs.splits.push(SplitInfo::new("b").child_of(["a"], Inherit::Fresh));
    let decision = stored.reset(&logs, all(To::Earliest)).await.unwrap();
    assert_eq!(decision.remarks("b"), [Remark::UnrecordedChild]);
    assert!(stored.reset(&logs, only("b", To::Earliest)).await.is_err());
    assert_eq!(stored.source.find("b").unwrap(), None);
}

#[tokio::test]
async fn a_fresh_child_goes_to_its_own_earliest_and_waits_for_its_rewound_parent() {
    let (stored, mut logs) = (Stored::at(1000), logs());
    logs.splits.push(SplitInfo::new("b").child_of(["a"], Inherit::Fresh));
    let parent = stored.source.acquire("a").unwrap();
    let commit = Commit::new().finish(&parent).lineage(["a"], ["b"], Inherit::Fresh);
    stored.source.commit(commit).unwrap();
    stored.source.acquire("b").unwrap().commit(Position::Offset(900)).unwrap();

    stored.reset(&logs, all(To::Earliest)).await.unwrap();
    let child = stored.source.find("b").unwrap().unwrap();
    assert_eq!(child.status(), leftoff::Status::Waiting);
    assert_eq!((stored.offset(), child.position()), (500, Some(&Position::Offset(500))));
}
