//! Lines from the objects under a prefix in Amazon S3, or in a server that speaks its protocol.
//!
//! `wire` makes URLs and reads answers, `catalog` turns a listing into splits, `mark` is what the
//! store keeps, and `text` cuts an object into lines. None of them does I/O. `client` makes the
//! two calls, and `reader` drives it.

mod catalog;
mod client;
mod mark;
mod reader;
mod text;
mod wire;

use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::catalog::Catalog;
use self::client::Client;
use super::aws::{self, Access};
use super::lines::LineSettings;
use super::{Tls, UrlOptions};
use crate::source::kit::Address;
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, Result, SplitId};

const FORM: &str = "s3://BUCKET[/PREFIX][?region=REGION]";
const ANONYMOUS: &str = "anonymous";
const CONCURRENT_READS: &str = "concurrent.reads";
const POLL_INTERVAL: &str = "poll.interval.ms";
const LONGEST_KEY_BYTES: usize = 1024;

/// The lines of the objects in a bucket, plain or packed with gzip, zstd, xz or bzip2.
///
/// A split is one version of an object, named `KEY@ETAG`, and a position is a byte offset in its
/// text. A record is a line less its newline, CR and byte order mark, with no key, timestamp or
/// headers. What is not set here comes from the usual `AWS_*` variables, profiles and roles.
///
/// ```
/// let source = leftoff::sources::S3::new("logs").prefix("web/2026-").region("eu-west-1");
/// ```
#[must_use]
pub struct S3 {
    settings: Settings,
    client: OnceCell<Arc<Client>>,
    catalog: Arc<Mutex<Catalog>>,
    found_nothing: Once,
}

#[derive(Clone)]
struct Settings {
    bucket: String,
    prefix: String,
    access: Access,
    is_anonymous: bool,
    tls: Option<Tls>,
    concurrent_reads: usize,
    poll_interval: Duration,
    lines: LineSettings,
    /// Why the last label given for the encoding was refused.
    bad_encoding: Option<Error>,
}

impl S3 {
    /// Every object in the bucket of this name. Nothing is contacted yet.
    pub fn new(bucket: impl Into<String>) -> Self {
        let settings = Settings {
            bucket: bucket.into(),
            prefix: String::new(),
            access: Access::default(),
            is_anonymous: false,
            tls: None,
            concurrent_reads: 8,
            poll_interval: Duration::from_secs(10),
            lines: LineSettings::default(),
            bad_encoding: None,
        };
        let (client, catalog) = Default::default();
        Self { settings, client, catalog, found_nothing: Once::new() }
    }

    /// Only the keys that start with this, letter for letter: `web` takes in `web/1` and `web2`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// The service's URL, in place of `AWS_ENDPOINT_URL`. It is never stored.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.settings.access.endpoint = Some(url.into());
        self
    }

    /// The bucket's region, in place of `AWS_REGION`. With neither it is `us-east-1`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.settings.access.region = Some(region.into());
        self
    }

    /// Static credentials. No others are then looked for.
    pub fn credentials(mut self, key_id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.settings.access.keys = Some((key_id.into(), secret.into()));
        self
    }

    /// The session token that goes with temporary [credentials](Self::credentials).
    pub fn session_token(mut self, token: impl Into<String>) -> Self {
        self.settings.access.session_token = Some(token.into());
        self
    }

    /// Uses no credentials, for a public bucket.
    pub fn anonymous(mut self, is_anonymous: bool) -> Self {
        self.settings.is_anonymous = is_anonymous;
        self
    }

    /// Whom to trust at an `https` endpoint, in place of `AWS_CA_BUNDLE` and the system's list.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// How many objects are read at once, from 1 to 1,024. Each read holds up to 4 MiB of its
    /// object, plus the current line. 8 by default.
    pub fn concurrent_reads(mut self, reads: usize) -> Self {
        self.settings.concurrent_reads = reads.clamp(1, 1024);
        self
    }

    /// The rest between two listings, from 10 ms to a day. Each lists the whole prefix, at one
    /// request for 1,000 keys. 10 seconds by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval =
            interval.clamp(Duration::from_millis(10), Duration::from_secs(86_400));
        self
    }

    /// The longest line, up to 256 MiB. A longer one stops the consumer just before it. 16 MiB by
    /// default.
    pub fn max_line_bytes(mut self, bytes: usize) -> Self {
        self.settings.lines.max_line_bytes = bytes;
        self
    }

    /// The encoding of the objects that have no byte order mark, as a [WHATWG label] such as
    /// `utf-16le` or `shift_jis`. Their lines become UTF-8. By default bytes pass as they are.
    ///
    /// A label that is unknown, or whose lines can't be decoded one by one, fails the consumer's
    /// start.
    ///
    /// [WHATWG label]: https://encoding.spec.whatwg.org/#names-and-labels
    pub fn encoding(mut self, label: impl AsRef<str>) -> Self {
        self.settings.bad_encoding = self.settings.lines.set("encoding", label.as_ref()).err();
        self
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        let own = [ANONYMOUS, CONCURRENT_READS, POLL_INTERVAL];
        options.allow_settings("S3", &[&own, &LineSettings::KEYS, &Tls::KEYS])?;
        let address = Address::parse(url, FORM, &["region"])?;
        if address.user.is_some() || address.password.is_some() {
            return Err(Error::invalid("an S3 URL takes no login")
                .with_hint("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        let mut source = Self::new(address.hosts.join(",")).prefix(&address.path);
        source.settings.access.region = address.query.value("region").map(Into::into);
        source.settings.tls = Tls::from_options(options);
        let number = |key| {
            let bad = |_| Error::invalid(format!("{key} must be a whole number"));
            options.get(key).map(|value| value.parse::<usize>().map_err(bad)).transpose()
        };
        if let Some(reads) = number(CONCURRENT_READS)? {
            source = source.concurrent_reads(reads);
        }
        for key in LineSettings::KEYS {
            if let Some(value) = options.get(key) {
                source.settings.lines.set(key, value)?;
            }
        }
        if let Some(interval_ms) = number(POLL_INTERVAL)? {
            source = source.poll_interval(Duration::from_millis(interval_ms as u64));
        }
        if let Some(value) = options.get(ANONYMOUS) {
            let bad = |_| Error::invalid(format!("{ANONYMOUS} must be true or false"));
            source = source.anonymous(value.parse().map_err(bad)?);
        }
        source.settings.check().map(|()| source)
    }

    async fn client(&self) -> Result<&Arc<Client>> {
        let connect = async || {
            self.settings.check()?;
            Client::connect(&self.settings).await.map(Arc::new)
        };
        self.client.get_or_try_init(connect).await
    }
}

impl Settings {
    /// A bad name is not repeated, since it may be a secret in the wrong place.
    fn check(&self) -> Result<()> {
        self.lines.check()?;
        self.bad_encoding.clone().map_or(Ok(()), Err)?;
        let why = if !aws::is_name(&self.bucket) || self.bucket.starts_with('.') {
            "a bucket's name is letters, digits, _ . or -, with no host or port"
        } else if self.prefix.len() > LONGEST_KEY_BYTES || self.prefix.contains('\0') {
            "a prefix has up to 1,024 bytes, and no NUL"
        } else if !self.access.region.as_deref().is_none_or(aws::is_name) {
            "an AWS region is a name such as eu-west-1"
        } else {
            return Ok(());
        };
        Err(Error::invalid(why)
            .with_hint(format!("write {FORM}, and give any other server in AWS_ENDPOINT_URL")))
    }

    fn url(&self) -> String {
        let mut url = format!("s3://{}/{}", self.bucket, Address::escape(&self.prefix));
        url.extend(self.access.region.as_ref().map(|region| format!("?region={region}")));
        url
    }
}

impl Source for S3 {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new()
            .bound_to(|url| url.split('/').nth(2).unwrap_or_default())
            .identity_may_change()
            .without_times()
            .fixed_positions()
            .lists_in_pages()
            .list_every(self.settings.poll_interval);
        match self.settings.check() {
            Ok(()) => capabilities.with_url(self.settings.url()),
            Err(_) => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        catalog::check_prefix(&self.settings.prefix, known)?;
        let objects = self.client().await?.list(&self.settings.prefix).await?;
        if objects.is_empty() && known.iter().len() == 0 {
            let url = self.settings.url();
            self.found_nothing.call_once(|| tracing::warn!("{url} holds no object yet"));
        }
        let (catalog, splits) = Catalog::new(objects, known);
        *self.catalog.lock() = catalog;
        Ok(splits)
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        self.catalog.lock().locate(splits, &at)
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        let catalog = self.catalog.lock();
        Ok(stored.iter().map(|(split, at)| catalog.backlog(split, at)).collect())
    }

    async fn read(&self, link: Link) -> Result<()> {
        let (client, catalog) = (self.client().await?.clone(), self.catalog.clone());
        reader::read(link, client, catalog, &self.settings).await
    }
}

impl Clone for S3 {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), ..Self::new("") }
    }
}

impl fmt::Debug for S3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("S3").field("url", &self.capabilities().url()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_url_gives_the_same_source_and_no_secret() {
        let prefix = "/a/../é %41?&@#+";
        let source = S3::new("logs").prefix(prefix).region("eu-west-1");
        let source = source.credentials("id", "hunter2").session_token("hunter2");
        let again = S3::from_url(source.capabilities().url().unwrap(), &UrlOptions::new()).unwrap();
        assert_eq!(again.settings.prefix, prefix);
        assert_eq!(format!("{again:?}"), format!("{source:?}"));
        assert!(!format!("{source:?}").contains("hunter2"));
    }
}
