use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Generator;

struct Numbers {
    records: u64,
}

impl Fixture for Numbers {
    type Source = Generator;

    fn source(&self) -> Generator {
        Generator::new().splits(3).records(self.records)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let offsets = self.records..self.records + count as u64;
        self.records = offsets.end;
        Ok(offsets.flat_map(|offset| vec![offset.to_string().into_bytes(); 3]).collect())
    }

    fn grows_while_read(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn generator_passes_the_conformance_suite() {
    let dir = tempfile::tempdir().unwrap();
    let not_applicable = conformance::run(&dir, async || Numbers { records: 0 }).await;
    let expected = [
        "follows_new_records",
        "expiry_fails_and_auto_reset_records_a_gap",
        "replacement_is_never_read_as_the_same_log",
    ];
    assert_eq!(not_applicable, expected);
}
