//! Packings, encodings and holes.

use std::io::Read;

use leftoff::ErrorKind;
use leftoff_tests::values;

use super::rig::{Bucket, Job, gzip, long_lines, sorted, text};

const ALL: usize = usize::MAX;

/// With gzip, zstd, xz and bzip2.
fn packed(text: &[u8]) -> [Vec<u8>; 4] {
    let mut bzip2 = Vec::new();
    bzip2::read::BzEncoder::new(text, bzip2::Compression::fast()).read_to_end(&mut bzip2).unwrap();
    let (zstd, xz) = (zstd::encode_all(text, 1).unwrap(), liblzma::encode_all(text, 0).unwrap());
    [gzip(text, 1), zstd, xz, bzip2]
}

#[tokio::test]
async fn every_packing_is_known_by_content_and_resumes_at_the_next_line() {
    let lines = long_lines('a', 0..800);
    let once = packed(&text(&lines));
    let twice = gzip(&once[2], 1);
    for object in once.into_iter().chain([twice]) {
        let (bucket, mut job) = (Bucket::new(), Job::new());
        bucket.put("log.txt", object);
        job.run(bucket.source(), 1).await.unwrap();
        assert!(job.lines.len() < lines.len());
        job.run(bucket.source(), ALL).await.unwrap();
        assert!(job.lines == lines);
    }
}

#[test]
fn a_mark_or_the_setting_gives_the_encoding_and_nothing_is_guessed() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    bucket.put("zeros", b"1\x002\x003\x00\n");
    assert_eq!(bucket.read(&tool), ["1\x002\x003\x00"]);
    bucket.put("marked", b"\xff\xfe\xe9\0\n\0");
    bucket.put("packed", gzip(b"th\xe9\n", 1));
    bucket.put("plain", b"caf\xe9\n");
    bucket.ingest(&tool, &["-X", "encoding=klingon"]).expect_code(2).expect_stderr("klingon");
    let output = bucket.ingest(&tool, &["-X", "encoding=latin1"]).expect_code(0);
    assert_eq!(sorted(values(&output.stdout)), ["café", "thé", "é"]);
}

#[tokio::test]
async fn the_builder_takes_an_encoding_and_a_bad_one_fails_the_start() {
    let (bucket, mut job) = (Bucket::new(), Job::new());
    bucket.put("log", b"\0a\0\n");
    let refused = job.builder(bucket.source().encoding("iso-2022-jp")).start().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    job.run(bucket.source().encoding("utf-16be"), ALL).await.unwrap();
    assert_eq!(job.lines, ["a"]);
}

#[test]
fn a_hole_is_no_text_and_is_one_possible_gap_only_in_the_midst_of_an_object() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    // The hole in the midst is longer than a range, and than the longest line.
    bucket.put("log", [&[0; 600][..], b"a\nb", &vec![0; 5 << 20], b"c\n", &[0; 600]].concat());
    let output = bucket.ingest(&tool, &["-X", "max.line.bytes=8"]).expect_code(0);
    assert_eq!(values(&output.stdout), ["a", "b", "c"]);
    assert!(bucket.read(&tool).is_empty());
    let history = tool.ok(["history", "--json"]).json();
    let entries = history.as_array().unwrap().iter().map(ToString::to_string);
    let gaps = Vec::from_iter(entries.filter(|entry| entry.contains("zero bytes")));
    assert!(
        matches!(&gaps[..], [gap] if gap.contains("5242880 zero bytes at byte 603")),
        "{history}"
    );
}
