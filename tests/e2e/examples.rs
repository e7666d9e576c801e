//! The examples, run as the programs that they are.

use leftoff::Admin;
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
    let parts = (1..).map_while(|number| std::fs::read_to_string(part(number)).ok());
    let text = String::from_iter(parts);
    let mut written = Vec::from_iter(text.lines().map(|line| line.parse::<u32>().unwrap()));
    written.sort_unstable();
    // Both children go on with their parent's log.
    assert!(written.into_iter().eq((0..9000).chain((9000..30_000).flat_map(|n| [n, n]))));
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
