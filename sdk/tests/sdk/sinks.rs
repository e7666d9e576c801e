//! The conformance suite on the sinks that need no server, and on sinks with planted faults.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use leftoff::sink::conformance::{self, Fixture};
use leftoff::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use leftoff::{Commit, Iter, Result, Sink, SplitId};
use parking_lot::Mutex;
use tempfile::tempdir;

#[cfg(feature = "file")]
mod local {
    use std::fs;
    use std::path::Path;

    use leftoff::sink::Format;
    use leftoff::sinks::{Command, Compression, Dir, File, Stream};
    use tempfile::TempDir;

    use super::*;

    /// A sink at a path, and how to read the text there.
    struct At<S>(TempDir, fn(&Path) -> S, fn(&Path) -> Vec<u8>);

    impl<S: Sink> Fixture for At<S> {
        type Sink = S;

        fn sink(&self) -> S {
            self.1(&self.0.path().join("out"))
        }

        fn values(&self) -> Vec<Vec<u8>> {
            String::from_utf8(self.2(&self.0.path().join("out")))
                .unwrap()
                .lines()
                .map(Vec::from)
                .collect()
        }

        fn shows_uncommitted(&self) -> bool {
            self.0.path().join("out").is_file()
        }
    }

    fn check<S: Sink>(sink: fn(&Path) -> S, read: fn(&Path) -> Vec<u8>) {
        conformance::run(tempdir().unwrap(), || At(tempdir().unwrap(), sink, read));
    }

    fn file(path: &Path) -> Vec<u8> {
        fs::read(path).unwrap_or_default()
    }

    fn finished(folder: &Path) -> Vec<u8> {
        let mut paths = Vec::from_iter(
            fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()),
        );
        paths.retain(|path| !path.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
        paths.sort();
        paths.iter().flat_map(|path| file(path)).collect()
    }

    #[test]
    fn a_file_passes() {
        check(|path| File::new(path).format(Format::Raw), file);
    }

    #[test]
    fn rolling_files_pass() {
        check(|path| Dir::new(path).format(Format::Raw).size(18), finished);
    }

    #[test]
    fn packed_rolling_files_pass() {
        check(
            |path| Dir::new(path).format(Format::Raw).size(18).compress(Compression::Zstd),
            |path| zstd::decode_all(&finished(path)[..]).unwrap_or_default(),
        );
    }

    #[test]
    fn a_command_passes() {
        check(
            |path| Command::new(format!("cat >> '{}'", path.display())).format(Format::Raw),
            file,
        );
    }

    #[test]
    fn a_stream_passes() {
        let stream = |path: &Path| {
            fs::File::options().append(true).create(true).open(path).unwrap();
            Stream::new(path).format(Format::Raw)
        };
        check(stream, file);
    }

    #[cfg(feature = "sqlite")]
    #[test]
    fn sqlite_passes() {
        let rows = |path: &Path| {
            let sql = "SELECT group_concat(value, char(10) ORDER BY rowid) FROM records";
            let database = rusqlite::Connection::open(path).unwrap();
            database.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap().into_bytes()
        };
        check(|path| leftoff::sinks::Sqlite::new(path), rows);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// It says that the store knows how far it is, and takes nothing back.
    KeepsItsTail,
    /// A commit that was not published before a crash never is.
    ForgetsToPublish,
    /// Its checkpoints are saved after its rows, and not with them.
    SavesCheckpointsLate,
    /// It writes a failed commit's records along with their second coming.
    KeepsItsBuffer,
    /// It shows its rows before the store has committed them.
    PublishesEarly,
}

#[derive(Default)]
struct Destination {
    rows: Vec<Vec<u8>>,
    published: usize,
    checkpoints: Checkpoints,
}

/// A sink in memory that takes either way, and is right but for its fault.
#[derive(Clone)]
struct Planted {
    destination: Arc<Mutex<Destination>>,
    keeps_checkpoints: bool,
    fault: Option<Fault>,
    pending: Vec<Vec<u8>>,
    prepared: (usize, Checkpoints),
}

impl Sink for Planted {
    fn describe(&self) -> Description {
        Description::new(Guarantee::ExactlyOnce)
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        let destination = &mut *self.destination.lock();
        if self.fault != Some(Fault::KeepsItsBuffer) {
            self.pending.clear();
        }
        if self.keeps_checkpoints {
            return Ok(Recovered::InSink(destination.checkpoints.clone()));
        }
        let committed = context.store().get("rows")?.map_or(0, |count| count[0].into());
        match self.fault {
            Some(Fault::KeepsItsTail) => {}
            Some(Fault::ForgetsToPublish) => destination.rows.truncate(destination.published),
            _ => destination.rows.truncate(committed),
        }
        destination.published = destination.rows.len();
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, _: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.pending.extend(records.clone().map(|record| record.value().unwrap().to_vec()));
        Ok(records.len())
    }

    fn prepare(&mut self, _: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        let destination = &mut *self.destination.lock();
        destination.rows.append(&mut self.pending);
        self.prepared = (destination.rows.len(), checkpoints.clone());
        if self.fault == Some(Fault::PublishesEarly) {
            destination.published = destination.rows.len();
        }
        if !self.keeps_checkpoints {
            return Ok(Prepared::with_state(
                Commit::new().put("rows", [destination.rows.len() as u8]),
            ));
        }
        destination.published = destination.rows.len();
        if self.fault != Some(Fault::SavesCheckpointsLate) {
            destination.checkpoints.extend(checkpoints.clone());
        }
        Ok(Prepared::done())
    }

    fn publish(&mut self, _: &Context) -> Result<()> {
        let destination = &mut *self.destination.lock();
        destination.published = self.prepared.0;
        destination.checkpoints.append(&mut self.prepared.1);
        Ok(())
    }
}

impl Fixture for Planted {
    type Sink = Self;

    fn sink(&self) -> Self {
        self.clone()
    }

    fn values(&self) -> Vec<Vec<u8>> {
        let destination = self.destination.lock();
        destination.rows[..destination.published].to_vec()
    }
}

fn check_planted(keeps_checkpoints: bool, fault: Option<Fault>) {
    conformance::run(tempdir().unwrap(), || {
        let (destination, pending, prepared) = Default::default();
        Planted { destination, keeps_checkpoints, fault, pending, prepared }
    });
}

#[test]
fn a_sound_sink_of_either_way_passes() {
    check_planted(false, None);
    check_planted(true, None);
}

#[test]
fn each_planted_fault_is_found_and_named_with_its_step() {
    for (keeps_checkpoints, fault, blow, finding) in [
        (false, Fault::KeepsItsTail, "Crash", "is repeated"),
        (false, Fault::PublishesEarly, "Crash", "before it is committed"),
        (false, Fault::ForgetsToPublish, "Crash", "is lost"),
        (true, Fault::SavesCheckpointsLate, "Crash", "is repeated"),
        (true, Fault::KeepsItsBuffer, "Failure after write", "is repeated"),
    ] {
        let panic =
            catch_unwind(AssertUnwindSafe(|| check_planted(keeps_checkpoints, Some(fault))));
        let message = panic.expect_err("the fault went unseen").downcast::<String>().unwrap();
        // A tail that is kept is also shown early. The sizes of the commits decide which comes first.
        let is_found = message.contains(finding)
            || (fault == Fault::KeepsItsTail && message.contains("before it is committed"));
        assert!(message.contains(blow) && is_found, "{fault:?}: {message}");
    }
}
