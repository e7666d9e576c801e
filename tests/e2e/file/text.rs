//! What a line is.

use leftoff::sources::Files;
use leftoff::{ErrorKind, Position};

use super::folder::{Folder, NOTHING, take, try_run, until};
use super::utf16;

#[tokio::test]
async fn half_line_is_held_until_its_newline_and_a_bounded_run_says_so() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "one\ntw");
    for expected in [&["one"][..], &[]] {
        let seen = folder.run(folder.files()).await;
        assert_eq!(seen.lines, expected);
        assert!(seen.has_notice(&["app.log", "no newline", "`complete`"]), "{seen:?}");
    }
    folder.append("app.log", "o\n");
    let seen = folder.run(folder.files()).await;
    assert!(seen.lines == ["two"] && seen.notices.is_empty(), "{seen:?}");
}

#[tokio::test]
async fn half_line_is_held_while_following() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "one\ntw");
    let mut consumer = folder.follow(folder.files()).await;
    let seen = until(&mut consumer, |seen| seen.has_notice(&["no newline"])).await;
    assert_eq!(seen.lines, ["one"]);
    folder.append("app.log", "o\n");
    assert_eq!(take(&mut consumer, 1).await, ["two"]);
}

#[tokio::test]
async fn complete_files_give_their_last_line_once() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "one\ntwo");
    assert_eq!(folder.run(folder.files().complete(true)).await.lines, ["one", "two"]);
    assert_eq!(folder.run(folder.files().complete(true)).await.lines, NOTHING);
}

#[tokio::test]
async fn every_encoding_gives_the_same_lines_however_its_bytes_arrive() {
    // U+010A and U+0A00 each hold the byte of a newline.
    let text = "ab\r\n\nĊ\u{0a00}Ā😀\r\n";
    let marked = format!("\u{feff}{text}");
    let cases = [
        (text.into(), None),
        (marked.clone().into_bytes(), None),
        (utf16(&marked, false), None),
        (utf16(&marked, true), None),
        (utf16(text, false), Some("utf-16le")),
        (utf16(text, true), Some("utf-16be")),
    ];
    for (bytes, setting) in cases {
        let (folder, mut lines) = (Folder::new("a"), Vec::new());
        for byte in &bytes {
            folder.append("a", [*byte]);
            let files = setting.into_iter().fold(folder.files(), Files::encoding);
            lines.extend(folder.run(files).await.lines);
        }
        assert_eq!(lines, ["ab", "", "Ċ\u{0a00}Ā😀"], "{bytes:x?}");
        assert_eq!(folder.splits(), [format!("a active {}", bytes.len())]);
    }
}

#[tokio::test]
async fn byte_order_mark_alone_is_no_line() {
    let folder = Folder::new("a");
    folder.write("a", "\u{feff}");
    assert_eq!(folder.run(folder.files().complete(true)).await.lines, NOTHING);
}

#[tokio::test]
async fn line_past_the_limit_stops_the_run_just_before_it_and_a_higher_limit_goes_on() {
    // One that a single read holds, and one that takes several.
    for limit in [10, 1_000_000] {
        let (folder, longest) = (Folder::new("app.log"), "x".repeat(limit));
        folder.write("app.log", format!("{longest}\r\n{longest}y\nlast\n"));
        let (seen, result) = try_run(folder.bounded(folder.files().max_line_bytes(limit))).await;
        let error = result.unwrap_err();
        assert!(seen.lines == [longest.as_str()]);
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_eq!(error.position(), Some(&Position::Offset(limit as u64 + 2)));
        assert!(error.to_string().contains("app.log"), "{error:?}");
        let rest = folder.run(folder.files().max_line_bytes(limit + 1)).await.lines;
        assert!(rest == [longest + "y", "last".into()]);
    }
}
