//! Where a sink's files may not be.

use std::path::{Path, PathBuf};

use crate::disk::{Disk, OsDisk};
use crate::paths::resolve;
use crate::sink::Description;
use crate::source::Capabilities;
use crate::{Error, Result};

pub(super) fn check(store: &Path, source: &Capabilities, sink: &Description) -> Result<()> {
    if let Some(url) = sink.topic.as_deref().filter(|url| reads_topic(source, url)) {
        return Err(Error::invalid(format!("{url} is also an input, so it would grow for ever"))
            .with_hint("write to another topic"));
    }
    for file in &sink.files {
        let shown = sink.filled.as_ref().map_or(file, |(path, _)| path).display();
        if resolve(file).starts_with(resolve(store)) {
            return Err(Error::invalid(format!("{shown} is among the store's own files"))
                .with_hint(format!("put the output outside {}", store.display())));
        }
        // An output that the source reads would grow for ever.
        if would_read(source, file)? {
            return Err(Error::invalid(format!("{shown} is also an input")).with_hint(
                "write where the input's path or glob does not match, or leave the output out \
                 with the option `exclude`",
            ));
        }
    }
    Ok(())
}

pub(super) fn check_beside(
    sink: &Description,
    name: &str,
    source: &Capabilities,
    other: &Description,
) -> Result<()> {
    let Some((path, part)) = &sink.filled else { return Ok(()) };
    let shown = path.display();
    // Two tables may share a database.
    let is_shared = |(other, its_part): &(PathBuf, String)| {
        is_same_file(path, other) && (part == its_part || part.is_empty() || its_part.is_empty())
    };
    if other.filled.as_ref().is_some_and(is_shared) {
        return Err(Error::invalid(format!("{shown} is the output of the pipeline {name:?} too"))
            .with_hint("give each pipeline an output of its own, or read both inputs in one"));
    }
    for file in &sink.files {
        if would_read(source, file)? {
            return Err(Error::invalid(format!("{shown} is an input of the pipeline {name:?}")).with_hint(
                "write where that path or glob does not match, or leave the output out of it with \
                 the option `exclude`",
            ));
        }
    }
    Ok(())
}

fn reads_topic(source: &Capabilities, url: &str) -> bool {
    let read = source.url().and_then(|url| url.split('?').next()?.rsplit_once('/'));
    read.zip(url.rsplit_once('/')).is_some_and(|((server, topics), (same, topic))| {
        server == same && topics.split(',').any(|read| read == topic)
    })
}

fn is_same_file(path: &Path, other: &Path) -> bool {
    let node = |path: &Path| OsDisk.node(path).ok().flatten();
    resolve(path) == resolve(other) || node(path).is_some_and(|ours| Some(ours) == node(other))
}

#[cfg(feature = "file")]
fn would_read(source: &Capabilities, path: &Path) -> Result<bool> {
    use crate::sources::{Files, UrlOptions};
    let url = source.url().filter(|url| url.starts_with("file:"));
    let files = url.map(|url| Files::from_url(url, &UrlOptions::new())).transpose()?;
    Ok(files.is_some_and(|files| files.would_read(path)))
}

#[cfg(not(feature = "file"))]
fn would_read(_: &Capabilities, _: &Path) -> Result<bool> {
    Ok(false)
}
