//! The bytes of format 2, as `docs/guarantees.md` gives them. A change here is a new format.

use std::fmt::Debug;

use super::{META, formatted};
use crate::disk::codec::{self, Stored};
use crate::disk::frame::{self, Payload, RowUpdate};
use crate::disk::journal::{self, BLOCK_BYTES};
use crate::disk::keys;
use crate::model::{Author, HistorySpan, Listed, Marks, RowChange, SplitRow};
use crate::{
    AckedRange, Checkpoint, HistoryEntry, HistoryKind, Inherit, Phase, Position, SourceInfo,
    Status, Timestamp,
};

const TIME_MS: i64 = 1_772_352_000_000;

/// Compares bytes with hex that has spaces between its fields.
#[track_caller]
fn assert_hex(bytes: &[u8], golden: &str) {
    let found = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    assert_eq!(found, golden.replace(' ', ""));
}

#[track_caller]
fn assert_row<T: Stored + Debug + PartialEq>(key: &[u8], value: T, golden: &str) {
    let bytes = codec::encode(key, &value);
    assert_hex(&bytes, golden);
    assert_eq!(codec::decode::<T>(key, &bytes).unwrap(), value);

    let in_format_1 = [&[1], &bytes[1..bytes.len() - 4]].concat();
    let crc = crc32fast::hash(&[key, &in_format_1].concat()).to_le_bytes();
    assert_eq!(codec::decode::<T>(key, &[&in_format_1[..], &crc].concat()).unwrap(), value);
}

#[track_caller]
fn assert_field<T: Stored + Debug + PartialEq>(value: T, golden: &str) {
    let mut bytes = Vec::new();
    codec::append(&mut bytes, value.to_wire());
    assert_hex(&bytes, golden);
    assert_eq!(codec::whole(&bytes), Some(value));
}

#[track_caller]
fn assert_numbered_from_zero<T: Stored + Debug + PartialEq>(values: impl IntoIterator<Item = T>) {
    values.into_iter().enumerate().for_each(|(n, value)| assert_field(value, &format!("{n:02x}")));
}

fn checkpoint() -> Checkpoint {
    Checkpoint::new(Position::Offset(300)).with_identity("id").with_detail("e")
}

#[test]
fn keys_keep_their_bytes() {
    assert_eq!([keys::META, keys::FORMAT_1_SPAN, keys::NEXT_HISTORY_ID], [b"m", b"g", b"i"]);
    assert_eq!(keys::dropped("o"), b"ro");
    assert_eq!(Author::ALL.map(keys::history_span), [b"e\0", b"e\x01"]);
    assert_hex(&keys::history_place(Author::Consumer, 7), "71 01 0000000000000007");
    assert_eq!(keys::source("o"), b"no");
    assert_eq!(keys::heartbeat("o"), b"bo");
    assert_eq!(keys::split("o", "p"), b"so\0p");
    assert_eq!(keys::tombstone("o", "p"), b"to\0p");
    assert_eq!(keys::child("o", "a", "p"), b"co\0a\0p");
    assert_eq!(keys::state("o", b"k"), b"ao\0k");
    assert_hex(&keys::history_entry(7), "68 0000000000000007");
    assert_hex(&keys::history_change(7, 1), "64 0000000000000007 0000000000000001");
}

#[test]
fn positions_keep_their_bytes() {
    assert_field(Position::Beginning, "00");
    assert_field(Position::Offset(250), "01 fa");
    assert_field(Position::Offset(251), "01 fb fb00");
    assert_field(Position::Offset(1 << 16), "01 fc 00000100");
    assert_field(Position::Offset(u64::MAX), "01 fd ffffffffffffffff");
    assert_field(Position::At("3.12".parse().unwrap()), "02 04 332e3132");
    assert_field(Position::After("7".parse().unwrap()), "03 01 37");
    assert_field(Position::Time(Timestamp::new(TIME_MS / 1000, 5).unwrap()), "04fc00e447d30a");
    assert_field(Position::Time(Timestamp::new(-1, -5).unwrap()), "04 01 09");
    assert_field(Position::Token(vec![0, 255]), "05 02 00ff");
}

#[test]
fn enums_keep_their_numbers() {
    use HistoryKind::*;
    assert_numbered_from_zero([Phase::Snapshot, Phase::Streaming]);
    assert_numbered_from_zero([Status::Waiting, Status::Active, Status::Finished, Status::Deleted]);
    assert_numbered_from_zero([Inherit::Continue, Inherit::Fresh]);
    assert_numbered_from_zero([Listed::AsSplit, Listed::AsParent, Listed::No]);
    assert_numbered_from_zero([
        Reset,
        Restore,
        Delete,
        Skip,
        Gap,
        Undo,
        Resume,
        PossibleGap,
        Forget,
    ]);
}

#[test]
fn a_sources_rows_keep_their_bytes() {
    let split = SplitRow {
        acked: Default::default(),
        status: Status::Deleted,
        checkpoint: Some(checkpoint().with_resets(2)),
        parents: vec!["a".into(), "b".into()],
        inherit: Inherit::Fresh,
        marks: Marks {
            resets: 2,
            updated_ms: TIME_MS,
            settled: false,
            pinned: true,
            read: false,
            had_children: true,
            listed: Listed::No,
        },
    };
    assert_row(
        &keys::split("o", "p"),
        split,
        "02 03 01 01fb2c01 01 026964 0165 0201610162 01 02 fd00a0d25039030000 0a 02 949a6678",
    );
    assert_row(&keys::split("o", "p"), SplitRow::root(None), "02 01 00 00 00 00 00 01 00 7039825f");
    let url = Some("gen:".into());
    let source = SourceInfo { name: "o".into(), url, started: true, ..SourceInfo::default() };
    assert_row(&keys::source("o"), source, "02 016f 010467656e3a 01 00 facd0b02");
    assert_row(&keys::state("o", b"k"), b"v".to_vec(), "02 0176 8464d106");
    assert_row(&keys::dropped("o"), 300u64, "02 fb2c01 77e2e4b1");
    assert_row(&keys::heartbeat("o"), TIME_MS, "02 fd00a0d25039030000 050af7b0");
    assert_row(&keys::child("o", "a", "p"), (), "02 35bc3b9c");
    assert_row(&keys::tombstone("o", "p"), (), "02 9d4e0468");
}

#[test]
fn acked_ranges_keep_their_bytes() {
    let acked = vec![
        AckedRange::new(Position::Offset(8), Position::Offset(300), 292, 0x1122_3344_5566_7788),
        AckedRange::new(Position::Token(b"a".into()), Position::Token(b"b".into()), 1, 0),
    ];
    assert_row(
        &keys::split("o", "p"),
        SplitRow { acked: acked.into(), ..SplitRow::root(None) },
        "02 01 00 00 00 00 00 11 00 02 \
         0108 01fb2c01 fb2401 fd8877665544332211 050161 050162 01 00 2c5e6d07",
    );
}

#[test]
fn no_acked_range_takes_more_bytes_than_it_says() {
    let positions = [
        Position::Beginning,
        Position::Offset(u64::MAX),
        Position::After("1".repeat(1 << 16).parse().unwrap()),
        Position::Time(Timestamp::MAX),
        Position::Token(vec![0; 1 << 16]),
    ];
    for position in positions {
        let range = AckedRange::new(position.clone(), position, u64::MAX, u64::MAX);
        let mut bytes = Vec::new();
        codec::append(&mut bytes, range.to_wire());
        assert!(bytes.len() <= range.size_bytes());
    }
}

#[test]
fn the_history_keeps_its_bytes() {
    let (source, who, reason) = ("o".into(), "me".into(), "why".into());
    let kind = HistoryKind::Gap;
    let entry =
        HistoryEntry { id: 7, time_ms: TIME_MS, source, kind, who, reason, changes: 70_000 };
    assert_row(
        &keys::history_entry(7),
        entry,
        "02 07 fd00a0d25039030000 016f 04 026d65 03776879 fc70110100 bfd80311",
    );
    let added =
        RowChange::Split { id: "p".into(), before: None, after: Some(SplitRow::root(None)) };
    assert_row(
        &keys::history_change(7, 1),
        added,
        "02 00 0170 00 01 01 00 00 00 00 00 01 00 bc9763d3",
    );
    let state = RowChange::State { key: b"k".into(), before: Some(b"v".into()) };
    assert_row(&keys::history_change(7, 1), state, "02 01 016b 010176 1abca50f");
    let before = SourceInfo { name: "o".into(), url: None, started: true, ..SourceInfo::default() };
    let source = RowChange::Source { before };
    assert_row(&keys::history_change(7, 1), source, "02 02 016f 00 01 00 dde7f7be");
    assert_row(
        &keys::history_span(Author::Consumer),
        HistorySpan { first: 1, next: 8, changes: 250 },
        "02 01 08 fa 4c25e1ea",
    );
}

#[test]
fn the_last_fold_keeps_its_bytes() {
    assert_row(
        keys::META,
        META,
        "01 02 000102030405060708090a0b0c0d0e0f 03 fd8877665544332211 29 80be272a",
    );
}

#[test]
fn a_new_journal_is_its_header_and_zeros() {
    let image = formatted();
    assert_hex(
        &image[..48],
        "6c6566746f6666206a6f75726e616c0a 02000000 \
         000102030405060708090a0b0c0d0e0f 0080000000000000 a57e2d64",
    );
    assert_eq!(image[48..], vec![0; 8 * BLOCK_BYTES - 48]);
}

#[test]
fn a_frame_keeps_its_bytes() {
    let (mut payload, mut bytes) = (Payload::default(), Vec::new());
    payload.begin(TIME_MS, usize::MAX);
    payload.advance(b"so\0p", &checkpoint(), false);
    payload.advance(b"so\0q", &checkpoint(), true);
    payload.set(b"ao\0k", Some(b"row"));
    payload.set(b"ao\0k2", None);
    let payload = payload.fitting().unwrap();
    journal::encode_frame(&mut bytes, &META, 42, payload);
    let (frame, padding) = bytes.split_at(28 + payload.len());
    assert_hex(
        frame,
        "0300000000000000 2a00000000000000 35000000 c2cf5b41 29fd5dcb \
         fd00a0d25039030000 0004736f00700001fb2c01010269640165 0301710001fb2c0101000165 0004616f006b0103726f77 04013202",
    );
    assert_eq!(padding, vec![0; BLOCK_BYTES - frame.len()]);

    let mut expected = [
        (&b"so\0p"[..], RowUpdate::Advance(checkpoint())),
        (b"so\0q", RowUpdate::Advance(checkpoint().with_identity(""))),
        (b"ao\0k", RowUpdate::Set(Some(b"row"))),
        (b"ao\0k2", RowUpdate::Set(None)),
    ]
    .into_iter();
    frame::replay(payload, |time_ms, key, step| {
        assert_eq!((time_ms, (key, step)), (TIME_MS, expected.next().unwrap()));
        Ok(())
    })
    .unwrap();
    assert_eq!(expected.next(), None);
}
