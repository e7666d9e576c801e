//! What a restore does to a store that already holds something.

use leftoff_store::dump::{DumpOptions, Format, ReadOptions, RestoreOptions, SourcePlan};
use leftoff_store::{
    Admin, Change, Checkpoint, Commit, ErrorKind, Inherit, Position, Reset, Status, Store,
};

use crate::dump::{dump, restore, text};
use crate::support::{Scratch, at};

fn offsets() -> RestoreOptions {
    RestoreOptions::new().source("s".to_owned())
}

fn counts(plans: &[SourcePlan]) -> [u64; 4] {
    let [plan] = plans else { panic!("{plans:?}") };
    [plan.added(), plan.changed(), plan.removed(), plan.state_changes()]
}

#[test]
fn a_restore_merges_and_fences_only_the_splits_that_it_changes() {
    let scratch = Scratch::new();
    scratch.commit("moved", "10");
    scratch.commit("same", "5");
    let backup = dump(&scratch);
    scratch.commit("moved", "20");
    scratch.commit("later", "1");
    let [moved, same] = ["moved", "same"].map(|split| scratch.source.acquire(split).unwrap());
    let stale = scratch.store.plan(Change::reset("s", Reset::new("").set("moved", at("0"))));

    let (admin, before) = (Admin::new(&scratch.dir), dump(&scratch));
    let file = RestoreOptions::new().read(backup.as_bytes()).unwrap();
    let plan = admin.plan_restore(&file).unwrap();
    assert_eq!((counts(&plan), plan[0].history_id()), ([0, 1, 0, 0], None));
    assert_eq!(dump(&scratch), before);

    let done = admin.restore(&file).unwrap();
    assert_eq!(done[0].first_changes()[0].distance(), Some(-10));
    scratch.expect("moved", Status::Active, Some("10"));
    scratch.expect("later", Status::Active, Some("1"));
    assert_eq!([scratch.split("moved").resets(), scratch.split("same").resets()], [1, 0]);
    assert_eq!(moved.commit(at("21")).unwrap_err().kind(), ErrorKind::Fenced);
    same.commit(at("6")).unwrap();
    assert_eq!(scratch.store.apply(&stale.unwrap()).unwrap_err().kind(), ErrorKind::StalePlan);
}

#[test]
fn state_goes_back_with_the_offsets_and_undo_brings_both_forward() {
    let scratch = Scratch::new();
    scratch.commit("idle", "5");
    scratch.source.commit(Commit::new().put("rows", "5").put("gone", "x")).unwrap();
    let backup = dump(&scratch);
    scratch.commit("later", "1");
    scratch.source.commit(Commit::new().put("rows", "6").put("new", "y").remove("gone")).unwrap();
    let (idle, newer) = (scratch.source.acquire("idle").unwrap(), scratch.source.scan("").unwrap());

    let done = restore(&scratch, &backup, RestoreOptions::new().replace(true)).unwrap();
    assert_eq!(counts(&done), [0, 1, 1, 3]);
    let older = [("gone", "x"), ("rows", "5")].map(|(key, value)| (key.into(), value.into()));
    assert_eq!(scratch.source.scan("").unwrap(), older);
    assert_eq!(scratch.source.find("later").unwrap(), None);
    // Its holder would commit what it had counted over the state that was restored.
    assert_eq!(idle.commit(at("6")).unwrap_err().kind(), ErrorKind::Fenced);

    scratch.store.change(Change::undo(done[0].history_id().unwrap())).unwrap();
    assert_eq!(scratch.source.scan("").unwrap(), newer);
    scratch.expect("later", Status::Active, Some("1"));
}

#[test]
fn a_position_with_no_identity_keeps_the_stored_one() {
    let scratch = Scratch::new();
    restore(&scratch, "t,0,3", offsets()).unwrap();
    let bare = dump(&scratch);
    let read = Checkpoint::new(at("9")).with_identity("old log").with_detail("epoch");
    for (file, replace) in [("t,0,3", false), ("t,0,3", true), (&*bare, false), (&*bare, true)] {
        scratch.source.acquire("t:0").unwrap().commit(read.clone()).unwrap();
        restore(&scratch, file, offsets().replace(replace)).unwrap();
        let found = scratch.split("t:0").checkpoint().unwrap().clone();
        assert_eq!(found.with_resets(0), read.moved_to(at("3")));
    }
}

#[test]
fn a_dump_from_before_a_split_makes_unread_children_wait_and_names_the_others() {
    let scratch = Scratch::new();
    scratch.commit("T", "40");
    let backup = dump(&scratch);
    scratch.source.split("T", ["read", "unread"], Inherit::Continue).unwrap();
    scratch.source.delete("T").unwrap();
    scratch.commit("read", "50");

    let done = restore(&scratch, &backup, RestoreOptions::new()).unwrap();
    scratch.expect("T", Status::Active, Some("40"));
    scratch.expect("unread", Status::Waiting, None);
    scratch.expect("read", Status::Active, Some("50"));
    assert_eq!(done[0].already_read(), ["read"]);
}

#[test]
fn other_parents_refuse_the_whole_restore_unless_it_replaces() {
    let [scratch, other] = ["A", "B"].map(|parent| {
        let scratch = Scratch::new();
        scratch.commit(parent, "1");
        scratch.commit("0", if parent == "A" { "1" } else { "2" });
        scratch.source.commit(Commit::new().put("k", parent)).unwrap();
        scratch.source.split(parent, ["C"], Inherit::Continue).unwrap();
        scratch
    });
    let file = dump(&other);
    scratch.refused(ErrorKind::OtherParents, || restore(&scratch, &file, RestoreOptions::new()));
    restore(&scratch, &file, RestoreOptions::new().replace(true)).unwrap();
    assert_eq!(scratch.source.children("B").unwrap(), ["C"]);
    assert_eq!(Admin::new(&scratch.dir).verify().unwrap().problems(), [""; 0]);
}

#[test]
fn a_kcl_table_brings_its_lineage_and_a_second_restore_changes_nothing() {
    let table = r#"[
        {"leaseKey":"done","checkpoint":"SHARD_END","parentShardId":["dropped"]},
        {"leaseKey":"open","checkpoint":"4968","parentShardId":["done"]},
        {"leaseKey":"timed","checkpoint":"AT_TIMESTAMP"},
        {"leaseKey":"next","checkpoint":"TRIM_HORIZON","parentShardId":["open","timed"]},
        {"leaseKey":"tip","checkpoint":"LATEST"}]"#;
    let scratch = Scratch::new();
    restore(&scratch, table, offsets()).unwrap();
    scratch.expect("dropped", Status::Finished, None);
    scratch.expect("done", Status::Finished, None);
    scratch.expect("open", Status::Active, Some("after:4968.0"));
    scratch.expect("timed", Status::Active, None);
    scratch.expect("next", Status::Waiting, Some("beginning"));
    assert_eq!(scratch.split("next").inherit(), Inherit::Fresh);
    assert!(matches!(scratch.split("tip").position(), Some(Position::Time(_))));
    let again = table.replace("LATEST", "AT_TIMESTAMP");
    assert_eq!(counts(&restore(&scratch, &again, offsets()).unwrap()), [0; 4]);
}

#[test]
fn a_restore_larger_than_any_message_reaches_a_running_store() {
    let (old, running) = (Scratch::new(), Scratch::new());
    let value = vec![b'x'; 3 << 20];
    (0..6).for_each(|key| old.source.commit(Commit::new().put([key], &value)).unwrap());
    let chain = (0..3000).fold(Commit::new().add("0", None), |commit, n| {
        commit.lineage([n.to_string()], [(n + 1).to_string()], Inherit::Continue)
    });
    old.source.commit(chain).unwrap();

    let file = RestoreOptions::new().read(dump(&old).as_bytes()).unwrap();
    let done = Admin::new(&running.dir).restore(&file).unwrap();
    assert_eq!((counts(&done), done[0].first_changes().len()), ([3001, 0, 0, 6], 1000));
    assert_eq!(running.source.splits().unwrap(), old.source.splits().unwrap());
    assert!(running.source.scan("").unwrap() == old.source.scan("").unwrap());
}

#[test]
fn a_password_in_a_url_reaches_neither_the_store_nor_the_error() {
    let (scratch, secret) = (Scratch::new(), "postgres://me:hunter2@host/db");
    scratch.source.commit(Commit::new().url("postgres://me@host/db")).unwrap();
    let before = dump(&scratch);
    let edited = before.replace("postgres://me@host/db", secret);

    let restored = restore(&scratch, &edited, RestoreOptions::new().edited(true)).unwrap_err();
    assert!(restored.to_string().starts_with("line 2: "), "{restored}");
    for error in [restored, scratch.source.commit(Commit::new().url(secret)).unwrap_err()] {
        let text = format!("{error:#} {error:?}");
        assert!(text.contains("holds a password") && !text.contains("hunter2"), "{text}");
    }
    assert_eq!(dump(&scratch), before);
}

#[test]
fn a_plan_makes_no_store_and_a_restore_makes_one() {
    let dir = tempfile::tempdir().unwrap();
    let (path, file) = (dir.path().join("new"), offsets().read(&b"t,0,3"[..]).unwrap());
    assert_eq!(counts(&Admin::new(&path).plan_restore(&file).unwrap()), [1, 0, 0, 0]);
    assert!(!path.exists());
    Admin::new(&path).restore(&file).unwrap();
    let snapshot = Store::open(&path).unwrap().snapshot().unwrap();
    assert_eq!(snapshot.split("s", "t:0").unwrap().position(), Some(&at("3")));
}

#[test]
fn nothing_moves_the_count_of_a_source_that_cannot_seek() {
    let scratch = Scratch::new();
    scratch.source.commit(Commit::new().seekable(false)).unwrap();
    scratch.commit("queue", "10");
    let backup = dump(&scratch);
    let lease = scratch.source.acquire("queue").unwrap();
    scratch.source.commit(Commit::new().skip(&lease, at("11").into(), "poison")).unwrap();
    drop(lease);
    let scratch = scratch.crash();
    let skip = scratch.store.snapshot().unwrap().history().next().unwrap().unwrap().id();
    let file = RestoreOptions::new().read(backup.as_bytes()).unwrap();

    let (store, kind) = (&scratch.store, ErrorKind::Unsupported);
    scratch.refused(kind, || store.plan(Change::reset("s", Reset::new("").set("queue", at("0")))));
    scratch.refused(kind, || store.change(Change::undo(skip)));
    scratch.refused(kind, || store.restore(&file));

    let deleted = store.change(Change::delete_all("s")).unwrap().history_id().unwrap();
    store.change(Change::undo(deleted)).unwrap();
    scratch.expect("queue", Status::Active, Some("11"));

    let new = Scratch::new();
    Admin::new(&new.dir).restore(&file).unwrap();
    assert!(!new.source.info().unwrap().unwrap().is_seekable());
}

#[test]
fn a_kcl_table_with_other_parents_is_refused_unless_it_replaces() {
    let table = |parent| {
        format!(r#"[{{"leaseKey":"child","checkpoint":"49","parentShardId":["{parent}"]}}]"#)
    };
    let scratch = Scratch::new();
    restore(&scratch, &table("A"), offsets()).unwrap();
    scratch.refused(ErrorKind::OtherParents, || restore(&scratch, &table("B"), offsets()));
    restore(&scratch, &table("B"), offsets().replace(true)).unwrap();
    assert_eq!(scratch.source.children("B").unwrap(), ["child"]);
}

#[test]
fn offsets_are_read_as_the_options_say_and_several_topics_go_out_again_for_spark() {
    let scratch = Scratch::new();
    let options = offsets().file(ReadOptions::new().last_read(true));
    restore(&scratch, "a,0,1\na,1,2\nb,0,3\n", options).unwrap();
    let spark = DumpOptions::new().format(Format::Spark);
    let written = text(&scratch.store.snapshot().unwrap(), &spark).unwrap();
    assert_eq!(written.trim_end(), r#"{"a":{"0":2,"1":3},"b":{"0":4}}"#);
}
