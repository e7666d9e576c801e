//! Servers, a schema for each test, and ways to read it.

use std::collections::BTreeMap;
use std::process::Command;

use leftoff::sources::Postgres;
use leftoff::{Consumer, ConsumerBuilder, Store};
use leftoff_tests::server::{Port, setting};
use leftoff_tests::{DEADLINE, Output, Running, Signal, Tool, unique_name, values, wait_until};
use serde_json::Value;
use tempfile::TempDir;

pub const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, note text)";

/// A schema, with a publication and a slot of the same name.
pub struct Db {
    pub port: u16,
    pub database: String,
    pub name: String,
    items: usize,
}

impl Db {
    /// Publishes all the tables that `tables` creates.
    pub fn new(tables: &str) -> Self {
        Self::at(setting("postgres", "LEFTOFF_TEST_POSTGRES_PORT").parse().unwrap(), tables)
    }

    pub fn at(port: u16, tables: &str) -> Self {
        let name = unique_name("test").replace('-', "_");
        let db = Self { port, database: "postgres".into(), name, items: 0 };
        db.create(tables);
        db
    }

    pub fn create(&self, tables: &str) {
        self.sql(&format!(
            "CREATE SCHEMA @; {tables}; CREATE PUBLICATION @ FOR TABLES IN SCHEMA @"
        ));
    }

    /// Runs one transaction, in which `@` stands for the name.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let programs = setting("postgres", "LEFTOFF_TEST_POSTGRES_PROGRAMS");
        let (port, database, name) = (self.port, &self.database, &self.name);
        let login = format!(
            "host=127.0.0.1 port={port} user=admin dbname={database} sslmode=disable \
             gssencmode=disable client_encoding=UTF8 options=-csearch_path={name}"
        );
        let mut psql = Command::new(format!("{programs}/psql"));
        let output = psql.args(["-XqAt", "-c", &sql.replace('@', name), &login]).output().unwrap();
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Adds rows to [`ITEMS`] in one transaction, and gives their ids.
    pub fn add(&mut self, count: usize) -> Vec<u64> {
        let (first, last) = (self.items + 1, self.items + count);
        self.sql(&format!("INSERT INTO items SELECT generate_series({first}, {last}), 'new'"));
        self.items = last;
        (first as u64..=last as u64).collect()
    }

    /// An expression over the slot's row in `pg_replication_slots`.
    pub fn slot(&self, expression: &str) -> String {
        self.sql(&format!("SELECT {expression} FROM pg_replication_slots WHERE slot_name = '@'"))
    }

    pub fn version(&self) -> u32 {
        self.sql("SHOW server_version_num").parse::<u32>().unwrap() / 10_000
    }

    pub fn confirmed(&self) -> u64 {
        self.slot("confirmed_flush_lsn - '0/0'").parse().unwrap()
    }

    /// Calls a function that needs the slot to be free.
    pub fn with_free_slot(&self, call: &str) {
        wait_until("the slot is free", || self.slot("active") != "t");
        self.sql(&format!("SELECT {call}"));
    }

    pub fn advance_slot(&self) {
        self.with_free_slot("pg_replication_slot_advance('@', pg_current_wal_flush_lsn())");
    }

    pub fn drop_slot(&self) {
        self.with_free_slot("pg_drop_replication_slot('@')");
    }

    pub fn url_for(&self, login: &str) -> String {
        let Self { port, database, name, .. } = self;
        format!("postgres://{login}@127.0.0.1:{port}/{database}?publication={name}&slot={name}")
    }

    pub fn url(&self) -> String {
        self.url_for("admin")
    }

    pub fn source(&self) -> Postgres {
        let source = Postgres::new(format!("127.0.0.1:{}", self.port), &self.database);
        source.user("admin").publication(&self.name).slot(&self.name)
    }

    /// Frees the slot of a test that has ended, so that a server can serve many runs.
    fn clean_up(&self) {
        self.sql(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
             WHERE slot_name = '@' AND NOT active",
        );
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let is_shared = setting("postgres", "LEFTOFF_TEST_POSTGRES_PORT") == self.port.to_string();
        if is_shared && !std::thread::panicking() {
            self.clean_up();
        }
    }
}

/// A server of one test's own.
pub struct PrivateServer {
    running: Option<Running>,
    dir: TempDir,
    port: Port,
}

impl PrivateServer {
    pub fn new(settings: &[&str]) -> Self {
        let mut server =
            Self { running: None, dir: TempDir::new().unwrap(), port: Port::reserve() };
        server.start(settings);
        server
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn start(&mut self, settings: &[&str]) {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/servers/postgres/start.sh"));
        command.arg(setting("postgres", "LEFTOFF_TEST_POSTGRES_PROGRAMS"));
        command.arg(self.dir.path()).arg(self.port().to_string()).args(settings);
        let running = self.running.insert(Running::start(&mut command));
        running.wait_until("it is ready", |server| server.stderr().contains("ready to accept"));
    }

    /// `INT` is a clean shutdown, and `QUIT` is as good as a crash.
    pub fn stop(&mut self, signal: Signal) {
        let mut running = self.running.take().unwrap();
        running.signal(signal);
        running.wait();
    }

    fn shell(&self, script: &str) {
        Running::start(Command::new("sh").args(["-ec", script]).current_dir(&self.dir))
            .wait()
            .expect_code(0);
    }

    /// Copies its folder, slots and all, as a snapshot of its disk would.
    pub fn back_up(&mut self) {
        self.stop(Signal::INT);
        self.shell("cp -a data backup");
        self.start(&[]);
    }

    /// Puts that copy back. A recovery from a backup ends on a new timeline.
    pub fn restore(&mut self, is_recovery: bool) {
        self.stop(Signal::QUIT);
        self.shell("rm -r data; mv backup data");
        is_recovery.then(|| self.shell("touch data/recovery.signal"));
        self.start(&["restore_command=false", "hot_standby=off"]);
    }

    pub fn standby(&self) -> Self {
        let mut standby =
            Self { running: None, dir: TempDir::new().unwrap(), port: Port::reserve() };
        let (programs, from) =
            (setting("postgres", "LEFTOFF_TEST_POSTGRES_PROGRAMS"), self.dir.path().display());
        standby.shell(&format!(
            "cp -p {from}/*.* .; {programs}/pg_basebackup -h 127.0.0.1 -p {} -U admin -D data -R -N -c fast
             chown -R --reference={from} .",
            self.port()
        ));
        standby.start(&[]);
        standby
    }

    /// Makes the next start that of another cluster.
    pub fn wipe(&self) {
        std::fs::remove_dir_all(self.dir.path().join("data")).unwrap();
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if self.running.as_mut().is_some_and(Running::is_running) {
            self.stop(Signal::QUIT);
        }
    }
}

/// A store, and runs of a consumer on it.
pub struct Job {
    pub store: Store,
    _dir: TempDir,
}

impl Job {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::options().create(true).control_socket(false).open(dir.path().join("s"));
        Self { store: store.unwrap(), _dir: dir }
    }

    pub fn following(&self, db: &Db) -> ConsumerBuilder {
        Consumer::builder(&self.store, "job", db.source())
    }

    /// One bounded run that acks up to `count` events.
    pub async fn run(&self, db: &Db, count: usize) -> Vec<Value> {
        let mut consumer = self.following(db).stop_at_end(true).start().await.unwrap();
        let events = take(&mut consumer, count).await;
        consumer.close().await.unwrap();
        events
    }

    pub async fn run_to_end(&self, db: &Db) -> Vec<Value> {
        self.run(db, usize::MAX).await
    }
}

/// Acks up to `count` events. Each gets its record's `key` and `headers` as further fields.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<Value> {
    let json = |bytes: Option<&[u8]>| -> Value {
        serde_json::from_slice(bytes.unwrap_or(b"null")).unwrap()
    };
    let mut events = Vec::new();
    while events.len() < count {
        let next = tokio::time::timeout(DEADLINE, consumer.next()).await.expect("a batch in time");
        let Some(mut batch) = next.unwrap() else { break };
        let rest = batch.split_off(count - events.len());
        for record in &batch {
            let mut event = json(record.value());
            assert_eq!(event["ts_ms"], record.timestamp().unwrap().as_millisecond());
            event["key"] = json(record.key());
            event["headers"] = record.headers().map(|(name, value)| (name, json(value))).collect();
            events.push(event);
        }
        batch.ack();
        rest.nack();
    }
    events
}

pub fn ops(events: &[Value]) -> String {
    events.iter().map(|event| event["op"].as_str().unwrap()).collect()
}

pub fn parse(values: &[String]) -> Vec<Value> {
    values.iter().map(|value| serde_json::from_str(value).unwrap()).collect()
}

/// The `id` of each event's new row.
pub fn ids(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["after"]["id"].as_u64().unwrap()).collect()
}

/// Asserts that the events build exactly what `table` holds now, and that none of them adds a row
/// that is there or changes one that is not.
#[track_caller]
pub fn assert_replica(db: &Db, table: &str, key: &[&str], events: &[Value]) {
    let key_of =
        |row: &Value| Value::from_iter(key.iter().map(|name| row[name].clone())).to_string();
    let mut rows = BTreeMap::new();
    for event in events.iter().filter(|event| event["source"]["table"] == table) {
        let (before, after) = (&event["before"], &event["after"]);
        let fits = match event["op"].as_str().unwrap() {
            "r" | "c" => rows.insert(key_of(after), after.clone()).is_none(),
            "u" => rows.insert(key_of(after), after.clone()).is_some(),
            "d" => rows.remove(&key_of(before)).is_some(),
            op => {
                rows.clear();
                op == "t"
            }
        };
        assert!(fits, "this event is repeated, or follows one that was lost: {event}");
    }
    let held = db.sql(&format!("SELECT row_to_json(t) FROM {table} t"));
    let held = held.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let held = BTreeMap::from_iter(held.map(|row| (key_of(&row), row)));
    let wrong = rows.keys().chain(held.keys()).find(|key| rows.get(*key) != held.get(*key));
    assert_eq!(wrong.map(|key| (rows.get(key), held.get(key))), None, "(events, table)");
}

pub fn ingest(tool: &Tool, db: &Db, more: &[&str]) -> Output {
    tool.run([&["ingest", &db.url(), "--name", "job"], more].concat())
}

pub fn ingested(tool: &Tool, db: &Db, more: &[&str]) -> String {
    ops(&parse(&values(&ingest(tool, db, more).expect_code(0).stdout)))
}

/// A job that has read a snapshot, with one change still to read.
pub fn behind(mut db: Db) -> (Db, Tool) {
    let tool = crate::tool();
    db.add(1);
    assert_eq!(ingested(&tool, &db, &[]), "r");
    db.add(1);
    (db, tool)
}
