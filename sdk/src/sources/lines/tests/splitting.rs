use crate::sources::lines::{HOLE_BYTES, LineSettings, Lines, TooLong};

fn settings(encoding: Option<&str>) -> LineSettings {
    let mut settings = LineSettings::default();
    encoding.inspect(|label| settings.set("encoding", label).unwrap());
    settings
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// The lines of a text that grows by `step` bytes at a time. Their positions must cover it.
fn read_by(text: &[u8], settings: LineSettings, step: usize) -> Result<Vec<Vec<u8>>, TooLong> {
    let (mut values, mut offset) = (Vec::new(), 0);
    for end in (0..text.len()).step_by(step).chain([text.len()]) {
        let lines = Lines::new(&text[..end], settings);
        loop {
            let (chunk, used) =
                lines.split(&text[offset..end], offset as u64, end == text.len())?;
            let mut next = Some(offset as u64);
            for record in chunk.iter() {
                assert_eq!(record.position().offset(), next);
                next = record.next_position().offset();
                values.push(record.value().unwrap().to_vec());
            }
            offset += used;
            assert!(chunk.is_empty() || next == Some(offset as u64));
            if used == 0 {
                break;
            }
        }
    }
    assert_eq!(offset, text.len());
    Ok(values)
}

fn read(text: &[u8], settings: LineSettings) -> Result<Vec<Vec<u8>>, TooLong> {
    let at_once = read_by(text, settings, usize::MAX);
    assert_eq!(read_by(text, settings, 1), at_once);
    at_once
}

#[test]
fn a_mark_or_a_setting_gives_the_encoding_and_the_mark_wins() {
    // U+010A and U+0A00 each hold the byte of a newline.
    let text = "ab\r\n\nĊ\u{0a00}Ā😀\r\n\u{feff}last";
    let expected = ["ab", "", "Ċ\u{0a00}Ā😀", "\u{feff}last"].map(str::as_bytes);
    let forms =
        |text: &str| [text.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)];
    for (bytes, label) in forms(text).iter().zip(["utf8", "UTF-16", "utf-16be"]) {
        assert_eq!(read(bytes, settings(Some(label))).unwrap(), expected);
    }
    for bytes in forms(&format!("\u{feff}{text}")) {
        for label in [None, Some("latin1"), Some("utf-16le"), Some("utf-16be")] {
            assert_eq!(read(&bytes, settings(label)).unwrap(), expected);
        }
    }
    for bytes in forms("\u{feff}") {
        assert!(read(&bytes, settings(None)).unwrap().is_empty());
    }
}

#[test]
fn nothing_is_guessed_and_utf8_is_never_mended() {
    for line in [&b"1\x002\x003\x00"[..], b"\x001\x002", b"\0\0\0\0\0a", b"caf\xe9"] {
        for (mark, label) in [("", None), ("", Some("utf-8")), ("\u{feff}", None)] {
            assert_eq!(
                read(&[mark.as_bytes(), line, b"\n"].concat(), settings(label)).unwrap(),
                [line]
            );
        }
    }
}

#[test]
fn other_encodings_become_utf8_and_a_bad_sequence_stays_in_its_line() {
    for (label, bytes, expected) in [
        ("latin1", &b"caf\xe9\r\n\x80\n"[..], ["café", "€"]),
        ("shift_jis", b"\x93\xfa\x93\n\x96\x7b\n", ["日\u{fffd}", "本"]),
        ("utf-16le", b"\0\xd8\n\0a\0b", ["\u{fffd}", "a\u{fffd}"]),
    ] {
        assert_eq!(read(bytes, settings(Some(label))).unwrap(), expected.map(str::as_bytes));
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_reason() {
    for (key, value, why) in [
        ("encoding", "utf-32", "no encoding \"utf-32\""),
        ("encoding", "iso-2022-jp", "one line at a time"),
        ("encoding", "iso-2022-kr", "one line at a time"),
        ("max.line.bytes", "1M", "a number of bytes"),
        ("max.line.bytes", "0", "from 1 to"),
        ("max.line.bytes", "268435457", "from 1 to"),
        ("charset", "utf-8", "no setting"),
    ] {
        let mut settings = LineSettings::default();
        let error = settings.set(key, value).and_then(|()| settings.check()).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn the_limit_counts_neither_mark_nor_line_end_and_holds_up_no_earlier_line() {
    let forms: [fn(&str) -> Vec<u8>; 2] =
        [|text| text.into(), |text| utf16(text, u16::to_be_bytes)];
    for form in forms {
        let limit = form("abc").len();
        let settings = LineSettings { max_line_bytes: limit, ..LineSettings::default() };
        let first = form("\u{feff}abc\r\n");
        assert_eq!(read(&[first.clone(), form("def")].concat(), settings).unwrap().len(), 2);
        for rest in ["abcd\n", "abcd"] {
            let too_long = TooLong { offset: first.len() as u64, limit };
            assert_eq!(read(&[first.clone(), form(rest)].concat(), settings), Err(too_long));
        }
        assert!(Lines::new(&first, settings).split(&form("abcde"), 20, false).is_err());
    }
}

#[test]
fn a_chunk_costs_a_small_multiple_of_its_input_and_an_unfinished_line_nothing() {
    let lines = Lines::new(b"", settings(None));
    let newlines = vec![b'\n'; 100_000];
    let (chunk, _) = lines.split(&newlines, 0, true).unwrap();
    assert!(chunk.memory_bytes() < 10 * newlines.len());
    assert_eq!(read_by(&newlines, settings(None), usize::MAX).unwrap().len(), newlines.len());

    let long = [&b"a\n"[..], &[b'x'; 100_000]].concat();
    for start in [0, 2] {
        assert!(lines.split(&long[start..], 0, false).unwrap().0.memory_bytes() < 1000);
    }
}

#[test]
fn a_newline_of_utf16_is_a_whole_code_unit_wherever_the_bytes_start() {
    let bytes = utf16("\u{0a00}Ā\nb\n\u{0a00}Ā", u16::to_le_bytes);
    let lines = Lines::new(b"", settings(Some("utf-16le")));
    for from in 0..4 {
        assert_eq!(lines.first_end(&bytes[from..], from as u64), Some(6 - from));
        assert_eq!(lines.end(&bytes[from..], from as u64), Some(10 - from));
    }
    assert_eq!(lines.first_end(&bytes[..5], 0), None);
}

#[test]
fn the_first_hole_is_the_one_that_a_search_of_every_code_unit_finds() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = Vec::new();
        for _ in 0..rng.u8(1..4) {
            let zeros = if rng.bool() { rng.usize(509..516) } else { rng.usize(..1100) };
            bytes.extend([vec![1; rng.usize(..600)], vec![0; zeros]].concat());
        }
        let lines = Lines::new(b"", settings(rng.bool().then_some("utf-16le")));
        let offset = rng.usize(..2);
        let mut units = (0..bytes.len()).filter(|at| (offset + at).is_multiple_of(lines.unit()));
        let expected = units.find(|at| bytes[*at..].starts_with(&[0; HOLE_BYTES]));
        assert_eq!(lines.hole(&bytes, offset as u64), expected, "seed {seed}");
    }
}

#[test]
fn any_bytes_give_the_same_lines_however_they_arrive() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let label = rng.choice([None, Some("utf-16le"), Some("utf-16be"), Some("gbk")]).unwrap();
        let settings = LineSettings { max_line_bytes: rng.usize(1..20), ..settings(label) };
        let count = rng.usize(..24);
        let bytes = Vec::from_iter((0..count).map(|_| b"\0\0\n\n\ra\xff\xfe"[rng.usize(..8)]));
        drop(read(&bytes, settings));
        // An operator may put the offset anywhere.
        let split = Lines::new(&bytes, settings).split(&bytes, rng.u64(..4), rng.bool());
        assert!(split.is_err() || split.is_ok_and(|(_, used)| used <= count), "seed {seed}");
    }
}
