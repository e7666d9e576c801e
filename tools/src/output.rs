//! Data goes to stdout, and everything else to stderr.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use leftoff::{Error, ErrorKind, PipelineHandle, Result};
use tracing::Level;

use crate::plain::plain;
use crate::remedy;

#[derive(Debug, thiserror::Error)]
#[error("it was shown above")]
struct Shown;

/// Runs `write` on a buffered stdout.
pub(crate) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(stdout_failed)
}

/// Wraps an error of stdout. One of ours that was carried in [`io::Error::other`] comes back out.
pub(crate) fn stdout_failed(cause: io::Error) -> Error {
    cause.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => {
            Error::new(ErrorKind::Closed, "stdout is closed").with_cause(cause)
        }
        _ => Error::io("can't write to stdout", cause),
    })
}

/// Makes the `reset`, `delete` and `undo` commands in one of our own messages name the store in
/// use.
pub(crate) fn suggestion(text: &str) -> String {
    let aim = |text: String, verb| {
        text.replace(&format!("leftoff {verb} "), &format!("{} ", remedy::command(verb)))
    };
    plain(&["reset", "delete", "undo"].into_iter().fold(text.into(), aim)).into()
}

/// Writes a line to stderr. Unlike `eprintln!` it does not panic if that is closed.
pub(crate) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// What a line of stderr starts with. It has a colour on a terminal, unless `NO_COLOR` is set.
pub(crate) fn label(level: Level) -> impl std::fmt::Display {
    let label = |word| console::style(word).for_stderr();
    match level {
        Level::ERROR => label("error").red().bold(),
        Level::WARN => label("warning").yellow().bold(),
        Level::INFO => label("note"),
        _ => label("debug"),
    }
}

/// Whether the reader of our output has closed it, having had all it wants.
pub(crate) fn is_closed_pipe(error: &Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    error.kind() == ErrorKind::Closed
        && cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// An error that has been logged already, and now only decides the exit code.
pub(crate) fn shown(error: Error) -> Error {
    error.with_cause(Shown)
}

/// Marks the error as shown if it is about a split or a file that the source can't read further in.
/// Those are logged when they are found.
pub(crate) fn shown_if_held(error: Error, pipeline: &PipelineHandle) -> Error {
    if pipeline.consumer().is_some_and(|consumer| consumer.is_held(&error)) {
        shown(error)
    } else {
        error
    }
}

pub(crate) fn was_shown(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<Shown>())
}

/// An error's advice and remedies, as lines to print below its message. Each starts with a newline.
/// `source` is the source name that the error was logged under.
pub(crate) fn way_out(error: &Error, source: Option<&str>) -> String {
    let advice = error.advice().into_iter().flat_map(str::lines);
    let advice = advice.map(|line| suggestion(&remedy::with_flags(line)));
    let lines = advice.chain(remedy::lines(error, source));
    lines.map(|line| format!("\n  {}", plain(&line))).collect()
}

/// Prints an error and gives its exit code.
pub(crate) fn report(error: &Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    if !was_shown(error) {
        let (summary, way_out) = (remedy::with_flags(&error.summary()), way_out(error, None));
        say(format_args!("{}: {}{way_out}", label(Level::ERROR), plain(&summary)));
    }
    error.kind().exit_code().into()
}

/// Writes a value as indented JSON, and a newline.
pub(crate) fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// A table's cell for a value that may be absent.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
