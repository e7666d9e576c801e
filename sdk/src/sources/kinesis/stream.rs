//! What the readers of one stream share, so that many shards don't mean many control calls.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Settings;
use super::client::{Client, Summary};
use super::shards::Shards;
use crate::source::{Known, Link, SplitInfo};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

pub(super) struct Stream {
    pub settings: Settings,
    pub client: Client,
    pub shards: Mutex<Shards>,
    /// The last summary, and when it was asked for.
    summary: tokio::sync::Mutex<Option<(Summary, Instant)>>,
    /// When the last listing began. The lock is held throughout a listing.
    listing: tokio::sync::Mutex<Option<Instant>>,
}

impl Stream {
    pub async fn connect(settings: Settings) -> Result<Self> {
        let client = Client::connect(&settings).await?;
        let (shards, summary, listing) = Default::default();
        Ok(Self { settings, client, shards, summary, listing })
    }

    pub fn has(&self, shard: &SplitId) -> bool {
        self.shards.lock().get(shard).is_some()
    }

    /// A summary that was asked for at most `age` before this call.
    pub async fn summary(&self, age: Duration) -> Result<Summary> {
        let wanted = Instant::now();
        let mut cached = self.summary.lock().await;
        match &*cached {
            Some((summary, asked)) if *asked + age >= wanted => Ok(summary.clone()),
            _ => {
                let asked = Instant::now();
                Ok(cached.insert((self.client.summary().await?, asked)).0.clone())
            }
        }
    }

    pub async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let mut listing = self.listing.lock().await;
        let began = Instant::now();
        let before = self.summary(Duration::ZERO).await?;
        let listed = self.client.shards().await?;
        let summary = self.summary(Duration::ZERO).await?;
        if summary.created_ms != before.created_ms {
            let message = "the Kinesis stream was created again while it was being listed";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        *listing = Some(began);
        let mut shards = self.shards.lock();
        shards.replace(listed);
        shards.compare(known, &summary, self.client.now())
    }

    /// Lists the shards for a reader at `checkpoint`, and tells the consumer of them, unless the
    /// stream is another one now.
    ///
    /// A closed shard's last page names its children too, but that is not enough: a merged child
    /// may have a second parent that is not known yet, and would be taken for expired.
    pub async fn relist(&self, link: &Link, checkpoint: &Checkpoint) -> Result<Summary> {
        let wanted = Instant::now();
        let mut listing = self.listing.lock().await;
        if listing.is_some_and(|began| began >= wanted) {
            return self.summary(wanted.elapsed()).await;
        }
        let began = Instant::now();
        let listed = self.client.shards().await?;
        let summary = self.summary(Duration::ZERO).await?;
        if summary.differs_from(checkpoint).is_none() {
            *listing = Some(began);
            let mut shards = self.shards.lock();
            shards.replace(listed);
            link.discovered(shards.splits(&summary, None));
        }
        Ok(summary)
    }
}
