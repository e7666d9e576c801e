//! Servers that go back to an earlier state, or hand over to another.

use leftoff_tests::{Signal, wait_until};

use super::rig::{Db, ITEMS, PrivateServer, behind, ingest, ingested};

#[test]
fn a_server_that_is_put_back_and_has_passed_the_checkpoint_again_has_diverged() {
    // The last that was read is a transaction, or else the checkpoint has moved on with none.
    for (is_new_timeline, rows_read, cause) in [
        (false, 1, "other transactions"),
        (false, 0, "other transactions"),
        (true, 1, "left timeline 1"),
    ] {
        let mut server = PrivateServer::new(&[]);
        let (mut db, tool) = behind(Db::at(server.port(), ITEMS));
        assert_eq!(ingested(&tool, &db, &[]), "c");
        server.back_up();
        db.sql("CREATE TABLE public.other AS SELECT generate_series(1, 2000)");
        db.add(rows_read);
        assert_eq!(ingested(&tool, &db, &[]).len(), rows_read);

        server.restore(is_new_timeline);
        for rows in [1, 3000, 6000] {
            db.add(rows);
        }
        // Finding it must not move the slot, which would hide it from the next run.
        for _ in 0..2 {
            let output = ingest(&tool, &db, &["--on-expired", "earliest"]);
            assert_eq!(output.expect_code(3).expect_stderr(cause).stdout, "");
        }
        tool.ok(["reset", "job", "--all-splits", "--to-earliest", "--execute"]);
        assert_eq!(ingested(&tool, &db, &[]).len(), 9003);
    }
}

#[test]
fn a_server_that_is_put_back_to_before_a_reset_is_a_possible_gap() {
    for target in ["--to-earliest", "--to-latest"] {
        let mut server = PrivateServer::new(&[]);
        let (mut db, tool) = behind(Db::at(server.port(), ITEMS));
        server.back_up();
        db.add(500);
        tool.ok(["reset", "job", "--all-splits", target, "--execute"]);
        ingested(&tool, &db, &[]);
        server.restore(false);
        db.add(1);
        db.sql("CREATE TABLE public.other AS SELECT generate_series(1, 50000)");
        ingest(&tool, &db, &[]).expect_code(0).expect_stderr("put back to an earlier state");
    }
}

#[test]
fn a_slot_that_is_only_behind_and_a_timeline_that_forks_later_repeat_and_lose_nothing() {
    let mut server = PrivateServer::new(&[]);
    let (mut db, tool) = behind(Db::at(server.port(), ITEMS));
    db.sql("SELECT pg_copy_logical_replication_slot('@', 'early')");
    assert_eq!(ingested(&tool, &db, &[]), "c");
    db.add(2);
    db.drop_slot();
    db.sql("SELECT pg_copy_logical_replication_slot('early', '@')");
    assert_eq!(ingested(&tool, &db, &[]), "cc");
    db.add(1);
    server.back_up();
    server.restore(true);
    db.add(2);
    assert_eq!(ingested(&tool, &db, &[]), "ccc");
}

#[test]
fn a_checkpoint_that_has_no_proof_and_no_roster_goes_on() {
    use leftoff::{Checkpoint, Commit, Store};
    let (mut db, tool) = behind(Db::new(ITEMS));
    // As format 1's release stored it: a position, and the ids of the system and the database.
    let source = Store::open(tool.store()).unwrap().source("job").unwrap();
    let stored = source.splits().unwrap().remove(0).checkpoint().unwrap().clone();
    let ids = stored.identity().split(|byte| *byte == b'\n').next().unwrap();
    let bare = Checkpoint::new(stored.position().clone()).with_identity(ids);
    source.commit(Commit::new().resume(&*db.name, bare, "")).unwrap();
    drop(source);
    assert_eq!(ingested(&tool, &db, &[]), "c");
    db.add(2);
    assert_eq!(ingested(&tool, &db, &[]), "cc");
}

#[test]
fn leftoff_never_counts_as_a_synchronous_standby() {
    let server = PrivateServer::new(&[]);
    let (db, tool) = behind(Db::at(server.port(), ITEMS));
    let name_standbys = |names: &str| {
        db.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        db.sql("SELECT pg_reload_conf()");
        wait_until("it is set", || db.sql("SHOW synchronous_standby_names") == names);
    };
    name_standbys("FIRST 1 (one, two)");
    let mut running =
        tool.spawn(["ingest", &db.url(), "--name", "job", "--follow", "--out", "out"]);
    running.wait_until("it streams", |_| db.slot("active") == "t");
    name_standbys("*");
    running.wait().expect_code(2).expect_stderr("name the real standbys");
    name_standbys("ANY 1 (one, \"LeftOff\")");
    ingest(&tool, &db, &[]).expect_code(2).expect_stderr("name the real standbys");
}

#[test]
fn hosts_are_tried_in_order_and_a_standby_says_what_its_first_start_waits_for() {
    let primary = PrivateServer::new(&["bgwriter_delay=10000"]);
    let (mut db, tool) = (Db::at(primary.port(), ITEMS), crate::tool());
    db.add(1);
    let (mut standby, nobody) = (primary.standby(), leftoff_tests::server::Port::reserve());
    let hosts = format!("{},127.0.0.1:{},127.0.0.1", nobody.address(), standby.port());
    let url = db.url().replace("127.0.0.1", &hosts)
        + "&application_name=edge&connect_timeout=5&options=-c%20work_mem=5MB";
    let on_primary =
        tool.ok(["ingest", &format!("{url}&target_session_attrs=read-write"), "--name", "a"]);
    assert_eq!((on_primary.stdout.lines().count(), db.slot("1")), (1, "1".into()));

    // Older standbys can't decode at all.
    if db.version() >= 16 {
        // With its primary away, nothing makes the record that a new slot waits for.
        drop(primary);
        let mut running = tool.spawn(["ingest", &url, "--name", "b", "--start", "latest"]);
        running.wait_until("it explains", |it| it.stderr().contains("pg_log_standby_snapshot"));
    }
    standby.stop(Signal::QUIT);
}
