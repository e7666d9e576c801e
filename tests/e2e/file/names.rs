//! Names that look rotated and are not, names that say too little, and rotated files that change.

use std::fs;
use std::os::unix::fs::symlink;

use leftoff_tests::Tool;

use super::await_tick;
use super::rig::{
    append, arguments, assert_no_history, assert_out, await_last_line, follow, ingest, lines,
    packed, possible_gaps, remove, rename, rotate,
};
use crate::tool;

const LOG: &str = "logs/app.log";
const LOOK_ROTATED: [&str; 3] = ["logs/worker.1.log", "logs/10.0.0.1.log", "logs/app-20261201.log"];

/// As `sed -i` and `rsync` do.
fn replace(tool: &Tool, name: &str, bytes: impl AsRef<[u8]>) {
    tool.write("logs/.new", bytes);
    rename(tool, "logs/.new", name);
}

#[test]
fn log_whose_own_name_has_a_number_or_a_date_is_followed_through_rotation() {
    for (log, sibling) in LOOK_ROTATED.iter().flat_map(|log| [(log, false), (log, true)]) {
        eprintln!("{log}, beside the name that it looks like a rotation of: {sibling}");
        let tool = tool();
        for name in ["logs/worker.log", "logs/10.0.0.log", LOG].iter().filter(|_| sibling) {
            tool.write(name, "");
        }
        tool.write(log, lines("app", 0..200));
        ingest(&tool, "logs/*.log");
        for from in [200, 300] {
            append(&tool, log, lines("app", from..from + 100));
            rotate(&tool, log, 9);
        }
        append(&tool, log, lines("app", 400..410));
        ingest(&tool, "logs/*.log");
        assert_out(&tool, &lines("app", 0..410));
        assert_no_history(&tool);
    }
}

#[test]
fn file_with_a_rotated_name_that_is_replaced_by_a_longer_copy_gives_only_its_new_lines() {
    for log in LOOK_ROTATED.into_iter().chain(["logs/app.log.1"]) {
        for count in [3, 400] {
            eprintln!("{log} with {count} lines");
            let tool = tool();
            tool.write(LOG, "");
            tool.write(log, lines("app", 0..count));
            let mut run = follow(&tool, "logs/*");
            await_last_line(&tool, &mut run, &lines("app", count - 1..count));
            replace(&tool, log, lines("app", 0..count + 1));
            await_last_line(&tool, &mut run, &lines("app", count..count + 1));
            run.terminate().expect_code(0);
            replace(&tool, log, lines("app", 0..count + 2));
            ingest(&tool, "logs/*");
            assert_out(&tool, &lines("app", 0..count + 2));
            assert_no_history(&tool);
        }
    }
}

#[test]
fn read_files_with_dates_for_names_are_deleted_with_no_gap() {
    let tool = tool();
    for number in 0..4 {
        let name = format!("logs/job-{}.log", 1_766_000_000 + number);
        tool.write(&name, lines("job", number..number + 1));
        ingest(&tool, "logs/*.log");
        remove(&tool, &name);
    }
    assert_out(&tool, &lines("job", 0..4));
    assert_no_history(&tool);
}

#[test]
fn daily_files_are_read_by_their_dates_whatever_their_times() {
    let tool = tool();
    for day in (0..3).rev() {
        tool.write(&format!("logs/app-2026-03-0{}.log", day + 1), lines("app", day..day + 1));
        await_tick();
    }
    ingest(&tool, "logs/*.log");
    assert_out(&tool, &lines("app", 0..3));
}

#[test]
fn generation_of_an_unknown_name_after_one_of_a_known_name_is_a_possible_gap() {
    let names =
        [("old", "logs/app.log.older"), ("bak", "logs/app.log.bak2"), ("1", "logs/old/app.log.0")];
    for (known, unknown) in names {
        eprintln!("{known}, and then {unknown}");
        let tool = tool();
        tool.write(LOG, lines("app", 0..200));
        ingest(&tool, LOG);
        await_tick();
        rename(&tool, LOG, &format!("{LOG}.{known}"));
        tool.write(LOG, lines("app", 200..300));
        rename(&tool, LOG, unknown);
        tool.write(LOG, lines("app", 300..310));
        ingest(&tool, LOG);
        ingest(&tool, LOG);
        assert_out(&tool, &(lines("app", 0..200) + &lines("app", 300..310)));
        assert_eq!(possible_gaps(&tool).len(), 1);
    }
}

#[test]
fn file_that_a_link_led_to_only_during_a_stop_is_read_if_it_has_a_date_and_else_is_a_gap() {
    for (stem, gaps) in [("x-2026030", 0), ("x-", 1)] {
        let tool = tool();
        for number in 0..3 {
            let name = format!("{stem}{}.txt", number + 1);
            tool.write(&format!("logs/{name}"), lines("app", number..number + 1));
            let _ = fs::remove_file(tool.path("logs/current"));
            symlink(name, tool.path("logs/current")).unwrap();
            if number != 1 {
                ingest(&tool, "logs/current");
            }
            await_tick();
        }
        assert_out(&tool, &(lines("app", 0..2 - gaps) + &lines("app", 2..3)));
        assert_eq!(possible_gaps(&tool).len(), gaps);
    }
}

#[test]
fn short_archive_that_is_unpacked_is_not_read_again() {
    let tool = tool();
    tool.write("logs/app.log.1.gz", packed("gzip", &lines("app", 0..10)));
    tool.write(LOG, lines("app", 10..11));
    ingest(&tool, "logs/*");
    tool.write("logs/app.log.1", lines("app", 0..10));
    remove(&tool, "logs/app.log.1.gz");
    ingest(&tool, "logs/*");
    assert_out(&tool, &lines("app", 0..11));
}

#[test]
fn short_generations_in_a_folder_that_is_synced_after_each_rotation_come_once() {
    for follows in [false, true] {
        let tool = tool();
        tool.write(LOG, "");
        let mut run = follows.then(|| follow(&tool, "logs/*"));
        for newest in 0..4 {
            for age in 0..=newest {
                let name = if age == 0 { LOG.into() } else { format!("{LOG}.{age}") };
                replace(&tool, &name, lines("app", (newest - age) * 5..(newest - age + 1) * 5));
            }
            match &mut run {
                Some(run) => {
                    await_last_line(&tool, run, &lines("app", newest * 5 + 4..newest * 5 + 5))
                }
                None => drop(ingest(&tool, "logs/*")),
            }
        }
        run.into_iter().for_each(|run| _ = run.terminate().expect_code(0));
        ingest(&tool, "logs/*");
        assert_out(&tool, &lines("app", 0..20));
    }
}

#[test]
fn short_generations_that_are_all_alike_each_arrive_as_the_oldest_are_deleted() {
    let tool = tool();
    tool.write(LOG, "done\n");
    for _ in 0..4 {
        ingest(&tool, "logs/*");
        for _ in 0..2 {
            for age in (1..5).rev().filter(|age| tool.path(format!("{LOG}.{age}.gz")).exists()) {
                rename(&tool, &format!("{LOG}.{age}.gz"), &format!("{LOG}.{}.gz", age + 1));
            }
            tool.write("logs/app.log.1.gz", packed("gzip", "done\n"));
            replace(&tool, LOG, "done\n");
        }
    }
    ingest(&tool, "logs/*");
    assert_out(&tool, &"done\n".repeat(9));
}

#[test]
fn generations_whose_numbers_count_upwards_come_in_order() {
    let tool = tool();
    tool.write(LOG, lines("app", 0..5));
    ingest(&tool, LOG);
    for number in 1..7 {
        append(&tool, LOG, lines("app", number * 5..number * 5 + 5));
        rename(&tool, LOG, &format!("{LOG}.{number}"));
        await_tick();
        tool.write(LOG, "");
        if number % 3 == 0 {
            ingest(&tool, LOG);
        }
    }
    assert_out(&tool, &lines("app", 0..35));
    assert_no_history(&tool);
}

#[test]
fn generation_that_is_held_is_let_go_by_the_exclusion_that_its_error_gives() {
    let tool = tool();
    tool.write(LOG, lines("app", 0..10));
    ingest(&tool, LOG);
    tool.write("logs/app.log.1.lz4", b"\x04\x22\x4d\x18 and the rest");
    replace(&tool, LOG, lines("app", 10..11));
    let held = tool.run(arguments(LOG));
    assert!(held.expect_code(2).stderr.contains("--exclude logs/app.log.1.lz4"));
    ingest(&tool, &format!("{LOG} --exclude logs/app.log.1.lz4"));
    assert_out(&tool, &lines("app", 0..11));
    assert_eq!(possible_gaps(&tool).len(), 1);
}

#[test]
fn selection_with_nothing_to_read_says_why() {
    let tool = tool();
    tool.write(LOG, "a\n");
    for (words, why) in
        [("logs/app.log --exclude *", "is excluded"), ("/dev/stdin", "not a regular file")]
    {
        let refused = tool.run(arguments(words));
        assert!(refused.expect_code(2).stderr.contains(why), "{words}");
    }
}

#[test]
fn rotated_files_in_a_folder_below_that_has_its_own_log_of_the_name_are_not_read() {
    let tool = tool();
    tool.write(LOG, lines("app", 0..200));
    ingest(&tool, LOG);
    tool.write("logs/other/app.log.1", lines("other", 0..200));
    rename(&tool, LOG, "logs/other/app.log.2");
    tool.write("logs/other/app.log", lines("other", 200..210));
    tool.write(LOG, lines("app", 200..210));
    ingest(&tool, LOG);
    assert_out(&tool, &lines("app", 0..210));
}
