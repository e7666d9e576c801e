//! Choosing a sink by its URL.
#![cfg_attr(
    not(all(feature = "file", feature = "kafka", feature = "sqlite")),
    allow(unused, reason = "each sink uses a part")
)]

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sink::{Format, Formatter, Guarantee, ValueAs};
use crate::source::kit::{Address, Query, check_is_path};
use crate::{Error, ErrorKind, Result, Sink, units};

/// What a URL leaves unsaid, for [`from_url`]. An option that the URL's sink does not have is an
/// error.
#[derive(Clone, Default)]
#[must_use]
pub struct UrlOptions {
    format: Option<Format>,
    value_as: Option<ValueAs>,
    settings: Vec<(String, String)>,
}

impl UrlOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// How to write a record. The default is [`Format::Raw`] for Kafka, and else JSON lines.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// How JSON lines hold a value.
    pub fn value(self, value_as: ValueAs) -> Self {
        Self { value_as: Some(value_as), ..self }
    }

    /// Adds a setting for the sink's client. Settings may hold secrets, and are never stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// What these options mean for a sink that writes bytes and has no settings.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if there are settings, or if `value` was given with a raw
    /// format.
    pub fn formatter(&self) -> Result<Formatter> {
        self.refuse_settings()?;
        let format = self.format.unwrap_or_default();
        Ok(self.value_in(format)?.map_or(format.into(), Formatter::jsonl))
    }

    /// `None` unless the format is JSON lines.
    fn value_in(&self, format: Format) -> Result<Option<ValueAs>> {
        match (format, self.value_as) {
            (Format::Jsonl, value_as) => Ok(Some(value_as.unwrap_or_default())),
            (_, None) => Ok(None),
            (_, Some(_)) => {
                Err(Error::invalid("the option `value` needs the option `format` jsonl"))
            }
        }
    }

    fn refuse_settings(&self) -> Result<()> {
        match self.settings.first() {
            Some((key, _)) => {
                Err(Error::invalid(format!("this output has no settings, such as {key}"))
                    .with_hint("only Kafka has; the others take theirs in the URL, after a ?"))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Debug for UrlOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = Vec::from_iter(self.settings.iter().map(|(key, _)| key));
        f.debug_struct("UrlOptions")
            .field("format", &self.format)
            .field("settings", &settings)
            .finish_non_exhaustive()
    }
}

/// The sink that `leftoff ingest` would write to for this path or URL. Nothing is made or contacted.
///
/// | form | sink |
/// |---|---|
/// | `PATH`, `file:PATH` | `File`, or `Stream` if that is a FIFO or a device |
/// | `-` | `Stream`, to stdout |
/// | `dir:PATH?size=64MiB&age=1h&compress=zstd&keep=10GiB` | `Dir` |
/// | `kafka://host:9092[,host]/topic?guarantee=at-least-once` | `Kafka` |
/// | `sqlite:PATH?table=records` | `Sqlite` |
///
/// # Errors
/// [`ErrorKind::InvalidInput`] for a bad URL or option, or a URL of another kind, which is never
/// taken for a path. [`ErrorKind::Unsupported`] for a sink that this build lacks.
pub fn from_url(url: impl AsRef<OsStr>, options: &UrlOptions) -> Result<Box<dyn Sink>> {
    let lacks = |feature| {
        Error::new(ErrorKind::Unsupported, "this build has no such output")
            .with_hint(format!("build leftoff with cargo's `--features {feature}`"))
    };
    match split_scheme(url.as_ref().as_bytes()) {
        (None, b"") => Err(Error::invalid("the output's name is empty")),
        #[cfg(feature = "file")]
        (None, b"-") => Ok(Box::new(super::Stream::stdout().format(options.formatter()?))),
        #[cfg(feature = "file")]
        (None, _) => check_is_path(url.as_ref().as_ref()).and_then(|()| file(url.as_ref().as_ref(), options)),
        #[cfg(feature = "file")]
        (Some("file"), rest) => file(local_path("file", rest)?, options),
        #[cfg(feature = "file")]
        (Some("dir"), rest) => dir(rest, options),
        #[cfg(feature = "kafka")]
        (Some("kafka"), _) => kafka(&url.as_ref().to_string_lossy(), options),
        #[cfg(feature = "sqlite")]
        (Some("sqlite"), rest) => sqlite(rest, options),
        (Some(scheme), _) if ["kafka", "sqlite"].contains(&scheme) => Err(lacks(scheme)),
        (Some(scheme), _) if !["file", "dir"].contains(&scheme) => {
            Err(Error::invalid(format!("leftoff has no output for {scheme}: URLs")).with_hint(
                "give a path, dir:PATH, kafka://HOST/TOPIC or sqlite:PATH; for a file of that name, put ./ before it",
            ))
        }
        _ => Err(lacks("file")),
    }
}

/// A file's name may hold a colon, as in `out-08:00.log`. So a scheme is a bare word, or has `://`.
fn split_scheme(url: &[u8]) -> (Option<&str>, &[u8]) {
    let (scheme, Some(rest)) = split_once(url, b':') else { return (None, url) };
    let marks: &[u8] = if rest.starts_with(b"//") { b"+-._" } else { b"+" };
    let is_scheme = scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && scheme.iter().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(byte));
    if is_scheme { (str::from_utf8(scheme).ok(), rest) } else { (None, url) }
}

fn split_once(bytes: &[u8], mark: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(mark, bytes).map_or((bytes, None), |at| (&bytes[..at], Some(&bytes[at + 1..])))
}

fn local_path<'a>(scheme: &str, rest: &'a [u8]) -> Result<&'a Path> {
    match rest.strip_prefix(b"//") {
        Some(path) if path.starts_with(b"/") => Ok(OsStr::from_bytes(path).as_ref()),
        // A shell does not expand a tilde after a colon.
        None if !rest.is_empty() && !rest.starts_with(b"~/") => {
            Ok(OsStr::from_bytes(rest).as_ref())
        }
        _ => Err(Error::invalid(format!("{scheme}: takes a path, with no host and no ~"))
            .with_hint(format!("write {scheme}:name for a relative one, or {scheme}:/full/name"))),
    }
}

fn query(query: Option<&[u8]>, form: &str, keys: &[&str]) -> Result<Query> {
    Query::parse(&String::from_utf8_lossy(query.unwrap_or_default()), form, keys)
}

fn parsed<T: Default + PartialEq>(
    key: &str,
    text: Option<&str>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let positive = |value| {
        Some(value).filter(|value| *value != T::default()).ok_or("it can't be zero".to_owned())
    };
    let value = text.map(|text| parse(text).and_then(positive)).transpose();
    value.map_err(|why| Error::invalid(format!("the output's {key} is not valid: {why}")))
}

#[cfg(feature = "file")]
fn file(path: &Path, options: &UrlOptions) -> Result<Box<dyn Sink>> {
    let (found, format) = (std::fs::metadata(path).ok(), options.formatter()?);
    if found.as_ref().is_some_and(|found| found.is_dir())
        || path.as_os_str().as_bytes().ends_with(b"/")
    {
        let shown = path.display();
        return Err(Error::invalid(format!("{shown} is a directory"))
            .with_hint(format!("name a file, or write rolling files with dir:{shown}")));
    }
    Ok(match found {
        Some(found) if !found.is_file() => Box::new(super::Stream::new(path).format(format)),
        _ => Box::new(super::File::new(path).format(format)),
    })
}

#[cfg(feature = "file")]
fn dir(rest: &[u8], options: &UrlOptions) -> Result<Box<dyn Sink>> {
    use super::{Compression, Dir};
    const FORM: &str = "dir:PATH?size=64MiB&age=1h&compress=zstd&keep=10GiB";
    let (path, rest) = split_once(rest, b'?');
    let query = query(rest, FORM, &["size", "age", "compress", "keep"])?;
    let (size, age, keep) = (query.only("size")?, query.only("age")?, query.only("keep")?);
    let compression = match query.only("compress")? {
        None | Some("none") => Compression::None,
        Some("gzip") => Compression::Gzip,
        Some("zstd") => Compression::Zstd,
        Some(_) => return Err(Error::invalid("the output's compress takes gzip, zstd or none")),
    };
    // A bare number could be meant as a count of files, and would delete nearly all.
    if keep.is_some_and(|keep| keep.trim().ends_with(|c: char| c.is_ascii_digit())) {
        return Err(Error::invalid("the output's keep is a size, and needs a unit, as in 10GiB"));
    }
    let mut dir =
        Dir::new(local_path("dir", path)?).format(options.formatter()?).compress(compression);
    dir = parsed("size", size, units::bytes)?.into_iter().fold(dir, Dir::size);
    dir = parsed("age", age, units::duration)?.into_iter().fold(dir, Dir::age);
    Ok(Box::new(parsed("keep", keep, units::bytes)?.into_iter().fold(dir, Dir::keep)))
}

#[cfg(feature = "kafka")]
fn kafka(url: &str, options: &UrlOptions) -> Result<Box<dyn Sink>> {
    use super::Kafka;
    const FORM: &str = "kafka://host:9092[,host]/topic[?guarantee=at-least-once]";
    if url.contains('@') {
        return Err(Error::invalid("a Kafka address can't hold a login")
            .with_hint("give the output the settings sasl.username and sasl.password"));
    }
    let address = crate::kafka_client::address(url, FORM, &["guarantee"])?;
    if address.path.is_empty() {
        return Err(Address::refuse("names no topic", FORM));
    }
    let guarantee = match address.query.only("guarantee")? {
        None | Some("exactly-once") => Guarantee::ExactlyOnce,
        Some("at-least-once") => Guarantee::AtLeastOnce,
        Some(_) => {
            return Err(Address::refuse("has the guarantee exactly-once or at-least-once", FORM));
        }
    };
    if options.format == Some(Format::Raw0) {
        return Err(Error::invalid(
            "Kafka keeps records apart by itself, so the option `format` is raw or jsonl",
        ));
    }
    let kafka = Kafka::new(address.hosts.join(","), address.path).guarantee(guarantee);
    let kafka = options
        .value_in(options.format.unwrap_or(Format::Raw))?
        .into_iter()
        .fold(kafka, Kafka::envelope);
    Ok(Box::new(
        options
            .settings
            .iter()
            .fold(kafka, |kafka, (key, value)| kafka.set(key, value))
            .checked()?,
    ))
}

#[cfg(feature = "sqlite")]
fn sqlite(rest: &[u8], options: &UrlOptions) -> Result<Box<dyn Sink>> {
    options.refuse_settings()?;
    if options.format.is_some() || options.value_as.is_some() {
        let message = "SQLite gets a row for each record, so the option `format` and the option `value` don't apply";
        return Err(Error::invalid(message));
    }
    let (path, rest) = split_once(rest, b'?');
    let query = query(rest, "sqlite:PATH?table=NAME", &["table"])?;
    let table = query.only("table")?;
    Ok(Box::new(
        table
            .into_iter()
            .fold(super::Sqlite::new(local_path("sqlite", path)?), super::Sqlite::table),
    ))
}
