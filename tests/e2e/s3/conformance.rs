use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::S3;
use tempfile::TempDir;

use super::rig::{Bucket, gzip};

/// Each append writes objects of every kind, none with a last newline.
struct Objects {
    bucket: Bucket,
    appends: usize,
}

impl Fixture for Objects {
    type Source = S3;

    fn source(&self) -> S3 {
        self.bucket.source()
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        self.appends += 1;
        let mut values = Vec::new();
        for kind in ["plain", "gz", "packed", "utf16"] {
            let key = format!("{}.{kind}", self.appends);
            let lines = Vec::from_iter((0..count).map(|n| format!("{key} {n} Ċé😀")));
            let text = format!("\u{feff}{}", lines.join("\r\n"));
            let bytes = match kind {
                "plain" => text.into_bytes(),
                "utf16" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => gzip(text.as_bytes(), 1),
            };
            self.bucket.put(&key, bytes);
            values.extend(lines.into_iter().map(String::into_bytes));
        }
        Ok(values)
    }
}

#[tokio::test]
async fn s3_passes_the_conformance_suite() {
    let objects = async || Objects { bucket: Bucket::new(), appends: 0 };
    let not_applicable = conformance::run(TempDir::new().unwrap().path(), objects).await;
    // The suite's expiry takes objects that no listing ever showed, and those leave no trace. An
    // object that is replaced is another split. `objects` has the tests of both.
    let expected =
        ["expiry_fails_and_auto_reset_records_a_gap", "replacement_is_never_read_as_the_same_log"];
    assert_eq!(not_applicable, expected);
}
