//! Any source into every output, under kills, a full disk, a destination in trouble and live resets.
//!
//! `LEFTOFF_KILLS` is the number of kills for each pair.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leftoff::{Admin, Change, Position, Reset};
#[cfg(feature = "kafka")]
use leftoff_tests::kafka::{Cluster, Topic};
use leftoff_tests::{Running, Tool, rng};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::readers::{archive, sql};
use crate::tool;

/// A source that a test writes to.
pub trait Feed {
    fn url(&self) -> String;
    /// Writes some more records.
    fn append(&mut self);
    /// How many each split has been given.
    fn counts(&self) -> BTreeMap<String, u64>;
    /// The split that a value was written to, and its number there, from 0.
    fn number(&self, value: &str) -> (String, u64) {
        let (split, number) =
            value.rsplit_once('-').unwrap_or_else(|| panic!("{value:?} is no record"));
        (split.into(), number.parse().unwrap())
    }
    /// Whether a record can be read again once it is committed.
    fn can_rewind(&self) -> bool {
        true
    }
    /// Keys spread a split over a topic's partitions, which have no order among them.
    fn has_keys(&self) -> bool {
        false
    }
}

enum Out {
    File,
    Dir,
    Sqlite,
    #[cfg(feature = "kafka")]
    Kafka(Box<Cluster>, Topic),
}

struct Job<F> {
    tool: Tool,
    feed: F,
    out: Out,
}

impl<F: Feed> Job<F> {
    fn start(&self, more: &[&str]) -> Running {
        let out = match &self.out {
            Out::File => "--out out --format raw".into(),
            Out::Dir => "--out dir:archive?size=20KiB&compress=gzip --format raw".into(),
            Out::Sqlite => "--out sqlite:db".into(),
            #[cfg(feature = "kafka")]
            Out::Kafka(_, topic) => format!("--out {}", topic.url()),
        };
        let line: String = format!("ingest {} --name job {}", self.feed.url(), out as String);
        self.tool.spawn(line.split(' ').chain(more.iter().copied()))
    }

    fn positions(&self) -> BTreeMap<String, Position> {
        let Ok(snapshot) = Admin::new(self.tool.store()).snapshot() else { return BTreeMap::new() };
        let splits = snapshot.splits("job").filter_map(Result::ok);
        splits
            .filter_map(|split| Some((split.id().to_string(), split.position()?.clone())))
            .collect()
    }

    /// Writes to the source until `condition` holds.
    fn feed_until(
        &mut self,
        running: &mut Running,
        what: &str,
        condition: impl Fn(&Self, &Running) -> bool,
    ) {
        running.wait_until(what, |running| {
            self.feed.append();
            condition(self, running)
        });
    }

    fn await_commit(&mut self, running: &mut Running) {
        for _ in 0..2 {
            let before = self.positions();
            self.feed_until(running, "it commits", |job, _| job.positions() != before);
        }
    }

    /// Most kills come while records flow, and the rest during start-up and recovery. A spool comes
    /// and goes between the runs.
    fn kill_again_and_again(&mut self) {
        let (kills, mut rng) =
            (std::env::var("LEFTOFF_KILLS").map_or(4, |n| n.parse().unwrap()), rng());
        for _ in 0..kills {
            let spool = ["--spool", "64KiB"].into_iter().take(if rng.bool() { 2 } else { 0 });
            let mut running = self.start(&Vec::from_iter(spool.chain(["--follow"])));
            if rng.u8(..4) > 0 {
                self.await_commit(&mut running);
            }
            let kill_at = Instant::now() + Duration::from_micros(rng.u64(..500_000) >> rng.u8(..6));
            self.feed_until(&mut running, "it is time", |_, _| Instant::now() >= kill_at);
            let output = running.kill();
            assert_eq!(output.code, None, "{output}");
        }
    }

    fn await_failure(&mut self, running: &mut Running, earlier: usize) {
        let has_failed =
            |text: &str| text.contains("trying again") || text.contains("File too large");
        self.feed_until(running, "it fails", |_, running| has_failed(&running.stderr()[earlier..]));
    }

    fn disturb_destination(&mut self, running: &mut Running) {
        // No file may grow past this, which leaves room for stderr alone.
        let limit_files = |running: &Running, bytes: Option<u64>| {
            let most = getrlimit(Resource::Fsize).maximum;
            let limit = Rlimit { current: bytes.or(most), maximum: most };
            prlimit(Pid::from_raw(running.pid() as i32), Resource::Fsize, limit).unwrap();
        };
        let earlier = running.stderr().len();
        limit_files(running, Some(4000));
        self.await_failure(running, earlier);
        limit_files(running, None);
        self.await_commit(running);

        let earlier = running.stderr().len();
        match &mut self.out {
            Out::File | Out::Dir => {}
            Out::Sqlite => {
                let mut sqlite3 = Command::new("sqlite3");
                sqlite3.arg(self.tool.path("db")).stdin(Stdio::piped()).stdout(Stdio::piped());
                let mut holder = sqlite3.spawn().unwrap();
                writeln!(
                    holder.stdin.as_ref().unwrap(),
                    ".timeout 60000\nBEGIN IMMEDIATE; SELECT 1;"
                )
                .unwrap();
                assert_eq!(
                    BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
                    "1"
                );
                self.await_failure(running, earlier);
                holder.kill().and_then(|()| holder.wait()).unwrap();
            }
            #[cfg(feature = "kafka")]
            Out::Kafka(..) => self.disturb_broker(running, earlier),
        }
        self.await_commit(running);
    }

    /// The broker stalls with a transaction open, and then it dies and comes back.
    #[cfg(feature = "kafka")]
    fn disturb_broker(&mut self, running: &mut Running, earlier: usize) {
        let with_cluster = |job: &mut Self, act: fn(&mut Cluster)| {
            let Out::Kafka(cluster, _) = &mut job.out else { unreachable!() };
            act(cluster);
        };
        with_cluster(self, |cluster| cluster.signal_broker(1, leftoff_tests::Signal::STOP));
        let thaw_at = Instant::now() + Duration::from_secs(2);
        self.feed_until(running, "several calls have timed out", |_, _| Instant::now() >= thaw_at);
        with_cluster(self, |cluster| cluster.signal_broker(1, leftoff_tests::Signal::CONT));
        self.await_commit(running);
        self.feed.append();
        with_cluster(self, |cluster| cluster.kill_broker(1));
        self.await_failure(running, earlier);
        with_cluster(self, |cluster| cluster.start_broker(1));
    }

    /// Ends a run, and allows each split in `rewound` to go back once.
    fn assert_exact(&self, mut rewound: Vec<String>) {
        self.start(&[]).wait().expect_code(0);
        let text = match &self.out {
            Out::File => self.tool.read("out"),
            Out::Dir => archive(&self.tool),
            Out::Sqlite => sql(&self.tool, "SELECT value FROM records ORDER BY rowid"),
            #[cfg(feature = "kafka")]
            Out::Kafka(cluster, topic) => super::readers::kafka::console(cluster.kafka(), topic),
        };
        let mut next = BTreeMap::new();
        for value in text.lines() {
            let (split, number) = self.feed.number(value);
            let next = next.entry(split.clone()).or_insert(0);
            let may_rewind = rewound.iter().position(|name| *name == split);
            match may_rewind.filter(|_| number < *next) {
                Some(index) => drop(rewound.remove(index)),
                None => assert_eq!(number, *next, "{split} repeats or skips"),
            }
            *next = number + 1;
        }
        assert_eq!((next, rewound), (self.feed.counts(), Vec::new()));
    }

    fn run(mut self) {
        self.feed.append();
        self.kill_again_and_again();
        let mut running = self.start(&["--follow"]);
        self.await_commit(&mut running);
        self.disturb_destination(&mut running);
        let mut rewound = Vec::new();
        if self.feed.can_rewind() {
            let (admin, (split, _)) =
                (Admin::new(self.tool.store()), self.positions().pop_first().unwrap());
            let change = Change::reset("job", Reset::new("test").set(&*split, Position::Offset(0)));
            self.feed.append();
            admin.apply(&admin.snapshot().unwrap().plan(change).unwrap()).unwrap();
            rewound.extend(self.feed.counts().into_keys().next());
            self.await_commit(&mut running);
        }
        running.terminate().expect_code(0);
        self.assert_exact(rewound);
    }
}

pub fn into_local_outputs<F: Feed>(new_feed: impl Fn() -> F) {
    for out in [Out::File, Out::Dir, Out::Sqlite] {
        Job { tool: tool(), feed: new_feed(), out }.run();
    }
}

#[cfg(feature = "kafka")]
pub fn into_kafka(feed: impl Feed) {
    let cluster = Box::new(Cluster::start(1));
    let topic = cluster.kafka().topic(if feed.has_keys() { 1 } else { 3 });
    Job { tool: tool(), feed, out: Out::Kafka(cluster, topic) }.run();
}

/// Two logs.
pub struct Logs {
    folder: tempfile::TempDir,
    count: u64,
}

impl Logs {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), count: 0 }
    }
}

impl Feed for Logs {
    fn url(&self) -> String {
        format!("{}/*.log", self.folder.path().display())
    }

    fn append(&mut self) {
        for log in ["a", "b"] {
            let lines =
                String::from_iter((self.count..self.count + 100).map(|n| format!("{log}-{n}\n")));
            let path = self.folder.path().join(format!("{log}.log"));
            let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
            file.write_all(lines.as_bytes()).unwrap();
        }
        self.count += 100;
    }

    fn counts(&self) -> BTreeMap<String, u64> {
        ["a", "b"].map(|log| (log.into(), self.count)).into()
    }
}

#[test]
fn files_reach_each_local_output_exactly_once_through_troubles() {
    into_local_outputs(Logs::new);
}
