//! Telling files apart, and resuming each at its own next line.

use std::fs;
use std::os::unix::fs::symlink;

use leftoff::source::{Known, Target};
use leftoff::{Checkpoint, Commit, ErrorKind, Position, Reset, Source, Start};

use super::folder::{Folder, NAME, NOTHING, try_run};
use super::{gzip, numbered, text};

#[tokio::test]
async fn start_at_n_survives_a_restart_and_reading_n_resumes_at_the_first_byte_of_the_next_line() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "zero\none\r\ntwo\n");
    let start = Start::at([(folder.path("app.log").to_str().unwrap(), Position::Offset(5))]);
    let consumer = folder.bounded(folder.files()).start_at(start).start().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(folder.splits(), ["app.log active 5"]);
    assert_eq!(folder.read_some(1).await, ["one"]);
    assert_eq!(folder.splits(), ["app.log active 10"]);
    assert_eq!(folder.read().await, ["two"]);
}

#[tokio::test]
async fn latest_is_after_the_last_whole_line() {
    let folder = Folder::new("*");
    folder.write("a.log", format!("old\n{}", "x".repeat(300_000)));
    folder.write("b.gz", gzip("old\nold"));
    folder.write("c.log", "hal");
    let (seen, result) = try_run(folder.bounded(folder.files()).start_at(Start::Latest)).await;
    result.unwrap();
    assert_eq!(seen.lines, NOTHING);
    assert_eq!(folder.splits(), ["a.log active 4", "b.gz active 7", "c.log active 0"]);
    folder.append("c.log", "f\n");
    assert_eq!(folder.read().await, ["half"]);
}

#[tokio::test]
async fn copy_of_the_folder_with_new_inodes_keeps_every_split() {
    let mut folder = Folder::new("**/*.log");
    let long = text(&numbered("long", 0..1000));
    let files = [("a.log", "id\n"), ("b.log", "id\n"), ("sub/c.log", &long), ("a.log.1", "old\n")];
    files.iter().for_each(|(name, lines)| folder.write(name, lines));
    assert_eq!(folder.read().await.len(), 1002);
    folder.root = folder.root.with_file_name("disk2").join("logs");
    files.iter().for_each(|(name, lines)| folder.write(name, format!("{lines}{name}\n")));
    assert_eq!(folder.read().await, ["a.log", "b.log", "sub/c.log"]);
    assert_eq!(folder.read().await, NOTHING);
    assert_eq!(folder.splits().len(), 3);
}

#[tokio::test]
async fn files_with_the_same_short_or_repetitive_bytes_are_each_read() {
    for head in ["the same line\n".repeat(500), "id\n".into()] {
        let folder = Folder::new("*.csv");
        let names = ["a.csv", "b.csv", "c.csv"];
        names[..2].iter().for_each(|name| folder.write(name, &head));
        assert_eq!(text(&folder.read().await), head.repeat(2));
        folder.write("c.csv", &head);
        assert_eq!(text(&folder.read().await), head);
        names.iter().for_each(|name| folder.append(name, format!("{name}\n")));
        assert_eq!(folder.read().await, names);
    }
}

#[tokio::test]
async fn copy_of_a_long_file_is_not_read_until_it_differs() {
    let (folder, lines) = (Folder::new("*.csv"), numbered("a", 0..500));
    folder.write("a.csv", text(&lines));
    assert_eq!(folder.read().await, lines);
    folder.write("whole.csv", text(&lines));
    folder.write("part.csv", text(&lines[..400]));
    assert_eq!(folder.read().await, NOTHING);
    folder.append("part.csv", "its own\n");
    assert_eq!(folder.read().await, [&lines[..400], &["its own".into()]].concat());
    assert_eq!(folder.read().await, NOTHING);
}

#[tokio::test]
async fn successor_that_starts_as_its_predecessor_did_is_read_from_0() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "id\n");
    folder.read().await;
    folder.rename("app.log", "app.log.1");
    folder.write("app.log", "id\n1\n");
    assert_eq!(folder.read().await, ["id", "1"]);
}

#[tokio::test]
async fn new_file_is_not_taken_for_a_deleted_one_whose_inode_it_may_have() {
    let folder = Folder::new("*.csv");
    for (name, lines) in [("a.csv", "id\n"), ("b.csv", "id\n1\n"), ("b.csv", "id\n2\n3\n")] {
        folder.write(name, lines);
        assert_eq!(text(&folder.read().await), lines);
        folder.remove(name);
    }
}

#[tokio::test]
async fn file_matched_by_several_links_is_read_once() {
    let folder = Folder::new("*");
    folder.write("b.log", "1\n");
    symlink("b.log", folder.path("a.log")).unwrap();
    fs::hard_link(folder.path("b.log"), folder.path("c.log")).unwrap();
    assert_eq!(folder.read().await, ["1"]);
    folder.remove("a.log");
    folder.remove("b.log");
    folder.append("c.log", "2\n");
    assert_eq!(folder.read().await, ["2"]);
}

#[tokio::test]
async fn target_of_a_link_is_finished_after_the_link_has_moved_on() {
    let folder = Folder::new("current");
    folder.write("../pods/one", "a1\n");
    symlink("../pods/one", folder.path("current")).unwrap();
    folder.read().await;
    folder.append("current", "a2\n");
    folder.write("../pods/two", "b1\n");
    folder.remove("current");
    symlink("../pods/two", folder.path("current")).unwrap();
    assert_eq!(folder.read().await, ["a2", "b1"]);
}

#[tokio::test]
async fn split_that_an_operator_deleted_is_not_taken_for_a_new_file() {
    let folder = Folder::new("*.log");
    folder.write("a.log", "a1\n");
    folder.read().await;
    let id = folder.path("a.log").display().to_string();
    folder.store.source(NAME).unwrap().commit(Commit::new().delete([id], "noise")).unwrap();
    folder.append("a.log", "a2\n");
    assert_eq!(folder.read().await, NOTHING);
}

#[tokio::test]
async fn bare_offset_is_read_from_and_one_past_the_end_needs_a_decision() {
    let folder = Folder::new("a.log");
    folder.write("a.log", "a1\na2\n");
    let (id, source) = (folder.path("a.log").display().to_string(), folder.store.source(NAME));
    let reset = |to| source.as_ref().unwrap().reset(Reset::new("test").set(&id, to)).unwrap();
    // The first names a split that the store has never seen.
    for _ in 0..2 {
        reset(Position::Offset(3));
        assert_eq!(folder.read().await, ["a2"]);
    }
    for offset in [7, 5000, u64::MAX] {
        reset(Position::Offset(offset));
        let error = try_run(folder.bounded(folder.files())).await.1.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BeyondEnd, "{error:?}");
        assert_eq!(error.end(), Some(&Position::Offset(6)));
    }
}

#[tokio::test]
async fn checkpoint_of_another_kind_of_source_is_refused() {
    let folder = Folder::new("a.log");
    folder.write("a.log", "a1\n");
    let foreign = Checkpoint::new(Position::Offset(1)).with_identity("a topic's id");
    folder.store.source(NAME).unwrap().commit(Commit::new().add("t:0", Some(foreign))).unwrap();
    let error = try_run(folder.bounded(folder.files())).await.1.unwrap_err();
    assert!(error.to_string().contains("not that of a file"), "{error:?}");
}

#[tokio::test]
async fn another_process_locates_the_end_of_a_file_that_was_rotated() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "a1\n");
    folder.read().await;
    folder.append("app.log", "a2\n");
    folder.rename("app.log", "app.log.1");
    folder.write("app.log", "");
    let known = Known::from_iter(folder.store.source(NAME).unwrap().splits().unwrap());
    let (files, ids) = (folder.files(), [known.iter().next().unwrap().id().clone()]);
    assert_eq!(files.list(&known).await.unwrap().len(), 2);
    let end = files.locate(&ids, Target::Latest).await.unwrap().remove(0).unwrap();
    assert_eq!(end.position(), &Position::Offset(6));
}
