//! The README's first command, taken from the README itself.

use std::path::Path;

#[test]
fn the_first_command_ingests_the_sample_and_then_finds_nothing_new() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    let command = readme.lines().find(|line| line.starts_with("cargo run")).unwrap();
    let words =
        command.split_once(" -- ").unwrap().1.split(' ').map(|word| word.trim_matches('\''));
    let tool = crate::tool();
    std::os::unix::fs::symlink(root.join("samples"), tool.path("samples")).unwrap();

    let first = tool.ok(words.clone());
    let count = format!("{} new records", tool.read("samples.jsonl").lines().count());
    assert_eq!(first.stderr.lines().last(), Some(count.as_str()));
    assert!(readme.contains(&format!("reports `{count}`")), "the README does not say {count}");
    assert_eq!(tool.ok(words).stderr.lines().last(), Some("0 new records"));
}
