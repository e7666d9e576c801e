//! Which files are read.

use std::fs;
use std::os::unix::fs::symlink;

use leftoff::source::{AnySource, Known};
use leftoff::sources::{Files, UrlOptions};
use leftoff::{ErrorKind, Source};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::folder::{Folder, NOTHING, take};

async fn names(source: impl Source) -> Vec<String> {
    let splits = source.list(&Known::default()).await.unwrap();
    let name = |id: &str| id.rsplit_once("/logs/").unwrap().1.to_owned();
    let mut names = Vec::from_iter(splits.iter().map(|split| name(split.id())));
    names.sort();
    names
}

#[tokio::test]
async fn glob_and_its_stored_url_match_what_a_shell_would() {
    let folder = Folder::new("*");
    for name in ["a1.log", "a[1].log", ".b.log", "x/c.log", "x/y/d.log", "x/e.txt", "[z]/f.log"] {
        folder.write(name, name);
    }
    symlink(&folder.root, folder.path("x/loop")).unwrap();
    symlink("circle", folder.path("circle")).unwrap();
    let cases: [(_, &[_]); 8] = [
        ("*/*.txt", &["x/e.txt"]),
        ("*.log", &["a1.log", "a[1].log"]),
        ("a[0-9].lo?", &["a1.log"]),
        ("a[1].log", &["a[1].log"]),
        ("[z]/*", &["[z]/f.log"]),
        (".*", &[".b.log"]),
        ("x/**", &["x/c.log", "x/e.txt", "x/y/d.log"]),
        ("**/?.log", &["[z]/f.log", "x/c.log", "x/y/d.log"]),
    ];
    for (glob, expected) in cases {
        let files = Files::new(folder.path(glob));
        let stored = AnySource::from_url(files.capabilities().url().unwrap(), &UrlOptions::new());
        assert_eq!(names(files).await, expected, "{glob}");
        assert_eq!(names(stored.unwrap()).await, expected, "the URL of {glob}");
    }
}

#[tokio::test]
async fn folders_fifos_and_dead_links_among_the_matches_hold_nothing_up() {
    let folder = Folder::new("*");
    folder.write("a.log", "1\n");
    fs::create_dir(folder.path("folder")).unwrap();
    mknodat(CWD, folder.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    symlink("nowhere", folder.path("dead")).unwrap();
    symlink("circle", folder.path("circle")).unwrap();
    let seen = folder.run(folder.files()).await;
    assert_eq!(seen.lines, ["1"]);
    assert!(seen.notices.len() == 1 && seen.has_notice(&["pipe", "regular file"]), "{seen:?}");
    for (name, words) in [("pipe", "regular file"), ("folder", "folder/*"), ("*.txt", "no file")] {
        let error = Files::new(folder.path(name)).list(&Known::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(format!("{error:#}").contains(words), "{error:?}");
    }
}

#[tokio::test]
async fn new_files_and_folders_are_found_while_following() {
    let folder = Folder::new("**/*.log");
    folder.write("a.log", "a\n");
    let mut consumer = folder.follow(folder.files()).await;
    assert_eq!(take(&mut consumer, 1).await, ["a"]);
    folder.write("x/y/b.log", "b\n");
    assert_eq!(take(&mut consumer, 1).await, ["b"]);
}

#[tokio::test]
async fn file_that_a_narrower_glob_leaves_out_keeps_its_checkpoint() {
    let mut folder = Folder::new("*.log");
    folder.write("a.log", "a1\n");
    folder.write("b.log", "b1\n");
    folder.read().await;
    folder.append("b.log", "b2\n");
    folder.glob = "a*.log";
    assert_eq!(folder.read().await, NOTHING);
    folder.glob = "*.log";
    assert_eq!(folder.read().await, ["b2"]);
}

#[test]
fn would_read_knows_outputs_that_are_inputs_by_any_name() {
    let folder = Folder::new("**/*.log");
    folder.write("a.log", "1\n");
    folder.write("../other", "");
    fs::hard_link(folder.path("a.log"), folder.path("../hard")).unwrap();
    symlink("logs/new.log", folder.path("../soft")).unwrap();
    symlink("../future", folder.path("link.log")).unwrap();
    symlink("logs", folder.path("../alias")).unwrap();
    let inputs =
        ["a.log", "x/new.log", "a.log.1", "../hard", "../soft", "../future", "../alias/new.log"];
    for name in inputs {
        assert!(folder.files().would_read(folder.path(name)), "{name}");
    }
    for name in ["out.txt", "../out.log", "../other", ".hidden/a.log"] {
        assert!(!folder.files().would_read(folder.path(name)), "{name}");
    }
}
