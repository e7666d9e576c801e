//! A sink behind [`Pipeline::map`](crate::Pipeline::map).

use super::{Checkpoints, Context, Description, Prepared, Recovered, Sink};
use crate::record::NewRecord;
use crate::source::Chunk;
use crate::{Iter, Record, Result, SplitId};

pub(crate) type Map = Box<dyn FnMut(Record<'_>) -> Result<NewRecord> + Send>;

pub(crate) struct Mapped {
    pub sink: Box<dyn Sink>,
    pub map: Map,
}

impl Sink for Mapped {
    fn describe(&self) -> Description {
        self.sink.describe()
    }

    fn probe(&mut self) -> Result<()> {
        self.sink.probe()
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.sink.recover(context)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let mut changed = Chunk::new();
        for record in records {
            (self.map)(record)?.push_to(&mut changed, record.position(), record.next_position());
        }
        self.sink.write(context, split, changed.iter())
    }

    fn is_full(&self) -> bool {
        self.sink.is_full()
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        self.sink.prepare(context, checkpoints)
    }

    fn publish(&mut self, context: &Context) -> Result<()> {
        self.sink.publish(context)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.sink.check(context)
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        self.sink.close(context)
    }
}
