//! Reading each output with another program than leftoff.

use leftoff_tests::Tool;

use super::sh;

/// The names in `archive` that start with no dot, or else those that do.
pub fn names(tool: &Tool, hidden: bool) -> Vec<String> {
    let entries = std::fs::read_dir(tool.path("archive")).into_iter().flatten();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| name.starts_with('.') == hidden);
    names.sort();
    names
}

/// The text of the finished files in `archive`, packed or not.
#[track_caller]
pub fn archive(tool: &Tool) -> String {
    let read = |name: &String| {
        let reader = if name.ends_with(".zst") {
            "zstdcat"
        } else if name.ends_with(".gz") {
            "zcat"
        } else {
            "cat"
        };
        format!("{reader} archive/{name}\n")
    };
    tool.write("read.sh", String::from_iter(names(tool, false).iter().map(read)));
    sh(tool, ". ./read.sh")
}

/// What `sqlite3` prints for a statement on `db`.
#[track_caller]
pub fn sql(tool: &Tool, statement: &str) -> String {
    tool.write("query.sql", format!(".timeout 60000\n{statement};"));
    sh(tool, "sqlite3 -bail db < query.sql")
}

#[cfg(feature = "kafka")]
pub mod kafka {
    use leftoff_tests::DEADLINE;
    use leftoff_tests::kafka::{Kafka, Topic};
    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::error::KafkaError;
    use rdkafka::message::OwnedMessage;
    use rdkafka::{Offset, TopicPartitionList};

    /// Every committed record, by rdkafka.
    pub fn messages(kafka: &Kafka, topic: &Topic) -> Vec<OwnedMessage> {
        let mut config = kafka.client_config();
        config
            .set("group.id", "reader")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.set("enable.partition.eof", "true").create().unwrap();
        let metadata = consumer.fetch_metadata(Some(topic.name()), DEADLINE).unwrap();
        let (mut assigned, mut left) = (TopicPartitionList::new(), Vec::new());
        for partition in metadata.topics()[0].partitions().iter().map(|found| found.id()) {
            assigned.add_partition_offset(topic.name(), partition, Offset::Beginning).unwrap();
            left.push((partition, topic.watermarks(partition).1));
        }
        consumer.assign(&assigned).unwrap();
        let mut messages = Vec::new();
        while !left.is_empty() {
            match consumer.poll(DEADLINE).expect("a record or an end") {
                Ok(message) => messages.push(message.detach()),
                // An end before the high watermark is a transaction whose markers are on their way.
                Err(KafkaError::PartitionEOF(ended)) => {
                    let position = consumer
                        .position()
                        .unwrap()
                        .find_partition(topic.name(), ended)
                        .unwrap()
                        .offset();
                    left.retain(|(partition, end)| {
                        *partition != ended || position.to_raw().unwrap().max(0) < *end
                    });
                }
                Err(error) => panic!("{error}"),
            }
        }
        messages
    }

    /// Every committed value, by Kafka's console consumer, which can't tell the end by itself.
    pub fn console(kafka: &Kafka, topic: &Topic) -> String {
        let count = messages(kafka, topic).len().to_string();
        let mut arguments =
            vec!["--topic", topic.name(), "--from-beginning", "--max-messages", &count];
        arguments.extend(["--isolation-level", "read_committed", "--timeout-ms", "60000"]);
        kafka.run_tool("org.apache.kafka.tools.consumer.ConsoleConsumer", &arguments).stdout
    }
}
