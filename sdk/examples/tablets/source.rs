//! The source: a snapshot of each tablet, and then its changes.
//!
//! A position is `at:TERM.INDEX`. During the snapshot it stays where the changes will start, and
//! the checkpoint's detail holds the last key that was copied.

use leftoff::source::{Chunk, Feed, Known, Link, Source, SplitInfo, Target};
use leftoff::{Checkpoint, Error, ErrorKind, Inherit, Phase, Position, Result, Sequence, SplitId};
use tokio::sync::watch;

use super::database::{Database, Tablet};

const CHUNK_RECORDS: usize = 1000;

/// The channel stands for a connection: it gives the database, and says when that has changed.
pub struct Tablets(pub watch::Receiver<Database>);

impl Source for Tablets {
    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        let db = self.0.borrow();
        Ok(db.tablets.keys().filter_map(|name| describe(&db, name)).collect())
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let phase = match at {
            Target::Earliest => Phase::Snapshot,
            Target::Latest => Phase::Streaming,
            _ => return Err(Error::new(ErrorKind::Unsupported, "tablets have no times or groups")),
        };
        let db = self.0.borrow();
        let end = |tablet| checkpoint(&db, db.end(tablet)).with_phase(phase);
        Ok(splits.iter().map(|split| db.tablets.get(split.as_str()).map(end)).collect())
    }

    async fn read(&self, link: Link) -> Result<()> {
        link.serve(|feed| read_tablet(self.0.clone(), link.clone(), feed)).await
    }
}

fn describe(db: &Database, name: &str) -> Option<SplitInfo> {
    let tablet = db.tablets.get(name)?;
    // A child inherits its parent's checkpoint, so only a root ever starts with a snapshot.
    let snapshot = checkpoint(db, db.end(tablet)).with_phase(Phase::Snapshot);
    Some(SplitInfo::new(name).child_of(&tablet.parent, Inherit::Continue).starts_at(snapshot))
}

async fn read_tablet(mut db: watch::Receiver<Database>, link: Link, feed: Feed) -> Result<()> {
    let mut next = feed.start().clone();
    loop {
        let step = step(&db.borrow_and_update(), feed.split(), &next);
        match step {
            Step::Send(chunk, after) => {
                feed.send(chunk, after.clone()).await?;
                next = after;
            }
            Step::Idle => {
                feed.caught_up();
                let lost = |_| Error::new(ErrorKind::Unreachable, "the database is down");
                db.changed().await.map_err(lost)?;
            }
            Step::Split(children) => break feed.finish(children),
            Step::CleanedUp => {
                link.relist();
                break feed.gone(Vec::new());
            }
            Step::Foreign => break feed.replaced("the checkpoint is not of this database"),
        }
    }
    Ok(())
}

enum Step {
    Send(Chunk, Checkpoint),
    Idle,
    Split(Vec<SplitInfo>),
    CleanedUp,
    Foreign,
}

fn step(db: &Database, name: &str, from: &Checkpoint) -> Step {
    let is_ours = from.identity().is_empty() || from.identity() == db.id.as_bytes();
    let Some(index) = index(from.position()).filter(|i| is_ours && *i <= db.log.len()) else {
        return Step::Foreign;
    };
    match db.tablets.get(name) {
        None => Step::CleanedUp,
        Some(tablet) if from.phase() == Phase::Snapshot => copy_rows(db, tablet, index, from),
        Some(tablet) if index < db.end(tablet) => copy_changes(db, tablet, index),
        Some(Tablet { split_at: None, .. }) => Step::Idle,
        Some(tablet) => Step::Split(tablet.children.iter().flat_map(|c| describe(db, c)).collect()),
    }
}

fn copy_rows(db: &Database, tablet: &Tablet, index: usize, from: &Checkpoint) -> Step {
    let last_key = from.detail().try_into().ok().map(u32::from_be_bytes);
    let rows = db.rows(tablet, index).into_iter().filter(|(key, _)| Some(*key) > last_key);
    // With no row left, an empty chunk ends the snapshot.
    let (mut chunk, mut next) = (Chunk::new(), checkpoint(db, index));
    for (key, value) in rows.take(CHUNK_RECORDS) {
        let (key, at) = (key.to_be_bytes(), from.position());
        // So that a batch that is acked part-way resumes after the right key.
        chunk.detail(&key);
        chunk.push(at.clone(), at.clone(), Some(value.as_bytes())).key(&key);
        next = from.clone().with_detail(key);
    }
    Step::Send(chunk, next)
}

fn copy_changes(db: &Database, tablet: &Tablet, from: usize) -> Step {
    let (mut chunk, end) = (Chunk::new(), db.end(tablet).min(from + CHUNK_RECORDS));
    for (index, change) in (from..).zip(&db.log[from..end]) {
        if tablet.keys.contains(&change.key) {
            let (at, next) = (position(change.term, index), position(change.term, index + 1));
            chunk.push(at, next, Some(change.value.as_bytes())).key(&change.key.to_be_bytes());
        }
    }
    Step::Send(chunk, checkpoint(db, end))
}

fn checkpoint(db: &Database, index: usize) -> Checkpoint {
    let term = db.log[..index].last().map_or(1, |change| change.term);
    Checkpoint::new(position(term, index)).with_identity(&db.id)
}

fn position(term: u64, index: usize) -> Position {
    Position::At(Sequence::new(term, [index as u64]))
}

fn index(position: &Position) -> Option<usize> {
    match position {
        Position::Beginning => Some(0),
        Position::At(sequence) => sequence.parts().nth(1)?.parse().ok(),
        _ => None,
    }
}
