//! What the events hold.

use serde_json::{Value, json};

use super::rig::{Db, ITEMS, Job, ops, take};

/// Too large for its row, and too random to compress.
pub const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

fn fields(events: &[Value], pointers: &[&str]) -> Value {
    let pick =
        |event: &Value| Value::from_iter(pointers.iter().map(|at| event.pointer(at).cloned()));
    events.iter().map(pick).collect()
}

#[tokio::test]
async fn each_kind_of_change_has_debeziums_shape() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    db.add(1);
    let mut events = job.run_to_end(&db).await;
    db.sql("BEGIN; INSERT INTO items VALUES (9, 'undone'); ROLLBACK");
    let xid = db.sql(
        "INSERT INTO items VALUES (2, NULL); UPDATE items SET note = 'b' WHERE id = 2;
         UPDATE items SET id = 3 WHERE id = 2; DELETE FROM items WHERE id = 1; TRUNCATE items;
         SELECT txid_current()",
    );
    events.extend(job.run_to_end(&db).await);
    assert_eq!(
        fields(&events, &["/op", "/key", "/before", "/after", "/headers"]),
        json!([
            ["r", {"id": 1}, null, {"id": 1, "note": "new"}, {}],
            ["c", {"id": 2}, null, {"id": 2, "note": null}, {}],
            ["u", {"id": 2}, null, {"id": 2, "note": "b"}, {}],
            ["d", {"id": 2}, {"id": 2}, null, {"__debezium.newkey": {"id": 3}}],
            ["c", {"id": 3}, null, {"id": 3, "note": "b"}, {"__debezium.oldkey": {"id": 2}}],
            ["d", {"id": 1}, {"id": 1}, null, {}],
            ["t", null, null, null, {}],
        ])
    );
    let source =
        ["/source/db", "/source/schema", "/source/table", "/source/snapshot", "/source/txId"];
    assert_eq!(
        fields(&events[..2], &source),
        json!([
            ["postgres", db.name, "items", "true", null],
            ["postgres", db.name, "items", "false", xid.parse::<u64>().unwrap()],
        ])
    );
    let now = leftoff::Timestamp::now().as_millisecond();
    assert!(events.iter().all(|event| (now - event["ts_ms"].as_i64().unwrap()).abs() < 600_000));
}

#[tokio::test]
async fn a_value_has_the_same_json_in_the_snapshot_and_the_stream() {
    let db = Db::new(
        r#"CREATE DOMAIN years AS int; CREATE DOMAIN age AS years; CREATE TYPE mood AS ENUM ('ok');
           CREATE TABLE "a ""b'" (gone int, "é\" text, yes bool, big int8, real float8, nan float4,
               exact numeric, bytes bytea, at timestamptz, span interval, doc jsonb, list int[],
               padded char(3), net inet, age age, mood mood, nothing text,
               made int GENERATED ALWAYS AS (1) STORED);
           ALTER TABLE "a ""b'" DROP gone"#,
    );
    let insert = r#"INSERT INTO "a ""b'" VALUES (E'"\n😀', true, 9007199254740993, 1e100, 'NaN',
        1.50, '\x00ff', '2026-03-01 09:00+01', '90 min', '{"a":1}', '{1,NULL}', 'x', '10.0.0.1',
        7, 'ok', NULL)"#;
    let job = Job::new();
    let expected = json!({
        "é\\": "\"\n😀", "yes": true, "big": 9007199254740993_u64, "real": 1e100, "nan": "NaN",
        "exact": "1.50", "bytes": "\\x00ff", "at": "2026-03-01 08:00:00+00", "span": "PT1H30M",
        "doc": "{\"a\": 1}", "list": "{1,NULL}", "padded": "x  ", "net": "10.0.0.1", "age": 7,
        "mood": "ok", "nothing": null,
    });
    for op in ["r", "c"] {
        db.sql(insert);
        let events = job.run_to_end(&db).await;
        assert_eq!(fields(&events, &["/op", "/key", "/after"]), json!([[op, null, expected]]));
    }
}

#[tokio::test]
async fn replica_identity_decides_the_key_the_old_row_and_an_unchanged_large_value() {
    let table = |name| {
        format!("CREATE TABLE {name} (id int PRIMARY KEY, code int NOT NULL, n int, large text)")
    };
    let db = Db::new(&format!(
        "{}; {}; {}; ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE UNIQUE INDEX code ON coded (code) INCLUDE (id);
         ALTER TABLE coded REPLICA IDENTITY USING INDEX code",
        table("plain"),
        table("whole"),
        table("coded"),
    ));
    let each =
        |sql: &str| db.sql(&["plain", "whole", "coded"].map(|t| sql.replace('#', t)).join(";"));
    let (job, large) = (Job::new(), db.sql(&format!("SELECT {LARGE}")));
    each(&format!("INSERT INTO # VALUES (1, 2, 0, {LARGE})"));
    assert_eq!(
        fields(&job.run_to_end(&db).await, &["/key", "/after/large"]),
        json!([[{"id": 1}, large], [{"id": 1}, large], [{"code": 2}, large]])
    );
    each("UPDATE # SET n = 1");
    assert_eq!(
        fields(&job.run_to_end(&db).await, &["/key", "/before/n", "/after/large"]),
        json!([
            [{"id": 1}, null, "__debezium_unavailable_value"],
            [{"id": 1}, 0, large],
            [{"code": 2}, null, "__debezium_unavailable_value"],
        ])
    );
}

#[tokio::test]
async fn column_lists_and_row_filters_hold_in_the_snapshot_too() {
    let db =
        Db::new("CREATE TABLE t (id int PRIMARY KEY, secret text, n int); CREATE TABLE other ()");
    db.sql("ALTER PUBLICATION @ SET TABLE t (id, n) WHERE (id % 2 = 0 OR id < 0)");
    let job = Job::new();
    for first in [1, 3] {
        db.sql(&format!(
            "INSERT INTO t SELECT generate_series({first}, {first} + 1), 'hidden', 0;
             INSERT INTO other DEFAULT VALUES"
        ));
        let events = job.run_to_end(&db).await;
        assert_eq!(fields(&events, &["/after"]), json!([[{"id": first + 1, "n": 0}]]));
    }
}

#[tokio::test]
async fn partitions_and_heirs_are_read_once_under_the_name_that_is_published() {
    for (via_root, names) in [(false, ["low", "high", "heir"]), (true, ["parts", "parts", "heir"])]
    {
        let db = Db::new(
            "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
             CREATE TABLE high PARTITION OF parts DEFAULT;
             CREATE TABLE base (id int); CREATE TABLE heir () INHERITS (base)",
        );
        db.sql(&format!(
            "ALTER PUBLICATION @ SET TABLE parts, base;
             ALTER PUBLICATION @ SET (publish_via_partition_root = {via_root})"
        ));
        let job = Job::new();
        for n in [1, 2] {
            db.sql(&format!(
                "INSERT INTO parts VALUES ({n}), (1{n}); INSERT INTO heir VALUES (2{n})"
            ));
            assert_eq!(
                fields(&job.run_to_end(&db).await, &["/source/table", "/after/id"]),
                json!([[names[0], n], [names[1], 10 + n], [names[2], 20 + n]])
            );
        }
    }
}

#[tokio::test]
async fn new_columns_and_tables_appear_while_it_follows() {
    let (mut db, job) = (Db::new(ITEMS), Job::new());
    db.add(1);
    let mut consumer = job.following(&db).start().await.unwrap();
    assert_eq!(ops(&take(&mut consumer, 1).await), "r");
    db.add(1);
    assert_eq!(ops(&take(&mut consumer, 1).await), "c");
    db.sql(
        "ALTER TABLE items DROP note, ADD n int; INSERT INTO items VALUES (3, 4);
         CREATE TABLE late (id int PRIMARY KEY, n int); ALTER TABLE late REPLICA IDENTITY FULL;
         INSERT INTO late VALUES (5, 6)",
    );
    assert_eq!(
        fields(&take(&mut consumer, 2).await, &["/key", "/after"]),
        json!([[{"id": 3}, {"id": 3, "n": 4}], [{"id": 5}, {"id": 5, "n": 6}]])
    );
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_table_that_logs_whole_rows_has_the_key_that_is_unique_now() {
    let (db, job) =
        (Db::new(&format!("{ITEMS}; ALTER TABLE items REPLICA IDENTITY FULL")), Job::new());
    job.run_to_end(&db).await;
    let mut consumer = job.following(&db).start().await.unwrap();
    for (id, key, expected) in [
        (1, "(id)", json!({"id": 1})),
        (2, "(id, note)", json!({"id": 2, "note": "a"})),
        (3, "(id) DEFERRABLE", Value::Null),
    ] {
        db.sql(&format!("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY {key}"));
        db.sql(&format!("INSERT INTO items VALUES ({id}, 'a')"));
        assert_eq!(take(&mut consumer, 1).await[0]["key"], expected);
    }
    db.sql("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id)");
    db.sql("INSERT INTO items VALUES (4, 'a')");
    take(&mut consumer, 1).await;
    db.sql("ALTER TABLE items ADD other int; INSERT INTO items VALUES (5, 'a'); DROP TABLE items");
    assert_eq!(take(&mut consumer, 1).await[0]["key"], json!({"id": 5}));
    consumer.close().await.unwrap();
}
