//! gzip.

use leftoff::ErrorKind;

use super::folder::{Folder, NOTHING, take, try_run};
use super::{gzip, numbered, text, utf16};

#[tokio::test]
async fn run_that_stops_part_way_through_a_gzip_file_resumes_at_the_next_line() {
    let (folder, lines) = (Folder::new("*.gz"), numbered("a", 0..60_000));
    folder.write("a.gz", gzip(text(&lines)));
    let mut seen = Vec::new();
    for count in [1, 20_000, 1, 25_000] {
        seen.extend(folder.read_some(count).await);
    }
    seen.extend(folder.read().await);
    assert!(seen == lines);
    assert_eq!(folder.read().await, NOTHING);
}

#[tokio::test]
async fn gzip_file_gives_every_member_and_its_last_line() {
    let folder = Folder::new("*");
    folder.write("a", [gzip("1\n2"), gzip(""), gzip("2\n3"), vec![0; 512]].concat());
    folder.write("b.gz", gzip(utf16("\u{feff}é\r\nlast", false)));
    let mut lines = folder.read().await;
    lines.sort();
    assert_eq!(lines, ["1", "22", "3", "last", "é"]);
}

#[tokio::test]
async fn gzip_file_that_is_still_being_written_gives_whole_lines_only() {
    let (folder, lines) = (Folder::new("*.gz"), numbered("a", 0..5000));
    let (packed, mut seen) = (gzip(text(&lines)), Vec::new());
    let (most, trailer) = packed.split_at(packed.len() - 3);
    for part in [&most[..1], &most[1..5]].into_iter().chain(most[5..].chunks(most.len() / 3)) {
        folder.append("a.gz", part);
        let run = folder.run(folder.files()).await;
        assert!(run.has_notice(&["a.gz", "cut short"]), "{:?}", run.notices);
        seen.extend(run.lines);
        assert!(lines.starts_with(&seen));
    }
    let error = try_run(folder.bounded(folder.files().complete(true))).await.1.unwrap_err();
    assert!(error.to_string().contains("cut short"), "{error:?}");
    folder.append("a.gz", trailer);
    let run = folder.run(folder.files()).await;
    assert!([seen, run.lines].concat() == lines && run.notices.is_empty());
}

#[tokio::test]
async fn growing_gzip_file_is_followed() {
    let (folder, lines) = (Folder::new("*.gz"), numbered("a", 0..5000));
    let packed = gzip(text(&lines));
    folder.write("a.gz", &packed[..packed.len() / 2]);
    let mut consumer = folder.follow(folder.files()).await;
    let mut seen = take(&mut consumer, 1).await;
    folder.append("a.gz", &packed[packed.len() / 2..]);
    seen.extend(take(&mut consumer, lines.len() - seen.len()).await);
    assert!(seen == lines);
}

#[tokio::test]
async fn gzip_file_written_anew_with_the_same_head_is_read_from_0() {
    let (folder, head) = (Folder::new("*.gz"), numbered("head", 0..1000));
    for (name, count) in [("a", 10), ("b", 2000), ("c", 1)] {
        let lines = [head.clone(), numbered(name, 0..count)].concat();
        folder.write("a.gz", gzip(text(&lines)));
        assert!(folder.read().await == lines, "{name}");
    }
}

#[tokio::test]
async fn damaged_gzip_file_is_an_error_that_names_it() {
    let folder = Folder::new("*.gz");
    let mut packed = gzip("1\n2\n");
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    folder.write("a.gz", packed);
    let error = try_run(folder.bounded(folder.files())).await.1.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("a.gz can't be unpacked"), "{error:?}");
}

#[tokio::test]
async fn generation_that_no_glob_matches_is_named_if_it_is_cut_short_before_its_first_line() {
    let folder = Folder::new("app.log");
    folder.write("app.log", "a1\n");
    folder.read().await;
    folder.rename("app.log", "app.log.2");
    folder.write("app.log.1.gz", &gzip("b1\n")[..10]);
    folder.write("app.log", "c1\n");
    let files = folder.files().rotation_wait(std::time::Duration::ZERO);
    let (seen, result) = try_run(folder.bounded(files)).await;
    assert_eq!(seen.lines, ["c1"]);
    let error = result.unwrap_err();
    assert!(error.to_string().contains("app.log.1.gz can't be unpacked"), "{error:?}");
}

#[tokio::test]
async fn foreign_packing_is_named_and_holds_only_its_file() {
    let folder = Folder::new("*");
    folder.write("a.log", "1\n");
    folder.write("b.lz4", b"\x04\x22\x4d\x18\x64\x40\n\x11\n");
    let (seen, result) = try_run(folder.bounded(folder.files())).await;
    assert_eq!(seen.lines, ["1"]);
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("b.lz4 is packed with lz4"), "{error:?}");
}
