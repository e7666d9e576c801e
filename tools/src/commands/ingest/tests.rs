//! A whole run into an `--out` file, from a source that has a possible gap and holds a split.

use leftoff::source::{Capabilities, Chunk, Feed, Known, Link, SplitInfo, Target};
use leftoff::{Checkpoint, HistoryKind, Position, SplitId};

use super::*;

struct Troubled;

async fn read_split(link: Link, feed: Feed) -> Result<()> {
    if *feed.split() == "damaged" {
        link.holding(vec![Error::invalid("it is damaged"), Error::invalid("so is another")]);
    } else {
        for offset in 0..2 {
            let (mut chunk, next) = (Chunk::new(), Position::Offset(offset + 1));
            chunk.push(Position::Offset(offset), next.clone(), Some(b"line"));
            feed.send(chunk, next.clone()).await?;
            feed.possible_gap("it left", next)?;
        }
    }
    feed.caught_up();
    Ok(())
}

impl Source for Troubled {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new().reports_holds()
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        Ok(["damaged", "sound"].map(SplitInfo::new).into())
    }

    async fn locate(&self, splits: &[SplitId], _: Target) -> Result<Vec<Option<Checkpoint>>> {
        Ok(vec![Some(Position::Offset(0).into()); splits.len()])
    }

    async fn read(&self, link: Link) -> Result<()> {
        link.serve(|feed| read_split(link.clone(), feed)).await
    }
}

#[tokio::test]
async fn a_run_with_a_held_split_commits_all_else_and_fails_without_showing_the_error_again() {
    let dir = tempfile::tempdir().unwrap();
    let (state, out) = (dir.path().join("state"), dir.path().join("out"));
    let (store, source) = (Store::open_or_create(&state).unwrap(), AnySource::new(Troubled));
    let destination = Destination::choose(Some(&out), &state, &source).unwrap();
    let consumer = Consumer::builder(&store, "s", source).stop_at_end(true).start().await.unwrap();
    let sink =
        destination.open(store.source("s").unwrap(), consumer.handle(), Format::Raw).unwrap();
    let started = Started { store, consumer, sink };
    let (records, result) = read(started, SinkHealth::default(), &Stop::on_signal().unwrap()).await;

    let error = result.unwrap_err();
    assert_eq!((records, error.kind().exit_code()), (2, 2));
    assert!(output::was_shown(&error), "{error:#}");
    assert_eq!(std::fs::read_to_string(out).unwrap(), "line\nline\n");
    let snapshot = leftoff::Admin::new(state).snapshot().unwrap();
    assert_eq!(snapshot.split("s", "sound").unwrap().position(), Some(&Position::Offset(2)));
    let kinds = Vec::from_iter(snapshot.history().map(|entry| entry.unwrap().kind()));
    assert_eq!(kinds, [HistoryKind::PossibleGap; 2]);
}
