//! When the slot moves, and what happens when another hand moves it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use leftoff::source::{AnySource, Known};
use leftoff::sources::UrlOptions;
use leftoff::{Consumer, ErrorKind, Position, Reset, Source};
use leftoff_tests::{Signal, Tool, eventually};

use super::rig::{Db, ITEMS, Job, PrivateServer, behind, ids, ingest, ingested, take};

fn note(tool: &Tool) -> serde_json::Value {
    tool.ok(["status", "--lag", "--json"]).json()[0]["condition"].take()
}

#[tokio::test]
async fn the_slot_is_confirmed_only_after_a_durable_commit() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    job.run_to_end(&db).await;
    let builder = job.following(&db).commit_interval(Duration::from_secs(3600));
    let mut consumer = builder.start().await.unwrap();
    db.add(1);
    let lsn = take(&mut consumer, 1).await[0]["source"]["lsn"].as_u64().unwrap();
    let has_heard = format!(
        "(SELECT write_lsn - '0/0' > {lsn} FROM pg_stat_replication WHERE pid = active_pid)"
    );
    eventually("the server knows that it arrived", async || db.slot(&has_heard) == "t").await;
    assert!(db.confirmed() <= lsn);
    db.add(1);
    take(&mut consumer, 1).await;
    consumer.flush().await.unwrap();
    eventually("the slot has passed it", async || db.confirmed() > lsn).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn the_slot_advances_while_the_watched_tables_are_idle_in_a_busy_database() {
    let (db, busy, job) = (Db::new(ITEMS), Db::new(ITEMS), Job::new());
    let write = || -> u64 {
        let sql =
            "INSERT INTO items SELECT count(*) FROM items; SELECT pg_current_wal_lsn() - '0/0'";
        busy.sql(sql).parse().unwrap()
    };
    job.run_to_end(&db).await;
    let end = write();
    job.run_to_end(&db).await;
    assert!(db.confirmed() >= end, "a bounded run confirms before it ends");

    let consumer = job.following(&db).start().await.unwrap();
    let end = write();
    busy.sql("SELECT pg_switch_wal()");
    eventually("the slot has advanced", async || db.confirmed() >= end).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn other_tables_writes_do_not_cost_an_idle_consumer_a_commit_each() {
    let (db, mut busy, job) = (Db::new(ITEMS), Db::new(ITEMS), Job::new());
    job.run_to_end(&db).await;
    let (started, first) = (Instant::now(), db.confirmed());
    let consumer = job.following(&db).commit_interval(Duration::ZERO).start().await.unwrap();
    let mut confirmed = BTreeSet::from([first]);
    for _ in 0..10 {
        busy.add(1);
        let end = db.sql("SELECT pg_current_wal_flush_lsn()");
        let has_heard =
            format!("(SELECT sent_lsn >= '{end}' FROM pg_stat_replication WHERE pid = active_pid)");
        eventually("it was told of the write", async || db.slot(&has_heard) == "t").await;
        consumer.flush().await.unwrap();
        confirmed.insert(db.confirmed());
    }
    // One for each ten seconds, and one for each 16 MiB that the other tests wrote.
    let segments = (confirmed.last().unwrap() >> 24) - (first >> 24);
    let allowed = 1 + started.elapsed().as_secs() / 10 + segments;
    assert!(confirmed.len() as u64 <= allowed, "{confirmed:?}");
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_checkpoint_past_the_end_of_the_log_is_reported_and_never_confirmed() {
    let (db, job) = (Db::new(ITEMS), Job::new());
    job.run_to_end(&db).await;
    let (before, far) = (db.confirmed(), "at:999999999999999.0".parse::<Position>().unwrap());
    job.store.source("job").unwrap().reset(Reset::new("test").set(&*db.name, far)).unwrap();
    let mut consumer = job.following(&db).start().await.unwrap();
    assert_eq!(consumer.next().await.unwrap_err().kind(), ErrorKind::BeyondEnd);
    consumer.close().await.unwrap();
    assert_eq!(db.confirmed(), before);
}

#[tokio::test]
async fn back_pressure_that_outlasts_the_servers_timeout_costs_nothing() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    db.sql(
        "CREATE ROLE @ LOGIN REPLICATION PASSWORD 'p'; ALTER ROLE @ SET wal_sender_timeout = '3s'",
    );
    job.run_to_end(&db).await;
    let source = db.source().login(&db.name, "p");
    let builder = Consumer::builder(&job.store, "job", source).max_records_in_flight(1);
    let mut consumer = builder.start().await.unwrap();
    db.add(1);
    let held = consumer.next().await.unwrap().unwrap();
    let written = db.add(5000);
    let outlasted = "(SELECT reply_time > backend_start + '4s' FROM pg_stat_replication WHERE pid = active_pid)";
    eventually("one connection has outlasted it", async || db.slot(outlasted) == "t").await;
    held.ack();
    assert_eq!(ids(&take(&mut consumer, written.len()).await), written);
    consumer.close().await.unwrap();
}

#[test]
fn a_slot_that_is_ahead_of_the_checkpoint_is_a_reported_gap() {
    for is_made_again in [false, true] {
        let (mut db, tool) = behind(Db::new(ITEMS));
        if is_made_again {
            db.drop_slot();
            db.sql("SELECT pg_create_logical_replication_slot('@', 'pgoutput')");
        } else {
            db.advance_slot();
        }
        db.add(2);
        assert_eq!(ingest(&tool, &db, &[]).expect_code(3).expect_stderr("ahead of").stdout, "");
        assert_eq!(note(&tool), "expired");
        assert_eq!(ingested(&tool, &db, &["--on-expired", "earliest"]), "cc");
        assert_eq!(tool.ok(["history", "--json"]).json()[0]["kind"], "gap");
    }
}

#[test]
fn a_dropped_slot_is_reported_and_made_again_only_once_the_gap_is_accepted() {
    let (mut db, tool) = behind(Db::new(ITEMS));
    db.drop_slot();
    ingest(&tool, &db, &[]).expect_code(3).expect_stderr("it was dropped");
    assert_eq!(note(&tool), "expired");
    assert_eq!(db.slot("1"), "");
    assert_eq!(ingested(&tool, &db, &["--on-expired", "earliest"]), "");
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "c");

    db.drop_slot();
    tool.ok(["reset", "job", "--all-splits", "--to-latest", "--execute"]);
    assert_eq!(ingested(&tool, &db, &[]), "");
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "c");
}

#[test]
fn a_reset_skips_to_the_end_or_takes_a_new_snapshot_and_a_rewind_is_clamped_to_the_slot() {
    let (mut db, tool) = behind(Db::new(ITEMS));
    let reset =
        |to: &[&str]| tool.run([&["reset", "job", "--all-splits", "--execute"], to].concat());
    let status = tool.ok(["status", "--lag", "--json"]).json()[0].take();
    assert!(status["condition"].is_null() && status["end"] != status["next"], "{status}");
    assert!(status["lag"].as_u64() > Some(0) && status["lag_seconds"].is_u64(), "{status}");
    reset(&["--to-latest"]).expect_code(0);
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "c");
    let rewind = reset(&["--to-offset", status["next"].as_str().unwrap()]).expect_code(0);
    assert!(rewind.stdout.contains("clamped to the earliest"), "{rewind}");
    assert_eq!(ingested(&tool, &db, &[]), "");
    reset(&["--to-earliest"]).expect_code(0);
    assert_eq!(ingested(&tool, &db, &[]), "rrr");
    reset(&["--by-duration", "1h"]).expect_code(2).expect_stderr("can't find a time");
}

#[test]
fn an_invalidated_slot_and_another_cluster_are_reported() {
    let mut server = PrivateServer::new(&["max_slot_wal_keep_size=0"]);
    let (mut db, tool) = behind(Db::at(server.port(), ITEMS));
    leftoff_tests::wait_until("the slot is invalidated", || {
        db.sql("SELECT txid_current(), pg_switch_wal(); CHECKPOINT");
        db.slot("wal_status") == "lost"
    });
    ingest(&tool, &db, &[]).expect_code(3).expect_stderr("invalidated");
    assert_eq!(ingested(&tool, &db, &["--on-expired", "earliest"]), "");
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "c");

    server.stop(Signal::QUIT);
    server.wipe();
    server.start(&[]);
    db.create(ITEMS);
    db.add(2);
    ingest(&tool, &db, &["--on-expired", "earliest"]).expect_code(3).expect_stderr("replaced");
    assert_eq!(note(&tool), "replaced");
    tool.ok(["reset", "job", "--all-splits", "--to-earliest", "--execute"]);
    assert_eq!(ingested(&tool, &db, &[]), "rr");
}

#[tokio::test]
async fn a_slot_in_use_is_reported_and_left_to_its_reader() {
    let (mut db, first, second) = (Db::new(ITEMS), Job::new(), Job::new());
    first.run_to_end(&db).await;
    let mut reader = first.following(&db).start().await.unwrap();
    db.add(1);
    take(&mut reader, 1).await;
    let builder = Consumer::builder(&second.store, "job", db.source().adopt_slot(true))
        .give_up_after(Duration::from_secs(3));
    let error = builder.start().await.unwrap().next().await.unwrap_err();
    assert!(format!("{error:#}").contains("is in use by"), "{error:#}");
    let written = db.add(1);
    assert_eq!(ids(&take(&mut reader, 1).await), written);
    reader.close().await.unwrap();
}

#[tokio::test]
async fn a_listing_makes_no_slot() {
    let db = Db::new(ITEMS);
    let source = AnySource::from_url(&db.url(), &UrlOptions::new()).unwrap();
    assert_eq!(source.list(&Known::default()).await.unwrap()[0].id().as_str(), db.name);
    assert_eq!(db.slot("1"), "");
}

#[test]
fn a_mistyped_url_moves_no_slot_and_makes_none() {
    let (db, tool) = behind(Db::new(ITEMS));
    db.sql("CREATE PUBLICATION empty_@");
    let other = db.url().replace("publication=", "publication=empty_");
    tool.run(["ingest", &other, "--name", "job"]).expect_code(2).expect_stderr("holds the check");
    let other = db.url().replace("slot=", "slot=new_");
    tool.run(["ingest", &other, "--name", "job"]).expect_code(2);
    tool.run(["reset", "job", "--all-splits", "--to-latest", "--url", &other]).expect_code(2);
    assert_eq!(db.sql("SELECT 1 FROM pg_replication_slots WHERE slot_name = 'new_@'"), "");
    assert_eq!(ingested(&tool, &db, &[]), "c");
}

#[test]
fn a_first_start_leaves_another_program_s_slot_alone_unless_it_is_told_to_adopt_it() {
    let (mut db, tool) = (Db::new(ITEMS), crate::tool());
    db.sql("SELECT pg_create_logical_replication_slot('@', 'pgoutput')");
    let before = db.confirmed();
    db.add(1);
    for start in ["earliest", "latest"] {
        ingest(&tool, &db, &["--start", start]).expect_code(2).expect_stderr("adopt_slot=true");
    }
    assert_eq!(db.confirmed(), before);
    tool.ok(["ingest", &format!("{}&adopt_slot=true", db.url()), "--name", "job"]);
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "c");
}
