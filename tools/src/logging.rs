//! Logs on stderr, one plain line each and an error's way out, above the progress bar if there is one.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::output::{label, say, way_out};
use crate::plain::plain;
use crate::remedy;

static BAR: OnceLock<ProgressBar> = OnceLock::new();

#[derive(Debug, clap::Args)]
pub(crate) struct Verbosity {
    /// Log more, with times; twice for everything
    #[arg(short, long, global = true, display_order = 100, action = clap::ArgAction::Count)]
    verbose: u8,

    /// Log errors only
    #[arg(short, long, global = true, display_order = 100, conflicts_with = "verbose")]
    quiet: bool,
}

impl Verbosity {
    pub fn install(&self) {
        let level = match (self.quiet, self.verbose) {
            (true, _) => Level::ERROR,
            (_, 0) => Level::INFO,
            (_, 1) => Level::DEBUG,
            _ => Level::TRACE,
        };
        // The detailed logs of other crates are not known to be free of secrets.
        let targets =
            Targets::new().with_target("leftoff", level).with_default(level.min(Level::WARN));
        // async_nats logs each lost connection as final, though the source reconnects.
        let targets = targets.with_target("async_nats", LevelFilter::OFF);
        let lines = Lines { with_time: self.verbose > 0 };
        let subscriber = tracing_subscriber::registry().with(lines).with(targets);
        // This fails only if a subscriber is already set.
        let _ = tracing::subscriber::set_global_default(subscriber);
    }
}

/// Whether `-q` was given.
pub(crate) fn is_quiet() -> bool {
    !tracing::enabled!(Level::INFO)
}

/// From now on a log line takes the bar off the screen, and puts it back below.
pub(crate) fn make_way_for(bar: &ProgressBar) {
    BAR.get_or_init(|| bar.clone());
}

struct Lines {
    with_time: bool,
}

impl Lines {
    fn text(&self, event: &Event<'_>) -> String {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields { message, others, source, error, hint } = fields;
        let mut message = remedy::with_flags(&message);
        if let Some(source) = source.as_ref().filter(|_| remedy::is_in_config()) {
            message = format!("{source}: {message}");
        }
        if !others.is_empty() {
            let _ = write!(message, " ({})", others.join(", "));
        }
        let mut line = format!("{}: {}", label(*event.metadata().level()), plain(&message));
        if self.with_time {
            line = format!("{:.3} {line}", jiff::Timestamp::now());
        }
        let error = error.or(hint.map(|hint| leftoff::Error::invalid("").with_hint(hint)));
        line.extend(error.map(|error| way_out(&error, source.as_deref())));
        line
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = self.text(event);
        match BAR.get() {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<String>,
    source: Option<String>,
    error: Option<leftoff::Error>,
    /// The way out in plain words, for an event that does not bring the error itself.
    hint: Option<String>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "source" => self.source = Some(value.into()),
            "hint" => self.hint = Some(value.into()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        match value.downcast_ref::<leftoff::Error>() {
            Some(error) => self.error = Some(error.clone()),
            None => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "source" => self.source = Some(format!("{value:?}")),
            name => self.others.push(format!("{name}={value:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct Capture(mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            let text = Lines { with_time: false }.text(event);
            self.0.send(console::strip_ansi_codes(&text).into()).unwrap();
        }
    }

    #[test]
    fn a_logged_error_shows_its_way_out_aimed_at_the_store_in_use() {
        remedy::suggest_store("/var/state".as_ref());
        let (sender, lines) = mpsc::channel();
        tracing::subscriber::with_default(
            tracing_subscriber::registry().with(Capture(sender)),
            || {
                let error = leftoff::Error::invalid("a.gz is damaged").with_hint("mend \x1b[2Jit");
                let error = error.with_remedy(leftoff::Remedy::delete("a.gz"));
                let whole: &(dyn std::error::Error + 'static) = &error;
                tracing::error!(source = "app", error = whole, hint = error.hint(), "{error}");
            },
        );
        let expected = [
            "error: a.gz is damaged",
            r"  mend \u{1b}[2Jit",
            "  or skip its rest:  leftoff --store /var/state delete app --split a.gz --execute",
        ];
        assert_eq!(lines.try_recv().unwrap(), expected.join("\n"));
    }
}
