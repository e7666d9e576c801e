//! The checks. Each returns whether it applied to the source.

use super::Fixture;
use super::rig::{NAME, Rig, Values};
use crate::{
    AckedRange, Batch, Commit, Consumer, ErrorKind, HistoryKind, OnExpired, Reset, Result, SplitId,
    Start,
};

pub(super) async fn reads_every_record_and_then_only_new_ones(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    for count in [50, 7] {
        let written = rig.append(count).await?;
        rig.expect(&rig.run_to_end().await?, &written);
        // A source that can't seek may repeat, but one that always does never acks to its server.
        let mut again = rig.run_to_end().await?;
        for _ in 0..2 {
            if !again.is_empty() && !rig.is_seekable() {
                again = rig.run_to_end().await?;
            }
        }
        rig.require(again.is_empty(), format_args!("{} committed records came again", again.len()));
    }
    Ok(true)
}

pub(super) async fn resumes_after_a_stop_at_any_record(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    let written = rig.append(40).await?;
    let mut seen = Values::new();
    for count in [0, 1, 1, 2, 5, 0, 11, usize::MAX] {
        seen.extend(rig.run(rig.bounded(), count).await?);
    }
    rig.expect(&seen, &written);
    Ok(true)
}

async fn first_batch(rig: &Rig<impl Fixture>, consumer: &mut Consumer) -> Result<Batch> {
    let batch = rig.next(consumer).await?;
    batch.ok_or_else(|| crate::Error::invalid("the run ended with records unread"))
}

pub(super) async fn unacked_records_come_again(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    let written = rig.append(10).await?;
    let mut consumer = rig.start(rig.bounded()).await?;
    let unacked = first_batch(rig, &mut consumer).await?;
    rig.close(consumer).await?;
    drop(unacked);
    rig.expect(&rig.run_to_end().await?, &written);
    Ok(true)
}

/// What a run that held its first record, and acked all others, has seen.
struct HeldRun {
    written: Values,
    acked: Values,
    /// The held record's split, and all that came from it.
    split: SplitId,
    of_split: Values,
}

async fn hold_the_first_record(rig: &mut Rig<impl Fixture>) -> Result<HeldRun> {
    // Read past any snapshot first: in a snapshot, acks beyond the checkpoint are not stored.
    rig.append(1).await?;
    rig.run_to_end().await?;
    let written = rig.append(30).await?;
    let mut consumer = rig.start(rig.bounded()).await?;
    let mut held = first_batch(rig, &mut consumer).await?;
    let mut next = Some(held.split_off(1));
    let (split, mut of_split, mut acked) = (held.split().clone(), rig.values(&held), Values::new());
    while let Some(batch) = next {
        if *batch.split() == split {
            of_split.extend(rig.values(&batch));
        }
        acked.extend(rig.values(&batch));
        batch.ack();
        next = rig.next(&mut consumer).await?;
    }
    rig.close(consumer).await?;
    Ok(HeldRun { written, acked, split, of_split })
}

pub(super) async fn only_a_held_record_comes_again(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    let HeldRun { written, mut acked, .. } = hold_the_first_record(rig).await?;
    // The held record's children wait for it, so they may come in this run too.
    acked.extend(rig.run_to_end().await?);
    rig.expect(&acked, &written);
    Ok(true)
}

/// A log that has become shorter than what was acked must not hold its new records back.
pub(super) async fn a_follower_says_when_it_has_caught_up(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    let HeldRun { split, of_split, .. } = hold_the_first_record(rig).await?;
    let part = rig.store.source(NAME)?;
    let lease = part.acquire(&split)?;
    // The consumer passes over records until it has so many, or hears that there are no more.
    let endless =
        |r: &AckedRange| AckedRange::new(r.first().clone(), r.next().clone(), 1 << 20, r.hash());
    let ranges = Vec::from_iter(lease.acked().first().map(endless));
    part.commit(Commit::new().acked(&lease, ranges))?;
    drop(lease);
    let mut consumer = rig.start(rig.following()).await?;
    rig.take_until(&mut consumer, &mut Values::new(), &of_split).await?;
    rig.close(consumer).await.map(|()| true)
}

pub(super) async fn nacked_records_come_again_at_once(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    let written = rig.append(10).await?;
    let mut consumer = rig.start(rig.bounded()).await?;
    first_batch(rig, &mut consumer).await?.nack();
    let mut seen = rig.take(&mut consumer, 1).await?;
    seen.extend(rig.take(&mut consumer, usize::MAX).await?);
    rig.expect(&seen, &written);
    rig.close(consumer).await.map(|()| true)
}

pub(super) async fn follows_new_records(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    if !rig.fixture.grows_while_read() {
        return Ok(false);
    }
    let (mut written, mut seen) = (rig.append(5).await?, Values::new());
    let mut consumer = rig.start(rig.following()).await?;
    for _ in 0..2 {
        rig.take_until(&mut consumer, &mut seen, &written).await?;
        written.extend(rig.append(5).await?);
    }
    rig.take_until(&mut consumer, &mut seen, &written).await?;
    rig.close(consumer).await?;
    seen.extend(rig.run_to_end().await?);
    rig.expect(&seen, &written);
    Ok(true)
}

pub(super) async fn survives_back_pressure_and_closes_under_it(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    let written = rig.append(300).await?;
    let mut consumer = rig.start(rig.following().max_records_in_flight(1)).await?;
    let mut seen = rig.take(&mut consumer, 3).await?;
    let fills_the_room = first_batch(rig, &mut consumer).await?;
    rig.close(consumer).await?;
    drop(fills_the_room);
    seen.extend(rig.run(rig.bounded().max_records_in_flight(1), usize::MAX).await?);
    rig.expect(&seen, &written);
    Ok(true)
}

pub(super) async fn latest_is_pinned_before_the_first_record(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    rig.append(10).await?;
    match rig.run(rig.following().start_at(Start::Latest), 0).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
        result => result?,
    };
    let written = rig.append(10).await?;
    rig.expect(&rig.run(rig.bounded().start_at(Start::Latest), usize::MAX).await?, &written);
    Ok(true)
}

pub(super) async fn reset_to_a_record_reads_it_first(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    if !rig.is_seekable() {
        return Ok(false);
    }
    // Read past any snapshot first: a position alone may not identify a snapshot's row.
    rig.append(1).await?;
    rig.run_to_end().await?;
    rig.append(30).await?;
    let mut consumer = rig.start(rig.bounded()).await?;
    let (mut records, mut unacked) = (Vec::new(), Vec::new());
    while let Some(batch) = rig.next(&mut consumer).await? {
        let starts = batch.iter().map(|record| batch.checkpoint().moved_to(record.position()));
        records
            .extend(starts.zip(rig.values(&batch)).map(|(at, v)| (batch.split().clone(), at, v)));
        match rig.fixture.keeps_committed_records() {
            true => batch.ack(),
            false => unacked.push(batch.into_ack()),
        }
    }
    rig.require(!records.is_empty(), format_args!("no record was read"));
    // Reset the split that was read last, as none of its children can have been read.
    let last = records[records.len() - 1].0.clone();
    records.retain(|(split, ..)| *split == last);
    let again = records.split_off(records.len() / 2);
    rig.reset(&consumer, Reset::new("conformance").set(&last, again[0].1.clone())).await?;
    let seen = rig.take(&mut consumer, usize::MAX).await?;
    let expected = Values::from_iter(again.into_iter().map(|(.., value)| value));
    rig.expect(&seen, &expected);
    rig.require(seen == expected, format_args!("the records came again in another order"));
    rig.close(consumer).await.map(|()| true)
}

fn require_kind(rig: &Rig<impl Fixture>, result: Result<Values>, kind: ErrorKind) {
    let result = result.map(|values| format!("{} records", values.len()));
    let holds = result.as_ref().is_err_and(|error| error.kind() == kind);
    rig.require(holds, format_args!("expected {kind:?}, got {result:?}"));
}

pub(super) async fn expiry_fails_and_auto_reset_records_a_gap(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    rig.append(10).await?;
    rig.run_to_end().await?;
    rig.append(10).await?;
    if !rig.expire().await? {
        return Ok(false);
    }
    require_kind(rig, rig.run_to_end().await, ErrorKind::Expired);
    let auto_reset = |rig: &Rig<_>| rig.bounded().on_expired(OnExpired::Earliest);
    let written = rig.append(10).await?;
    rig.expect(&rig.run(auto_reset(rig), usize::MAX).await?, &written);
    let history = |rig: &Rig<_>| rig.store.snapshot()?.history().collect::<Result<Vec<_>>>();
    let entries = history(rig)?;
    let has_gap = entries.iter().any(|e| e.kind() == HistoryKind::Gap && e.source() == NAME);
    rig.require(has_gap, format_args!("no gap was recorded"));
    rig.expect(&rig.run(auto_reset(rig), usize::MAX).await?, &Values::new());
    let gaps = |entries: &[crate::HistoryEntry]| {
        entries.iter().filter(|e| e.kind() == HistoryKind::Gap).count()
    };
    rig.require(gaps(&history(rig)?) == gaps(&entries), format_args!("a restart reset again"));
    Ok(true)
}

pub(super) async fn a_restored_log_is_never_read_on_in_silence(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    if !rig.fixture.back_up().await? {
        return Ok(true);
    }
    rig.append(10).await?;
    rig.run_to_end().await?;
    rig.fixture.restore().await?;
    // Grow the log past the checkpoint again, so that its length does not reveal the restore.
    rig.append(40).await?;
    let kind = rig.run_to_end().await.err().map(|error| error.kind());
    let is_seen =
        matches!(kind, Some(ErrorKind::Diverged | ErrorKind::Replaced | ErrorKind::Expired));
    rig.require(is_seen, format_args!("the run stops for a decision, and not with {kind:?}"));
    Ok(true)
}

pub(super) async fn no_secret_reaches_the_store(rig: &mut Rig<impl Fixture>) -> Result<bool> {
    for secret in rig.fixture.secrets() {
        rig.append(2).await?;
        rig.run_to_end().await?;
        let snapshot = rig.store.snapshot()?;
        for source in snapshot.sources()? {
            let mut stored = Vec::from(source.url().unwrap_or_default());
            for split in snapshot.splits(source.name()) {
                let split = split?;
                let opaque = split.checkpoint().map(|at| [at.identity(), at.detail()].concat());
                stored.extend(split.id().bytes().chain(opaque.into_iter().flatten()));
            }
            let is_stored = String::from_utf8_lossy(&stored).contains(&secret);
            rig.require(!is_stored, format_args!("no secret is in the URL or a checkpoint"));
        }
    }
    Ok(true)
}

pub(super) async fn replacement_is_never_read_as_the_same_log(
    rig: &mut Rig<impl Fixture>,
) -> Result<bool> {
    rig.append(10).await?;
    rig.run_to_end().await?;
    if !rig.replace().await? {
        return Ok(false);
    }
    // Try a new log that is shorter than the checkpoint, and then one that is longer.
    for count in [2, 40] {
        rig.append(count).await?;
        let auto_reset = rig.bounded().on_expired(OnExpired::Earliest);
        require_kind(rig, rig.run(auto_reset, usize::MAX).await, ErrorKind::Replaced);
    }
    Ok(true)
}
