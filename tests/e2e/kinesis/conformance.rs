//! The suite that every source passes, on both emulators.

use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Kinesis;
use leftoff_tests::kinesis::{Emulator, PrivateEmulator};

use super::rig::{HOUR, Stream};

struct Shards<'a> {
    stream: Stream,
    /// An emulator that trims.
    clock: Option<&'a std::cell::RefCell<PrivateEmulator>>,
}

impl Fixture for Shards<'_> {
    type Source = Kinesis;

    fn source(&self) -> Kinesis {
        self.stream.source().records_per_read(50)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let values = [self.stream.put(count.max(16)), self.stream.put_aggregate(5).1].concat();
        Ok(values.into_iter().map(String::into_bytes).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        Ok(self.clock.inspect(|clock| clock.borrow_mut().advance_clock(25 * HOUR)).is_some())
    }

    async fn replace(&mut self) -> Result<bool> {
        // kinesalite gives a stream's creation time in whole seconds.
        self.clock.inspect(|clock| clock.borrow_mut().advance_clock(HOUR));
        self.stream.create_again(2);
        Ok(true)
    }
}

#[tokio::test]
async fn kinesis_passes_the_conformance_suite_on_kinesis_local() {
    let dir = tempfile::tempdir().unwrap();
    let fixture = async || Shards { stream: Stream::new(2), clock: None };
    assert_eq!(
        conformance::run(&dir, fixture).await,
        ["expiry_fails_and_auto_reset_records_a_gap"]
    );
}

#[tokio::test]
async fn kinesis_passes_the_conformance_suite_on_kinesalite() {
    let (dir, emulator) = (tempfile::tempdir().unwrap(), Emulator::Kinesalite.start(&[]));
    let (endpoint, clock) = (emulator.endpoint(), emulator.into());
    let fixture = async || Shards { stream: Stream::at(endpoint.clone(), 2), clock: Some(&clock) };
    assert_eq!(conformance::run(&dir, fixture).await, [""; 0]);
}
