//! The `--out` file as a consumer's sink.

use leftoff::{Ack, Batch, Handle, Result};

use super::OutFile;
use crate::commands::ingest::format::Format;
use crate::commands::ingest::pump::{Committing, Pace, Sink};
use crate::commands::ingest::{blocking, joined};

/// Enough to make a system call cheap, and little enough to stay in the processor's cache.
const WRITE_BYTES: usize = 256 << 10;
const COMMIT_BYTES: usize = 64 << 20;

pub(crate) struct FileSink {
    file: OutFile,
    consumer: Handle,
    format: Format,
    unwritten: Vec<u8>,
    unwritten_records: u64,
    acks: Vec<Ack>,
}

impl FileSink {
    pub fn new(file: OutFile, consumer: Handle, format: Format) -> Self {
        let (unwritten, acks) = Default::default();
        Self { file, consumer, format, unwritten, unwritten_records: 0, acks }
    }

    fn write(&mut self) -> Result<()> {
        let written = self.file.write(&self.unwritten, std::mem::take(&mut self.unwritten_records));
        self.unwritten.clear();
        written
    }
}

impl Sink for FileSink {
    fn pace(&self) -> Pace {
        Pace::synced(COMMIT_BYTES)
    }

    fn take(&mut self, batch: Batch) -> Result<usize> {
        let ((records, ack), before) = (batch.into_parts(), self.unwritten.len());
        self.format.append(ack.split(), &records, &mut self.unwritten);
        self.unwritten_records += ack.records();
        self.acks.push(ack);
        drop(records);
        let bytes = self.unwritten.len() - before;
        if self.unwritten.len() >= WRITE_BYTES {
            self.write()?;
        }
        Ok(bytes)
    }

    fn commit(&mut self) -> Committing {
        let sealed = self.write().and_then(|()| self.file.seal());
        let (acks, consumer) = (std::mem::take(&mut self.acks), self.consumer.clone());
        Box::pin(joined(tokio::spawn(async move {
            match blocking(|| sealed?.sync()).await {
                Ok(state) => consumer.commit(acks, state).await,
                Err(error) => {
                    acks.into_iter().for_each(Ack::nack);
                    Err(error)
                }
            }
        })))
    }

    fn confirm(&mut self) {
        self.file.confirm();
    }

    fn give_back(&mut self) -> bool {
        self.unwritten.clear();
        self.unwritten_records = 0;
        self.acks.drain(..).for_each(Ack::nack);
        self.file.give_up();
        true
    }

    fn finish(&mut self) -> Result<()> {
        self.file.finish()
    }

    fn records(&self) -> u64 {
        self.file.records()
    }
}
