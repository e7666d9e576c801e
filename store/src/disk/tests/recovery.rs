//! Every row of the table in [`journal::recover`].

use std::path::Path;

use super::{META, formatted};
use crate::ErrorKind;
use crate::disk::codec::Meta;
use crate::disk::journal::{self, BLOCK_BYTES};
use crate::disk::{Access, Disk};
use crate::sim::SimDisk;

const EARLIER: Meta = Meta { pass: META.pass - 1, salt: 1, ..META };
const LATER: Meta = Meta { pass: META.pass + 1, salt: 2, ..META };

struct Journal(Vec<u8>);

impl Journal {
    /// Frames of one block each, with these sequence numbers.
    fn of(sequences: &[u64]) -> Self {
        let add = |journal: Self, (n, sequence)| journal.frame(n + 1, &META, sequence, 100);
        sequences.iter().copied().enumerate().fold(Self(formatted()), add)
    }

    fn frame(mut self, block: usize, meta: &Meta, sequence: u64, payload_bytes: usize) -> Self {
        let mut frame = Vec::new();
        journal::encode_frame(&mut frame, meta, sequence, &vec![7; payload_bytes]);
        self.0[block * BLOCK_BYTES..][..frame.len()].copy_from_slice(&frame);
        self
    }

    fn flipped(mut self, block: usize, byte: usize) -> Self {
        self.0[block * BLOCK_BYTES + byte] ^= 1;
        self
    }

    fn resized(mut self, bytes: usize) -> Self {
        self.0.resize(bytes, 0);
        self
    }

    #[track_caller]
    fn recovers(&self, sequences: &[u64]) {
        let frames = journal::recover(&self.0, &META).unwrap();
        assert_eq!(Vec::from_iter(frames.iter().map(|frame| frame.sequence)), sequences);
    }

    fn resumes(&self) -> bool {
        let file = SimDisk::new(0).open(Path::new("/journal"), Access::Create).unwrap();
        let frames = journal::recover(&self.0, &META).unwrap();
        journal::Journal::new(file, &self.0, META, &frames).resume().unwrap()
    }

    #[track_caller]
    fn is_damaged(&self, how: &str) {
        let error = journal::recover(&self.0, &META).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(how), "{error}");
    }
}

#[test]
fn good_frames_are_replayed_up_to_an_unused_tail() {
    Journal::of(&[]).recovers(&[]);
    Journal::of(&[42, 43]).recovers(&[42, 43]);
    Journal::of(&[42]).frame(2, &META, 43, 5000).frame(4, &META, 44, 1).recovers(&[42, 43, 44]);
    Journal::of(&[]).frame(1, &META, 42, 7 * BLOCK_BYTES - 28).recovers(&[42]);
}

#[test]
fn a_pass_goes_on_only_if_it_has_frames_and_no_torn_one() {
    assert!(Journal::of(&[42, 43]).resumes());
    assert!(Journal::of(&[42]).frame(2, &EARLIER, 43, 100).resumes());
    assert!(!Journal::of(&[]).frame(1, &META, 42, 0).resumes());
    assert!(!Journal::of(&[42, 43]).flipped(2, 50).resumes());
    assert!(!Journal::of(&[42, 43, 44]).flipped(2, 0).flipped(3, 50).resumes());
}

#[test]
fn the_empty_frame_that_starts_a_pass_is_not_a_commit() {
    Journal::of(&[]).frame(1, &META, 42, 0).recovers(&[]);
}

#[test]
fn a_torn_tail_is_dropped_whichever_byte_is_wrong() {
    (0..128).for_each(|byte| Journal::of(&[42, 43]).flipped(2, byte).recovers(&[42]));
    Journal::of(&[42]).frame(2, &META, 43, 5000).flipped(3, 0).recovers(&[42]);
    Journal::of(&[42, 43, 44]).flipped(2, 50).flipped(3, 50).recovers(&[42]);
}

#[test]
fn a_torn_frame_that_kept_an_earlier_passs_row_in_its_second_sector_is_dropped() {
    let frame_with = |meta, state: &[u8]| {
        let row = crate::disk::codec::encode(b"key", &state.to_vec());
        let mut frame = Vec::new();
        journal::encode_frame(&mut frame, meta, 42, &[&[7; 600][..], &row].concat());
        frame
    };
    let (old, new) = (frame_with(&EARLIER, b"old"), frame_with(&META, b"new"));
    let mut torn = Journal::of(&[]);
    torn.0[BLOCK_BYTES..][..BLOCK_BYTES].copy_from_slice(&[&new[..512], &old[512..]].concat());
    torn.recovers(&[]);
}

#[test]
fn a_frames_padding_does_not_count() {
    Journal::of(&[42, 43]).flipped(1, 128).recovers(&[42, 43]);
}

#[test]
fn frames_of_an_earlier_pass_are_a_tail() {
    Journal::of(&[]).frame(1, &EARLIER, 42, 100).recovers(&[]);
    Journal::of(&[42]).frame(2, &EARLIER, 43, 100).recovers(&[42]);
}

#[test]
fn state_that_looks_like_a_frame_is_a_tail() {
    let unsalted = Meta { salt: EARLIER.salt, ..META };
    Journal::of(&[42]).frame(2, &unsalted, 43, 100).recovers(&[42]);
    Journal::of(&[42]).frame(5, &unsalted, 43, 100).recovers(&[42]);
    Journal::of(&[42]).frame(2, &LATER, 43, 100).recovers(&[42]);
}

#[test]
fn a_bad_frame_before_a_good_one_is_damage() {
    for byte in 0..128 {
        Journal::of(&[42, 43]).flipped(1, byte).is_damaged("bad frame at byte 4096");
        Journal::of(&[42, 43, 44]).flipped(2, byte).is_damaged("bad frame at byte 8192");
    }
    Journal::of(&[42]).frame(7, &META, 43, 100).is_damaged("bad frame at byte 8192");
}

#[test]
fn a_good_frame_out_of_sequence_is_damage() {
    Journal::of(&[43]).is_damaged("frame 43 after frame 41");
    Journal::of(&[41]).is_damaged("frame 41 after frame 41");
    Journal::of(&[42, 44]).is_damaged("frame 44 after frame 42");
    Journal::of(&[42, 42]).is_damaged("frame 42 after frame 42");
}

#[test]
fn a_first_frame_of_a_later_pass_means_an_older_state_file() {
    Journal::of(&[]).frame(1, &LATER, 42, 100).is_damaged("state.redb is older");
    Journal::of(&[]).frame(1, &LATER, 42, 0).is_damaged("state.redb is older");
}

#[test]
fn another_stores_journal_is_damage() {
    let error = journal::recover(&formatted(), &Meta { id: [9; 16], ..META }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains("different stores"), "{error}");
}

#[test]
fn a_bad_header_or_size_is_damage() {
    (0..48).for_each(|byte| Journal::of(&[42]).flipped(0, byte).is_damaged("no valid header"));
    Journal::of(&[42]).resized(0).is_damaged("is empty");
    Journal::of(&[42]).resized(47).is_damaged("no valid header");
    Journal::of(&[42]).resized(7 * BLOCK_BYTES).is_damaged("28672 bytes, not 32768");
    Journal::of(&[42]).resized(8 * BLOCK_BYTES + 1).is_damaged("32769 bytes, not 32768");
}
