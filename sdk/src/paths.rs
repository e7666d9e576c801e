//! Paths that may not exist yet.

use std::path::{Path, PathBuf};

/// The absolute path with no links in it, as far as it exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    // Follow links one by one, as the target may not exist yet. The limit ends a cycle of links.
    for _ in 0..40 {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    let real = |above: &Path| {
        let below = path.strip_prefix(above).ok()?;
        Some(PathBuf::from_iter(above.canonicalize().ok()?.components().chain(below.components())))
    };
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}
