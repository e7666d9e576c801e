use std::io::Write;

use super::pack;
use crate::sources::lines::{MAGIC_BYTES, Packing, Unpacker, packing};

const KINDS: std::ops::Range<usize> = 0..4;
const ALL: usize = usize::MAX;
const SKIPPABLE_FRAME: &[u8] = b"\x5e\x2a\x4d\x18\x03\0\0\0a\nb";

/// The text, and whether it was whole, with at most `step` bytes of input and `room` bytes of
/// output in each call.
fn unpack_by(mut input: &[u8], step: usize, room: usize) -> (Vec<u8>, Result<bool, String>) {
    let (mut unpacker, mut text, mut out) = (Unpacker::default(), vec![], Vec::with_capacity(room));
    loop {
        let pushed = unpacker.push(&input[..step.min(input.len())], &mut out);
        assert_eq!(out.capacity(), room);
        let is_idle = pushed == Ok(0) && out.is_empty();
        text.append(&mut out);
        match pushed {
            Err(why) => {
                assert!(!unpacker.is_whole());
                assert_eq!(unpacker.push(&[], &mut out), Err(why.clone()));
                return (text, Err(why));
            }
            Ok(_) if is_idle => {
                assert!(input.is_empty());
                return (text, Ok(unpacker.is_whole()));
            }
            Ok(taken) => input = &input[taken..],
        }
    }
}

/// Unpacks `input`, and checks that the result does not depend on how the bytes arrive or leave.
fn unpack(input: &[u8]) -> (Vec<u8>, Result<bool, String>) {
    let at_once = unpack_by(input, ALL, 1 << 20);
    for (step, room) in [(1, 1 << 16), (ALL, 1), (7, 13)] {
        assert!(unpack_by(input, step, room) == at_once, "by {step} into {room}: {input:x?}");
    }
    at_once
}

fn whole(text: &[u8]) -> (Vec<u8>, Result<bool, String>) {
    (text.to_vec(), Ok(true))
}

fn refusal(input: &[u8]) -> String {
    let (text, end) = unpack(input);
    assert!(!text.contains(&b'\n'), "{text:x?}");
    end.unwrap_err()
}

fn numbers(count: usize) -> Vec<u8> {
    (0..count).flat_map(|number| format!("{}\n", number * number).into_bytes()).collect()
}

#[test]
fn a_packing_is_undecided_until_its_magic_is_whole_and_is_never_taken_for_text() {
    let streams = KINDS.flat_map(|kind| [pack(kind, b""), pack(kind, b"a\n")]);
    for stream in streams.chain([SKIPPABLE_FRAME.to_vec()]) {
        let mut verdicts = Vec::from_iter((0..=MAGIC_BYTES).map(|end| packing(&stream[..end])));
        verdicts.dedup();
        assert_eq!(verdicts, [Packing::Undecided, Packing::Packed]);
    }
}

#[test]
fn text_that_starts_like_a_magic_is_plain() {
    for text in
        ["BZh9 is it", "PK\n", "P*M\n", "LZIP 1.2\n", "7z a\n", "(\n", "Rar!\n", "\0", "]\n"]
    {
        assert_eq!(packing(text.as_bytes()), Packing::Plain, "{text}");
    }
}

#[test]
fn streams_of_any_packing_follow_one_another_with_or_without_padding() {
    for (first, second) in KINDS.flat_map(|first| KINDS.map(move |second| (first, second))) {
        let streams = [pack(first, b"one\ntw"), pack(second, b""), pack(second, b"o\n")];
        for padding in [&[][..], &[0; 5], SKIPPABLE_FRAME] {
            let input = [&streams.join(padding), padding].concat();
            assert_eq!(unpack(&input), whole(b"one\ntwo\n"));
        }
    }
}

#[test]
fn a_text_of_many_blocks_comes_whole() {
    let text = numbers(30_000);
    for kind in KINDS {
        for (step, room) in [(ALL, 4096), (1000, 1 << 20), (ALL, 128 << 10)] {
            assert!(unpack_by(&pack(kind, &text), step, room) == whole(&text));
        }
    }
}

#[test]
fn a_stream_is_not_whole_before_its_last_byte_and_goes_on_after_any_number_of_idle_calls() {
    for stream in KINDS.flat_map(|kind| [pack(kind, b"a\n"), pack(0, &pack(kind, b"a\n"))]) {
        let (mut unpacker, mut out) = (Unpacker::default(), Vec::with_capacity(9));
        for (index, byte) in stream.iter().enumerate() {
            assert_eq!(unpacker.push(&[*byte], &mut out), Ok(1));
            (0..20).for_each(|_| assert_eq!(unpacker.push(&[], &mut out), Ok(0)));
            assert_eq!(unpacker.is_whole(), index + 1 == stream.len());
        }
        assert_eq!(out, b"a\n");
    }
}

#[test]
fn packed_inside_packed_is_unpacked_three_deep_and_no_deeper() {
    let text = numbers(20);
    for kinds in 0..64 {
        let layers = [kinds % 4, kinds / 4 % 4, kinds / 16];
        let thrice = layers.iter().fold(text.clone(), |bytes, kind| pack(*kind, &bytes));
        assert_eq!(unpack(&thrice), whole(&text));
        assert_eq!(refusal(&pack(kinds % 4, &thrice)), "it is packed more than 3 times over");
    }
}

#[test]
fn joined_archives_may_be_packed_a_different_number_of_times() {
    let input = [pack(0, b"a\n"), pack(0, &pack(2, b"b\n")), pack(0, b"c\n")].concat();
    assert_eq!(unpack(&input), whole(b"a\nb\nc\n"));
}

#[test]
fn an_inner_stream_cut_across_outer_ones_goes_on_or_is_refused_and_is_never_text() {
    let inner = pack(3, b"a\nb\n");
    for cut in 1..inner.len() {
        let input = [pack(0, &inner[..cut]), pack(0, &inner[cut..])].concat();
        if cut < MAGIC_BYTES {
            assert!(refusal(&input).contains("cut across"));
        } else {
            assert_eq!(unpack(&input), whole(b"a\nb\n"));
            assert_eq!(unpack(&pack(0, &inner[..cut])).1, Ok(false));
        }
    }
}

#[test]
fn a_packed_text_that_is_only_the_start_of_a_magic_is_text() {
    for kind in KINDS {
        assert_eq!(unpack(&pack(kind, b"BZh")), whole(b"BZh"));
        assert_eq!(unpack(&[pack(kind, b"P"), pack(kind, b"K\n")].concat()), whole(b"PK\n"));
    }
}

#[test]
fn a_foreign_packing_is_named_outside_and_refused_inside() {
    for (name, bytes) in [
        ("lz4", &b"\x04\x22\x4d\x18\n"[..]),
        ("zip", b"PK\x03\x04\n\0"),
        ("7z", b"7z\xbc\xaf\x27\x1c\n"),
        ("compress", b"\x1f\x9d\x90\n"),
        ("lzip", b"LZIP\x01\n"),
        ("lzma", b"\x5d\0\0\x80\0\xff\xff\xff\xff\xff\xff\xff\xff\n"),
    ] {
        assert_eq!(packing(bytes), Packing::Foreign(name));
        KINDS.for_each(|kind| assert!(refusal(&pack(kind, bytes)).contains(name)));
    }
}

#[test]
fn the_text_before_damage_comes_out() {
    let text = numbers(500);
    for (kind, name) in KINDS.zip(["gzip", "zstd", "xz", "bzip2"]) {
        let mut stream = pack(kind, &text);
        let (out, end) = unpack(&[&stream[..], b"junk"].concat());
        assert!(out == text && end.unwrap_err().contains("other bytes follow"));

        // This byte is in the trailer of every codec.
        *stream.iter_mut().nth_back(2).unwrap() ^= 1;
        for input in [pack(1, &stream), stream] {
            let (out, end) = unpack(&input);
            assert!(out == text && end.unwrap_err().starts_with(&format!("its {name} is damaged")));
        }
    }
}

#[test]
fn a_window_of_128_mib_is_taken_and_a_larger_one_is_refused() {
    let zstd = |log| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(log).unwrap();
        encoder.write_all(b"a\n").unwrap();
        encoder.finish().unwrap()
    };
    assert_eq!(unpack(&zstd(27)), whole(b"a\n"));
    assert_eq!(refusal(&zstd(28)), "its zstd needs a window of more than 128 MiB");

    // An encoder would fill a dictionary of that size, so the block's header is changed instead.
    let xz = |dictionary_code| {
        let (mut stream, mut crc) = (pack(2, b"a\n"), flate2::Crc::new());
        stream[16] = dictionary_code;
        crc.update(&stream[12..20]);
        stream[20..24].copy_from_slice(&crc.sum().to_le_bytes());
        stream
    };
    assert_eq!(unpack(&xz(30)), whole(b"a\n"));
    assert_eq!(refusal(&xz(31)), "its xz needs a dictionary of more than 128 MiB");
}

#[test]
fn packed_padding_without_end_is_refused() {
    let padded = |text| pack(1, &[pack(0, text), vec![0; 6 << 20]].concat());
    let input = [padded(b"a\n"), padded(b""), padded(b"")].concat();
    let (text, end) = unpack_by(&input, ALL, 100);
    assert!(text == b"a\n" && end.unwrap_err().contains("no text"));
}

#[test]
fn changed_bytes_come_to_an_end_and_never_pass_for_whole_with_another_text() {
    let text = numbers(60);
    for seed in 0..1500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = text.clone();
        (0..rng.usize(1..3)).for_each(|_| input = pack(rng.usize(KINDS), &input));
        let at = rng.usize(MAGIC_BYTES..input.len());
        match rng.u8(..3) {
            0 => input[at] ^= 1 << rng.u8(..8),
            1 => rng.fill(&mut input[at..]),
            _ => input.truncate(at),
        }
        let (out, end) = unpack_by(&input, ALL, 1 << 16);
        assert!(end != Ok(true) || out == text, "seed {seed}");
        let (other, other_end) = unpack_by(&input, rng.usize(1..9), rng.usize(1..99));
        assert_eq!(end.ok(), other_end.ok(), "seed {seed}");
        assert!(out.starts_with(&other) || other.starts_with(&out), "seed {seed}");
    }
}
