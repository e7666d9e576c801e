//! Files that are renamed, copied, emptied and deleted.

use std::io::Write;
use std::time::Duration;

use leftoff::{Consumer, ErrorKind, OnExpired};
use leftoff_tests::eventually;

use super::folder::{Folder, NAME, NOTHING, take, try_run, until};
use super::{gzip, numbered, text};

/// One that the rotated names match, and one that they don't.
const GLOBS: [&str; 2] = ["app.log*", "app.log"];

#[tokio::test]
async fn file_rotated_by_rename_while_down_resumes_and_the_new_one_starts_at_0() {
    for glob in GLOBS {
        let folder = Folder::new(glob);
        folder.write("app.log", "a1\na2\n");
        assert_eq!(folder.read().await, ["a1", "a2"]);
        folder.append("app.log", "a3\n");
        folder.rename("app.log", "app.log.1");
        folder.write("app.log", "b1\nb2\nb3\nb4\n");
        assert_eq!(folder.read().await, ["a3", "b1", "b2", "b3", "b4"], "{glob}");
        assert_eq!(folder.splits(), ["app.log active 9", "app.log#2 active 12"]);
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn file_renamed_to_any_name_in_its_folder_is_finished() {
    let folder = Folder::new("*.log");
    folder.write("app.log", "a1\n");
    folder.read().await;
    folder.append("app.log", "a2\n");
    folder.rename("app.log", "yesterday.txt");
    assert_eq!(folder.read().await, ["a2"]);
    folder.append("yesterday.txt", "a3\n");
    assert_eq!(folder.read().await, ["a3"]);
}

#[tokio::test]
async fn rotation_while_running_loses_no_line_of_a_writer_that_is_late() {
    for glob in GLOBS {
        let folder = Folder::new(glob);
        let mut writer = std::fs::File::create(folder.path("app.log")).unwrap();
        writer.write_all(b"a1\n").unwrap();
        let mut consumer = folder.follow(folder.files()).await;
        assert_eq!(take(&mut consumer, 1).await, ["a1"]);
        writer.write_all(b"a2\n").unwrap();
        folder.rename("app.log", "app.log.1");
        folder.write("app.log", "b1\n");
        assert_eq!(take(&mut consumer, 2).await, ["a2", "b1"]);
        writer.write_all(b"a3\n").unwrap();
        assert_eq!(take(&mut consumer, 1).await, ["a3"]);
        consumer.close().await.unwrap();
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn half_line_of_a_file_just_rotated_waits_for_its_writer_and_so_does_the_successor() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "a1\n");
    folder.read().await;
    folder.append("app.log", "a2\nhal");
    folder.rename("app.log", "app.log.1");
    folder.write("app.log", "b1\n");
    let mut consumer = folder.follow(folder.files().rotation_wait(Duration::from_secs(600))).await;
    assert_eq!(take(&mut consumer, 1).await, ["a2"]);
    folder.append("app.log.1", "f\n");
    assert_eq!(take(&mut consumer, 2).await, ["half", "b1"]);
}

/// Starts on a rotated file that ends in a half line, which is finished while the output is stalled.
/// Returns what comes after the whole lines that it had, up to the successor's line.
async fn finish_half_line_in_mid_round(folder: &Folder, is_bounded: bool) -> Vec<String> {
    let backlog = numbered("a", 0..100_000);
    folder.write("app.log.1", text(&backlog) + "hal");
    folder.write("app.log", "b1\n");
    let files = folder.files().rotation_wait(Duration::from_secs(600));
    let builder = Consumer::builder(&folder.store, NAME, files).max_records_in_flight(1);
    let mut consumer = builder.stop_at_end(is_bounded).start().await.unwrap();
    let first = consumer.next().await.unwrap().unwrap();
    let (handle, size) = (consumer.handle(), (text(&backlog) + "half\nb1\n").len() as u64);
    folder.append("app.log.1", "f\n");
    eventually("a look has seen it finished", async || handle.offsets_known() == size).await;
    let left = backlog.len() - first.len();
    first.ack();
    let mut seen =
        until(&mut consumer, |seen| seen.lines.last().is_some_and(|it| it == "b1")).await;
    consumer.close().await.unwrap();
    seen.lines.split_off(left)
}

#[tokio::test]
async fn half_line_that_is_finished_behind_a_stalled_output_still_comes_before_the_successor() {
    let folder = Folder::new("app.log*");
    assert_eq!(finish_half_line_in_mid_round(&folder, false).await, ["half", "b1"]);
}

#[tokio::test]
async fn half_line_that_is_finished_during_a_bounded_run_is_left_to_the_next() {
    let folder = Folder::new("app.log*");
    assert_eq!(finish_half_line_in_mid_round(&folder, true).await, ["b1"]);
    assert_eq!(folder.read().await, ["half"]);
}

#[tokio::test]
async fn file_that_was_rotated_away_gives_its_last_line() {
    for glob in GLOBS {
        let folder = Folder::new(glob);
        folder.write("app.log", "a1\nlast");
        assert_eq!(folder.read().await, ["a1"]);
        folder.rename("app.log", "app.log.1");
        folder.write("app.log", "b1\n");
        assert_eq!(folder.read().await, ["last", "b1"], "{glob}");
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn generations_that_came_and_went_between_runs_are_read_oldest_first() {
    for glob in GLOBS {
        let folder = Folder::new(glob);
        folder.write("app.log", "a1\n");
        folder.read().await;
        folder.append("app.log", "a2\n");
        for (rotations, line) in [(0, "b1\n"), (1, "c1\n"), (2, "d1\n")] {
            for number in (1..=rotations).rev() {
                folder.rename(&format!("app.log.{number}"), &format!("app.log.{}", number + 1));
            }
            folder.rename("app.log", "app.log.1");
            folder.write("app.log", line);
        }
        assert_eq!(folder.read().await, ["a2", "b1", "c1", "d1"], "{glob}");
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn rotated_files_from_before_the_first_start_are_read_only_if_they_match() {
    for (glob, expected) in GLOBS.into_iter().zip([&["z", "y", "a"][..], &["a"]]) {
        let folder = Folder::new(glob);
        folder.write("app.log.10.gz", gzip("z\n"));
        folder.write("app.log.9", "y\n");
        folder.write("app.log", "a\n");
        assert_eq!(folder.read().await, expected);
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn file_that_was_empty_at_the_last_run_is_followed_through_rotation() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "");
    assert_eq!(folder.read().await, NOTHING);
    folder.append("app.log", "a1\n");
    folder.rename("app.log", "app.log.1");
    folder.gzip("app.log.1");
    folder.write("app.log", "b1\n");
    assert_eq!(folder.read().await, ["a1", "b1"]);
}

#[tokio::test]
async fn file_emptied_in_place_and_regrown_past_the_old_offset_is_read_from_0_once() {
    // The same head, and then no more than a short first line in common.
    for head in [text(&numbered("head", 0..500)), "id\n".into()] {
        let folder = Folder::new("app.log");
        folder.write("app.log", format!("{head}a1\n"));
        folder.read().await;
        let regrown = format!("{head}b1\nb2\n");
        folder.write("app.log", &regrown);
        assert_eq!(text(&folder.read().await), regrown);
        assert_eq!(folder.read().await, NOTHING);
        let (old, new) = (head.len() + 3, head.len() + 6);
        let expected = [format!("app.log deleted {old}"), format!("app.log#2 active {new}")];
        assert_eq!(folder.splits(), expected);
    }
}

#[tokio::test]
async fn file_emptied_while_running_is_read_from_0_once() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "a1\n");
    let mut consumer = folder.follow(folder.files()).await;
    assert_eq!(take(&mut consumer, 1).await, ["a1"]);
    for lines in [numbered("longer", 0..3), numbered("shorter", 0..1)] {
        folder.write("app.log", text(&lines));
        assert_eq!(take(&mut consumer, lines.len()).await, lines);
    }
    consumer.close().await.unwrap();
    assert_eq!(folder.read().await, NOTHING);
}

#[tokio::test]
async fn copytruncate_goes_on_in_the_copy() {
    for glob in GLOBS {
        let folder = Folder::new(glob);
        folder.write("app.log", "a1\n");
        folder.read().await;
        folder.append("app.log", "a2\n");
        folder.copy("app.log", "app.log.1");
        folder.write("app.log", "b1\nb2\nb3\n");
        assert_eq!(folder.read().await, ["a2", "b1", "b2", "b3"], "{glob}");
        assert_eq!(folder.splits(), ["app.log active 6", "app.log#2 active 9"]);
    }
}

#[tokio::test]
async fn generation_that_is_written_and_copied_between_two_looks_comes_before_the_next() {
    // The log is empty, or has no more than every generation starts with.
    for (glob, start) in [("*", ""), ("*.log", ""), ("*", "line "), ("*.log", "line ")] {
        let folder = Folder::new(glob);
        folder.write("app.log", start);
        let mut consumer = folder.follow(folder.files()).await;
        // Its notice shows that the reader has settled.
        folder.write("other.log", "half");
        until(&mut consumer, |seen| seen.has_notice(&["other.log"])).await;
        folder.write("app.log.1", format!("{start}a1\n"));
        folder.append("app.log", "b1\n");
        let lines = [format!("{start}a1"), format!("{start}b1")];
        assert_eq!(take(&mut consumer, 2).await, lines, "{glob}");
        consumer.close().await.unwrap();
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn copytruncate_under_a_writer_that_keeps_its_offset_loses_no_generation() {
    for glob in GLOBS {
        let (folder, lines) = (Folder::new(glob), numbered("a", 0..20_000));
        let mut writer = std::fs::File::create(folder.path("app.log")).unwrap();
        writer.write_all(text(&lines).as_bytes()).unwrap();
        assert_eq!(folder.read().await, lines);
        for (copy, line) in [("app.log.3", "b\n"), ("app.log.2", "c\n"), ("app.log.1", "d\n")] {
            folder.copy("app.log", copy);
            writer.set_len(0).and(writer.write_all(line.as_bytes())).unwrap();
        }
        folder.gzip("app.log.2");
        let mut read = folder.read().await;
        read.sort();
        assert_eq!(read, ["b", "c", "d"], "{glob}");

        folder.copy("app.log", "app.log.0");
        assert_eq!(folder.read().await, NOTHING, "a copy whose original is not yet emptied");
    }
}

#[tokio::test]
async fn copy_that_stops_short_of_what_was_read_is_not_read_again() {
    for glob in GLOBS {
        let (folder, lines) = (Folder::new(glob), numbered("a", 0..2000));
        folder.write("app.log", text(&lines[..1000]));
        folder.read().await;
        folder.copy("app.log", "app.log.1");
        folder.append("app.log", text(&lines[1000..]));
        assert_eq!(folder.read().await, lines[1000..], "{glob}");
        folder.write("app.log", "b1\n");
        assert_eq!(folder.read().await, ["b1"]);
        folder.gzip("app.log.1");
        assert_eq!(folder.read().await, NOTHING);
    }
}

#[tokio::test]
async fn zeros_left_by_a_writer_that_kept_its_offset_through_a_truncation_are_no_line() {
    let folder = Folder::new("app.log");
    let mut writer = std::fs::File::create(folder.path("app.log")).unwrap();
    writer.write_all(text(&numbered("a", 0..20_000)).as_bytes()).unwrap();
    folder.read().await;
    folder.write("app.log", "");
    writer.write_all(b"b1\nb2\n").unwrap();
    assert_eq!(folder.run(folder.files().max_line_bytes(100)).await.lines, ["b1", "b2"]);
}

#[tokio::test]
async fn gzip_of_a_rotated_file_repeats_none_of_its_lines() {
    for (glob, total, read) in [("app.log*", 3, 3), ("app.log", 3, 1), ("app.log*", 40_000, 25_001)]
    {
        let (folder, lines) = (Folder::new(glob), numbered("a", 0..total));
        folder.write("app.log", text(&lines));
        assert_eq!(folder.read_some(read).await, lines[..read]);
        folder.rename("app.log", "app.log.1");
        folder.gzip("app.log.1");
        folder.write("app.log", "b1\n");
        assert_eq!(folder.read().await, [&lines[read..], &["b1".into()]].concat());
        folder.rename("app.log.1.gz", "app.log.2.gz");
        assert_eq!(folder.read().await, NOTHING);
        assert_eq!(folder.splits().len(), 2);
    }
}

#[tokio::test]
async fn gzip_that_is_being_made_beside_its_original_is_not_read() {
    let (folder, lines) = (Folder::new("app.log*"), numbered("a", 0..5000));
    let packed = gzip(text(&lines));
    folder.write("app.log.1", text(&lines));
    let mut seen = Vec::new();
    for bytes in [100, 0, 1, 12, packed.len() / 2, packed.len()] {
        folder.write("app.log.1.gz", &packed[..bytes]);
        seen.extend(folder.read().await);
    }
    folder.remove("app.log.1");
    seen.extend(folder.read().await);
    assert_eq!(seen, lines);
    assert_eq!(folder.splits().len(), 1);
}

#[tokio::test]
async fn file_deleted_after_it_was_read_quietly_becomes_a_tombstone() {
    let folder = Folder::new("*.log");
    folder.write("a.log", "a1\n");
    folder.write("b.log", "b1\n");
    folder.read().await;
    folder.remove("a.log");
    let seen = folder.run(folder.files()).await;
    assert!(seen.lines.is_empty() && seen.notices.is_empty(), "{seen:?}");
    assert_eq!(folder.splits(), ["a.log deleted 3", "b.log active 3"]);
}

#[tokio::test]
async fn file_deleted_unread_is_an_expiry_and_auto_reset_goes_on() {
    let folder = Folder::new("*.log");
    folder.write("a.log", "a1\na2\n");
    folder.read_some(1).await;
    folder.remove("a.log");
    folder.write("b.log", "b1\n");
    let (mut seen, result) = try_run(folder.bounded(folder.files())).await;
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Expired, "{error:?}");
    assert!(error.split().unwrap().ends_with("a.log"));
    let (more, result) =
        try_run(folder.bounded(folder.files()).on_expired(OnExpired::Earliest)).await;
    result.unwrap();
    seen.lines.extend(more.lines);
    assert_eq!(seen.lines, ["b1"]);
    assert_eq!(folder.splits(), ["a.log deleted 3", "b.log active 3"]);
}

#[tokio::test]
async fn file_deleted_while_it_is_open_is_read_to_its_end() {
    let folder = Folder::new("*.log");
    let mut writer = std::fs::File::create(folder.path("a.log")).unwrap();
    writer.write_all(b"a1\nhal").unwrap();
    let mut consumer = folder.follow(folder.files().rotation_wait(Duration::from_secs(2))).await;
    until(&mut consumer, |seen| seen.has_notice(&["no newline"])).await;
    folder.remove("a.log");
    writer.write_all(b"f\nlast").unwrap();
    assert_eq!(take(&mut consumer, 2).await, ["half", "last"]);
}

#[tokio::test]
async fn file_that_was_away_for_a_run_goes_on_where_it_stopped() {
    let folder = Folder::new("*.log");
    folder.write("a.log", "a1\n");
    folder.write("b.log", "");
    folder.read().await;
    folder.rename("a.log", "../a.log");
    assert_eq!(folder.read().await, NOTHING);
    folder.rename("../a.log", "a.log");
    folder.append("a.log", "a2\n");
    assert_eq!(folder.read().await, ["a2"]);
    assert_eq!(folder.read().await, NOTHING);
    assert_eq!(folder.splits(), ["a.log deleted 3", "a.log#2 active 6", "b.log active 0"]);
}
