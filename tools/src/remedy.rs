//! An error's way out in the command's own terms: its remedies as command lines, and its options
//! as flags.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use leftoff::{Error, ErrorKind, Remedy, ResetTo, SplitId};

use crate::plain::plain;

static STORE_FLAG: OnceLock<String> = OnceLock::new();
static SOURCE: OnceLock<String> = OnceLock::new();
static IS_IN_CONFIG: AtomicBool = AtomicBool::new(false);

/// The most splits that a suggested `delete` command names.
const MOST_SPLITS: usize = 10;

/// Each option that a library's text may name, as "the option `NAME`", and its flag.
const FLAGS: [(&str, &str); 17] = [
    ("allow_skip", "--allow-skip"),
    ("also", "a second path"),
    ("complete", "--complete"),
    ("container", "--container"),
    ("edited", "--edited"),
    ("exclude", "--exclude"),
    ("format", "--format"),
    ("group", "--group"),
    ("last_read", "--last-read"),
    ("mirror_to", "--mirror-to"),
    ("multiline", "--multiline"),
    ("on_expired", "--on-expired"),
    ("replace", "--replace"),
    ("set", "-X"),
    ("source", "--source"),
    ("start_at", "--start"),
    ("value", "--value"),
];

/// Makes the commands that we suggest name `store`, since they would not find it by default.
pub(crate) fn suggest_store(store: &Path) {
    STORE_FLAG.get_or_init(|| flag("--store", &store.to_string_lossy()));
}

/// Makes the commands that we suggest name `source`, where an error does not say which it is about.
pub(crate) fn suggest_source(source: &str) {
    SOURCE.get_or_init(|| source.into());
}

/// From now on, settings are worded as the keys of a config file, and logs name their pipeline.
pub(crate) fn suggest_keys() {
    IS_IN_CONFIG.store(true, Ordering::Relaxed);
}

pub(crate) fn is_in_config() -> bool {
    IS_IN_CONFIG.load(Ordering::Relaxed)
}

/// One of `ingest`'s flags as the user writes it: the flag itself, or its key in a config file.
pub(crate) fn spelled(flag: &str) -> String {
    match flag.strip_prefix('-').filter(|_| is_in_config()) {
        None => flag.into(),
        Some(_) => format!("`{}`", key_of(flag)),
    }
}

fn key_of(flag: &str) -> &str {
    match flag {
        "-X" => "setting",
        "-F" => "settings",
        "--metrics" => "listen",
        flag => flag.trim_start_matches('-'),
    }
}

/// How to give a pipeline a flag with its value.
fn with_option(name: &str, value: &str) -> String {
    match is_in_config() {
        true => format!(
            "add {} = {} to the pipeline, and reload",
            key_of(name),
            serde_json::json!(value)
        ),
        false if name == "-X" => format!("leftoff ingest … -X {value}"),
        false => format!("leftoff ingest … {}", flag(name, value)),
    }
}

/// The start of a command line that is aimed at the store in use.
pub(crate) fn command(verb: &str) -> String {
    match STORE_FLAG.get() {
        Some(store) => format!("leftoff {store} {verb}"),
        None => format!("leftoff {verb}"),
    }
}

/// A library's text, with a flag in place of each option that it names.
pub(crate) fn with_flags(text: &str) -> String {
    let reword =
        |text: String, (name, flag)| text.replace(&format!("the option `{name}`"), &spelled(flag));
    if text.contains("the option `") {
        FLAGS.into_iter().fold(text.into(), reword)
    } else {
        text.into()
    }
}

/// One line for each of an error's remedies. `source` is the source name that the error was logged
/// under.
pub(crate) fn lines(error: &Error, source: Option<&str>) -> Vec<String> {
    let source = error.source_name().or(source).or(SOURCE.get().map(String::as_str));
    let wording = Wording { error, source: source.unwrap_or("SOURCE") };
    let follows_advice = error.advice().is_some();
    let worded = error.remedies().iter().enumerate().map(|(index, remedy)| {
        let (label, command) = wording.of(remedy);
        let is_alternative = follows_advice || (index > 0 && command.is_none());
        (if is_alternative { format!("or {label}") } else { label }, command)
    });
    let worded = Vec::from_iter(worded);
    let labels = worded.iter().filter(|(_, command)| command.is_some());
    let width = labels.map(|(label, _)| label.len() + 1).max().unwrap_or(0);
    let line = |(label, command): (String, Option<String>)| match command {
        Some(command) => format!("{:width$}  {command}", label + ":"),
        None => label,
    };
    worded.into_iter().map(line).collect()
}

struct Wording<'a> {
    error: &'a Error,
    source: &'a str,
}

impl Wording<'_> {
    /// What a remedy does, and the command for it if there is one.
    fn of(&self, remedy: &Remedy) -> (String, Option<String>) {
        let (label, command) = match remedy {
            Remedy::Reset { splits, to } => match self.reset(splits, to) {
                Some(worded) => worded,
                None => return (remedy.to_string(), None),
            },
            Remedy::StartOver { url } => {
                let flags = format!("{} --all-splits --to-earliest", flag("--url", url));
                ("start over", self.change("reset", &flags))
            }
            Remedy::Delete { splits } if splits.len() > MOST_SPLITS => {
                let (first, others) = splits.split_at(MOST_SPLITS);
                let delete = self.change("delete", &split_flags(first));
                ("skip their rest", format!("{delete}   (and so for {} more)", others.len()))
            }
            Remedy::Delete { splits } => (
                if splits.len() == 1 { "skip its rest" } else { "skip their rest" },
                self.change("delete", &split_flags(splits)),
            ),
            Remedy::AcceptGaps => (
                if self.error.remedies().len() > 1 { "always" } else { "record the gap and go on" },
                with_option("--on-expired", "earliest"),
            ),
            Remedy::SkipRejected => (
                if self.error.remedies().len() > 1 {
                    "always"
                } else {
                    "record the skip and go on"
                },
                with_option("--on-rejected", "skip"),
            ),
            Remedy::Replay => {
                ("replay the source", self.change("reset", "--all-splits --to-earliest"))
            }
            Remedy::FollowGroup { group } => (
                "skip to the group's offsets",
                self.change("reset", &format!("--all-splits {}", flag("--to-group", group))),
            ),
            Remedy::MoveGroup { url } => {
                let dump =
                    format!("{} --format kafka-csv -- {}", command("dump"), word(self.source));
                let reset = self.change("reset", &format!("{} --from-file -", flag("--url", url)));
                ("move the group back", format!("{dump} | {reset}"))
            }
            Remedy::RaiseLimit { setting, .. } => {
                ("raise the limit", with_option("-X", &placeholder(setting)))
            }
            Remedy::Exclude { glob } => ("leave it out", with_option("--exclude", glob)),
            Remedy::Salvage => (
                "save what is still good",
                format!(
                    "{} --salvage --out FILE   (then `leftoff restore` it into a new store)",
                    command("dump")
                ),
            ),
            Remedy::ReadHistory => ("see what was changed", command("history")),
            Remedy::Configure { settings } => {
                let flags = Vec::from_iter(
                    settings.iter().map(|key| format!("{} {}", spelled("-X"), placeholder(key))),
                );
                return (format!("give {}", flags.join(" ")), None);
            }
            Remedy::UseAnotherName if !is_in_config() => {
                return ("read it under another --name".into(), None);
            }
            _ => return (remedy.to_string(), None),
        };
        (label.into(), Some(command))
    }

    fn reset(&self, splits: &[SplitId], to: &ResetTo) -> Option<(&'static str, String)> {
        let reset = |to: &str| self.change("reset", &format!("{} {to}", split_flags(splits)));
        let limit = self.error.remedies().iter().find_map(|remedy| match remedy {
            Remedy::RaiseLimit { setting, set_to } => Some((setting, set_to)),
            _ => None,
        });
        Some(match (to, self.error.kind()) {
            (ResetTo::Earliest, ErrorKind::Expired) => ("skip them", reset("--to-earliest")),
            (ResetTo::Earliest, ErrorKind::Replaced) => (
                "read all that it holds",
                reset("--to-earliest") + "   (name each replaced split, or use --all-splits)",
            ),
            (ResetTo::Earliest, _) => ("read all that it holds", reset("--to-earliest")),
            (ResetTo::Latest, _) => ("read only what is new", reset("--to-latest")),
            (ResetTo::Position(position), _) => {
                let mut to = flag("--to-offset", &position.to_string());
                // The reset opens the source too, and must do so with the limit that the run had.
                if let Some((setting, Some(value))) = limit {
                    to = format!("{to} -X {}={value}", word(setting));
                }
                (if limit.is_some() { "skip that line" } else { "skip it" }, reset(&to))
            }
            _ => return None,
        })
    }

    fn change(&self, verb: &str, flags: &str) -> String {
        let (command, source) = (command(verb), word(self.source));
        match self.source.starts_with('-') {
            true => format!("{command} {flags} --execute -- {source}"),
            false => format!("{command} {source} {flags} --execute"),
        }
    }
}

fn split_flags(splits: &[SplitId]) -> String {
    Vec::from_iter(splits.iter().map(|split| flag("--split", split))).join(" ")
}

fn placeholder(key: &str) -> String {
    let value = match key.rsplit('.').next() {
        Some("location" | "creds") => "FILE",
        Some("bytes") => "BYTES",
        Some("user" | "username") => "NAME",
        Some("password" | "token" | "nkey") => "SECRET",
        _ => "VALUE",
    };
    format!("{}={value}", word(key))
}

/// A flag and its value, quoted for a shell. A value that starts with a dash is joined with `=`, or
/// it would be taken for another flag.
fn flag(name: &str, value: &str) -> String {
    format!("{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, word(value))
}

/// A name as one word of a shell command.
fn word(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.:/@+".contains(c)) {
        name.into()
    } else if plain(name) != name {
        format!("$'{}'", name.as_bytes().escape_ascii())
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use clap::Parser;

    use super::*;

    /// The arguments that a shell makes of a line's command.
    fn arguments(line: &str) -> Vec<String> {
        let command = &line[line.find("leftoff ").unwrap()..];
        let script = format!(r"printf '%s\0' {command}");
        let printed = Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
        String::from_utf8(printed).unwrap().split_terminator('\0').map(Into::into).collect()
    }

    #[test]
    fn a_worded_command_gives_the_tool_the_very_names_whatever_they_hold() {
        for name in ["a", "it's $a (b) *", "-x", "new\nline\\'", "é\u{202e}", "leftoff reset "] {
            let error = Error::new(ErrorKind::Diverged, "it has diverged")
                .with_source_name(name)
                .with_remedy(Remedy::reset(name, ResetTo::Latest))
                .with_remedy(Remedy::delete(name));
            let lines = lines(&error, None);
            assert_eq!(lines.len(), 2);
            for line in lines {
                assert_eq!(plain(&line), line);
                let parsed = crate::Arguments::try_parse_from(arguments(&line));
                let parsed = format!("{:?}", parsed.unwrap_or_else(|e| panic!("{line}: {e}")));
                for field in [format!("source: {name:?}"), format!("split: [{name:?}]")] {
                    assert!(parsed.contains(&field), "{line} gave {parsed}");
                }
            }
        }
    }

    #[test]
    fn remedies_that_follow_advice_are_its_alternatives() {
        let error = Error::invalid("TLS failed")
            .with_remedy(Remedy::configure(["ssl.ca.location"]))
            .with_hint("check the host's name");
        assert_eq!(lines(&error, None), ["or give -X ssl.ca.location=FILE"]);
    }

    #[test]
    fn only_the_options_that_the_tool_has_become_flags() {
        let text = "add the option `allow_skip`, not the option `other`";
        assert_eq!(with_flags(text), "add --allow-skip, not the option `other`");
    }
}
