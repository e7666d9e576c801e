//! A source whose type is chosen at run time.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use super::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Result, SplitId};

type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

trait Erased: Send + Sync {
    fn capabilities(&self) -> Capabilities;
    fn list<'a>(&'a self, known: &'a Known) -> Boxed<'a, Vec<SplitInfo>>;
    fn locate<'a>(
        &'a self,
        splits: &'a [SplitId],
        at: Target,
    ) -> Boxed<'a, Vec<Option<Checkpoint>>>;
    fn backlog<'a>(&'a self, stored: &'a [(SplitId, Checkpoint)]) -> Boxed<'a, Vec<Backlog>>;
    fn read(&self, link: Link) -> Boxed<'_, ()>;
}

impl<S: Source> Erased for S {
    fn capabilities(&self) -> Capabilities {
        Source::capabilities(self)
    }

    fn list<'a>(&'a self, known: &'a Known) -> Boxed<'a, Vec<SplitInfo>> {
        Box::pin(Source::list(self, known))
    }

    fn locate<'a>(
        &'a self,
        splits: &'a [SplitId],
        at: Target,
    ) -> Boxed<'a, Vec<Option<Checkpoint>>> {
        Box::pin(Source::locate(self, splits, at))
    }

    fn backlog<'a>(&'a self, stored: &'a [(SplitId, Checkpoint)]) -> Boxed<'a, Vec<Backlog>> {
        Box::pin(Source::backlog(self, stored))
    }

    fn read(&self, link: Link) -> Boxed<'_, ()> {
        Box::pin(Source::read(self, link))
    }
}

/// Any [`Source`], such as one [from a URL](AnySource::from_url). Clones are the same source.
#[derive(Clone)]
pub struct AnySource(Arc<dyn Erased>);

impl AnySource {
    /// Hides a source's type.
    pub fn new(source: impl Source) -> Self {
        Self(Arc::new(source))
    }
}

impl Source for AnySource {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.0.list(known).await
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let found = self.0.locate(splits, at).await?;
        if found.len() != splits.len() {
            let (found, asked) = (found.len(), splits.len());
            return Err(crate::Error::invalid(format!(
                "the source located {found} of {asked} splits"
            )));
        }
        Ok(found)
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        self.0.backlog(stored).await
    }

    async fn read(&self, link: Link) -> Result<()> {
        self.0.read(link).await
    }
}

impl fmt::Debug for AnySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnySource").field(&self.0.capabilities().url).finish()
    }
}
