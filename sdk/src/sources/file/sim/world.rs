//! The machine: a [`Disk`] on which the logs' programs act between any two calls of the reader.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::fs::{FOLDERS, Fs, NodeId};
use super::history::{Act, Setup};
use super::log::Log;
use super::script::RecordWriter;
use crate::sources::file::disk::{Disk, Listed, Stamp};

pub(super) struct World {
    pub fs: Fs,
    pub logs: Vec<Log>,
    /// The acts to come, each with the number of the reader's calls before it, and its log.
    pub pending: VecDeque<(u8, usize, Act)>,
    pub descriptors: isize,
    pub calls: u64,
}

impl World {
    pub fn new(setup: &Setup) -> Self {
        let mut fs = Fs::new(setup.has_births, setup.reuses_inodes);
        let log = |(name, habits): (char, &_)| Log::new(name, *habits, setup.header_lines, &mut fs);
        let mut logs: Vec<Log> = ('a'..).zip(&setup.logs).map(log).collect();
        for (number, log) in (0..).zip(&mut logs) {
            log.writer = setup.script.map(|script| RecordWriter::new(script, number));
        }
        Self { fs, logs, pending: VecDeque::new(), descriptors: setup.descriptors, calls: 0 }
    }

    pub fn act_now(&mut self) {
        while let Some((_, log, act)) = self.pending.pop_front() {
            self.logs[log].act(act, &mut self.fs);
        }
    }

    pub fn pass(&mut self, time: Duration) {
        let until = self.fs.steady + time;
        self.logs.iter_mut().for_each(|log| log.keep_deadline(&mut self.fs, until));
        self.fs.pass(time);
    }

    /// Lets all that is under way come to its end.
    pub fn settle(&mut self) {
        self.act_now();
        self.logs.iter_mut().for_each(|log| log.finish(&mut self.fs));
    }

    /// Has the writers finish their records before a pause, as the reader's waits assume.
    pub fn end_records(&mut self) {
        if self.logs.iter().any(|log| log.writer.is_some()) {
            self.settle();
            self.logs.iter_mut().for_each(|log| log.end_records(&mut self.fs));
        }
    }

    fn before_call(&mut self) {
        self.calls += 1;
        self.fs.pass(Duration::from_micros(20));
        self.pending
            .front_mut()
            .into_iter()
            .for_each(|(calls, ..)| *calls = calls.saturating_sub(1));
        while let Some(&(0, log, act)) = self.pending.front() {
            self.pending.pop_front();
            self.logs[log].act(act, &mut self.fs);
        }
        self.logs.iter_mut().for_each(|log| log.ledger.note_call());
    }
}

#[derive(Clone)]
pub(super) struct SimDisk(pub Arc<Mutex<World>>);

pub(super) struct SimFile(SimDisk, NodeId);

impl Drop for SimFile {
    fn drop(&mut self) {
        let mut world = self.0.0.lock();
        world.fs.nodes[self.1].opens -= 1;
        world.descriptors += 1;
    }
}

impl SimDisk {
    fn call<T>(&self, call: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.0.lock();
        world.before_call();
        call(&mut world)
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

impl Disk for SimDisk {
    type File = SimFile;

    /// The names come in two parts, and a rename may fall between them.
    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        if !FOLDERS.contains(&text(folder)) {
            return Err(Errno::NOENT.into());
        }
        let part = |part: u8| {
            let mut listed = self.call(|world| world.fs.list(text(folder)));
            listed.retain(|listed| {
                listed.name.as_encoded_bytes().iter().fold(0, |a, b| a ^ b) % 2 == part
            });
            listed
        };
        Ok([part(0), part(1)].concat())
    }

    fn stat(&self, path: &Path) -> io::Result<Stamp> {
        self.call(|world| world.fs.stat(text(path))).ok_or(Errno::NOENT.into())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let resolve = |world: &mut World| {
            world.fs.stat(text(path)).map(|_| world.fs.resolve(text(path)).into())
        };
        self.call(resolve).ok_or(Errno::NOENT.into())
    }

    fn open(&self, path: &Path) -> io::Result<SimFile> {
        let node = self.call(|world| {
            let node = *world.fs.names.get(world.fs.resolve(text(path)))?;
            world.fs.nodes[node].opens += 1;
            world.descriptors -= 1;
            Some(node)
        });
        Ok(SimFile(self.clone(), node.ok_or(Errno::NOENT)?))
    }

    fn spare_descriptors(&self) -> isize {
        self.0.lock().descriptors
    }

    fn stat_open(&self, file: &SimFile) -> io::Result<Stamp> {
        Ok(self.call(|world| world.fs.stamp(file.1)))
    }

    fn read(&self, file: &SimFile, buffer: &mut [u8], from: u64) -> io::Result<usize> {
        self.call(|world| {
            let rest = world.fs.nodes[file.1].bytes.get(from as usize..).unwrap_or_default();
            let count = rest.len().min(buffer.len());
            buffer[..count].copy_from_slice(&rest[..count]);
            Ok(count)
        })
    }

    fn skip_sparse(&self, _: &SimFile, from: u64) -> u64 {
        from
    }

    fn sync(&self, file: &SimFile) -> io::Result<()> {
        self.call(|world| world.fs.sync(file.1));
        Ok(())
    }
}
