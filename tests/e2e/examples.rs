//! The examples, run as the programs that they are.

use leftoff::{Admin, Change, Position, Reset};
use leftoff_tests::Tool;

#[test]
fn cursor_counts_each_page_once_across_runs() {
    let cursor = Tool::example("cursor");
    for total in [500, 550, 550] {
        assert_eq!(cursor.ok(["state"]).stdout, format!("total: {total}\n"));
    }
}

#[test]
fn tablets_shows_children_that_go_on_from_a_deleted_parent() {
    let printed = Tool::example("tablets").ok([""; 0]).stdout;
    let (_, second_run) = printed.split_once("is cleaned up").unwrap();
    assert!(second_run.contains("pears: 1") && !second_run.contains("snapshot"), "{printed}");
}

#[test]
fn rolling_files_puts_each_record_in_one_file_across_kills_and_a_split() {
    let (sink, url) = (Tool::example("rolling_files"), "gen:?splits=1&records=30000&split-at=9000");
    let part = |number: u32| sink.path(format!("part-{number}"));
    for number in [1, 3, 5] {
        let mut running = sink.spawn([&format!("{url}&rate=20000"), "."]);
        leftoff_tests::wait_until("a file closes", || part(number).exists());
        if running.is_running() {
            running.signal(leftoff_tests::Signal::KILL);
        }
        running.wait();
    }
    sink.ok([url, "."]);
    let written = numbers_in_parts(&sink);
    // Both children go on with their parent's log.
    assert!(written.into_iter().eq((0..9000).chain((9000..30_000).flat_map(|n| [n, n]))));
}

#[test]
fn rolling_files_goes_on_after_a_reset_and_keeps_each_other_record_once() {
    let sink = Tool::example("rolling_files");
    let mut running = sink.spawn(["gen:?splits=2&records=6000&rate=1500", "."]);
    running.wait_until("a file closes", |_| sink.path("part-1").exists());
    let has_lines = || std::fs::metadata(sink.path("draft-2")).is_ok_and(|draft| draft.len() > 0);
    running.wait_until("the next has lines", |_| has_lines());
    let reset = Reset::new("").set("0", Position::Offset(0));
    let admin = Admin::new(sink.path("state"));
    let plan = admin.snapshot().unwrap().plan(Change::reset("parts", reset)).unwrap();
    let plan = admin.apply(&plan).unwrap();
    let replayed = plan.changes()[0].distance().unwrap().unsigned_abs() as u32;
    running.wait().expect_code(0);
    assert_eq!(numbers_in_parts(&sink), sorted((0..replayed).chain(0..6000).chain(0..6000)));
}

fn numbers_in_parts(sink: &Tool) -> Vec<u32> {
    let part = |number| std::fs::read_to_string(sink.path(format!("part-{number}"))).ok();
    sorted(String::from_iter((1..).map_while(part)).lines().map(|line| line.parse().unwrap()))
}

fn sorted(numbers: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers
}

#[test]
fn order_per_key_loses_no_record_and_keeps_each_keys_order_under_kills() {
    const KEYS: u64 = 10_000;
    let kills = std::env::var("LEFTOFF_KILLS").map_or(4, |count| count.parse().unwrap());
    let (program, mut rng) = (Tool::example("order_per_key"), fastrand::Rng::with_seed(1));
    let (mut payments, mut counts) = (String::from("no-amount\n"), vec![0; KEYS as usize]);
    // A few keys are busy, so that records wait behind others of their key.
    for _ in 0..kills * 15_000 {
        let keys = if rng.u8(..4) == 0 { 100 } else { KEYS };
        let key = rng.u64(..keys);
        counts[key as usize] += 1;
        payments += &format!("{key} {}\n", counts[key as usize]);
    }
    program.write("payments", &payments);
    let written = || std::fs::metadata(program.path("ledger")).map_or(0, |file| file.len());
    let stored = || {
        let split =
            Admin::new(program.path("state")).snapshot().ok()?.splits("payments").next()?.ok()?;
        Some((split.position().cloned(), split.acked().to_vec()))
    };
    for _ in 0..kills {
        let (before, length) = (stored(), written());
        let mut running = program.spawn(["payments", "."]);
        let has_ended = |running: &mut leftoff_tests::Running| !running.is_running();
        leftoff_tests::wait_until("it writes", || written() > length || has_ended(&mut running));
        let before = before.or_else(stored);
        leftoff_tests::wait_until("it commits", || stored() != before || has_ended(&mut running));
        let goal = written() + rng.u64(..20_000);
        leftoff_tests::wait_until("it goes on", || written() > goal || has_ended(&mut running));
        if running.is_running() {
            running.kill();
        }
    }
    program.ok(["payments", "."]);
    let (mut last, mut repeats) = (vec![0; KEYS as usize], 0);
    for line in program.read("ledger").lines() {
        let (key, number) = line.split_once(' ').unwrap();
        let (last, number) =
            (&mut last[key.parse::<usize>().unwrap()], number.parse::<u64>().unwrap());
        assert!(number <= *last + 1, "{line} overtook a record of its key");
        repeats += u64::from(number <= *last);
        *last = number;
    }
    assert!(last == counts, "a key does not end at its last record");
    assert!(repeats > 0, "no kill came while records were being handled");
    assert!(program.read("dead").starts_with("no-amount\n"));
}

#[test]
fn workers_set_bad_records_aside_once_and_handle_all_others() {
    let workers = Tool::example("workers");
    for file in 0..8 {
        workers.write(&format!("{file}.txt"), format!("1\nbad {file}\n20\n300\n"));
    }
    assert_eq!(workers.ok(["*.txt", "."]).stdout, "sum: 2568\n");
    assert_eq!(workers.ok(["*.txt", "."]).stdout, "sum: 0\n");
    let mut dead = Vec::from_iter(workers.read("dead").lines().map(String::from));
    dead.sort();
    assert_eq!(dead, Vec::from_iter((0..8).map(|file| format!("bad {file}"))));
    let snapshot = Admin::new(workers.path("state")).snapshot().unwrap();
    let reasons = Vec::from_iter(snapshot.history().map(|e| e.unwrap().reason().to_owned()));
    assert!(reasons.len() == 8 && reasons.iter().all(|why| why.contains("invalid digit")));
}

#[test]
fn polling_table_prints_each_row_once_across_runs() {
    let example = Tool::example("polling_table");
    let items = Vec::from_iter((1..=250).map(|number| format!("item-{number}")));
    let printed = example.ok(["."].into_iter().chain(items.iter().map(String::as_str))).stdout;
    assert!(printed.lines().eq((1..=250).map(|id| format!("order {id}: item-{id}"))), "{printed}");
    assert_eq!(example.ok(["."]).stdout, "");
    assert_eq!(example.ok([".", "pears"]).stdout, "order 251: pears\n");
}

#[cfg(feature = "kafka")]
mod kafka {
    use leftoff_tests::Tool;
    use leftoff_tests::kafka::Kafka;

    #[test]
    fn kafka_to_sqlite_repeats_no_row_even_when_the_store_is_behind_or_gone() {
        let (kafka, sink) = (Kafka::shared(), Tool::example("kafka_to_sqlite"));
        let topic = kafka.topic(2);
        let rows_after_more = || {
            (0..2).for_each(|partition| topic.produce(partition, 0..50));
            sink.ok([kafka.bootstrap(), topic.name(), "."]).stdout
        };
        assert_eq!(rows_after_more(), "100 rows\n");
        std::fs::rename(sink.path("state"), sink.path("behind")).unwrap();
        assert_eq!(rows_after_more(), "200 rows\n");
        std::fs::remove_dir_all(sink.path("state")).unwrap();
        std::fs::rename(sink.path("behind"), sink.path("state")).unwrap();
        assert_eq!(rows_after_more(), "300 rows\n");
    }
}
