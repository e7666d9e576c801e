use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Files;
use tempfile::TempDir;

use super::{append, gzip, utf16};

/// Two files, to which each append adds what `encode` makes of its lines.
struct Folder {
    dir: TempDir,
    extension: &'static str,
    encode: fn(&str, bool) -> Vec<u8>,
    written: usize,
}

impl Fixture for Folder {
    type Source = Files;

    fn source(&self) -> Files {
        Files::new(self.dir.path().join("*"))
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let mut values = Vec::new();
        for name in ["a", "b"] {
            let numbers = self.written..self.written + count;
            let lines = Vec::from_iter(numbers.map(|n| format!("{name} {n} Ċ\u{0a05}é😀")));
            let bytes = (self.encode)(&(lines.join("\r\n") + "\n"), self.written == 0);
            append(self.dir.path().join(name).with_extension(self.extension), bytes);
            values.extend(lines.into_iter().map(String::into_bytes));
        }
        self.written += count;
        Ok(values)
    }
}

async fn passes(extension: &'static str, encode: fn(&str, bool) -> Vec<u8>) {
    let folder = async || Folder { dir: TempDir::new().unwrap(), extension, encode, written: 0 };
    let not_applicable = conformance::run(TempDir::new().unwrap().path(), folder).await;
    // A file that is replaced or deleted takes its split with it: see the tests of rotation.
    let expected =
        ["expiry_fails_and_auto_reset_records_a_gap", "replacement_is_never_read_as_the_same_log"];
    assert_eq!(not_applicable, expected);
}

#[tokio::test]
async fn plain_files_pass_the_conformance_suite() {
    passes("log", |text, _| text.into()).await;
}

#[tokio::test]
async fn gzip_files_pass_the_conformance_suite() {
    passes("gz", |text, _| gzip(text)).await;
}

#[tokio::test]
async fn utf16_files_pass_the_conformance_suite() {
    fn with_bom(text: &str, is_first: bool) -> String {
        if is_first { format!("\u{feff}{text}") } else { text.into() }
    }
    passes("le", |text, is_first| utf16(&with_bom(text, is_first), false)).await;
    passes("be", |text, is_first| utf16(&with_bom(text, is_first), true)).await;
}
