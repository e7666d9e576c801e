//! From a config file's TOML to the arguments of `ingest`, each with its line. No I/O but what
//! `expand` does. No error repeats a value, as that may be a secret.

use std::collections::BTreeMap;
use std::ops::Range;

use clap::error::{ContextKind, ContextValue, ErrorKind as Refusal};
use clap::{ArgAction, Args, Command, FromArgMatches};
use leftoff::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::job::JobFlags;

const MOST_PIPELINES: usize = 256;
const TOP_KEYS: [&str; 4] = ["store", "listen", "no-create", "pipeline"];
/// The keys in which `${NAME}` is replaced. Shell commands and patterns are left out, since `${`
/// has its own meaning in them.
const EXPANDED: [&str; 6] = ["store", "listen", "url", "out", "setting", "out-setting"];

/// An error, and the line that it is about.
pub(super) type Located<T> = Result<T, (usize, Error)>;
/// Gives what `${NAME}` stands for.
type Expand<'a> = &'a dyn Fn(&str) -> Result<String>;
type Value<'a> = Spanned<DeValue<'a>>;

#[derive(Default)]
pub(super) struct Document {
    pub store: Option<(String, usize)>,
    pub listen: Option<(String, usize)>,
    pub no_create: bool,
    /// In the file's order.
    pub pipelines: Vec<Section>,
}

/// One `[pipeline.NAME]`.
pub(super) struct Section {
    pub flags: JobFlags,
    pub arguments: Vec<String>,
    pub line: usize,
    pub lines: BTreeMap<String, usize>,
}

struct Reader<'a> {
    text: &'a str,
    newlines: Vec<usize>,
    expand: Expand<'a>,
    follows: bool,
    ingest: Command,
}

pub(super) fn parse(text: &str, follows: bool, expand: Expand<'_>) -> Located<Document> {
    let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
    let ingest = JobFlags::augment_args(Command::new("pipeline").no_binary_name(true));
    Reader { text, newlines, expand, follows, ingest }.document()
}

impl Reader<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        1 + self.newlines.partition_point(|at| *at < span.start)
    }

    fn document(&self) -> Located<Document> {
        let table = DeTable::parse(self.text).map_err(|cause| {
            let error = Error::invalid(format!("this is not valid TOML: {}", cause.message()));
            let hint = r#"text goes in quotes, as in url = "logs/*.log", or in single ones if it has a backslash"#;
            (cause.span().map_or(1, |span| self.line(span)), error.with_hint(hint))
        })?;
        let mut document = Document::default();
        for (key, value) in in_order(table.get_ref()) {
            let (line, key) = (self.line(key.span()), &**key.get_ref());
            let at = |error| (line, error);
            match (key, value.get_ref()) {
                ("store", _) => document.store = Some((self.one(key, value).map_err(at)?, line)),
                ("listen", _) => document.listen = Some((self.one(key, value).map_err(at)?, line)),
                ("no-create", _) => document.no_create = switch(key, value).map_err(at)?,
                ("pipeline", DeValue::Table(all)) if all.len() > MOST_PIPELINES => {
                    let message = format!(
                        "there are {} pipelines, and the limit is {MOST_PIPELINES}",
                        all.len()
                    );
                    return Err(at(
                        Error::invalid(message).with_hint("one pipeline can read many globs")
                    ));
                }
                ("pipeline", DeValue::Table(all)) => {
                    for (name, section) in in_order(all) {
                        document.pipelines.push(self.section(
                            name.get_ref(),
                            self.line(name.span()),
                            section,
                        )?);
                    }
                }
                ("pipeline", _) => return Err(at(no_section())),
                _ if self.keys().any(|known| known == key) => {
                    let error = Error::invalid(format!("`{key}` is a pipeline's key"));
                    return Err(at(error.with_hint("put it below a line such as [pipeline.app]")));
                }
                _ => return Err(at(unknown(key, TOP_KEYS.into_iter()))),
            }
        }
        if document.pipelines.is_empty() {
            return Err((1, Error::invalid("there is no pipeline").with_way_out_of(&no_section())));
        }
        Ok(document)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.ingest.get_arguments().filter_map(|flag| flag.get_long()).chain(["url"])
    }

    fn section(&self, name: &str, line: usize, section: &Value<'_>) -> Located<Section> {
        let table = section.get_ref().as_table().ok_or_else(|| (line, no_section()))?;
        let (mut arguments, mut urls, mut lines) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut follows = self.follows;
        // The table iterates by key name, so reordering keys does not count as a change at a
        // reload.
        for (key, value) in table {
            let (line, key) = (self.line(key.span()), &**key.get_ref());
            let at = |error| (line, error);
            let flag = self.ingest.get_arguments().find(|flag| flag.get_long() == Some(key));
            let values = match (key, flag.map(|flag| flag.get_action())) {
                ("url", _) => {
                    urls = self.many(key, value).map_err(at)?;
                    Vec::new()
                }
                ("follow", _) => {
                    follows &= switch(key, value).map_err(at)?;
                    Vec::new()
                }
                ("store" | "listen" | "metrics", _) => {
                    let top = if key == "store" { "store" } else { "listen" };
                    let error = Error::invalid(format!("a pipeline has no `{key}` of its own"));
                    return Err(at(error
                        .with_hint(format!("put `{top}` at the top, before the first pipeline"))));
                }
                (_, None) => return Err(at(unknown(key, self.keys()))),
                (_, Some(ArgAction::SetTrue)) => {
                    arguments.extend(switch(key, value).map_err(at)?.then(|| format!("--{key}")));
                    Vec::new()
                }
                (_, Some(ArgAction::Append)) => self.many(key, value).map_err(at)?,
                _ if value.get_ref().is_bool() => {
                    return Err(at(Error::invalid(format!("`{key}` is not a switch"))
                        .with_hint("give it a value, or leave it out")));
                }
                _ => vec![self.one(key, value).map_err(at)?],
            };
            arguments.extend(values.into_iter().map(|value| format!("--{key}={value}")));
            lines.insert(key.to_owned(), line);
        }
        if urls.is_empty() {
            let error = Error::invalid(format!("the pipeline {name:?} has no `url`"));
            let hint =
                r#"say what it reads, as in url = "logs/*.log". A name with a dot goes in quotes"#;
            return Err((line, error.with_hint(hint)));
        }
        arguments.extend((!lines.contains_key("name")).then(|| format!("--name={name}")));
        arguments.extend(
            follows.then(|| "--follow".into()).into_iter().chain(["--".into()]).chain(urls),
        );
        let matches = self.ingest.clone().try_get_matches_from(&arguments);
        match matches.and_then(|matches| JobFlags::from_arg_matches(&matches)) {
            Ok(flags) => Ok(Section { flags, arguments, line, lines }),
            Err(refusal) => {
                let (key, error) = reworded(&refusal);
                Err((lines.get(&key).copied().unwrap_or(line), error))
            }
        }
    }

    fn one(&self, key: &str, value: &Value<'_>) -> Result<String> {
        match value.get_ref() {
            DeValue::String(text) if EXPANDED.contains(&key) => self.expanded(text),
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => {
                Err(Error::invalid(format!("`{key}` takes one value"))
                    .with_hint(format!(r#"write {key} = "…""#)))
            }
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().into()),
            _ => Ok(self.text[value.span()].into()),
        }
    }

    /// One value or a list. Settings may also be a table, whose keys' dots need no quotes.
    fn many(&self, key: &str, value: &Value<'_>) -> Result<Vec<String>> {
        match value.get_ref() {
            DeValue::Array(values) => values.iter().map(|value| self.one(key, value)).collect(),
            DeValue::Table(table) if key.ends_with("setting") => {
                let mut pairs = Vec::new();
                for (name, value) in table {
                    let joint = if value.get_ref().is_table() { '.' } else { '=' };
                    let rests = if joint == '.' {
                        self.many(key, value)?
                    } else {
                        vec![self.one(key, value)?]
                    };
                    pairs.extend(
                        rests.iter().map(|rest| format!("{}{joint}{rest}", name.get_ref())),
                    );
                }
                Ok(pairs)
            }
            _ => Ok(vec![self.one(key, value)?]),
        }
    }

    fn expanded(&self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (value, after) = match (before.strip_suffix('$'), rest.split_once('}')) {
                (Some(before), _) => (format!("{before}${{"), rest),
                (None, Some((name, after))) => (format!("{before}{}", (self.expand)(name)?), after),
                (None, None) => {
                    return Err(
                        Error::invalid("a ${ has no }").with_hint("write $${ for those two signs")
                    );
                }
            };
            expanded += &value;
            text = after;
            if expanded.len() > 1 << 20 {
                return Err(Error::invalid("with its variables replaced, this is over 1 MiB"));
            }
        }
        Ok(expanded + text)
    }
}

fn in_order<'t, 'a>(
    table: &'t DeTable<'a>,
) -> Vec<(&'t Spanned<toml::de::DeString<'a>>, &'t Value<'a>)> {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

fn switch(key: &str, value: &Value<'_>) -> Result<bool> {
    let error = || {
        Error::invalid(format!("`{key}` is true or false")).with_hint("write that with no quotes")
    };
    value.get_ref().as_bool().ok_or_else(error)
}

fn no_section() -> Error {
    Error::invalid("a pipeline needs a name")
        .with_hint(r#"write [pipeline.app], and below it url = "logs/*.log""#)
}

fn unknown<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let key = String::from_iter(key.chars().take(64));
    let nearest = known.min_by_key(|known| strsim::osa_distance(known, &key.to_lowercase()));
    Error::invalid(format!("there is no key {key:?}"))
        .with_hint(format!("the nearest name is {:?}", nearest.unwrap_or_default()))
}

/// The key that clap refuses, and why, in terms of keys.
fn reworded(refusal: &clap::Error) -> (String, Error) {
    let keys = |kind| match refusal.get(kind) {
        Some(ContextValue::String(flag)) => vec![flag.clone()],
        Some(ContextValue::Strings(flags)) => flags.clone(),
        _ => Vec::new(),
    };
    let first = |kind| {
        let flag = keys(kind).into_iter().next().unwrap_or_default();
        flag.trim_start_matches('-').split(' ').next().unwrap_or_default().to_owned()
    };
    let (key, valid) = (first(ContextKind::InvalidArg), keys(ContextKind::ValidValue));
    let message = match (refusal.kind(), std::error::Error::source(refusal)) {
        (Refusal::ArgumentConflict, _) => {
            format!("`{key}` can't go with `{}`", first(ContextKind::PriorArg))
        }
        (Refusal::MissingRequiredArgument, _) => {
            format!("a key of this pipeline needs `{key}` too")
        }
        (_, Some(why)) => format!("`{key}` is not valid: {why}"),
        _ if valid.is_empty() => format!("`{key}` needs a value"),
        _ => format!("`{key}` is one of {}", valid.join(", ")),
    };
    (key, Error::invalid(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Located<Document> {
        parse(text, true, &|name| Ok(format!("<{name}>")))
    }

    #[test]
    fn each_kind_of_value_becomes_the_flag_of_its_name() {
        let text = r#"
            [pipeline.app]
            url = ["-a/*.log", "${B}/$${c}"]
            complete = true
            container = false
            monitor-max-errors = 1_0
            start = 2026-03-01T08:00:00Z
            exec = "echo ${HOME}"
            exclude = "debug*"
            setting = { sasl.password = "${P}", "a.b" = 1 }
        "#;
        let expected = [
            "--complete",
            "--exclude=debug*",
            "--exec=echo ${HOME}",
            "--monitor-max-errors=10",
            "--setting=a.b=1",
            "--setting=sasl.password=<P>",
            "--start=2026-03-01T08:00:00Z",
            "--name=app",
            "--follow",
            "--",
            "-a/*.log",
            "<B>/${c}",
        ];
        assert_eq!(parsed(text).unwrap().pipelines[0].arguments, expected);
    }

    #[test]
    fn a_mistake_names_its_line_and_never_a_value() {
        for (lines, line, words) in [
            ("out_settings = 'hunter2'", 3, r#""out-settings""#),
            ("setting = hunter2", 3, "not valid TOML"),
            ("format = 'hunter2'", 3, "jsonl, raw"),
            ("spool = 'hunter2'", 3, "64MiB"),
            ("complete = 'hunter2'", 3, "true or false"),
            ("out = ['hunter2']", 3, "one value"),
            ("out = false", 3, "not a switch"),
            ("out = 'a'\nexec = 'hunter2'", 4, "can't go with"),
            ("multiline-wait = '1s'", 1, "needs `multiline`"),
            ("listen = 'hunter2'", 3, "at the top"),
            ("out = '${hunter2'", 3, "has no }"),
            ("[pipelines.b]", 3, r#""pipeline""#),
            ("[pipeline.b]", 3, "has no `url`"),
        ] {
            let Err((found, error)) = parsed(&format!("[pipeline.a]\r\nurl = 'a'\r\n{lines}"))
            else {
                panic!("{lines} was taken");
            };
            let error = format!("{error:#}");
            assert!(
                found == line && error.contains(words) && !error.contains("hunter2"),
                "{found}: {error}"
            );
        }
    }
}
