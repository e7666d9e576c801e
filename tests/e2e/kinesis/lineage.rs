//! Splits, merges, and streams that are created again.

use std::time::Duration;

use leftoff::source::{Known, Source, Target};
use leftoff::{Change, Commit, ErrorKind, Event, Position, Reset, Start, Status};
use leftoff_tests::kinesis::Emulator;

use super::rig::{Job, Stream, assert_once_in_order, run, shard, take};

/// Shard 0 splits into 1 and 2, which merge into 3. Each generation has a backlog.
fn split_and_merge(stream: &mut Stream) -> Vec<String> {
    let mut written = stream.put(40);
    stream.split(0);
    written.extend(stream.put(40));
    stream.merge(0);
    written.extend(stream.put(40));
    written
}

#[tokio::test]
async fn backlogs_are_read_in_order_per_key_across_a_split_a_merge_and_restarts() {
    for emulator in [Emulator::KinesisLocal, Emulator::Kinesalite] {
        let (mut stream, job) = (Stream::at(emulator.shared_endpoint(), 1), Job::new());
        let (written, mut read) = (split_and_merge(&mut stream), Vec::new());
        for count in [39, 1, 30, 10, 1, usize::MAX] {
            read.extend(
                run(job.bounded(stream.source().records_per_read(15)), count).await.unwrap(),
            );
        }
        assert_once_in_order(&read, &written);
    }
}

#[tokio::test]
async fn a_merged_child_waits_for_every_parent_and_starts_once() {
    let (mut stream, job) = (Stream::new(2), Job::new());
    stream.put(32);
    stream.merge(0);
    stream.put(32);
    let mut consumer = job.bounded(stream.source()).start().await.unwrap();
    let (mut held, mut starts, mut from_child) = (Vec::new(), 0, 0);
    while held.len() < 2 {
        held.push(consumer.next().await.unwrap().unwrap());
    }
    held.pop().unwrap().ack();
    while !matches!(consumer.next_event().await.unwrap().unwrap(), Event::Finished { .. }) {}
    assert_eq!(job.splits().find(shard(2)).unwrap().unwrap().status(), Status::Waiting);

    held.pop().unwrap().ack();
    while let Some(event) = consumer.next_event().await.unwrap() {
        match event {
            Event::Assigned { split, .. } => starts += usize::from(*split == shard(2)),
            Event::Batch(batch) => {
                assert_eq!(**batch.split(), shard(2));
                from_child += batch.len();
                batch.ack();
            }
            _ => {}
        }
    }
    assert_eq!((starts, from_child), (1, 32));
}

#[tokio::test]
async fn a_running_consumer_follows_generations_that_it_never_listed() {
    let (mut stream, job) = (Stream::new(2), Job::new());
    let mut consumer = job.following(stream.source()).start().await.unwrap();
    // The consumer's tasks don't run meanwhile, so shard 1's child has a parent that is news too.
    let mut written = stream.put(32);
    stream.split(0);
    written.extend(stream.put(32));
    stream.merge(1);
    written.extend(stream.put(32));
    assert_once_in_order(&take(&mut consumer, written.len()).await.unwrap(), &written);
}

#[tokio::test]
async fn with_start_at_latest_a_write_to_a_child_that_we_have_not_seen_arrives() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    split_and_merge(&mut stream);
    run(job.following(stream.source()).start_at(Start::Latest), 0).await.unwrap();
    let pinned = job.splits().find(shard(3)).unwrap().unwrap();
    assert!(matches!(pinned.position(), Some(Position::Time(_))), "{pinned:?}");

    stream.split(0);
    let written = stream.put(20);
    let read = run(job.bounded(stream.source()).start_at(Start::Latest), usize::MAX).await;
    assert_once_in_order(&read.unwrap(), &written);
}

#[tokio::test]
async fn a_finished_parent_that_is_cleaned_up_while_still_listed_is_not_read_again() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    let written = split_and_merge(&mut stream);
    assert_once_in_order(&job.read_all(&stream).await.unwrap(), &written);
    (0..3).for_each(|number| job.splits().delete(shard(number)).unwrap());
    for _ in 0..2 {
        job.store.change(Change::gc(Duration::ZERO)).unwrap();
        let written = stream.put(5);
        assert_once_in_order(&job.read_all(&stream).await.unwrap(), &written);
    }
}

#[tokio::test]
async fn a_kcl_lease_resumes_inside_an_aggregate_and_its_forgotten_parent_is_not_read() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    stream.put(10);
    stream.split(0);
    stream.merge(0);
    let (sequence, values) = stream.put_aggregate(6);
    let lease: Position = format!("after:{sequence}.1").parse().unwrap();
    job.splits().commit(Commit::new().add(shard(3), Some(lease.into()))).unwrap();
    assert_eq!(job.read_all(&stream).await.unwrap(), values[2..]);

    stream.create_again(4);
    assert_eq!(job.read_all(&stream).await.unwrap_err().kind(), ErrorKind::Replaced);
}

#[tokio::test]
async fn a_sequence_number_from_another_stream_is_refused() {
    for emulator in [Emulator::KinesisLocal, Emulator::Kinesalite] {
        let (mut stream, job) = (Stream::at(emulator.shared_endpoint(), 1), Job::new());
        stream.put(3);
        let foreign = "after:49590338271490256608559692538361571095921575989136588898.0";
        let start = Start::at([(shard(0), foreign.parse().unwrap())]);
        let error = run(job.bounded(stream.source()).start_at(start), 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Replaced, "{error:?}");
    }
}

#[tokio::test]
async fn a_new_stream_is_not_hidden_by_the_finished_shards_of_the_old_one() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    split_and_merge(&mut stream);
    job.read_all(&stream).await.unwrap();
    stream.create_again(1);
    stream.put(5);
    let error = job.read_all(&stream).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Replaced);
    assert_eq!(error.remedies(), [leftoff::Remedy::UseAnotherName]);
}

#[tokio::test]
async fn a_stream_created_again_under_a_running_consumer_is_read_only_after_a_reset() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    stream.put(5);
    // The emulator can be back between two quick reads, which the service never is.
    let slow = stream.source().poll_interval(std::time::Duration::from_secs(4));
    let mut consumer = job.following(slow).start().await.unwrap();
    take(&mut consumer, 5).await.unwrap();
    let is_idle = || consumer.handle().health().state() == leftoff::HealthState::Idle;
    leftoff_tests::wait_until("it reads slowly", is_idle);
    stream.create_again(1);
    let written = stream.put(20);
    // A read may come while the stream is gone.
    let kind = take(&mut consumer, 1).await.unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::Replaced | ErrorKind::NotFound), "{kind:?}");
    consumer.close().await.unwrap();
    assert_eq!(job.read_all(&stream).await.unwrap_err().kind(), ErrorKind::Replaced);

    let source = stream.source();
    source.list(&Known::from_iter(job.splits().splits().unwrap())).await.unwrap();
    let earliest = source.locate(&[shard(0).into()], Target::Earliest).await.unwrap().remove(0);
    job.splits().reset(Reset::new("a new stream").set(shard(0), earliest.unwrap())).unwrap();
    assert_eq!(job.read_all(&stream).await.unwrap(), written);
}
