//! The line that `record` keeps up to date on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A progress line on standard error. It draws nothing unless that is a terminal, and is gone when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// A bar if the recording's `length` is known, or else a spinner.
    pub fn new(length: Option<Duration>) -> Self {
        let (bar, template) = match length {
            Some(length) => {
                (ProgressBar::new(length.as_millis() as u64), "Recording [{bar:30}] {elapsed}, {msg}")
            }
            None => (ProgressBar::new_spinner(), "{spinner} Recording {elapsed}, {msg}"),
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(bar.with_style(style.progress_chars("=> ")))
    }

    /// Shows the count that `samples` gives, unless nothing is drawn.
    pub fn update(&self, samples: impl FnOnce() -> u64) {
        if self.0.is_hidden() {
            return;
        }
        let samples = samples();
        self.0.set_position(self.0.elapsed().as_millis() as u64);
        self.0.set_message(format!("{samples} samples (Ctrl-C stops and writes)"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
