//! The contenders. Each keeps a next offset per split, and has synced it when `commit` returns.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use leftoff_store::{Admin, Checkpoint, Commit, Lease, Position, SourceStore, Store};
use redb::{ReadableDatabase, TableDefinition};

use crate::Result;

/// Splits, by their index in the names, and their new offsets.
pub type Changes = [(usize, u64)];

pub trait Contender: Sync {
    fn commit(&self, changes: &Changes) -> Result;
    /// Closes it, opens it again and reads every split. `None` if it stores nothing.
    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>>;
}

pub type Open = fn(&Path, &'static [String]) -> Result<Box<dyn Contender>>;

pub const FLOOR: (&str, Open) = ("4 KiB + fdatasync", Floor::open);
pub const LEFTOFF: (&str, Open) = ("leftoff", Leftoff::open::<false>);
/// Each checkpoint also has an identity and a detail of the sizes that Kafka's have.
pub const LEFTOFF_WITH_IDS: (&str, Open) = ("leftoff with ids", Leftoff::open::<true>);
pub const PEERS: [(&str, Open); 5] = [
    ("SQLite", Sqlite::open::<4096>),
    ("SQLite, 1 KiB", Sqlite::open::<1024>),
    ("fjall", Fjall::open),
    ("redb", Redb::open),
    ("JSON file", Json::open),
];

/// Names as a Kafka source has them.
pub fn names(splits: usize) -> &'static [String] {
    Vec::from_iter((0..splits).map(|partition| format!("orders:{partition}"))).leak()
}

pub fn sum_of_offsets(store: &Store, source: &str) -> Result<u64> {
    let snapshot = store.snapshot()?;
    let splits = snapshot.splits(source);
    splits.map(|split| Ok(split?.position().and_then(Position::offset).ok_or("no offset")?)).sum()
}

/// The least that a durable commit can do: overwrite the next block of a file, and sync it.
struct Floor {
    file: File,
    commits: AtomicU64,
}

impl Floor {
    const BLOCKS: u64 = 1024;

    fn open(dir: &Path, _: &[String]) -> Result<Box<dyn Contender>> {
        let mut file = File::create(dir.join("blocks"))?;
        (0..Self::BLOCKS).try_for_each(|_| file.write_all(&[0; 4096]))?;
        file.sync_all()?;
        Ok(Box::new(Self { file, commits: AtomicU64::new(0) }))
    }
}

impl Contender for Floor {
    fn commit(&self, _: &Changes) -> Result {
        let commit = self.commits.fetch_add(1, Ordering::Relaxed);
        self.file.write_all_at(&[commit as u8 | 1; 4096], commit % Self::BLOCKS * 4096)?;
        Ok(self.file.sync_data()?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }
}

struct Leftoff {
    source: SourceStore,
    leases: Vec<Lease>,
    with_ids: Option<Checkpoint>,
}

impl Leftoff {
    fn open<const IDS: bool>(dir: &Path, names: &[String]) -> Result<Box<dyn Contender>> {
        let source = Store::open_or_create(dir)?.source("orders")?;
        let with_ids = IDS.then(|| Checkpoint::new(Position::Beginning).with_identity([7; 45]));
        Ok(Box::new(Self { leases: source.acquire_all(names)?, source, with_ids }))
    }
}

impl Contender for Leftoff {
    fn commit(&self, changes: &Changes) -> Result {
        let advance = |commit: Commit, &(split, next): &(usize, u64)| {
            let (lease, next) = (&self.leases[split], Position::Offset(next));
            match &self.with_ids {
                Some(ids) => commit.advance(lease, ids.moved_to(next).with_detail([1; 4])),
                None => commit.advance(lease, next),
            }
        };
        Ok(self.source.commit(changes.iter().fold(Commit::new(), advance))?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        let admin = Admin::new(self.source.store().path());
        self.source.store().close()?;
        let snapshot = admin.snapshot()?;
        let read = |lease: &Lease| {
            let split = snapshot.split("orders", lease.split())?;
            Ok(split.position().and_then(Position::offset).ok_or("no offset")?)
        };
        self.leases.iter().map(read).collect::<Result<_>>().map(Some)
    }
}

/// WAL with `synchronous=FULL`, an exclusive lock, a clustered table, a cached statement, and a
/// cache that holds it all.
struct Sqlite {
    path: PathBuf,
    names: &'static [String],
    connection: Mutex<rusqlite::Connection>,
}

impl Sqlite {
    fn open<const PAGE_BYTES: u32>(
        dir: &Path,
        names: &'static [String],
    ) -> Result<Box<dyn Contender>> {
        let path = dir.join("sqlite");
        let connection = rusqlite::Connection::open(&path)?;
        connection.pragma_update(None, "page_size", PAGE_BYTES)?;
        connection.pragma_update(None, "wal_autocheckpoint", (4 << 20) / PAGE_BYTES)?;
        connection.execute_batch(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
             PRAGMA cache_size=-65536;
             CREATE TABLE next (split TEXT PRIMARY KEY, offset INTEGER) WITHOUT ROWID;",
        )?;
        Ok(Box::new(Self { path, names, connection: connection.into() }))
    }
}

impl Contender for Sqlite {
    fn commit(&self, changes: &Changes) -> Result {
        let mut connection = self.connection.lock().map_err(|_| "poisoned")?;
        let transaction = connection.transaction()?;
        let mut upsert = transaction.prepare_cached(
            "INSERT INTO next VALUES (?1, ?2) ON CONFLICT DO UPDATE SET offset = ?2",
        )?;
        for &(split, next) in changes {
            upsert.execute((&self.names[split], i64::try_from(next)?))?;
        }
        drop(upsert);
        Ok(transaction.commit()?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        drop(self.connection);
        let connection = rusqlite::Connection::open(self.path)?;
        let mut select = connection.prepare("SELECT offset FROM next WHERE split = ?1")?;
        let read = |name| Ok(select.query_row([name], |row| row.get::<_, i64>(0))?.try_into()?);
        self.names.iter().map(read).collect::<Result<_>>().map(Some)
    }
}

/// A batch with `PersistMode::SyncData`.
struct Fjall {
    dir: PathBuf,
    names: &'static [String],
    keyspace: fjall::Keyspace,
    database: fjall::Database,
}

impl Fjall {
    fn new(dir: PathBuf, names: &'static [String]) -> Result<Self> {
        let database = fjall::Database::builder(&dir).open()?;
        let keyspace = database.keyspace("next", fjall::KeyspaceCreateOptions::default)?;
        Ok(Self { dir, names, keyspace, database })
    }

    fn open(dir: &Path, names: &'static [String]) -> Result<Box<dyn Contender>> {
        Ok(Box::new(Self::new(dir.into(), names)?))
    }
}

impl Contender for Fjall {
    fn commit(&self, changes: &Changes) -> Result {
        let mut batch = self.database.batch().durability(Some(fjall::PersistMode::SyncData));
        for &(split, next) in changes {
            batch.insert(&self.keyspace, self.names[split].as_str(), next.to_le_bytes());
        }
        Ok(batch.commit()?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        let (dir, names) = (self.dir.clone(), self.names);
        drop(self);
        let again = Self::new(dir, names)?;
        let read = |name| {
            let value = again.keyspace.get(name)?.ok_or("no offset")?;
            Ok(u64::from_le_bytes(value[..].try_into()?))
        };
        names.iter().map(read).collect::<Result<_>>().map(Some)
    }
}

/// Its default durability, which is one phase and one sync.
struct Redb {
    path: PathBuf,
    names: &'static [String],
    database: redb::Database,
}

impl Redb {
    const TABLE: TableDefinition<'static, &'static [u8], u64> = TableDefinition::new("next");

    fn open(dir: &Path, names: &'static [String]) -> Result<Box<dyn Contender>> {
        let path = dir.join("redb");
        Ok(Box::new(Self { database: redb::Database::create(&path)?, path, names }))
    }
}

impl Contender for Redb {
    fn commit(&self, changes: &Changes) -> Result {
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(Self::TABLE)?;
        for &(split, next) in changes {
            table.insert(self.names[split].as_bytes(), next)?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        drop(self.database);
        let database = redb::Database::open(self.path)?;
        let table = database.begin_read()?.open_table(Self::TABLE)?;
        let read =
            |name: &String| Ok(table.get_owned(name.as_bytes())?.ok_or("no offset")?.value());
        self.names.iter().map(read).collect::<Result<_>>().map(Some)
    }
}

/// The whole map in a new file, synced, renamed into place, and the folder synced.
struct Json {
    dir: PathBuf,
    names: &'static [String],
    offsets: Mutex<BTreeMap<&'static str, u64>>,
}

impl Json {
    fn open(dir: &Path, names: &'static [String]) -> Result<Box<dyn Contender>> {
        Ok(Box::new(Self { dir: dir.into(), names, offsets: Mutex::default() }))
    }
}

impl Contender for Json {
    fn commit(&self, changes: &Changes) -> Result {
        let mut offsets = self.offsets.lock().map_err(|_| "poisoned")?;
        offsets.extend(changes.iter().map(|&(split, next)| (self.names[split].as_str(), next)));
        let mut file = File::create(self.dir.join("next.tmp"))?;
        file.write_all(&serde_json::to_vec(&*offsets)?)?;
        file.sync_data()?;
        fs::rename(self.dir.join("next.tmp"), self.dir.join("next.json"))?;
        Ok(File::open(&self.dir)?.sync_all()?)
    }

    fn read_back(self: Box<Self>) -> Result<Option<Vec<u64>>> {
        let offsets: BTreeMap<String, u64> =
            serde_json::from_slice(&fs::read(self.dir.join("next.json"))?)?;
        Ok(self
            .names
            .iter()
            .map(|name| offsets.get(name).copied())
            .collect::<Option<_>>()
            .or(Some(Vec::new())))
    }
}
