//! The source that reads a spool. Its one split counts records.

use std::sync::Arc;

use super::segments::{FrameLookup, Reader};
use super::{Spool, checkpoint_at};
use crate::source::{Capabilities, Command, Feed, Known, Link, SplitInfo, Target};
use crate::spooled::{SPLIT, URL};
use crate::threads::unblock;
use crate::{Checkpoint, Error, ErrorKind, Position, Remedy, ResetTo, Result, Source, SplitId};

pub(crate) struct Spooled(pub Arc<Spool>);

impl Spooled {
    /// Rewords an expiry or a position past the end in terms of the spool, and adds the remedies.
    pub fn explain(error: Error) -> Error {
        let (Some(at), Some(earliest)) = (error.position(), error.earliest()) else { return error };
        let (from, to) = (at.offset().unwrap_or(0), earliest.offset().unwrap_or(0));
        let (message, way_on) = match error.kind() {
            _ if error.split().is_none_or(|split| split != SPLIT) => return error,
            ErrorKind::Expired => {
                let count = to.saturating_sub(from);
                (
                    format!(
                        "{count} records of the spool are damaged or gone, from number {at} on"
                    ),
                    to,
                )
            }
            ErrorKind::BeyondEnd => {
                (format!("the spool was reset to {at}, which is past its end"), to)
            }
            _ => return error,
        };
        let explained =
            Error::new(error.kind(), message).with_split(SPLIT).with_position(at.clone());
        let explained = error.source_name().into_iter().fold(explained, Error::with_source_name);
        let skip = explained
            .with_remedy(Remedy::reset(SPLIT, ResetTo::Position(Position::Offset(way_on))));
        if error.kind() == ErrorKind::Expired { skip.with_remedy(Remedy::AcceptGaps) } else { skip }
    }
}

impl Source for Spooled {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new()
            .with_url(URL)
            .wants_durable()
            .list_every(std::time::Duration::from_secs(86_400))
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        Ok(vec![SplitInfo::new(SPLIT).starts_at(checkpoint_at(self.0.folder.id, 0))])
    }

    async fn locate(&self, splits: &[SplitId], _: Target) -> Result<Vec<Option<Checkpoint>>> {
        Ok(vec![None; splits.len()])
    }

    async fn read(&self, link: Link) -> Result<()> {
        let (spool, (alive, dropped)) = (self.0.clone(), tokio::sync::oneshot::channel::<()>());
        let reading = unblock("the spool's reader", async move {
            tokio::select! {
                ended = read(&spool, &link) => ended,
                _ = dropped => Ok(()),
            }
        });
        let ended = reading.await;
        drop(alive);
        ended
    }
}

async fn read(spool: &Spool, link: &Link) -> Result<()> {
    let (mut reader, mut feed) = (Reader::default(), None::<(Feed, u64)>);
    let (mut has_more, mut told_end) = (false, None);
    loop {
        tokio::select! {
            biased;
            command = link.command() => match command {
                Command::Start(started) => {
                    let next = started.start().position().offset().unwrap_or(0);
                    (feed, told_end) = (Some((started, next)), None);
                }
                Command::Stop(_) => feed = None,
                Command::Durable(checkpoints) => {
                    for (_, checkpoint) in checkpoints {
                        spool.release(checkpoint.position().offset().unwrap_or(0))?;
                    }
                }
                Command::Close => return Ok(()),
                _ => {}
            },
            () = spool.has_news.notified() => {}
            () = link.room(), if has_more => {}
        }
        has_more = false;
        let Some((fed, next)) = feed.take() else { continue };
        let state = spool.state.lock();
        let (end, delivered, is_sealed) = (state.end.next, state.delivered, state.is_sealed);
        drop(state);
        if told_end.replace(end) != Some(end) {
            fed.set_end(end);
        }
        if next > end {
            fed.beyond_end(Position::Offset(delivered), Position::Offset(end));
            continue;
        }
        if next < end && !link.has_room() {
            (has_more, feed) = (true, Some((fed, next)));
            continue;
        }
        let found = reader.records(&spool.folder, spool.whereabouts(next), next);
        match found.map_err(spool.failed("read"))? {
            FrameLookup::Frame(chunk) => {
                let until = next + chunk.len() as u64;
                // A send fails only once the feed has stopped, and a command is then on its way.
                let _ = fed.send_now(chunk, checkpoint_at(spool.folder.id, until));
                (has_more, feed) = (true, Some((fed, until)));
            }
            FrameLookup::Lost(until) => {
                fed.expired(
                    Some(checkpoint_at(spool.folder.id, until)),
                    Some(Position::Offset(end)),
                );
            }
            FrameLookup::End => {
                reader.rest();
                if is_sealed {
                    fed.caught_up();
                } else if delivered < next && spool.level.lock().is_full {
                    link.commit_soon();
                }
                feed = Some((fed, next));
            }
        }
    }
}
