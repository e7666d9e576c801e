//! A progress bar for work of a known size.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::logging;

/// A bar on stderr, hidden unless that is a terminal. It is cleared when its last clone is dropped.
pub(crate) fn new(doing: &'static str) -> ProgressBar {
    if logging::is_quiet() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} [{bar:24}] {percent:>3}%  {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.with_style(style).with_message(doing)
}

/// A progress callback for the store, which moves `bar` to the rows done out of the total.
pub(crate) fn follow(bar: &ProgressBar) -> impl Fn(u64, u64) + Send + Sync + 'static {
    let bar = bar.clone();
    move |done, total| {
        if bar.length() != Some(total) || done < bar.position() {
            bar.reset();
            bar.set_length(total);
        }
        bar.set_position(done);
    }
}
