//! What `--help` and the man pages say after the flags.

pub(crate) const LEFTOFF: &str = "\
Examples:
  leftoff ingest 'logs/*.log' --name app --out app.jsonl
  leftoff run leftoff.toml
  leftoff status app --lag
  leftoff reset app --all-splits --to-earliest --execute

A position is always the next record to read. A command that moves one prints its plan, and
changes nothing until --execute.

Exit codes:
  0  done
  1  failed; trying again may help
  2  bad usage or bad input; nothing changed
  3  needs a decision: a position has expired, or the source was replaced or has diverged
  4  the store is damaged, or of a newer format
  5  another process holds the store";

pub(crate) const ENVIRONMENT: &str = "\
Environment:
  LEFTOFF_STORE  the store's directory, unless --store is given
  NO_COLOR       turns colour off";

pub(crate) const INGEST: &str = "\
Examples:
  leftoff ingest 'logs/*.log' --name app --out app.jsonl
  leftoff ingest kafka://localhost:9092/orders --name orders --out orders.jsonl --follow
  leftoff ingest kafka://broker:9093/orders --name orders -F client.properties
  leftoff ingest 'logs/*.log' --name app --out 'dir:archive?compress=zstd&keep=10GiB' --follow
  leftoff ingest 'logs/*.log' --name app --out kafka://hub:9092/edge-logs --follow
  leftoff ingest 'pods/*/*/*.log' --container --name pods --spool 2GiB --out kafka://hub:9092/pods --follow
  leftoff ingest 'logs/*.log' --name app --out 'sqlite:logs.db?table=app'
  leftoff ingest 'logs/*.log' --name app --exec 'curl -fsS --data-binary @- https://hub/in'
  leftoff ingest 'gen:?splits=2&records=5' --name demo --format raw

Other URLs, each with the cargo feature of its name:
  kinesis://stream
  mqtt://host:1883/filter
  nats://host:4222/STREAM
  nexmark:?events=N
  postgres://user@host/db?publication=P&slot=S
  pubsub://project/subscription
  pulsar://host:6650/tenant/namespace/topic
  s3://bucket/prefix";

pub(crate) const RUN: &str = "\
Examples:
  leftoff run /etc/leftoff/leftoff.toml
  leftoff run leftoff.toml --check
  leftoff run leftoff.toml --once

A config file, whose paths are relative to itself:
  store = \"state\"
  listen = \"127.0.0.1:9464\"
  [pipeline.app]
  url = \"logs/*.log\"
  multiline = '^\\d{4}-'
  spool = \"2GiB\"
  out = \"kafka://hub:9092/edge-logs\"

Each long flag of `leftoff ingest` is a pipeline's key. SIGHUP reads the file again.";

pub(crate) const STATUS: &str = "\
Examples:
  leftoff status
  leftoff status orders --lag --watch
  leftoff status --max-lag 5m
  leftoff status --json";

pub(crate) const LINEAGE: &str = "\
Examples:
  leftoff lineage tablets
  leftoff lineage tablets --format dot | dot -Tsvg > lineage.svg";

pub(crate) const HISTORY: &str = "\
Examples:
  leftoff history
  leftoff history orders --json";

pub(crate) const RESET: &str = "\
Examples:
  leftoff reset orders --all-splits --by-duration 1h
  leftoff reset orders --split orders:3 --to-offset 1200 --reason replay --execute
  leftoff reset orders --expired --to-earliest --execute";

pub(crate) const UNDO: &str = "\
Examples:
  leftoff undo 7
  leftoff undo 7 --execute";

pub(crate) const SPLIT: &str = "\
Examples:
  leftoff split tablets --parent T --child t1 t2 --execute
  leftoff split shards --parent a b --child merged --fresh --execute";

pub(crate) const DELETE: &str = "\
Examples:
  leftoff delete tablets --split T --execute
  leftoff delete retired --all-splits --execute";

pub(crate) const FORGET: &str = "\
Examples:
  leftoff forget trial
  leftoff forget trial --reason retired --execute";

pub(crate) const GC: &str = "\
Examples:
  leftoff gc --older-than 30d --execute";

pub(crate) const DUMP: &str = "\
Examples:
  leftoff dump --out backup.jsonl
  leftoff dump orders --format kafka-csv
  leftoff dump --salvage --out saved.jsonl";

pub(crate) const RESTORE: &str = "\
Examples:
  leftoff restore backup.jsonl --execute
  leftoff restore offsets.csv --source orders --execute";

pub(crate) const VERIFY: &str = "\
Examples:
  leftoff verify --store /var/lib/leftoff";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  leftoff completions bash > ~/.local/share/bash-completion/completions/leftoff
  leftoff completions fish > ~/.config/fish/completions/leftoff.fish";

pub(crate) const MAN: &str = "\
Examples:
  leftoff man | man -l -
  leftoff man --out ~/.local/share/man/man1";

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::{CommandFactory, Parser};

    use crate::Arguments;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let tool = Arguments::command();
        for command in tool.get_subcommands().chain([&tool]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = Vec::from_iter(help.lines().filter(|l| l.starts_with("  leftoff ")));
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            examples.into_iter().for_each(assert_parses);
        }
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        let pages =
            [docs.join("sources"), docs].into_iter().flat_map(|dir| dir.read_dir().unwrap());
        let mut commands = 0;
        for page in pages.map(|page| page.unwrap().path()).filter(|page| page.is_file()) {
            let text = std::fs::read_to_string(page).unwrap().replace("\\\n", "");
            for line in text.split("```").skip(1).step_by(2).flat_map(str::lines) {
                let line = line.trim_start_matches("$ ").replace("ExecStart=/usr/local/bin/", "");
                if line.starts_with("leftoff ") {
                    assert_parses(&line);
                    commands += 1;
                }
            }
        }
        assert!(commands > 20, "found only {commands} commands");
    }

    fn assert_parses(line: &str) {
        // Odd parts are in quotes.
        let words = line.split('\'').enumerate().flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        let words = words.take_while(|word| !["|", ">", "#"].contains(word));
        Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}
