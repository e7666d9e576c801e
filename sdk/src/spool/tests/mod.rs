//! The spool and its store on a simulated disk, and its bytes.

mod bytes;
mod crashes;

use std::sync::Arc;

use super::{Spool, Writer};
use crate::sim::SimDisk;
use crate::sink::{Context, Offered};
use crate::source::Chunk;
use crate::{Checkpoint, Position, Result, Sink, Store};

const SOURCE: &str = "numbers";

struct Opened {
    store: Store,
    spool: Arc<Spool>,
    context: Context,
}

fn open(disk: &SimDisk) -> Result<Opened> {
    let store = disk.options(8).create(true).open("/store")?;
    let source = store.source(SOURCE)?;
    let spool = Spool::open(Arc::new(disk.clone()), &source, true, <_>::default(), <_>::default())?;
    let context = Context::new(source, tokio::sync::watch::channel(None).1);
    Ok(Opened { store, spool: spool.unwrap(), context })
}

/// Offers the writer a batch, as the pump does.
fn offer(
    writer: &mut Writer,
    context: &mut Context,
    split: &str,
    chunk: &Chunk,
    next: Checkpoint,
) -> Result<usize> {
    let from = chunk.iter().next().map_or(Position::Beginning, |first| first.position());
    context.batch = Some(Offered { from: from.into(), next, records: chunk.len() });
    writer.write(context, &split.into(), chunk.iter())
}
