//! The real broker that `tests/run` starts, and topics full of records.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::Result;

pub const RECORD_BYTES: u64 = 100;

pub struct Broker {
    pub address: String,
    runner: Child,
}

impl Broker {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/run"));
        let runner = command.args(["--serve", "kafka"]).stdout(Stdio::piped()).spawn()?;
        let mut broker = Self { address: String::new(), runner };
        let settings = BufReader::new(broker.runner.stdout.as_mut().ok_or("no stdout")?);
        let address = |line: String| Some(line.strip_prefix("export LEFTOFF_TEST_KAFKA=")?.into());
        let address = settings.lines().map_while(std::io::Result::ok).find_map(address);
        broker.address = address.ok_or("the broker did not start")?;
        Ok(broker)
    }

    pub fn url(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.address)
    }

    /// Signals the runner's one child, which is the broker or leads its process group.
    pub fn signal(&self, signal: Signal) -> Result {
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.runner.id()))?;
        let broker = Pid::from_raw(children.trim().parse()?).ok_or("the broker has no id")?;
        Ok(kill_process_group(broker, signal)?)
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.address).clone()
    }

    /// Makes a topic of uncompressed records, spread evenly.
    pub fn fill(&self, topic: &str, partitions: i32, records: u64) -> Result {
        const PATIENCE: Duration = Duration::from_secs(300);
        let admin: AdminClient<_> = self.config().create()?;
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        let created =
            tokio::runtime::Runtime::new()?.block_on(admin.create_topics([&new], &options))?;
        created.into_iter().try_for_each(|made| made.map(drop).map_err(|(_, code)| code))?;

        let mut config = self.config();
        config.set("linger.ms", "100").set("allow.auto.create.topics", "false");
        let producer: BaseProducer = config.set("delivery.report.only.error", "true").create()?;
        for number in 0..records {
            let value = format!("{number:0width$}", width = RECORD_BYTES as usize);
            let partition = (number / 500 % partitions as u64) as i32;
            let mut record = BaseRecord::<(), _>::to(topic).partition(partition).payload(&value);
            while let Err((error, refused)) = producer.send(record) {
                if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                    return Err(error.into());
                }
                producer.poll(Duration::from_millis(5));
                record = refused;
            }
        }
        Ok(producer.flush(PATIENCE)?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.runner), Signal::TERM);
        let _ = self.runner.wait();
    }
}
