//! What a source and the consumer tell each other about splits.

use std::time::Duration;

use crate::{
    Checkpoint, Error, ErrorKind, Inherit, Position, Remedy, Result, Snapshot, SourceInfo,
    SourceStore, Split, SplitId, Timestamp, Until,
};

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
    pub(crate) fixed_positions: bool,
    has_times: bool,
    pub(crate) locates_stored: bool,
    pub(crate) locates_first_change: bool,
    pub(crate) lists_in_pages: bool,
    pub(crate) list_interval: Duration,
    pub(crate) kept_tombstones: Option<usize>,
    pub(crate) reports_holds: bool,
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
            fixed_positions: false,
            has_times: true,
            locates_stored: false,
            locates_first_change: false,
            lists_in_pages: false,
            list_interval: Duration::from_secs(30),
            kept_tombstones: None,
            reports_holds: false,
        }
    }

    /// The URL that the store keeps, so that the `leftoff` command can find the source. It must
    /// hold no secret. The consumer fails on one that it can see, as in `user:password@host`.
    pub fn with_url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Binds a name's checkpoints to the `part` of the URL that says what is read, such as a topic.
    /// A consumer then refuses to start with a URL whose part differs from the stored one's, so a
    /// mistyped URL moves no checkpoint. Checkpoints are always bound to the URL's scheme.
    pub fn bound_to(self, part: fn(&str) -> &str) -> Self {
        Self { binding: part, ..self }
    }

    /// The server decides what comes next, so delivery is at least once and resets are refused.
    pub fn cannot_seek(self) -> Self {
        Self { seekable: false, ..self }
    }

    /// A position always names the same record, wherever a feed starts. Records that were acked
    /// beyond one that was not are then remembered in the store, and a restart does not deliver
    /// them again. The consumer first reads them once more, and compares a hash of their
    /// positions, keys and values.
    ///
    /// Such a source calls [`Feed::caught_up`](super::Feed::caught_up) while it follows, too: that
    /// is how the consumer learns that the log has become shorter.
    pub fn fixed_positions(self) -> Self {
        Self { fixed_positions: true, ..self }
    }

    /// Its records have no times, so a run [until](crate::ConsumerBuilder::until) a time is refused
    /// at its start, and not at its first record.
    pub fn without_times(self) -> Self {
        Self { has_times: false, ..self }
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

    /// Its earliest position is a snapshot's, and the changes after that may be gone. So a
    /// [reset](crate::reset) asks it for [`Target::FirstChange`].
    pub fn locates_first_change(self) -> Self {
        Self { locates_first_change: true, ..self }
    }

    /// Its listing takes any number of requests or file operations, and it gives up by itself on a
    /// request that is not answered. So a consumer does not take a long listing for an outage.
    pub fn lists_in_pages(self) -> Self {
        Self { lists_in_pages: true, ..self }
    }

    /// How often a following consumer lists it.
    pub fn list_every(self, list_interval: Duration) -> Self {
        Self { list_interval, ..self }
    }

    /// Keeps the store from growing as splits come and go. With each listing, the store drops all
    /// but the newest `count` of the tombstones that [`gc`](crate::Change::gc) would let go. One
    /// that is listed as present or as [kept](SplitInfo::kept) stays, and is not counted.
    ///
    /// A dropped split is forgotten: if its name is listed again, it is read from its beginning.
    /// [`Known::dropped`] helps to make names that were never used.
    pub fn keep_tombstones(self, count: usize) -> Self {
        Self { kept_tombstones: Some(count), ..self }
    }

    /// Each call of its `read` calls [`Link::holding`](super::Link::holding), if only with an
    /// empty list. A bounded run does not end before that, even if it has no feed left to read.
    pub fn reports_holds(self) -> Self {
        Self { reports_holds: true, ..self }
    }

    /// See [`with_url`](Self::with_url).
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Whether it can read from a position of our choice.
    pub fn is_seekable(&self) -> bool {
        self.seekable
    }

    /// See [`fixed_positions`](Self::fixed_positions).
    pub fn has_fixed_positions(&self) -> bool {
        self.fixed_positions
    }

    /// See [`lists_in_pages`](Self::lists_in_pages).
    pub fn is_listed_in_pages(&self) -> bool {
        self.lists_in_pages
    }

    /// Checks that the source can stop at `until`. A consumer does this as it starts; this is for a
    /// caller that must know earlier.
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`] if the source can't stop at such a limit.
    pub fn check_until(&self, until: &Until) -> Result<()> {
        let (message, hint) = match until {
            _ if !self.seekable => (
                "this source can't seek, so it can't stop before a time or a position",
                "its server decides what comes next; read to the end instead",
            ),
            Until::Time(_) | Until::Position(Position::Time(_)) if !self.has_times => (
                "this source's records have no times, so it can't stop at one",
                "give a position instead",
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(hint))
    }

    /// Checks that the `stored` checkpoints belong to this source, as a consumer does when it
    /// starts.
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
                .with_hint("go back to that URL")
                .with_remedy(Remedy::UseAnotherName))
            }
        }
    }
}

/// The URL's scheme, without any suffix that only turns TLS on.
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
    /// The first record that it still holds outside a snapshot. It is only asked of a source that
    /// [says so](Capabilities::locates_first_change).
    FirstChange,
    /// After its last record.
    Latest,
    /// The first record at or after a time.
    Time(Timestamp),
    /// Where a consumer group of the server's has committed.
    Group(String),
    /// Where one split goes on from this checkpoint: a position at or before its next record that
    /// can be compared with those of the other targets, or `None` if that record has expired. It is
    /// only asked of a source that [says so](Capabilities::locates_stored).
    Stored(Checkpoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    Gone,
    Expired,
    Kept,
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
    /// The default is streaming from [`Position::Beginning`]. A child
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

    /// Says that this known tombstone must stay: neither [`gc`](crate::Change::gc) nor
    /// [`keep_tombstones`](Capabilities::keep_tombstones) drops it until a listing leaves it out.
    /// In all else it is as if it were not listed. To keep a split that the same listing deletes,
    /// name it twice: as [gone](Self::gone) and as kept.
    pub fn kept(self) -> Self {
        Self { presence: Presence::Kept, ..self }
    }

    /// Its name.
    pub fn id(&self) -> &SplitId {
        &self.id
    }

    /// Its parents.
    pub fn parents(&self) -> &[SplitId] {
        &self.parents
    }

    /// Whether it is not [gone](Self::gone), [expired](Self::expired) or [kept](Self::kept).
    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present
    }
}

/// The splits that the store holds for a source, tombstones included.
///
/// Take it from a store with [`of`](Self::of) or [`in_snapshot`](Self::in_snapshot). One that is
/// collected from splits has [dropped](Self::dropped) none.
#[derive(Clone, Debug, Default)]
pub struct Known {
    splits: Vec<Split>,
    dropped: u64,
    url: Option<String>,
    pub(crate) handover: Option<super::Handover>,
}

impl Known {
    /// What an open store holds for a source now.
    pub fn of(source: &SourceStore) -> Result<Self> {
        let (splits, dropped) = source.splits_and_dropped()?;
        let url = source.info()?.map(|info| info.url().unwrap_or_default().into());
        Ok(Self { url, dropped, ..Self::from_iter(splits) })
    }

    /// What a snapshot holds for a source.
    pub fn in_snapshot(snapshot: &Snapshot, source: &str) -> Result<Self> {
        let known = snapshot.splits(source).collect::<Result<Self>>()?;
        Ok(known.with_dropped(snapshot.dropped(source)?))
    }

    /// Sets the count of [dropped](Self::dropped) splits.
    #[must_use]
    pub fn with_dropped(self, dropped: u64) -> Self {
        Self { dropped, ..self }
    }

    /// The [URL](Capabilities::with_url) of the last run, if this is [of](Self::of) an open store. It is
    /// empty if there was none, as when the splits come from a file of offsets.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Where to leave things for the next run, if this is a pipeline of a set.
    pub fn handover(&self) -> Option<&super::Handover> {
        self.handover.as_ref()
    }

    /// One split.
    pub fn get(&self, id: &str) -> Option<&Split> {
        let found = self.splits.binary_search_by(|split| split.id().as_str().cmp(id));
        found.ok().map(|at| &self.splits[at])
    }

    /// All of them, by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Split> {
        self.splits.iter()
    }

    /// How many splits have ever been [removed](Snapshot::dropped) from this source. Added to the
    /// number of those that are known, it gives a count that never goes back, and that rises with
    /// each new split.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl FromIterator<Split> for Known {
    fn from_iter<I: IntoIterator<Item = Split>>(splits: I) -> Self {
        let mut splits = Vec::from_iter(splits);
        splits.sort_by(|a, b| a.id().cmp(b.id()));
        Self { splits, ..Self::default() }
    }
}
