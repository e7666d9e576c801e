//! Files that are moved, packed, replaced and cut back, through `leftoff ingest`.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use leftoff_tests::{Tool, rng};

use super::rig::{
    PACKERS, append, assert_no_history, assert_out, assert_quiet, await_count, await_last_line,
    follow, ingest, length, lines, metric, packed, possible_gaps, remove, rename, rotate, rows,
};
use crate::tool;

const LOG: &str = "logs/app.log";

/// Ingests the lines up to 200 from [`LOG`], and then appends those up to 300.
fn tool_with_unread_lines() -> Tool {
    let tool = tool();
    tool.write(LOG, lines("app", 0..200));
    ingest(&tool, LOG);
    append(&tool, LOG, lines("app", 200..300));
    tool
}

#[test]
fn rest_of_a_file_moved_to_a_folder_below_comes_before_the_new_file() {
    let tool = tool_with_unread_lines();
    rename(&tool, LOG, "logs/old/app.log.1");
    tool.write(LOG, lines("app", 300..310));
    ingest(&tool, LOG);
    assert_out(&tool, &lines("app", 0..310));
    assert_no_history(&tool);
}

#[test]
fn late_line_of_a_file_moved_to_another_folder_while_following_arrives() {
    let tool = tool();
    tool.write(LOG, "first\n");
    let mut writer = File::options().append(true).open(tool.path(LOG)).unwrap();
    let mut run = follow(&tool, LOG);
    await_last_line(&tool, &mut run, "first\n");
    rename(&tool, LOG, "elsewhere/app.log");
    sleep(Duration::from_millis(1500));
    writer.write_all(b"late\n").unwrap();
    await_last_line(&tool, &mut run, "late\n");
    run.terminate().expect_code(0);
    assert_out(&tool, "first\nlate\n");
}

#[test]
fn rest_of_a_rotated_file_arrives_however_it_is_packed() {
    for (program, extension) in PACKERS {
        eprintln!("with {program}");
        let tool = tool_with_unread_lines();
        rename(&tool, LOG, "logs/app.log.1");
        let archive = packed(program, &tool.read("logs/app.log.1"));
        tool.write(&format!("logs/app.log.1.{extension}"), archive);
        remove(&tool, "logs/app.log.1");
        tool.write(LOG, lines("app", 300..310));
        for _ in 0..2 {
            ingest(&tool, LOG);
            assert_out(&tool, &lines("app", 0..310));
        }
        assert_no_history(&tool);
    }
}

#[test]
fn generations_rotated_to_unusual_names_while_stopped_are_read_or_are_a_possible_gap() {
    for endings in [["Mon", "Tue", "Wed"], ["oldest", "older", "old"]] {
        let tool = tool_with_unread_lines();
        for (ending, first) in endings.into_iter().zip([300, 500, 700]) {
            rename(&tool, LOG, &format!("{LOG}.{ending}"));
            tool.write(LOG, lines("app", first..first + 200));
        }
        ingest(&tool, LOG);
        let mut read = vec![lines("app", 300..500), lines("app", 500..700)];
        read.retain(|generation| tool.read("out").contains(generation));
        assert_out(&tool, &(lines("app", 0..300) + &read.concat() + &lines("app", 700..900)));
        assert_eq!(possible_gaps(&tool).is_empty(), read.len() == 2, "with {endings:?}");
    }
}

#[test]
fn rotating_more_often_than_files_are_kept_while_stopped_is_a_possible_gap() {
    let tool = tool_with_unread_lines();
    for first in [300, 500, 700, 900] {
        rotate(&tool, LOG, 2);
        tool.write(LOG, lines("app", first..first + 200));
    }
    let (expected, mut run) = (lines("app", 0..200) + &lines("app", 500..1100), follow(&tool, LOG));
    await_last_line(&tool, &mut run, &expected);
    run.wait_until("the gap is counted", |run| metric(run, "leftoff_possible_gaps_total") == 1);
    run.terminate().expect_code(0);

    assert_quiet(&ingest(&tool, LOG));
    assert_out(&tool, &expected);
    let gaps = possible_gaps(&tool);
    assert_eq!(gaps.len(), 1, "{gaps:?}");
    let (gap, position) = (gaps[0].to_string(), lines("app", 0..200).len());
    assert!(gap.contains(LOG) && gap.contains(&format!("\"{position}\"")), "{gap}");
}

#[test]
fn rotation_between_runs_that_deletes_only_what_was_read_is_quiet_and_no_gap() {
    for glob in [LOG, "logs/app.log*"] {
        let tool = tool_with_unread_lines();
        for first in (300..1500).step_by(200) {
            rotate(&tool, LOG, 2);
            tool.write(LOG, lines("app", first..first + 100));
            assert_quiet(&ingest(&tool, glob));
            append(&tool, LOG, lines("app", first + 100..first + 200));
        }
        assert_out(&tool, &lines("app", 0..1400));
        assert_no_history(&tool);
    }
}

#[test]
fn rotation_while_following_that_deletes_only_what_was_read_is_no_gap() {
    for glob in [LOG, "logs/app.log*"] {
        let tool = tool_with_unread_lines();
        let mut run = follow(&tool, glob);
        for first in (300..1500).step_by(200) {
            rotate(&tool, LOG, 2);
            tool.write(LOG, lines("app", first..first + 200));
            await_last_line(&tool, &mut run, &tool.read(LOG));
        }
        run.terminate().expect_code(0);
        assert_quiet(&ingest(&tool, glob));
        assert_out(&tool, &lines("app", 0..1500));
        assert_no_history(&tool);
    }
}

#[test]
fn file_that_an_editor_saved_with_a_backup_gives_only_its_new_lines() {
    let tool = tool();
    tool.write("app.log", lines("app", 0..400));
    ingest(&tool, "*.log");
    rename(&tool, "app.log", "app.log~");
    fs::copy(tool.path("app.log~"), tool.path("app.log")).unwrap();
    for end in [410, 420] {
        append(&tool, "app.log", lines("app", end - 10..end));
        ingest(&tool, "*.log");
        assert_out(&tool, &lines("app", 0..end));
    }
    assert_no_history(&tool);
}

#[test]
fn followed_csv_that_is_emptied_down_to_its_header_gives_each_row_once() {
    let mut rng = rng();
    // The second is longer than the start of a file that is hashed.
    for header in ["id,total\n".into(), "column,".repeat(700) + "\n"] {
        let (tool, mut expected) = (tool(), String::new());
        tool.write("a.csv", &header);
        let mut csv = File::options().append(true).open(tool.path("a.csv")).unwrap();
        let mut run = follow(&tool, "a.csv");
        for round in 0..8 {
            // No two rounds are of one length, so a position tells which is committed.
            let count = [1, 30, 3000][rng.usize(..3)] + round;
            let body = lines(&format!("round-{round}"), 0..count);
            csv.write_all(body.as_bytes()).unwrap();
            // A file that was cut back is a new file, so its header comes again.
            expected.extend([&*header, &body]);
            await_count(&tool, &mut run, expected.lines().count());
            let end = length(&tool, "a.csv").to_string();
            run.wait_until("the rows are committed", |_| {
                rows(&tool, "status").iter().any(|split| split["next"] == end)
            });
            assert_out(&tool, &expected);
            match rng.bool() {
                true => csv.set_len(header.len() as u64).unwrap(),
                false => tool.write("a.csv", &header),
            }
            // The next rows come before, at or after the look that finds the cut.
            sleep(Duration::from_millis(rng.u64(..250)));
            if rng.usize(..3) == 0 {
                assert_eq!(run.kill().code, None);
                run = follow(&tool, "a.csv");
            }
        }
        assert_eq!(run.kill().code, None);
        for _ in 0..2 {
            ingest(&tool, "a.csv");
            assert_out(&tool, &format!("{expected}{header}"));
        }
    }
}
