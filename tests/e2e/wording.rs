//! The libraries leave the wording of commands to the tool.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{ok, tool};

/// Flags of nats-server, cargo, Kafka's tools and the AWS command.
const FLAGS_OF_OTHERS: [&str; 4] = ["--jetstream", "--features", "--list", "--table-name"];

fn sources_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_for_tests =
        |path: &PathBuf| ["tests", "tests.rs", "sim"].iter().any(|n| path.ends_with(n));
    let expand = |path: PathBuf| if path.is_dir() { sources_under(&path) } else { vec![path] };
    paths.filter(|path| !is_for_tests(path)).flat_map(expand).collect()
}

fn words_the_tool(line: &str, commands: &[&str]) -> bool {
    let is_flag = |word: &str| {
        let is_long = word.strip_prefix("--").is_some_and(|name| {
            name.starts_with(|c: char| c.is_ascii_lowercase()) && !FLAGS_OF_OTHERS.contains(&word)
        });
        is_long || ["-X", "-F"].contains(&word)
    };
    let words = Vec::from_iter(line.split(|c: char| !c.is_alphanumeric() && c != '-'));
    let has_command = commands.iter().any(|command| line.contains(&format!("leftoff {command}")));
    // A dump is a noun too.
    let is_prose = line.contains("a leftoff dump");
    words.iter().copied().any(is_flag) || (has_command && !is_prose)
}

#[test]
fn no_library_holds_a_command_line_or_a_flag_of_the_tool() {
    let help = ok(&tool(), "-h").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands = Vec::from_iter(listed.filter_map(|line| line.split_whitespace().next()));
    for bad in ["run `leftoff reset`", "add --edited", "give -X user=NAME"] {
        assert!(words_the_tool(bad, &commands), "{bad} would pass");
    }

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut found = Vec::new();
    for path in ["store/src", "sdk/src"].iter().flat_map(|src| sources_under(&root.join(src))) {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = (1..).zip(code.lines()).filter(|(_, l)| !l.trim_start().starts_with("//"));
        let bad = lines.filter(|(_, line)| words_the_tool(line, &commands));
        found.extend(
            bad.map(|(number, line)| format!("{}:{number}: {}", path.display(), line.trim())),
        );
    }
    let advice = "use a Remedy, or name an option as \"the option `NAME`\"";
    assert!(found.is_empty(), "{advice}:\n{}", found.join("\n"));
}
