//! A file system in memory, which reuses inodes and may lack times of birth.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::sources::file::Now;
use crate::sources::file::disk::{Inode, Kind, Listed, Stamp};

pub(super) const FOLDERS: [&str; 5] = ["/", "/far", "/links", "/logs", "/logs/old"];

/// An index into [`Fs::nodes`]. Unlike an inode's number, none is used twice.
pub(super) type NodeId = usize;

pub(super) struct Node {
    pub bytes: Vec<u8>,
    /// What it unpacks to, once it is a whole archive.
    pub unpacked: Option<Vec<u8>>,
    pub synced: usize,
    pub writes: u64,
    /// How many descriptors have it open, the writer's included.
    pub opens: usize,
    pub is_named: bool,
    inode: Inode,
    pub written_ns: u64,
    changed_ns: u64,
}

pub(super) struct Fs {
    pub nodes: Vec<Node>,
    pub names: BTreeMap<String, NodeId>,
    pub links: BTreeMap<String, String>,
    pub steady: Duration,
    pub wall_ns: u64,
    /// How many names have come or gone, or have had their files emptied by rotation.
    pub moves: u64,
    pub has_births: bool,
    pub reuses_inodes: bool,
}

/// Files' times come from a clock with this step.
const TICK_NS: u64 = 1_000_000;

impl Fs {
    pub fn new(has_births: bool, reuses_inodes: bool) -> Self {
        let (nodes, names, links, steady, moves) = Default::default();
        let wall_ns = 1_800_000_000_000_000_000;
        Self { nodes, names, links, steady, wall_ns, moves, has_births, reuses_inodes }
    }

    pub fn now(&self) -> Now {
        Now { steady: self.steady, wall_ns: self.wall_ns }
    }

    pub fn pass(&mut self, time: Duration) {
        self.steady += time;
        self.wall_ns += time.as_nanos() as u64;
    }

    fn tick(&self) -> u64 {
        self.wall_ns / TICK_NS * TICK_NS
    }

    /// Makes an empty file, in place of any at that path.
    pub fn create(&mut self, path: &str) -> NodeId {
        self.unlink(path);
        let is_taken = |number: &u64| {
            let is_alive = |node: &&Node| node.is_named || node.opens > 0 || !self.reuses_inodes;
            self.nodes.iter().filter(is_alive).any(|node| node.inode.number == *number)
        };
        let number = (100..).find(|number| !is_taken(number)).unwrap();
        // No file system gives two files both the same number and the same birth.
        self.pass(Duration::from_nanos(TICK_NS));
        let now = self.tick();
        self.nodes.push(Node {
            bytes: Vec::new(),
            unpacked: None,
            synced: 0,
            writes: 0,
            opens: 0,
            is_named: true,
            inode: Inode { number, born_ns: if self.has_births { now } else { 0 } },
            written_ns: now,
            changed_ns: now,
        });
        self.names.insert(path.into(), self.nodes.len() - 1);
        self.moves += 1;
        self.nodes.len() - 1
    }

    pub fn unlink(&mut self, path: &str) {
        let Some(node) = self.names.remove(path) else { return };
        (self.nodes[node].is_named, self.nodes[node].changed_ns) = (false, self.tick());
        self.moves += 1;
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let Some(node) = self.names.remove(from) else { return };
        self.unlink(to);
        self.names.insert(to.into(), node);
        self.nodes[node].changed_ns = self.tick();
        self.moves += 1;
    }

    pub fn write(&mut self, node: NodeId, at: usize, bytes: &[u8]) {
        let len = self.nodes[node].bytes.len().max(at + bytes.len());
        self.set_len(node, len);
        self.nodes[node].bytes[at..at + bytes.len()].copy_from_slice(bytes);
    }

    pub fn append(&mut self, node: NodeId, bytes: &[u8]) {
        self.write(node, self.nodes[node].bytes.len(), bytes);
    }

    pub fn set_len(&mut self, node: NodeId, len: usize) {
        self.nodes[node].writes += 1;
        let now = self.tick();
        let node = &mut self.nodes[node];
        node.bytes.resize(len, 0);
        (node.synced, node.written_ns, node.changed_ns) = (node.synced.min(len), now, now);
    }

    /// Makes durable what has been written, which leaves out unwritten space at the end.
    pub fn sync(&mut self, node: NodeId) {
        let node = &mut self.nodes[node];
        node.synced = node.bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    }

    pub fn resolve<'a>(&'a self, path: &'a str) -> &'a str {
        self.links.get(path).map_or(path, String::as_str)
    }

    pub fn stamp(&self, node: NodeId) -> Stamp {
        let Node { ref bytes, inode, written_ns, changed_ns, is_named, .. } = self.nodes[node];
        let (kind, bytes, is_deleted) = (Kind::File, bytes.len() as u64, !is_named);
        Stamp { kind, device: 1, inode, bytes, written_ns, changed_ns, is_deleted }
    }

    pub fn stat(&self, path: &str) -> Option<Stamp> {
        let folder = |at| Stamp {
            kind: Kind::Folder,
            device: 1,
            inode: Inode { number: 2 + at as u64, born_ns: 0 },
            bytes: 0,
            written_ns: 0,
            changed_ns: self.moves,
            is_deleted: false,
        };
        let file = self.names.get(self.resolve(path)).map(|node| self.stamp(*node));
        file.or_else(|| FOLDERS.iter().position(|folder| *folder == path).map(folder))
    }

    pub fn list(&self, folder: &str) -> Vec<Listed> {
        let files = self
            .names
            .iter()
            .map(|(path, node)| (&**path, Kind::File, self.nodes[*node].inode.number));
        let links = self.links.keys().map(|path| (&**path, Kind::Link, 1));
        let folders = FOLDERS.into_iter().map(|path| (path, Kind::Folder, 1));
        let listed = |(path, kind, inode_number): (&str, _, _)| {
            let (above, name) = path.rsplit_once('/')?;
            (above == folder).then(|| Listed { name: name.into(), kind, inode_number })
        };
        files.chain(links).chain(folders).filter_map(listed).collect()
    }
}
