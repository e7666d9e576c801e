//! The flags that choose the output.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff::sinks::{self, Command, UrlOptions};
use leftoff::{Result, Sink, sink, units};

use crate::client;

#[derive(clap::Args)]
pub(crate) struct Out {
    /// Write each record exactly once to FILE, dir:PATH, kafka://host:9092/topic or sqlite:PATH
    /// [default: stdout, at least once]
    #[arg(long, value_name = "FILE|URL")]
    out: Option<OsString>,

    /// A setting for the output's client, as -X is for the source's. Never stored
    #[arg(long, value_name = "KEY=VALUE")]
    out_setting: Vec<String>,

    /// A file of settings for the output's client, as -F is for the source's
    #[arg(long, value_name = "FILE")]
    out_settings: Option<PathBuf>,

    /// Run this shell command for each batch, with the records on its stdin, at least once
    #[arg(long, value_name = "COMMAND", conflicts_with = "out")]
    exec: Option<String>,

    /// The most in one batch of --exec: a number of records, or a size with a unit [default: 8MiB]
    #[arg(long, value_name = "N|SIZE", requires = "exec", conflicts_with = "out", value_parser = batch_size)]
    batch_size: Option<BatchSize>,

    /// The longest that a batch of --exec waits for more records [default: 1s]
    #[arg(long, value_name = "D", requires = "exec", conflicts_with = "out", value_parser = units::duration)]
    batch_age: Option<Duration>,

    /// Kill the command of --exec after this long, which is a failure [default: 60s]
    #[arg(long, value_name = "D", requires = "exec", conflicts_with = "out", value_parser = super::interval)]
    exec_timeout: Option<Duration>,

    /// How to write a record [default: jsonl; for Kafka, raw]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// How jsonl holds the value [default: text]
    #[arg(long, value_enum, value_name = "AS")]
    value: Option<Value>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One JSON object a line, with the split and the offset
    Jsonl,
    /// The value and a newline
    Raw,
    /// The value and a NUL, for values that hold newlines
    #[value(alias = "nul")]
    Raw0,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Value {
    /// As a string
    Text,
    /// As it is; one that is not JSON goes in value_text
    Json,
    /// In value_base64
    Base64,
}

#[derive(Clone, Copy)]
enum BatchSize {
    Records(u64),
    Bytes(u64),
}

fn batch_size(text: &str) -> Result<BatchSize, String> {
    match text.parse().map(BatchSize::Records).or_else(|_| units::bytes(text).map(BatchSize::Bytes))
    {
        Ok(BatchSize::Records(0) | BatchSize::Bytes(0)) => Err("it can't be zero".into()),
        Ok(BatchSize::Bytes(_)) if !text.ends_with(['B', 'b']) => {
            Err("write a number of records, such as 10000, or a size, such as 1MiB".into())
        }
        size => size,
    }
}

impl Out {
    pub fn settings(&self) -> Result<Vec<(String, String)>> {
        let names = ["--out-settings", "--out-setting"];
        client::settings(self.out_settings.as_deref(), &self.out_setting, names)
    }

    pub fn is_command(&self) -> bool {
        self.exec.is_some()
    }

    pub fn is_stdout(&self) -> bool {
        self.exec.is_none()
            && self.out.as_deref().is_none_or(|out| out == "-" || out == "/dev/stdout")
    }

    /// The sink that the flags describe. No file or other output is created yet.
    pub fn sink(&self) -> Result<Box<dyn Sink>> {
        let mut options = self
            .settings()?
            .into_iter()
            .fold(UrlOptions::new(), |all, (key, value)| all.set(key, value));
        if let Some(format) = self.format {
            options = options.format(match format {
                Format::Jsonl => sink::Format::Jsonl,
                Format::Raw => sink::Format::Raw,
                Format::Raw0 => sink::Format::Raw0,
            });
        }
        if let Some(value) = self.value {
            options = options.value(match value {
                Value::Text => sink::ValueAs::Text,
                Value::Json => sink::ValueAs::Json,
                Value::Base64 => sink::ValueAs::Base64,
            });
        }
        let Some(script) = &self.exec else {
            return sinks::from_url(self.out.as_deref().unwrap_or("-".as_ref()), &options);
        };
        let mut command = Command::new(script).format(options.formatter()?);
        command = match self.batch_size {
            Some(BatchSize::Records(records)) => command.batch_records(records),
            Some(BatchSize::Bytes(bytes)) => {
                command.batch_bytes(bytes.try_into().unwrap_or(usize::MAX))
            }
            None => command,
        };
        command = self.batch_age.into_iter().fold(command, Command::batch_age);
        Ok(Box::new(self.exec_timeout.into_iter().fold(command, Command::timeout)))
    }

    /// Whether what it writes may appear on a terminal, where a progress bar would garble it.
    pub fn may_be_terminal(&self) -> bool {
        match self.out.as_deref().filter(|out| *out != "-") {
            Some(out) => Path::new(out).starts_with("/dev") && out != "/dev/null",
            None => io::stdout().is_terminal(),
        }
    }
}

/// Written by hand to leave out the settings and the command, which may hold secrets.
impl fmt::Debug for Out {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Out").finish_non_exhaustive()
    }
}
