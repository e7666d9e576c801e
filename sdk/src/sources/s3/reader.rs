//! Reading a few objects at a time, oldest first. A feed that waits its turn costs no task.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};

use super::Settings;
use super::catalog::Catalog;
use super::client::{Client, ObjectRead, Part};
use super::mark::{ObjectMark, Version, is_end};
use super::text::{Flaw, HEAD_BYTES, Step, Text};
use crate::source::{Command, Feed, Link};
use crate::sources::lines::LineSettings;
use crate::{Error, ErrorKind, Position, Remedy, Result, SplitId};

/// A range is fetched whole, so no connection has to outlast back-pressure.
const RANGE_BYTES: u64 = 4 << 20;

struct Reader {
    link: Link,
    client: Arc<Client>,
    catalog: Arc<Mutex<Catalog>>,
    lines: LineSettings,
    has_relisted: AtomicBool,
}

/// Why an object was not read to its end.
enum Cut {
    Overwritten,
    Deleted,
    Flawed(Flaw),
    Failed(Error),
}

pub(super) async fn read(
    link: Link,
    client: Arc<Client>,
    catalog: Arc<Mutex<Catalog>>,
    settings: &Settings,
) -> Result<()> {
    let (lines, has_relisted) = (settings.lines, AtomicBool::new(false));
    let reader = Arc::new(Reader { link, client, catalog, lines, has_relisted });
    let mut waiting = BTreeMap::<(Option<i64>, SplitId), Feed>::new();
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<SplitId, AbortHandle>::new());
    loop {
        let has_turn = !waiting.is_empty() && tasks.len() < settings.concurrent_reads;
        tokio::select! {
            biased;
            command = reader.link.command() => match command {
                Command::Start(feed) => {
                    let modified_ms = ObjectMark::of(feed.start()).map(|mark| mark.modified_ms);
                    waiting.insert((modified_ms, feed.split().clone()), feed);
                }
                Command::Stop(split) => drop(running.remove(&split).inspect(AbortHandle::abort)),
                Command::Close => return Ok(()),
                _ => {}
            },
            Some(ended) = tasks.join_next() => {
                if let Some(panic) = ended.err().filter(|error| error.is_panic()) {
                    return Err(Error::new(ErrorKind::Panicked, "the source panicked").with_cause(panic));
                }
                running.retain(|_, task| !task.is_finished());
                if tasks.is_empty() && waiting.is_empty() {
                    // A read that was stopped during an outage can't report the outage's end, and
                    // no other read is left to do so.
                    reader.link.reachable();
                }
            }
            () = reader.link.room(), if has_turn => {
                if let Some(((_, split), feed)) = waiting.pop_first().filter(|(_, f)| !f.is_stopped()) {
                    running.insert(split, tasks.spawn(reader.clone().serve(feed)));
                }
            }
        }
    }
}

impl Reader {
    async fn serve(self: Arc<Self>, feed: Feed) {
        let (start, mark) = (feed.start(), ObjectMark::of(feed.start()));
        let Some((version, _)) = Version::of(feed.split()) else {
            return feed.replaced("its name is not an object's");
        };
        if !start.identity().is_empty() && mark.as_ref().is_none_or(|m| m.etag != version.etag) {
            return feed.replaced("the checkpoint is not this object's");
        }
        let mut next = match start.position() {
            _ if is_end(start) => return feed.finish(Vec::new()),
            Position::Offset(offset) => *offset,
            Position::Beginning | Position::Time(_) => 0,
            _ => return feed.replaced("the checkpoint is not a byte offset"),
        };
        let unknown =
            || ObjectMark { etag: version.etag.clone(), modified_ms: 0, is_packed: false };
        let outcome =
            self.send_lines(&feed, &version, mark.unwrap_or_else(unknown), &mut next).await;
        let (name, split) = (self.client.name(&version.key), feed.split().clone());
        match outcome {
            Ok(()) => feed.finish(Vec::new()),
            Err(Cut::Deleted) => feed.expired(None, None),
            Err(Cut::Overwritten) => {
                self.link.notice(format!(
                    "{name} was overwritten with {next} bytes of it read: the rest of that version \
                     is gone, and the new one is read from its start"
                ));
                self.look_for_successor(&split);
                feed.gone(Vec::new());
            }
            Err(Cut::Flawed(Flaw::Beyond(end))) => {
                feed.beyond_end(Position::Offset(0), Position::Offset(end));
            }
            Err(Cut::Flawed(Flaw::TooLong(line))) => {
                feed.fail(line.in_text(name, None).with_split(split))
            }
            Err(Cut::Flawed(Flaw::Unreadable(why))) => {
                let error = Error::invalid(format!("can't read {name} past byte {next}: {why}"));
                let error = error.with_hint("overwrite it").with_remedy(Remedy::delete(&split));
                feed.fail(error.with_split(split));
            }
            // This object alone can't be fetched, so giving it up lets the others be read.
            Err(Cut::Failed(error)) if error.kind() == ErrorKind::Unsupported => {
                feed.fail(error.with_remedy(Remedy::delete(&split)).with_split(split));
            }
            Err(Cut::Failed(error)) => feed.fail(error.with_split(split)),
        }
    }

    /// Asks for a listing, to find the new version of an overwritten object. A bounded run asks
    /// only once, or a key that is written again and again would keep it going.
    fn look_for_successor(&self, split: &str) {
        let is_news = self.catalog.lock().has(split);
        if is_news && !(self.link.is_bounded() && self.has_relisted.swap(true, Ordering::Relaxed)) {
            self.link.relist();
        }
    }

    /// Sends the lines from the offset `sent` on, and advances `sent` past them.
    async fn send_lines(
        &self,
        feed: &Feed,
        version: &Version,
        mark: ObjectMark,
        sent: &mut u64,
    ) -> Result<(), Cut> {
        let first = 0..if *sent == 0 { RANGE_BYTES } else { HEAD_BYTES as u64 };
        let Part { mut bytes, size } = self.fetch(version, first).await?;
        let mut text = Text::new(&bytes, size, *sent, self.lines).map_err(Cut::Flawed)?;
        if text.first_byte() > 0 {
            bytes.clear();
        }
        let mut fetched = text.first_byte() + bytes.len() as u64;
        let mark = ObjectMark { is_packed: text.is_packed(), ..mark };
        // Reporting an end creates a gauge for the split, which is not worth it for an object that
        // is read in one range.
        if !text.is_packed() && size > RANGE_BYTES {
            feed.set_end(size);
        }
        let mut input = &bytes[..];
        loop {
            match text.step(&mut input, fetched >= size).map_err(Cut::Flawed)? {
                Step::Lines { chunk, next, is_end } => {
                    let checkpoint = if is_end { mark.end_at(next) } else { mark.at(next) };
                    feed.send(chunk, checkpoint).await.map_err(Cut::Failed)?;
                    *sent = next;
                    if is_end {
                        return Ok(());
                    }
                }
                Step::Hole(Range { start, end }) => {
                    let name = self.client.name(&version.key);
                    let how = format!("{name} has {} zero bytes at byte {start}", end - start);
                    feed.possible_gap(how, mark.at(end)).map_err(Cut::Failed)?;
                    *sent = end;
                }
                Step::Busy => tokio::task::yield_now().await,
                Step::Hungry => {
                    drop(bytes);
                    let range = fetched..fetched.saturating_add(RANGE_BYTES).min(size);
                    bytes = self.fetch(version, range).await?.bytes;
                    fetched += bytes.len() as u64;
                    input = &bytes;
                }
            }
        }
    }

    /// Fetches a range, and waits out an outage here. Failing the feed would unpack a packed object
    /// from its start again, and make every waiting feed fail in turn.
    async fn fetch(&self, version: &Version, range: Range<u64>) -> Result<Part, Cut> {
        let mut failures = 0;
        loop {
            let found = match self.client.part(version, range.clone()).await {
                Err(error) if error.kind().is_transient() => {
                    self.link.unreachable(error);
                    failures += 1;
                    tokio::time::sleep(crate::source::kit::backoff(failures)).await;
                    continue;
                }
                found => found.map_err(Cut::Failed)?,
            };
            if failures > 0 {
                self.link.reachable();
            }
            return match found {
                ObjectRead::Part(part) => Ok(part),
                ObjectRead::Overwritten => Err(Cut::Overwritten),
                ObjectRead::Deleted => Err(Cut::Deleted),
            };
        }
    }
}
