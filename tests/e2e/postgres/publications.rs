//! Tables and partitions that come and go, and publications that can't be followed.

use serde_json::Value;

use super::rig::{Db, ITEMS, Job, assert_replica, behind, ingest, ingested, ops, take};

/// `items` is published, and `late` is not.
fn with_a_late_table() -> Db {
    let db = Db::new(&format!("{ITEMS}; CREATE TABLE late (id int PRIMARY KEY, n int)"));
    db.sql("ALTER PUBLICATION @ SET TABLE items; INSERT INTO late SELECT generate_series(1, 6), 0");
    db
}

#[tokio::test]
async fn a_table_that_joins_is_copied_exactly_once_through_stops_at_any_record() {
    let (mut db, job) = (with_a_late_table(), Job::new());
    db.add(1);
    let mut events = job.run_to_end(&db).await;
    db.sql("ALTER PUBLICATION @ ADD TABLE late");
    for round in 1..6 {
        db.add(1);
        db.sql(&format!(
            "UPDATE late SET n = {round} WHERE id IN (1, 5); INSERT INTO late VALUES (1{round}, 0)"
        ));
        events.extend(job.run(&db, round + 1).await);
    }
    events.extend(job.run_to_end(&db).await);
    assert!(!ops(&events).contains('t'));
    ["items", "late"].iter().for_each(|table| assert_replica(&db, table, &["id"], &events));

    // What it missed while it was out can't be told from the rest.
    db.sql("ALTER PUBLICATION @ DROP TABLE late");
    db.sql("DELETE FROM late WHERE id > 2");
    db.sql("ALTER PUBLICATION @ ADD TABLE late");
    assert_eq!(ops(&job.run_to_end(&db).await), "trr");
    assert_eq!(ops(&job.run_to_end(&db).await), "");
}

#[tokio::test]
async fn a_follower_copies_a_table_that_joins_whether_or_not_it_is_written_to() {
    for then in ["SELECT 1", "UPDATE late SET n = 1"] {
        let (mut db, job) = (with_a_late_table(), Job::new());
        job.run_to_end(&db).await;
        let mut consumer = job.following(&db).start().await.unwrap();
        db.add(1);
        take(&mut consumer, 1).await;
        db.sql(&format!("ALTER PUBLICATION @ ADD TABLE late; {then}"));
        let mut events = take(&mut consumer, 6).await;
        db.sql("DELETE FROM late WHERE id = 3");
        events.extend(take(&mut consumer, 1).await);
        assert_eq!(ops(&events), "rrrrrrd");
        assert_replica(&db, "late", &["id"], &events);
        consumer.close().await.unwrap();
    }
}

#[test]
fn a_table_that_is_born_published_gives_its_changes_and_one_that_moves_in_is_copied() {
    let (db, tool) = behind(Db::new(ITEMS));
    db.sql("CREATE TABLE born (id int PRIMARY KEY); INSERT INTO born VALUES (1), (2); DELETE FROM born");
    assert_eq!(ingested(&tool, &db, &[]), "cccdd");
    db.sql("CREATE TABLE public.@ AS SELECT 1 AS id");
    db.sql("ALTER TABLE public.@ SET SCHEMA @");
    assert_eq!(ingested(&tool, &db, &[]), "r");
}

#[test]
fn a_table_that_is_filled_and_published_in_one_transaction_is_copied() {
    let (db, tool) = behind(Db::new(ITEMS));
    assert_eq!(ingested(&tool, &db, &[]), "c");
    for publish in ["ALTER PUBLICATION @ ADD TABLE new", "ALTER TABLE new SET SCHEMA @"] {
        db.sql(&format!(
            "BEGIN; CREATE SCHEMA IF NOT EXISTS @_aside; SET search_path = @_aside; CREATE TABLE new (id int PRIMARY KEY);
             SAVEPOINT s; INSERT INTO new VALUES (1), (2); RELEASE s; {publish}; COMMIT"
        ));
        assert_eq!(ingested(&tool, &db, &[]), "rr");
        db.sql("DROP SCHEMA @_aside CASCADE");
    }
}

#[test]
fn a_table_that_was_unlogged_for_a_while_is_a_possible_gap_and_a_truncate_is_none() {
    let (db, tool) = behind(Db::new(ITEMS));
    db.sql("TRUNCATE items");
    assert_eq!(ingested(&tool, &db, &[]), "ct");
    assert_eq!(tool.ok(["history", "--json"]).json().as_array().unwrap().len(), 0);
    db.sql("ALTER TABLE items SET UNLOGGED; INSERT INTO items VALUES (9); ALTER TABLE items SET LOGGED");
    ingest(&tool, &db, &[]).expect_code(0).expect_stderr("items was rewritten or unlogged");
}

#[tokio::test]
async fn a_joining_table_whose_slot_is_dropped_in_mid_copy_is_copied_again() {
    let (db, job) = (with_a_late_table(), Job::new());
    job.run_to_end(&db).await;
    db.sql("ALTER PUBLICATION @ ADD TABLE late");
    assert_eq!(ops(&job.run(&db, 2).await), "rr");
    db.drop_slot();
    let builder = job.following(&db).on_expired(leftoff::OnExpired::Earliest).stop_at_end(true);
    let mut consumer = builder.start().await.unwrap();
    assert_eq!(ops(&take(&mut consumer, usize::MAX).await), "trrrrrr");
    consumer.close().await.unwrap();
}

#[test]
fn a_partition_that_is_emptied_leaves_or_joins_with_rows_is_a_possible_gap() {
    let partition = |n| format!("CREATE TABLE p{n} PARTITION OF items FOR VALUES IN ({n})");
    let db =
        Db::new(&format!("{ITEMS} PARTITION BY LIST (id); {}; {}", partition(1), partition(2)));
    db.sql(
        "ALTER PUBLICATION @ SET TABLE items; ALTER PUBLICATION @ SET (publish_via_partition_root)",
    );
    let (db, tool) = behind(db);
    assert_eq!(ingested(&tool, &db, &[]), "c");
    let gaps = || tool.ok(["history", "--json"]).json().as_array().unwrap().len();
    for (changes, events, gap) in [
        (&[&*partition(3), "INSERT INTO items VALUES (3)"][..], "c", None),
        (
            &[
                "CREATE TABLE p4 (LIKE items)",
                "ALTER TABLE items ATTACH PARTITION p4 FOR VALUES IN (4)",
                "INSERT INTO items VALUES (4)",
            ],
            "c",
            None,
        ),
        (&["TRUNCATE p1"], "", Some("p1 was emptied")),
        (&["ALTER TABLE items DETACH PARTITION p2"], "", Some("p2 has left")),
        (
            &["ALTER TABLE items ATTACH PARTITION p2 FOR VALUES IN (2)"],
            "",
            Some("p2 may have been attached with rows"),
        ),
        (&["DROP TABLE p3"], "", Some("has left")),
        (&["TRUNCATE items"], "t", None),
        (&["TRUNCATE items", "INSERT INTO items VALUES (1)", "TRUNCATE p1"], "tc", Some("p1 was emptied")),
        (&[&format!("{}; INSERT INTO items VALUES (5)", partition(5))], "c", None),
        (&[&*partition(6), "INSERT INTO items VALUES (6)", "TRUNCATE p6"], "c", Some("p6 was emptied")),
        (&[&*partition(7), "INSERT INTO items VALUES (7)", "DROP TABLE p7"], "c", Some("p7 has come and gone")),
        (
            &["BEGIN; CREATE TABLE p8 (LIKE items); SAVEPOINT s; INSERT INTO p8 VALUES (8); RELEASE s;
               ALTER TABLE items ATTACH PARTITION p8 FOR VALUES IN (8); COMMIT"],
            "",
            Some("p8 may have been attached with rows"),
        ),
    ] {
        let before = gaps();
        changes.iter().for_each(|change| drop(db.sql(change)));
        let output = ingest(&tool, &db, &[]).expect_code(0).expect_stderr(gap.unwrap_or_default());
        assert_eq!(ops(&super::rig::parse(&leftoff_tests::values(&output.stdout))), events);
        assert_eq!(
            (ingested(&tool, &db, &[]), gaps() - before),
            (String::new(), gap.iter().count()),
            "{changes:?}"
        );
    }
}

#[test]
fn changes_that_are_made_while_the_publication_is_dropped_stop_the_run_before_them() {
    let (mut db, tool) = behind(Db::new(ITEMS));
    assert_eq!(ingested(&tool, &db, &[]), "c");
    db.add(1);
    db.sql("DROP PUBLICATION @");
    db.add(1);
    db.sql("CREATE PUBLICATION @ FOR TABLES IN SCHEMA @");
    (0..2).for_each(|_| drop(ingest(&tool, &db, &[]).expect_code(2).expect_stderr("publication")));
    tool.ok(["reset", "job", "--all-splits", "--to-latest", "--execute"]);
    assert_eq!(ingested(&tool, &db, &[]), "trrrr");
}

#[test]
fn a_publication_that_would_give_part_of_a_key_or_nulls_for_unlogged_columns_is_refused() {
    let parts = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL) PARTITION BY HASH (id);
                 CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    let via_root = "ALTER PUBLICATION @ SET (publish_via_partition_root)";
    for (tables, publication, cause) in [
        (
            "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))".into(),
            "ALTER PUBLICATION @ SET TABLE t (a)",
            "leaves out b",
        ),
        (
            "CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a) STORED, PRIMARY KEY (a, b))"
                .into(),
            "SELECT 1",
            "leaves out b",
        ),
        (format!("{parts}; ALTER TABLE t REPLICA IDENTITY FULL"), via_root, "part logs less"),
        (
            format!(
                "{parts}; CREATE UNIQUE INDEX i ON part (n); ALTER TABLE part REPLICA IDENTITY USING INDEX i"
            ),
            via_root,
            "part logs less",
        ),
    ] {
        let db = Db::new(&tables);
        db.sql(publication);
        ingest(&crate::tool(), &db, &[]).expect_code(2).expect_stderr(cause).expect_stderr(".t");
        assert_eq!(db.slot("1"), "");
    }
}

#[test]
fn each_record_has_an_offset_and_each_change_an_lsn_of_its_own_and_a_key_has_its_index_s_order() {
    let (db, tool) = (Db::new("CREATE TABLE t (a int, b int, PRIMARY KEY (b, a))"), crate::tool());
    let mut records = Vec::<Value>::new();
    for rows in ["(1, 1), (2, 1), (3, 1)", "(1, 2), (2, 2)"] {
        db.sql(&format!("INSERT INTO t VALUES {rows}"));
        let output = ingest(&tool, &db, &["--value", "json"]).expect_code(0).stdout;
        records.extend(output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    }
    let offsets = records
        .iter()
        .map(|it| it["offset"].as_str().unwrap().parse::<leftoff::Position>().unwrap());
    assert!(records.len() == 5 && offsets.is_sorted_by(|a, b| a < b), "{records:?}");
    assert!(
        records[3]["value"]["source"]["lsn"].as_u64()
            < records[4]["value"]["source"]["lsn"].as_u64()
    );
    assert_eq!([&records[1]["key"], &records[3]["key"]], [r#"{"b":1,"a":2}"#, r#"{"b":2,"a":1}"#]);
}

#[tokio::test]
async fn a_table_whose_index_has_an_order_of_its_own_is_copied_with_no_sort() {
    for columns in ["a, b DESC", r#"a, b COLLATE "und-x-icu""#, "a, b text_pattern_ops"] {
        let db = Db::new(&format!(
            "CREATE TABLE t (a int NOT NULL, b text NOT NULL); CREATE UNIQUE INDEX i ON t ({columns});
             ALTER TABLE t REPLICA IDENTITY USING INDEX i; INSERT INTO t VALUES (3, ''), (1, ''), (2, '')"
        ));
        let events = Job::new().run_to_end(&db).await;
        assert_eq!(Vec::from_iter(events.iter().map(|event| &event["key"]["a"])), [3, 1, 2]);
    }
}
