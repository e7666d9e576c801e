//! The simulated directories: the names that lookups see, and those that are durable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::content::chooser;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Node {
    Directory,
    File { inode: usize },
}

type Entries = BTreeMap<PathBuf, Node>;

/// A creation, a removal or, with both parts, a rename. It is atomic.
#[derive(Clone)]
struct Change {
    from: Option<PathBuf>,
    to: Option<PathBuf>,
    node: Node,
}

impl Change {
    fn apply(&self, entries: &mut Entries) {
        if let Some(from) = self.from.as_ref().filter(|from| entries.get(*from) == Some(&self.node))
        {
            entries.remove(from);
        }
        if let Some(to) = &self.to {
            entries.insert(to.clone(), self.node);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Names {
    pub cached: Entries,
    durable: Entries,
    unsynced: Vec<Change>,
}

impl Names {
    pub fn get(&self, path: &Path) -> Option<Node> {
        if path == Path::new("/") { Some(Node::Directory) } else { self.cached.get(path).copied() }
    }

    pub fn change(&mut self, from: Option<&Path>, to: Option<&Path>, node: Node) {
        let change = Change { from: from.map(Into::into), to: to.map(Into::into), node };
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self, dir: &Path) {
        let is_in_dir = |change: &mut Change| {
            change.from.iter().chain(&change.to).any(|p| p.parent() == Some(dir))
        };
        self.unsynced.extract_if(.., is_in_dir).for_each(|change| change.apply(&mut self.durable));
    }

    pub fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let mut entries = self.durable.clone();
        let (mut in_runs, by_coin) = (chooser(rng), rng.bool());
        let kept = self.unsynced.iter().filter(|_| if by_coin { rng.bool() } else { in_runs() });
        kept.for_each(|change| change.apply(&mut entries));
        // A directory sorts before its entries, which are lost with it.
        let mut names = Self::default();
        for (path, node) in entries {
            if path.parent().and_then(|dir| names.get(dir)) == Some(Node::Directory) {
                names.cached.insert(path, node);
            }
        }
        names.durable = names.cached.clone();
        names
    }
}
