//! Topics by pattern.

use leftoff::{Admin, ErrorKind, Event, HistoryKind, Position, Reset, Start, sources};
use leftoff_tests::kafka::{Kafka, Topic};
use leftoff_tests::{eventually, unique_name};

use super::rig::{
    NAME, Rig, Seen, committed, event, fill, ingest, ingested, note, run, split, take, values,
};
use crate::tool;

/// Topics whose names start alike, and like no other test's.
struct Family(String);

impl Family {
    fn new() -> Self {
        Self(unique_name("family"))
    }

    fn topic(&self, name: &str, partitions: i32) -> Topic {
        Kafka::shared().create_topic(&format!("{}.{name}", self.0), partitions, &[])
    }

    fn pattern(&self) -> String {
        format!(r"{}\.[a-z]+", self.0)
    }

    fn source(&self) -> sources::Kafka {
        sources::Kafka::new(Kafka::shared().bootstrap()).topic_pattern(self.pattern())
    }

    fn url(&self) -> String {
        format!("kafka://{}/?pattern={}", Kafka::shared().bootstrap(), self.pattern())
    }
}

fn possible_gaps(snapshot: leftoff::Snapshot) -> Vec<String> {
    let entries = snapshot.history().map(Result::unwrap);
    let gaps = entries.filter(|entry| entry.kind() == HistoryKind::PossibleGap);
    gaps.map(|entry| entry.reason().to_owned()).collect()
}

#[tokio::test]
async fn a_new_matching_topic_is_read_from_its_beginning_even_after_a_start_at_latest() {
    let family = Family::new();
    let (old, other) = (family.topic("old", 1), family.topic("old.2", 1));
    [&old, &other].iter().for_each(|topic| topic.produce(0, 0..5));
    let rig = Rig::new(family.source());
    let mut consumer = rig.following().start_at(Start::Latest).start().await.unwrap();
    other.produce(0, 5..8);
    old.produce(0, 5..8);
    assert_eq!(take(&mut consumer, 3).await, values(&old, [(0, 5..8)]));
    let new = family.topic("new", 2);
    fill(&new, 2, 0..5);
    assert_eq!(take(&mut consumer, 10).await, values(&new, [(0, 0..5), (1, 0..5)]));
    consumer.close().await.unwrap();

    let later = family.topic("later", 1);
    later.produce(0, 0..5);
    let seen = run(rig.bounded().start_at(Start::Latest)).await.unwrap();
    assert_eq!(seen, values(&later, [(0, 0..5)]));
}

#[test]
fn a_pattern_that_matches_nothing_yet_says_so_and_later_reads_all_of_the_first_topic() {
    let (family, tool) = (Family::new(), tool());
    tool.ok(ingest(&family.url(), &["--start", "latest"]))
        .expect_stderr("no topic's whole name matches");
    let mut following = tool.spawn(ingest(&family.url(), &["--follow"]));
    following
        .wait_until("it says so", |run| run.stderr().contains("no topic's whole name matches"));
    let first = family.topic("first", 1);
    first.produce(0, 0..5);
    following.wait_until("all has come", |_| ingested(&tool) == values(&first, [(0, 0..5)]));
    following.terminate().expect_code(0);
}

#[tokio::test]
async fn kafka_s_own_topics_match_no_pattern() {
    let (family, group) = (Family::new(), unique_name("group"));
    let topic = family.topic("a", 1);
    topic.produce(0, 0..1);
    // A commit makes the broker create its topic of offsets.
    let source = family.source().topic_pattern(format!("{}|.*_offsets", family.pattern()));
    let rig = Rig::new(source.mirror_to(&group));
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 0..1)]));
    assert_eq!(committed(&group, &topic, 1), [Some(1)]);
    assert!(Kafka::shared().has_topic("__consumer_offsets"));
    assert_eq!(rig.read().await.unwrap(), Seen::new());
    assert_eq!(rig.store.snapshot().unwrap().splits(NAME).count(), 1);
}

#[tokio::test]
async fn a_deleted_topic_is_a_possible_gap_stops_neither_the_others_nor_the_mirror_and_may_return()
{
    let (family, group) = (Family::new(), unique_name("group"));
    let (doomed, stays) = (family.topic("doomed", 2), family.topic("stays", 1));
    fill(&doomed, 2, 0..5);
    let rig = Rig::new(family.source().mirror_to(&group));
    let mut consumer = rig.following().start().await.unwrap();
    take(&mut consumer, 10).await;
    doomed.delete();
    stays.produce(0, 0..5);
    let (mut seen, mut gaps, mut finished) = (Seen::new(), Vec::new(), 0);
    while finished < 2 {
        match event(&mut consumer).await.unwrap().unwrap() {
            Event::Batch(batch) => {
                note(&mut seen, &batch);
                batch.ack();
            }
            Event::PossibleGap { split, at, .. } => gaps.push((split.to_string(), at)),
            Event::Finished { .. } => finished += 1,
            event => assert!(!matches!(event, Event::Notice { .. }), "{event:?}"),
        }
    }
    gaps.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(gaps, [0, 1].map(|partition| (split(&doomed, partition), Position::Offset(5))));
    assert_eq!(seen, values(&stays, [(0, 0..5)]));
    assert_eq!(possible_gaps(rig.store.snapshot().unwrap()).len(), 2);
    let is_alone = async || rig.store.snapshot().unwrap().splits(NAME).count() == 1;
    eventually("the store has let it go", is_alone).await;

    let again = family.topic("doomed", 1);
    again.produce(0, 100..103);
    assert_eq!(take(&mut consumer, 3).await, values(&again, [(0, 100..103)]));
    consumer.close().await.unwrap();
    assert_eq!([&again, &stays].map(|topic| committed(&group, topic, 1)), [[Some(3)], [Some(5)]]);
}

#[tokio::test]
async fn a_topic_that_is_re_created_under_a_follower_is_read_anew_after_a_possible_gap() {
    let family = Family::new();
    let topic = family.topic("a", 1);
    topic.produce(0, 0..5);
    let rig = Rig::new(family.source());
    let mut consumer = rig.following().start().await.unwrap();
    take(&mut consumer, 5).await;
    topic.recreate(1);
    topic.produce(0, 100..120);
    assert_eq!(take(&mut consumer, 20).await, values(&topic, [(0, 100..120)]));
    assert_eq!(possible_gaps(rig.store.snapshot().unwrap()).len(), 1);
}

#[test]
fn topics_deleted_and_re_created_between_runs_are_possible_gaps_and_one_run_reads_the_new_one() {
    let (family, tool) = (Family::new(), tool());
    let (deleted, renewed) = (family.topic("deleted", 1), family.topic("renewed", 2));
    [&deleted, &renewed].iter().for_each(|topic| topic.produce(0, 0..5));
    tool.ok(ingest(&family.url(), &[]));
    deleted.delete();
    renewed.recreate(1);
    renewed.produce(0, 5..20);
    tool.ok(["status", "--lag"]);

    tool.ok(ingest(&family.url(), &[])).expect_stderr("possible gap");
    let mut expected = values(&deleted, [(0, 0..5)]);
    expected.extend(values(&renewed, [(0, 0..20)]));
    assert_eq!(ingested(&tool), expected);
    tool.ok(ingest(&family.url(), &[])).expect_stderr("0 new records");
    let gaps = possible_gaps(Admin::new(tool.store()).snapshot().unwrap());
    assert!(gaps.len() == 3 && gaps.iter().all(|gap| gap.contains("was deleted")), "{gaps:?}");
}

#[tokio::test]
async fn the_topics_of_another_cluster_are_not_taken_for_deleted() {
    let family = Family::new();
    let rig = Rig::new(family.source());
    let elsewhere = leftoff::Checkpoint::new(Position::Offset(5)).with_identity("elsewhere/id");
    let reset = Reset::new("").set(format!("{}.a:0", family.0), elsewhere);
    rig.store.source(NAME).unwrap().reset(reset).unwrap();
    let error = rig.read().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Replaced && error.to_string().contains("cluster"),
        "{error}"
    );
}

#[test]
fn status_reset_and_delete_find_the_topics_by_the_stored_pattern() {
    let (family, tool) = (Family::new(), tool());
    let (a, b) = (family.topic("a", 1), family.topic("b", 1));
    [&a, &b].iter().for_each(|topic| topic.produce(0, 0..5));
    tool.ok(ingest(&family.url(), &[]));
    a.produce(0, 5..12);
    let status = tool.ok(["status", "--lag", "--json"]).stdout;
    assert!(status.contains("\"lag\": 7") && status.contains("\"lag\": 0"), "{status}");

    // An operator's deletion outlasts a run whose pattern leaves the topic out.
    tool.ok(["delete", NAME, "--split", &split(&b, 0), "--execute"]);
    tool.ok(ingest(&family.url().replace("[a-z]+", "a"), &[])).expect_stderr("7 new records");
    tool.ok(ingest(&family.url(), &[])).expect_stderr("0 new records");
    tool.ok(["reset", NAME, "--all-splits", "--to-earliest", "--execute"]);
    tool.ok(ingest(&family.url(), &[])).expect_stderr("12 new records");
}

#[test]
fn a_bad_pattern_or_a_group_is_refused_before_anything_is_made() {
    let (url, tool) = (Family::new().url(), tool());
    for (more, flags, why) in [
        ("(", &[][..], "is not valid"),
        ("(a{1000}){1000}", &[], "is not valid"),
        (&"a".repeat(5000), &[], "1 to 4096 bytes"),
        ("", &["--group", "g"], "with --mirror-to"),
    ] {
        tool.run(ingest(&format!("{url}{more}"), flags)).expect_code(2).expect_stderr(why);
    }
    assert!(!tool.store().exists());
}
