//! What a proxy or a managed service does to a connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use leftoff_tests::proxy::{self, Piece};

use super::logins::{IN_URL, db_for, tool};
use super::rig::{Db, ITEMS, Job, take};

fn through(db: &Db, url: &str, edit: impl Fn(Piece<'_>) + Send + Sync + 'static) -> String {
    let server = format!("127.0.0.1:{}", db.port);
    url.replace(&server, &format!("127.0.0.1:{}", proxy::start(&server, edit)))
}

#[test]
fn hidden_rows_are_an_error_though_a_proxy_drops_the_startup_parameters() {
    let (db, tool) = (db_for("@", "scram-sha-256"), tool());
    db.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY");
    let url = db.url_for(&format!("{}:{IN_URL}", db.name)) + "&sslmode=disable";
    let url = through(&db, &url, |Piece { bytes, is_request, is_first, .. }| {
        if is_request && is_first {
            let words = Vec::from_iter(bytes[8..].split_inclusive(|byte| *byte == 0));
            let is_kept = |pair: &&[&[u8]]| {
                [&b"user\0"[..], b"database\0", b"replication\0", b"\0"].contains(&pair[0])
            };
            let kept =
                Vec::from_iter(words.chunks(2).filter(is_kept).flat_map(|pair| pair.concat()));
            *bytes = [&(8 + kept.len() as u32).to_be_bytes(), &bytes[4..8], &kept].concat();
        }
    });
    tool.run(["ingest", &url, "--name", "job"]).expect_code(2).expect_stderr("row-level security");
    // The slot that this start has made is its own.
    db.sql("ALTER TABLE items DISABLE ROW LEVEL SECURITY");
    tool.ok(["ingest", &url, "--name", "job"]).expect_stderr("1 new records");
}

#[test]
fn a_refusal_after_a_login_has_worked_is_an_outage() {
    let (mut db, tool, refusals) = (Db::new(ITEMS), tool(), Arc::new(AtomicU32::new(1)));
    let left = refusals.clone();
    let url = through(&db, &(db.url() + "&sslmode=disable"), move |piece| {
        let counts = || left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        if piece.is_first && !piece.is_request && counts() {
            *piece.bytes = b"E\0\0\0\x16CXX000\0Mnot now.\0\0".into();
        }
    });
    tool.run(["ingest", &url, "--name", "job"]).expect_code(2).expect_stderr("not now");
    db.add(1);
    let mut running = tool.spawn(["ingest", &url, "--name", "job", "--follow"]);
    running.wait_until("it streams", |it| {
        it.stdout().lines().count() == 1 && db.slot("active") == "t"
    });
    refusals.store(2, SeqCst);
    db.sql(&format!("SELECT pg_terminate_backend({})", db.slot("active_pid")));
    db.add(1);
    running.wait_until("it goes on", |it| it.stdout().lines().count() == 2);
    assert_eq!(refusals.load(SeqCst), 0);
}

#[test]
fn a_password_crosses_in_clear_only_if_that_is_asked_for() {
    let (db, was_seen) = (db_for("clear", "md5"), Arc::new(AtomicBool::new(false)));
    let seen = was_seen.clone();
    let url = through(
        &db,
        &(db.url_for(&format!("clear:{IN_URL}")) + "&adopt_slot=true"),
        move |piece| {
            seen.fetch_or(piece.bytes.windows(7).any(|word| word == b"hunter2"), SeqCst);
        },
    );
    for (mode, code, is_clear) in
        [("", 0, false), ("require", 0, false), ("verify_full", 2, false), ("disable", 0, true)]
    {
        tool().env("PGSSLMODE", mode).run(["ingest", &url, "--name", "job"]).expect_code(code);
        assert_eq!(was_seen.load(SeqCst), is_clear, "{mode}");
    }
    // A server that takes this user only without TLS.
    let db = db_for("plain", "md5");
    tool().ok(["ingest", &db.url_for("plain"), "--name", "job"]);
}

#[tokio::test]
async fn a_snapshot_outlasts_the_server_s_timeouts() {
    let (db, job) = (db_for("@", "scram-sha-256"), Job::new());
    let names = ["statement", "idle_in_transaction_session", "transaction"];
    for name in &names[..2 + usize::from(db.version() >= 17)] {
        db.sql(&format!("ALTER ROLE @ SET {name}_timeout = '1s'"));
    }
    db.sql("INSERT INTO items SELECT generate_series(2, 20000), repeat('x', 4000)");
    let source = db.source().login(&db.name, super::logins::PASSWORD);
    let builder = leftoff::Consumer::builder(&job.store, "job", source).max_records_in_flight(1);
    let mut consumer = builder.stop_at_end(true).start().await.unwrap();
    let held = consumer.next().await.unwrap().unwrap();
    let outlasted =
        "SELECT 1 FROM pg_stat_activity WHERE usename = '@' AND backend_xmin IS NOT NULL
        AND backend_start < now() - interval '3s' LIMIT 1";
    leftoff_tests::eventually("it has outlasted them", async || db.sql(outlasted) == "1").await;
    let count = held.len();
    held.ack();
    assert_eq!(count + take(&mut consumer, usize::MAX).await.len(), 20_000);
    consumer.close().await.unwrap();
}
