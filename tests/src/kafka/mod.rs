//! Real Kafka brokers: the shared one that `tests/run` starts, and private clusters.

mod cluster;
mod producer;
mod topic;

use std::process::{Command, Stdio};

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;

pub use cluster::Cluster;
pub use producer::{Message, Producer};
pub use topic::Topic;

use crate::server::{self, setting};
use crate::{Output, Running, unique_name};

/// The address of some brokers.
#[derive(Clone, Debug)]
pub struct Kafka {
    bootstrap: String,
    replicas: i32,
}

impl Kafka {
    /// The shared broker's PLAINTEXT listener.
    #[track_caller]
    pub fn shared() -> Self {
        Self { bootstrap: setting("kafka", "LEFTOFF_TEST_KAFKA"), replicas: 1 }
    }

    /// `host:port[,host:port]`.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The source URL of these topics.
    pub fn url(&self, topics: &[&str]) -> String {
        format!("kafka://{}/{}", self.bootstrap, topics.join(","))
    }

    /// Settings for a client of the test's own. It never creates a topic by asking for it.
    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.bootstrap);
        config.set("allow.auto.create.topics", "false");
        config.set("reconnect.backoff.max.ms", "500");
        config
    }

    /// Creates a topic with a new name, and waits until it is ready.
    #[track_caller]
    pub fn topic(&self, partitions: i32) -> Topic {
        self.create_topic(&unique_name("topic"), partitions, &[])
    }

    /// Creates a topic with settings such as `cleanup.policy`, and waits until it is ready.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create(self, name, partitions, settings)
    }

    /// Whether the brokers list this topic. Asking does not create it.
    #[track_caller]
    pub fn has_topic(&self, name: &str) -> bool {
        topic::partitions(&self.admin(), name).is_some()
    }

    /// Runs Kafka's own `kafka-consumer-groups`, which exits with 0 even after some errors.
    #[track_caller]
    pub fn consumer_groups(&self, args: &[&str]) -> Output {
        self.run_tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", args)
    }

    /// Runs the main class of one of Kafka's tools on these brokers, and asserts that it succeeded.
    #[track_caller]
    pub fn run_tool(&self, class: &str, args: &[&str]) -> Output {
        Running::start(self.tool_command(class).args(args)).wait().expect_code(0)
    }

    /// The command of [`run_tool`](Self::run_tool), for a test that sets more on it.
    pub fn tool_command(&self, class: &str) -> Command {
        let mut command = java(class);
        command.args(["--bootstrap-server", &self.bootstrap]);
        command
    }

    /// A new client each time, since an old one remembers topics that have been replaced.
    fn admin(&self) -> AdminClient<DefaultClientContext> {
        let mut config = self.client_config();
        config.set("isolation.level", "read_uncommitted").create().expect("make an admin client")
    }
}

/// An encrypted listener of the shared broker, and the client settings that it takes.
#[derive(Clone, Debug)]
pub struct SecureListener {
    /// `host:port`.
    pub bootstrap: String,
    /// librdkafka's settings, as for `-X`.
    pub settings: Vec<(&'static str, String)>,
}

impl SecureListener {
    /// TLS with no login.
    #[track_caller]
    pub fn ssl() -> Self {
        Self::new("LEFTOFF_TEST_KAFKA_SSL", "ssl")
    }

    /// TLS with a login by `PLAIN` or `SCRAM-SHA-256`.
    #[track_caller]
    pub fn sasl_ssl(mechanism: &str) -> Self {
        let mut listener = Self::new("LEFTOFF_TEST_KAFKA_SASL_SSL", "sasl_ssl");
        listener.settings.extend([
            ("sasl.mechanism", mechanism.to_owned()),
            ("sasl.username", setting("kafka", "LEFTOFF_TEST_KAFKA_USER")),
            ("sasl.password", Self::password()),
        ]);
        listener
    }

    /// The login's password, for checking that it leaks nowhere.
    #[track_caller]
    pub fn password() -> String {
        setting("kafka", "LEFTOFF_TEST_KAFKA_PASSWORD")
    }

    #[track_caller]
    fn new(variable: &str, protocol: &str) -> Self {
        let settings = vec![
            ("security.protocol", protocol.to_owned()),
            ("ssl.ca.location", setting("kafka", "LEFTOFF_TEST_KAFKA_CA")),
        ];
        Self { bootstrap: setting("kafka", variable), settings }
    }
}

#[track_caller]
fn java(class: &str) -> Command {
    let mut command = Command::new("java");
    command
        .arg(format!("@{}", server::file("kafka/jvm.args").display()))
        .arg(format!("-Djava.io.tmpdir={}", std::env::temp_dir().display()))
        .args(["-cp", &format!("{}/*", setting("kafka", "LEFTOFF_TEST_KAFKA_JARS")), class])
        .stdin(Stdio::null());
    command
}
