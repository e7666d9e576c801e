//! Where a sink's files may not be.

use std::path::Path;

use crate::paths::resolve;
use crate::sink::Description;
use crate::source::Capabilities;
use crate::{Error, Result};

pub(super) fn check(store: &Path, source: &Capabilities, sink: &Description) -> Result<()> {
    for file in &sink.files {
        let shown = sink.filled.as_ref().map_or(file, |(path, _)| path).display();
        if resolve(file).starts_with(resolve(store)) {
            return Err(Error::invalid(format!("{shown} is among the store's own files"))
                .with_hint(format!("put the output outside {}", store.display())));
        }
        // It would grow for ever.
        if would_read(source, file)? {
            return Err(Error::invalid(format!("{shown} is also an input")).with_hint(
                "write where the input's path or glob does not match, or leave the output out \
                 with the option `exclude`",
            ));
        }
    }
    Ok(())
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
