//! Zero bytes and encodings, through `leftoff ingest`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::rig::{append, assert_no_history, assert_out, ingest, lines, possible_gaps};
use super::utf16;
use crate::tool;

#[test]
fn log_of_zeros_that_is_filled_in_place_gives_each_line_once() {
    let tool = tool();
    tool.write("app.log", vec![0; 1 << 20]);
    let log = File::options().write(true).open(tool.path("app.log")).unwrap();
    for first in [0, 20, 40, 60] {
        let at = lines("app", 0..first).len() as u64;
        log.write_all_at(lines("app", first..first + 20).as_bytes(), at).unwrap();
        ingest(&tool, "app.log");
    }
    assert_out(&tool, &lines("app", 0..80));
    assert_no_history(&tool);
}

#[test]
fn hole_in_the_midst_of_a_file_ends_the_line_and_is_one_possible_gap() {
    for zeros in [512, 1 << 20] {
        let tool = tool();
        tool.write("app.log", format!("before\ncut sho{}after\n", "\0".repeat(zeros)));
        ingest(&tool, "app.log");
        append(&tool, "app.log", "later\n");
        ingest(&tool, "app.log");
        assert_out(&tool, "before\ncut sho\nafter\nlater\n");
        assert_eq!(possible_gaps(&tool).len(), 1);
    }
}

#[test]
fn zeros_too_few_for_a_hole_stay_in_their_line() {
    let (tool, text) = (tool(), format!("before\nwith{}zeros\n", "\0".repeat(511)));
    tool.write("app.log", &text);
    ingest(&tool, "app.log");
    assert_out(&tool, &text);
    assert_no_history(&tool);
}

#[test]
fn bytes_that_only_look_like_utf16_arrive_as_they_are() {
    let (tool, text) = (tool(), "1\x002\x003\x00\n");
    tool.write("app.log", text);
    ingest(&tool, "app.log");
    assert_out(&tool, text);
}

#[test]
fn encoding_setting_decodes_a_file_with_no_byte_order_mark_across_runs() {
    let latin1 = |text: &str| Vec::from_iter(text.chars().map(|c| u8::try_from(c).unwrap()));
    // U+010A and U+0A00 each hold the byte of a newline.
    let (wide, narrow) = ("Ċ\u{0a00} 😀\n", "café £5\n");
    for (encoding, line, bytes) in
        [("utf-16le", wide, utf16(wide, false)), ("latin1", narrow, latin1(narrow))]
    {
        let tool = tool();
        for runs in 1..=2 {
            append(&tool, "app.log", &bytes);
            ingest(&tool, &format!("app.log -X encoding={encoding}"));
            assert_out(&tool, &line.repeat(runs));
        }
    }
}
