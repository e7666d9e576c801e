//! Acked ranges, pauses, filters and limits, on real files.

use leftoff::sources::Files;
use leftoff::{Consumer, ConsumerBuilder, OnExpired, Store};
use leftoff_tests::{Tool, eventually, take};

use super::await_tick;
use super::rig::{append, arguments, assert_out, ingest, lines, packed, remove, rename};
use crate::tool;

fn builder(tool: &Tool, store: &Store) -> ConsumerBuilder {
    Consumer::builder(store, "app", Files::new(tool.path("*.log")))
}

async fn read_all(builder: ConsumerBuilder) -> String {
    let mut consumer = builder.stop_at_end(true).start().await.unwrap();
    let values = take(&mut consumer, usize::MAX).await.unwrap();
    consumer.close().await.unwrap();
    values.iter().flat_map(|line| [line, "\n"]).collect()
}

/// A log of 2,000 lines, all acked but the one numbered 1,000.
async fn one_line_held() -> (Tool, Store) {
    let (tool, store) = (tool(), Store::in_memory().unwrap());
    tool.write("app.log", lines("a", 0..2000));
    let mut consumer = builder(&tool, &store).max_batch_records(1).start().await.unwrap();
    take(&mut consumer, 1000).await.unwrap();
    let _held = consumer.next().await.unwrap();
    take(&mut consumer, 999).await.unwrap();
    consumer.close().await.unwrap();
    await_tick();
    (tool, store)
}

#[tokio::test]
async fn only_the_held_line_comes_again_from_a_log_that_was_rotated_and_packed() {
    let (tool, store) = one_line_held().await;
    tool.write("app.log.1.gz", packed("gzip", &lines("a", 0..2010)));
    remove(&tool, "app.log");
    tool.write("app.log", lines("a", 2010..2020));
    assert_eq!(
        read_all(builder(&tool, &store)).await,
        lines("a", 1000..1001) + &lines("a", 2000..2020)
    );
}

#[tokio::test]
async fn lines_that_take_the_place_of_acked_ones_are_delivered() {
    let one_differs = lines("a", 1000..1500) + &lines("b", 1500..1501) + &lines("a", 1501..2000);
    for tail in [one_differs, lines("a", 1000..1400) + &lines("b", 1400..1410)] {
        let (tool, store) = one_line_held().await;
        tool.write("app.log", lines("a", 0..1000) + &tail);
        // The source may itself see that lines which it had read are gone.
        let read = read_all(builder(&tool, &store).on_expired(OnExpired::Earliest)).await;
        assert!(read.ends_with(&tail));
    }
}

#[tokio::test]
async fn a_paused_log_loses_no_line_when_it_is_rotated_away_meanwhile() {
    let (tool, store) = (tool(), Store::in_memory().unwrap());
    tool.write("app.log", lines("a", 0..10));
    tool.write("other.log", "");
    let mut consumer = builder(&tool, &store).start().await.unwrap();
    let batch = consumer.next().await.unwrap().unwrap();
    let (handle, paused) = (consumer.handle(), batch.split().clone());
    batch.ack();
    let read = handle.offsets_read();
    append(&tool, "app.log", lines("a", 10..20));
    eventually("more is queued", async || handle.offsets_read() > read).await;
    handle.pause_splits([&paused]);
    append(&tool, "app.log", lines("a", 20..30));
    for round in 0..3 {
        // The other log's line shows that the source has looked again.
        append(&tool, "other.log", lines("b", round..round + 1));
        assert_eq!(
            take(&mut consumer, 1).await.unwrap()[0].clone() + "\n",
            lines("b", round..round + 1)
        );
        match round {
            0 => {
                rename(&tool, "app.log", "app.log.1");
                tool.write("app.log", lines("a", 30..40));
            }
            1 => remove(&tool, "app.log.1"),
            _ => handle.resume(),
        }
    }
    assert!(take(&mut consumer, 30).await.unwrap().iter().eq(lines("a", 10..40).lines()));
}

#[tokio::test]
async fn a_log_that_a_filter_leaves_out_is_read_whole_by_a_later_run() {
    let (tool, store) = (tool(), Store::in_memory().unwrap());
    tool.write("a.log", lines("a", 0..10));
    tool.write("b.log", lines("b", 0..10));
    let only_b = builder(&tool, &store).only_splits(|split| split.ends_with("b.log"));
    assert_eq!(read_all(only_b).await, lines("b", 0..10));
    assert_eq!(read_all(builder(&tool, &store)).await, lines("a", 0..10));
}

#[test]
fn ingest_stops_before_the_first_line_at_or_after_an_offset_and_refuses_a_time() {
    let tool = tool();
    tool.write("app.log", "one\ntwo\nthree\n");
    for (limit, cause) in [("2026-03-01", "have no times"), ("soon", "write a position")] {
        tool.run(arguments(&format!("app.log --until {limit}")))
            .expect_code(2)
            .expect_stderr(cause);
        assert!(!tool.store().exists() && !tool.path("out").exists());
    }
    ingest(&tool, "app.log --until 5");
    assert_out(&tool, "one\ntwo\n");
    ingest(&tool, "app.log");
    assert_out(&tool, "one\ntwo\nthree\n");
}
