//! Snapshots that end, and snapshots that are cut short.

use leftoff::OnExpired;
use leftoff_tests::rng;

use super::events::LARGE;
use super::rig::{Db, ITEMS, Job, assert_replica, ids, ops, take};

#[tokio::test]
async fn a_snapshot_that_ends_on_an_idle_database_is_not_taken_again() {
    for rows in [0, 3] {
        let (mut db, job) = (Db::new(ITEMS), Job::new());
        let written = db.add(rows);
        assert_eq!(ids(&job.run_to_end(&db).await), written);
        assert_eq!(ops(&job.run_to_end(&db).await), "");
        db.add(1);
        assert_eq!(ops(&job.run_to_end(&db).await), "c");
    }
}

#[tokio::test]
async fn a_resumed_snapshot_gives_the_changes_to_copied_rows_and_then_the_rest() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    db.add(8);
    db.sql(&format!("UPDATE items SET note = {LARGE} WHERE id = 8"));
    let mut events = job.run(&db, 4).await;
    db.sql(
        "UPDATE items SET note = 'changed' WHERE id IN (4, 5); DELETE FROM items WHERE id IN (2, 6);
         UPDATE items SET id = 30 WHERE id = 3; UPDATE items SET id = -8 WHERE id = 8;
         INSERT INTO items VALUES (0, 'behind'), (20, 'ahead')",
    );
    let rest = job.run_to_end(&db).await;
    let said =
        rest.iter().map(|event| format!("{}{}", event["op"].as_str().unwrap(), event["key"]["id"]));
    assert_eq!(Vec::from_iter(said), ["u4", "d2", "d3", "c-8", "c0", "r5", "r7", "r20", "r30"]);
    events.extend(rest);
    assert_replica(&db, "items", &["id"], &events);
}

#[tokio::test]
async fn stops_among_random_changes_lose_and_repeat_nothing_whatever_the_keys_order() {
    // In this collation `a` < `B` < `c`, unlike their bytes.
    let table = |name| {
        format!(
            r#"CREATE TABLE {name} (n int, word text COLLATE "und-x-icu", v int, PRIMARY KEY (word, n))"#
        )
    };
    let db = Db::new(&format!(
        "{}; {}; {}; ALTER TABLE t1 REPLICA IDENTITY FULL",
        table("t0"),
        table("t1"),
        table("t2")
    ));
    let (job, mut rng, mut serial) = (Job::new(), rng(), 0);
    let mut changes = |count: usize, kinds: u8| {
        let change = |_| {
            serial += 1;
            let (t, word) = (rng.u8(..3), rng.choice(["a", "B", "c''", "D\\"]).unwrap());
            let some = format!("n % 7 = {}", rng.u8(..7));
            match rng.u8(..kinds) {
                0..10 => format!("INSERT INTO t{t} VALUES ({serial}, '{word}', 0)"),
                10..14 => format!("UPDATE t{t} SET v = {serial} WHERE {some}"),
                14..18 => format!("UPDATE t{t} SET word = '{word}' WHERE {some}"),
                _ => format!("DELETE FROM t{t} WHERE {some} AND word = '{word}'"),
            }
        };
        db.sql(&Vec::from_iter((0..count).map(change)).join(";"));
    };
    changes(120, 10);
    let mut events = Vec::new();
    for (round, count) in [10, 3, 25, 1, 40, 9, 60, 5, 70, 2, 90].into_iter().enumerate() {
        events.extend(job.run(&db, count).await);
        changes(6, 22);
        if round == 4 {
            db.sql("TRUNCATE t0");
        }
    }
    events.extend(job.run_to_end(&db).await);
    let ops = ops(&events);
    assert!(ops[..ops.rfind('r').unwrap()].contains(['c', 'u', 'd']), "{ops}");
    for table in ["t0", "t1", "t2"] {
        assert_replica(&db, table, &["word", "n"], &events);
    }
}

#[tokio::test]
async fn a_truncate_between_two_tries_spares_the_rows_that_came_after_it() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    db.add(4);
    let mut events = job.run(&db, 2).await;
    db.sql("TRUNCATE items; INSERT INTO items VALUES (1, 'again'), (4, 'again')");
    events.extend(job.run_to_end(&db).await);
    assert_eq!(ops(&events), "rrtcr");
    assert_replica(&db, "items", &["id"], &events);
}

#[tokio::test]
async fn a_table_with_no_key_or_another_key_is_copied_again_after_a_truncate_event() {
    let no_key = "CREATE TABLE items (id int, note text); ALTER TABLE items REPLICA IDENTITY FULL";
    for (table, change) in [(no_key, ""), (ITEMS, "ALTER TABLE items ALTER id TYPE int8")] {
        let (mut db, job) = (Db::new(table), Job::new());
        db.add(4);
        let mut events = job.run(&db, 2).await;
        db.sql(&format!("DELETE FROM items WHERE id = 1; {change}"));
        events.extend(job.run(&db, 4).await);
        db.add(1);
        events.extend(job.run_to_end(&db).await);
        assert_eq!(ops(&events), "rrtrrrc");
        assert_replica(&db, "items", &["id"], &events);
    }
}

#[tokio::test]
async fn a_table_that_is_rewritten_before_its_turn_is_not_taken_for_empty() {
    let db = Db::new(&format!("{ITEMS}; CREATE TABLE later (id int PRIMARY KEY)"));
    db.sql("INSERT INTO items SELECT generate_series(1, 5000); INSERT INTO later VALUES (1)");
    let job = Job::new();
    let mut consumer =
        job.following(&db).stop_at_end(true).max_records_in_flight(1).start().await.unwrap();
    let first = consumer.next().await.unwrap().unwrap();
    db.sql("ALTER TABLE later ALTER id TYPE int8");
    let count = first.len();
    first.ack();
    let events = take(&mut consumer, usize::MAX).await;
    consumer.close().await.unwrap();
    assert_eq!(count + events.len(), 5001);
    assert_replica(&db, "later", &["id"], &events);
}

#[tokio::test]
async fn a_slot_that_is_dropped_during_the_snapshot_is_a_gap_and_the_snapshot_starts_again() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    let written = db.add(4);
    job.run(&db, 2).await;
    db.drop_slot();
    let mut consumer = job.following(&db).start().await.unwrap();
    assert_eq!(consumer.next().await.unwrap_err().kind(), leftoff::ErrorKind::Expired);
    consumer.close().await.unwrap();
    let builder = job.following(&db).stop_at_end(true).on_expired(OnExpired::Earliest);
    let mut consumer = builder.start().await.unwrap();
    assert_eq!(ids(&take(&mut consumer, usize::MAX).await), written);
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_key_that_is_an_enum_of_another_schema_resumes_the_snapshot() {
    let db = Db::new(
        "CREATE TYPE mood AS ENUM ('z', 'a', 'm'); CREATE TABLE items (id mood PRIMARY KEY);
         INSERT INTO items VALUES ('a'), ('m'), ('z')",
    );
    let job = Job::new();
    let events = [job.run(&db, 1).await, job.run_to_end(&db).await].concat();
    assert_eq!(ops(&events), "rrr");
    assert_replica(&db, "items", &["id"], &events);
}
