//! What a command needs to reach a source: its client's settings, and a runtime.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use leftoff::sources::UrlOptions;
use leftoff::{Error, Result};
use tokio::runtime::{Builder, Runtime};

use crate::remedy::spelled;

const MOST_FILE_BYTES: u64 = 1 << 20;
pub(crate) const BYTE_ORDER_MARK: char = '\u{feff}';

/// `-X` and `-F`, as kcat takes them. They are checked here and not by clap, whose errors would
/// repeat a password.
#[derive(Default, clap::Args)]
pub(crate) struct ClientSettings {
    /// A setting for the source's client, such as security.protocol=ssl. Never stored
    #[arg(short = 'X', long = "setting", value_name = "KEY=VALUE")]
    settings: Vec<String>,

    /// A file of client settings, one KEY=VALUE a line. -X wins over it
    #[arg(short = 'F', long = "settings", value_name = "FILE")]
    settings_file: Option<PathBuf>,
}

impl ClientSettings {
    /// The file's settings and then those of `-X`. The last one given for a key wins.
    pub fn options(&self) -> Result<UrlOptions> {
        let pairs = self.pairs()?.into_iter();
        Ok(pairs.fold(UrlOptions::new(), |options, (key, value)| options.set(key, value)))
    }

    pub fn pairs(&self) -> Result<Vec<(String, String)>> {
        settings(self.settings_file.as_deref(), &self.settings, ["-F", "-X"])
    }
}

/// The settings in `file` and then those in `flags`. `names` are the two flags' names, for errors.
pub(crate) fn settings(
    file: Option<&Path>,
    flags: &[String],
    names: [&str; 2],
) -> Result<Vec<(String, String)>> {
    let text =
        file.map(|file| read_text(file, "the settings file")).transpose()?.unwrap_or_default();
    Ok(pairs(&text, flags, names)?
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect())
}

fn pairs<'a>(
    file: &'a str,
    flags: &'a [String],
    [file_flag, flag]: [&str; 2],
) -> Result<Vec<(&'a str, &'a str)>> {
    let (mut pairs, file_flag, flag) = (Vec::new(), spelled(file_flag), spelled(flag));
    let mut add = |setting: &'a str, place: fmt::Arguments<'_>| {
        let (key, value) = pair(setting).ok_or_else(|| {
            Error::invalid(format!("{place} is not KEY=VALUE"))
                .with_hint("write a setting as security.protocol=ssl")
        })?;
        pairs.retain(|(earlier, _)| *earlier != key);
        pairs.push((key, value));
        Ok::<_, Error>(())
    };
    for (number, line) in (1..).zip(file.trim_start_matches(BYTE_ORDER_MARK).lines()) {
        if !(line.trim().is_empty() || line.trim_start().starts_with('#')) {
            add(line, format_args!("line {number} of the {file_flag} file"))?;
        }
    }
    for (number, setting) in (1..).zip(flags) {
        add(setting, format_args!("{flag} number {number}"))?;
    }
    Ok(pairs)
}

/// Splits `KEY=VALUE`. The key's characters are checked because later errors print keys:
/// `sasl.password: c2VjcmV0==` must not be taken for a key and leak the password.
fn pair(setting: &str) -> Option<(&str, &str)> {
    let (key, value) = setting.split_once('=')?;
    let (key, in_key) = (key.trim(), |c: char| c.is_ascii_alphanumeric() || "._-".contains(c));
    (!key.is_empty() && key.chars().all(in_key)).then_some((key, value.trim()))
}

/// Reads a small file that a person has written. `what` says what it is, for an error.
pub(crate) fn read_text(path: &Path, what: &str) -> Result<String> {
    let (shown, mut text) = (path.display(), String::new());
    let read =
        File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_string(&mut text));
    match read {
        Ok(bytes) if bytes as u64 <= MOST_FILE_BYTES => Ok(text),
        Ok(_) => Err(Error::invalid(format!("{what} {shown} is over 1 MiB"))),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Err(Error::invalid(format!("{what} {shown} is not UTF-8 text, or is over 1 MiB"))
                .with_hint("save it as UTF-8, not as UTF-16 or in a code page"))
        }
        Err(cause) => Err(Error::invalid(format!("can't read {what} {shown}")).with_cause(cause)),
    }
}

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSettings").field("file", &self.settings_file).finish_non_exhaustive()
    }
}

/// Runs `work` on a new runtime. It does not wait for tasks that are left, since a client may be
/// blocked on a server that never answers.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn runtime() -> Result<Runtime> {
    let built = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    built.map_err(|cause| Error::io("can't start the runtime's threads", cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 2] = ["-F", "-X"];

    fn with(settings: &[&str]) -> ClientSettings {
        ClientSettings {
            settings: settings.iter().map(|s| (*s).into()).collect(),
            ..<_>::default()
        }
    }

    #[test]
    fn a_flag_wins_over_the_file() {
        let file = "\u{feff}# a comment\r\n\r\n a = 1 \r\nb=x=#y\r\n";
        assert_eq!(pairs(file, &["a=2".into()], NAMES).unwrap(), [("b", "x=#y"), ("a", "2")]);
    }

    #[test]
    fn an_error_names_the_place_and_never_the_value() {
        let bad_flag = with(&["a=1", "hunter2"]);
        for (error, place) in [
            (pairs("", &bad_flag.settings, NAMES).unwrap_err(), "-X number 2"),
            (pairs("\nsasl.password: hunter2==", &[], NAMES).unwrap_err(), "line 2"),
        ] {
            let text = format!("{error:?} {bad_flag:?}");
            assert!(text.contains(place) && !text.contains("hunter2"), "{text}");
        }
    }
}
