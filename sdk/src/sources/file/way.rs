//! The names that a path's meaning rests on: each of its parts, and those of every link on the way.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind::InvalidInput;
use std::path::{Component, Path, PathBuf};

use super::Map;

/// Linux gives up on a path after this many links.
const MOST_LINKS: u32 = 40;

pub(super) type Names = BTreeSet<OsString>;

#[derive(Default)]
pub(super) struct Ways {
    /// Each folder that is passed through, with the names that are looked up in it.
    pub folders: Map<PathBuf, Names>,
    /// Paths that are known to be no links, so that many ways through them ask the disk once.
    plain: super::Set<PathBuf>,
}

impl Ways {
    /// Follows an absolute path as far as it exists. The first missing name is included.
    pub fn add(&mut self, path: &Path) {
        self.follow(PathBuf::new(), path, &mut 0);
    }

    /// Where `path` leads from the folder `at`, which has no link in it.
    fn follow(&mut self, mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for part in path.components() {
            match part {
                Component::Normal(name) => {
                    let next = at.join(name);
                    if self.plain.contains(&next) {
                        at = next;
                        continue;
                    }
                    self.folders.entry(at.clone()).or_default().insert(name.into());
                    at = match next.read_link() {
                        Ok(target) if *links < MOST_LINKS => {
                            *links += 1;
                            self.follow(at, &target, links)?
                        }
                        Err(error) if error.kind() == InvalidInput => {
                            self.plain.insert(next.clone());
                            next
                        }
                        _ => return None,
                    };
                }
                Component::ParentDir => drop(at.pop()),
                Component::CurDir => {}
                root => at.push(root),
            }
        }
        Some(at)
    }
}
