//! Brokers that one test may stop and start.

use std::path::PathBuf;

use tempfile::TempDir;

use super::{Kafka, Topic, java};
use crate::server::Port;
use crate::{Running, Signal, wait_until};

const COMMON: &str = include_str!("../../servers/kafka/node.properties");
const CONTROLLER: i32 = 0;

/// A private cluster, which ends when it is dropped. It costs several seconds of CPU a node.
///
/// Brokers are numbered from 1, and each has a replica of every topic. The controller is a process
/// of its own, which stays up.
#[derive(Debug)]
pub struct Cluster {
    /// By node id.
    nodes: Vec<Node>,
    kafka: Kafka,
    _dir: TempDir,
}

#[derive(Debug)]
struct Node {
    process: Option<Running>,
    port: Port,
    config: PathBuf,
}

impl Cluster {
    /// Starts a controller and this many brokers, and waits until they serve.
    #[track_caller]
    pub fn start(brokers: i32) -> Self {
        Self::start_with(brokers, "")
    }

    /// As [`start`](Self::start), with more lines for each node's settings.
    #[track_caller]
    pub fn start_with(brokers: i32, settings: &str) -> Self {
        assert!(brokers > 0, "a cluster needs a broker");
        let dir = TempDir::new().expect("make the cluster's folder");
        let node = |id| Node {
            process: None,
            port: Port::reserve(),
            config: dir.path().join(format!("{id}.properties")),
        };
        let mut nodes: Vec<Node> = (0..=brokers).map(node).collect();
        let controller = nodes[0].port.address();
        // Sixteen bytes in base64.
        let cluster_id = format!("{:020x}AA", fastrand::u64(..));
        for (id, node) in (0..).zip(&nodes) {
            node.configure(id, &controller, brokers, settings);
            node.format(&cluster_id);
        }
        nodes.iter_mut().for_each(Node::launch);
        nodes.iter_mut().for_each(Node::wait_until_started);

        let addresses: Vec<_> = nodes[1..].iter().map(|node| node.port.address()).collect();
        let kafka = Kafka { bootstrap: addresses.join(","), replicas: brokers };
        Self { nodes, kafka, _dir: dir }
    }

    /// Its address, for making topics.
    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    /// Stops a broker cleanly, which hands its partitions to a replica that is in sync.
    #[track_caller]
    pub fn stop_broker(&mut self, id: i32) {
        self.broker(id).process.take().expect("the broker is up").terminate();
    }

    /// Ends a broker with SIGKILL. The controller notices within seconds.
    #[track_caller]
    pub fn kill_broker(&mut self, id: i32) {
        self.broker(id).process.take().expect("the broker is up").kill();
    }

    /// Sends a broker a signal, such as `Signal::STOP` to stall it.
    #[track_caller]
    pub fn signal_broker(&mut self, id: i32, signal: Signal) {
        self.broker(id).process.as_mut().expect("the broker is up").signal(signal);
    }

    /// Starts a stopped broker again, with its data and its port, and waits until it serves.
    ///
    /// It first waits until the controller has fenced the broker. One that is back sooner can leave
    /// its last transaction hanging (KAFKA-20734).
    #[track_caller]
    pub fn start_broker(&mut self, id: i32) {
        assert!(self.broker(id).process.is_none(), "broker {id} is already up");
        let controller = self.nodes[0].process.as_mut().expect("the controller is up");
        controller.wait_until("the broker is fenced", |node| is_fenced(&node.stderr(), id));
        let broker = self.broker(id);
        broker.launch();
        broker.wait_until_started();
    }

    /// Gives a leaderless partition to a replica that fell behind, which cuts the log to its length.
    #[track_caller]
    pub fn elect_unclean(&self, topic: &Topic, partition: i32) {
        wait_until("the partition has no leader", || topic.leader(partition).is_none());
        let number = partition.to_string();
        let args = ["--election-type", "unclean", "--topic", topic.name(), "--partition", &number];
        self.kafka.run_tool("org.apache.kafka.tools.LeaderElectionCommand", &args);
        wait_until("the partition has a leader", || topic.leader(partition).is_some());
    }

    #[track_caller]
    fn broker(&mut self, id: i32) -> &mut Node {
        let index = usize::try_from(id).ok().filter(|_| id != CONTROLLER);
        index.and_then(|index| self.nodes.get_mut(index)).expect("a broker's id, from 1")
    }
}

/// Reads the controller's log, where `fenced=1` fences a broker and `fenced=-1` lets it back in.
fn is_fenced(log: &str, id: i32) -> bool {
    let change = format!("BrokerRegistrationChangeRecord(brokerId={id},");
    let last = log.lines().rfind(|line| line.contains(&change) && !line.contains("fenced=0"));
    last.is_some_and(|line| line.contains("fenced=1"))
}

impl Node {
    fn configure(&self, id: i32, controller: &str, brokers: i32, settings: &str) {
        let (role, listener) =
            if id == CONTROLLER { ("controller", "CONTROLLER") } else { ("broker", "PLAINTEXT") };
        let lines = [
            format!("process.roles={role}"),
            format!("node.id={id}"),
            format!("listeners={listener}://{}", self.port.address()),
            format!("controller.quorum.voters={CONTROLLER}@{controller}"),
            format!("log.dirs={}", self.config.with_extension("data").display()),
            format!("offsets.topic.replication.factor={brokers}"),
            // A clean stop and a start each take a few heartbeats.
            "broker.heartbeat.interval.ms=300".to_owned(),
            settings.to_owned(),
        ];
        std::fs::write(&self.config, [COMMON, &lines.join("\n")].concat()).expect("write settings");
    }

    #[track_caller]
    fn format(&self, cluster_id: &str) {
        let mut command = java("kafka.tools.StorageTool");
        command.args(["format", "--cluster-id", cluster_id, "--config"]).arg(&self.config);
        Running::start(&mut command).wait().expect_code(0);
    }

    fn launch(&mut self) {
        self.process = Some(Running::start(java("kafka.Kafka").arg(&self.config)));
    }

    fn wait_until_started(&mut self) {
        let process = self.process.as_mut().expect("the node was launched");
        process.wait_until("Kafka starts", |node| node.stderr().contains("Kafka Server started"));
    }
}
