//! The progress bar.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use leftoff::PipelineHandle;
use tokio::task::JoinHandle;
use tokio::time::{self, Instant};

use crate::logging;

const REDRAW: Duration = Duration::from_millis(200);
/// The weight of the newest sample in the rate that is shown.
const SMOOTHING: f64 = 0.3;

/// A bar on stderr, if that is a terminal, until this is dropped.
pub(super) struct Progress {
    drawing: Option<(ProgressBar, JoinHandle<()>)>,
}

impl Progress {
    pub fn show(pipeline: PipelineHandle, records_go_to_terminal: bool) -> Self {
        let shown = io::stderr().is_terminal() && !records_go_to_terminal && !logging::is_quiet();
        let drawing = shown.then(|| {
            let bar = ProgressBar::no_length();
            logging::make_way_for(&bar);
            (bar.clone(), tokio::spawn(draw(bar, pipeline)))
        });
        Self { drawing }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((bar, task)) = &self.drawing {
            task.abort();
            bar.finish_and_clear();
        }
    }
}

async fn draw(bar: ProgressBar, pipeline: PipelineHandle) {
    let style = |template| {
        let style = ProgressStyle::with_template(template);
        style.unwrap_or_else(|_| ProgressStyle::default_spinner()).progress_chars("=> ")
    };
    let behind = style("[{bar:24}] {percent:>3}%  {eta} left  {wide_msg}");
    let level = style("{spinner} {wide_msg}");
    let (mut before, mut at, mut rate) = (0, Instant::now(), None::<f64>);
    loop {
        time::sleep(REDRAW).await;
        let (count, Some(consumer)) = (pipeline.records(), pipeline.consumer()) else { continue };
        let (done, total) = (consumer.offsets_read(), consumer.offsets_known());
        let sample = count.saturating_sub(before) as f64 / at.elapsed().as_secs_f64();
        let smooth = rate.map_or(sample, |rate| rate + (sample - rate) * SMOOTHING);
        (before, at, rate) = (count, Instant::now(), Some(smooth));
        bar.set_style(if done < total { behind.clone() } else { level.clone() });
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        bar.set_message(format!("{} records, {}/s", HumanCount(count), HumanCount(smooth as u64)));
    }
}
