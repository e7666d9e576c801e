//! The format: its fixture, and damage to it.

use std::sync::Arc;

use crate::disk::OsDisk;
use crate::source::Chunk;
use crate::spool::format::{Frame, HEADER_BYTES, fuzz};
use crate::spool::segments::{End, Folder, FrameLookup, Reader, whereabouts};
use crate::{Checkpoint, ErrorKind, Phase, Position};

const ID: u64 = 0x0123_4567_89ab_cdef;
const SEGMENT: &[u8] = include_bytes!("fixtures/format-1.segment");
const END: &str = r#"{"version":1,"id":81985529216486895,"next":15,"segment":10,"bytes":BYTES,"is_retired":false}"#;

fn frames() -> Vec<(&'static str, Chunk, Checkpoint)> {
    let at = |text: &str| text.parse::<Position>().unwrap();
    let [mut lines, mut rows, mut last] = [(); 3].map(|()| Chunk::new());
    lines.detail(b"first");
    lines.push(at("0"), at("300"), Some(b"a line"));
    lines.detail(b"second");
    lines.push(at("300"), at("200"), Some(b"")).key(b"\xff").timestamp_ms(-5);
    rows.push(at("at:3.1"), at("after:3.1"), None).header("h", Some(b"1")).header("h", None);
    rows.push(at("token:AA=="), at("time:2026-03-01T08:00:00Z"), Some(b"LOS1"));
    last.push(at("18446744073709551614"), at("18446744073709551615"), Some(b"last"));
    let snapshot = Checkpoint::new(at("at:4.0")).with_phase(Phase::Snapshot).with_resets(2);
    let file = Checkpoint::new(at("200")).with_identity("file").with_detail("second");
    vec![("app.log", lines, file), ("é", rows, snapshot), ("z", last, at("beginning").into())]
}

fn encoded() -> Vec<u8> {
    let (mut bytes, mut first) = (Vec::new(), 10);
    for (split, chunk, end) in frames() {
        let mut frame = Frame::begin(&mut bytes, split);
        chunk.iter().for_each(|record| frame.push(record));
        frame.finish(ID, first, 1_772_352_000_000, &end);
        first += chunk.len() as u64;
    }
    bytes
}

fn describe(split: &str, chunk: &Chunk, end: &Checkpoint) -> Vec<String> {
    let one = |record: crate::Record<'_>| {
        let more = (
            record.next_position(),
            record.timestamp(),
            record.detail(),
            Vec::from_iter(record.headers()),
        );
        format!("{split} {record:?} {more:?} {end:?}")
    };
    chunk.iter().map(one).collect()
}

/// Each of the segment's records, or `None` where it is reported as lost.
fn read(segment: &[u8]) -> Vec<Option<String>> {
    let dir = tempfile::tempdir().unwrap();
    let folder = Folder { disk: Arc::new(OsDisk), path: dir.path().into(), id: ID };
    std::fs::write(dir.path().join("00000000000000000010.segment"), segment).unwrap();
    let end = End::decode(END.replace("BYTES", &SEGMENT.len().to_string()).as_bytes()).unwrap();
    let (segments, mut reader, mut records) =
        (folder.list(&end).unwrap(), Reader::default(), Vec::new());
    loop {
        let next = 10 + records.len() as u64;
        match reader.records(&folder, whereabouts(&segments, end.next, next), next).unwrap() {
            FrameLookup::Frame(chunk) => {
                let from = chunk.relayed().unwrap();
                records.extend(describe(&from.split, &chunk, &from.end).into_iter().map(Some));
            }
            FrameLookup::Lost(until) => records.extend((next..until).map(|_| None)),
            FrameLookup::End => return records,
        }
    }
}

#[test]
fn format_1_is_read_whole_and_is_what_is_written() {
    let expected =
        frames().into_iter().flat_map(|(split, chunk, end)| describe(split, &chunk, &end));
    assert_eq!(read(SEGMENT), Vec::from_iter(expected.map(Some)));
    assert_eq!(encoded(), SEGMENT);
    let end = END.replace("BYTES", "7");
    assert_eq!(serde_json::to_string(&End::decode(end.as_bytes()).unwrap()).unwrap(), end);
}

#[test]
fn a_newer_format_is_refused() {
    assert_eq!(End::decode(br#"{"version":2}"#).unwrap_err().kind(), ErrorKind::NewerFormat);
}

#[test]
fn any_changed_byte_loses_its_own_frame_and_no_other() {
    let whole = read(SEGMENT);
    for at in 0..SEGMENT.len() {
        let mut changed = SEGMENT.to_vec();
        changed[at] ^= 0x10;
        let found = read(&changed);
        let lost = Vec::from_iter((0..whole.len()).filter(|index| found[*index] != whole[*index]));
        assert!(matches!(lost[..], [0, 1] | [2, 3] | [4]), "byte {at}: {lost:?}");
        assert!(lost.iter().all(|index| found[*index].is_none()), "byte {at} changed a record");
    }
}

#[test]
fn a_segment_that_is_cut_short_loses_its_end() {
    let whole = read(SEGMENT);
    for length in 0..SEGMENT.len() {
        let found = read(&SEGMENT[..length]);
        let kept = found.iter().flatten().count();
        assert!(found.len() == whole.len() && kept < whole.len() && found[..kept] == whole[..kept]);
    }
}

#[test]
fn no_body_causes_a_panic() {
    let second = HEADER_BYTES + memchr::memmem::find(&SEGMENT[HEADER_BYTES..], b"LOS1").unwrap();
    let (seed, mut rng) =
        ([&[2, 0], &SEGMENT[HEADER_BYTES..second]].concat(), fastrand::Rng::with_seed(1));
    let decoded = (0..5000).filter(|_| {
        let mut input = seed.clone();
        (0..rng.u8(1..3)).for_each(|_| input[rng.usize(..seed.len())] = rng.u8(..));
        fuzz(&input)
    });
    assert!((1..5000).contains(&decoded.count()));
}
