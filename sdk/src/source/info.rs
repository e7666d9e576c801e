//! What a source and the consumer tell each other about splits.

use std::time::Duration;

use crate::{Checkpoint, Error, Inherit, Result, SourceInfo, Split, SplitId, Timestamp};

/// What a source can do.
#[derive(Clone, Debug)]
#[must_use]
pub struct Capabilities {
    pub(crate) url: Option<String>,
    binding: fn(&str) -> &str,
    pub(crate) seekable: bool,
    pub(crate) server_assigned: bool,
    pub(crate) wants_durable: bool,
    pub(crate) fixed_identity: bool,
    pub(crate) locates_stored: bool,
    pub(crate) lists_in_pages: bool,
    pub(crate) list_interval: Duration,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::new()
    }
}

impl Capabilities {
    /// A source that can seek, reads all of its splits, and is listed every 30 seconds.
    pub fn new() -> Self {
        Self {
            url: None,
            binding: |_| "",
            seekable: true,
            server_assigned: false,
            wants_durable: false,
            fixed_identity: true,
            locates_stored: false,
            lists_in_pages: false,
            list_interval: Duration::from_secs(30),
        }
    }

    /// The URL that the store keeps, so that the `leftoff` command can find the source. It must
    /// hold no secret. The consumer fails on one that it can see, as in `user:password@host`.
    pub fn with_url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Binds a name's checkpoints to the `part` of the URL that says what is read, such as a topic.
    /// A consumer then refuses to start with a URL whose part differs from the stored one's, so a
    /// slip of the hand moves nothing. They are always bound to the URL's scheme.
    pub fn bound_to(self, part: fn(&str) -> &str) -> Self {
        Self { binding: part, ..self }
    }

    /// The server decides what comes next, so delivery is at least once and resets are refused.
    pub fn cannot_seek(self) -> Self {
        Self { seekable: false, ..self }
    }

    /// Only the splits named by [`Link::assigned`](super::Link::assigned) are read.
    pub fn server_assigned(self) -> Self {
        Self { server_assigned: true, ..self }
    }

    /// Asks for [`Command::Durable`](super::Command::Durable).
    pub fn wants_durable(self) -> Self {
        Self { wants_durable: true, ..self }
    }

    /// A split's identity bytes may change while it stays the same log, as when a file grows or
    /// moves to another disk, and another log is always listed as another split. So a
    /// [reset](crate::reset) never takes a difference in those bytes to mean "replaced".
    pub fn identity_may_change(self) -> Self {
        Self { fixed_identity: false, ..self }
    }

    /// Its checkpoints can't be compared with the places that it locates, so a
    /// [reset](crate::reset) asks it for [`Target::Stored`].
    pub fn locates_stored(self) -> Self {
        Self { locates_stored: true, ..self }
    }

    /// Its listing takes any number of requests, and it gives up by itself on one that is not
    /// answered. So a consumer does not take a long listing for an outage.
    pub fn lists_in_pages(self) -> Self {
        Self { lists_in_pages: true, ..self }
    }

    /// How often a following consumer lists it.
    pub fn list_every(self, list_interval: Duration) -> Self {
        Self { list_interval, ..self }
    }

    /// See [`with_url`](Self::with_url).
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Whether it can read from a position of our choice.
    pub fn is_seekable(&self) -> bool {
        self.seekable
    }

    /// See [`lists_in_pages`](Self::lists_in_pages).
    pub fn is_listed_in_pages(&self) -> bool {
        self.lists_in_pages
    }

    /// Does the check that a consumer's start does, for a caller that must know earlier.
    ///
    /// # Errors
    /// The checkpoints under that name are [bound](Self::bound_to) to another source.
    pub fn check_binding(&self, stored: &SourceInfo) -> Result<()> {
        let bound = |url| (kind(url), (self.binding)(url));
        match stored.url().zip(self.url()).filter(|(was, now)| bound(was) != bound(now)) {
            None => Ok(()),
            Some((was, now)) => {
                let name = stored.name();
                Err(Error::invalid(format!(
                    "{name:?} holds the checkpoints of {was}, not of {now}"
                ))
                .with_hint("go back to that URL, or give this one a --name of its own"))
            }
        }
    }
}

/// The scheme, less what only turns TLS on.
fn kind(url: &str) -> &str {
    match url.split([':', '+']).next().unwrap_or(url) {
        "mqtts" => "mqtt",
        scheme => scheme,
    }
}

/// A place in a split, for [`Source::locate`](super::Source::locate).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The first record that it still holds.
    Earliest,
    /// After its last record.
    Latest,
    /// The first record at or after a time.
    Time(Timestamp),
    /// Where a consumer group of the server's has committed.
    Group(String),
    /// Where one split goes on from this checkpoint: at or before its next record, in the terms of
    /// the other answers, or `None` if that record has expired. It is only asked of a source that
    /// [says so](Capabilities::locates_stored).
    Stored(Checkpoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    Gone,
    Expired,
}

/// One split, as its source describes it.
#[derive(Clone, Debug)]
#[must_use]
pub struct SplitInfo {
    pub(crate) id: SplitId,
    pub(crate) parents: Vec<SplitId>,
    pub(crate) inherit: Inherit,
    pub(crate) start: Option<Checkpoint>,
    pub(crate) presence: Presence,
}

impl SplitInfo {
    /// A split with no parents.
    pub fn new(id: impl Into<SplitId>) -> Self {
        let (id, inherit, presence) = (id.into(), Inherit::Continue, Presence::Present);
        Self { id, parents: Vec::new(), inherit, start: None, presence }
    }

    /// Names its parents. It is read once they are all finished or gone.
    pub fn child_of(
        self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        inherit: Inherit,
    ) -> Self {
        Self { parents: parents.into_iter().map(Into::into).collect(), inherit, ..self }
    }

    /// Its beginning, with its identity and phase, which is stored as soon as the split is found.
    /// The default is streaming from [`Position::Beginning`](crate::Position::Beginning). A child
    /// that continues its parents' log inherits instead.
    pub fn starts_at(self, start: impl Into<Checkpoint>) -> Self {
        Self { start: Some(start.into()), ..self }
    }

    /// Says that this known split no longer exists, and that nothing was lost with it. Unless it
    /// is being read, it is deleted.
    pub fn gone(self) -> Self {
        Self { presence: Presence::Gone, ..self }
    }

    /// Says that this known split no longer exists. Unless it was finished or is being read, that
    /// is an expiry.
    pub fn expired(self) -> Self {
        Self { presence: Presence::Expired, ..self }
    }

    /// Its name.
    pub fn id(&self) -> &SplitId {
        &self.id
    }

    /// Its parents.
    pub fn parents(&self) -> &[SplitId] {
        &self.parents
    }

    /// Whether it is neither [gone](Self::gone) nor [expired](Self::expired).
    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present
    }
}

/// The splits that the store holds for a source, tombstones included.
#[derive(Clone, Debug, Default)]
pub struct Known(Vec<Split>);

impl Known {
    /// One split.
    pub fn get(&self, id: &str) -> Option<&Split> {
        self.0.binary_search_by(|split| split.id().as_str().cmp(id)).ok().map(|at| &self.0[at])
    }

    /// All of them, by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Split> {
        self.0.iter()
    }
}

impl FromIterator<Split> for Known {
    fn from_iter<I: IntoIterator<Item = Split>>(splits: I) -> Self {
        let mut splits = Vec::from_iter(splits);
        splits.sort_by(|a, b| a.id().cmp(b.id()));
        Self(splits)
    }
}
