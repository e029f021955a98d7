//! Tells the log when the rate has been lowered.

use std::time::Duration;

use super::metrics::Metrics;
use crate::time::Monotonic;

const REPEAT_AFTER: Duration = Duration::from_mins(10);
/// The kernel skips a sample now and then on any host. It takes so many within [`WINDOW`] to show a load.
const FEWEST_MISSING: u64 = 20;
const WINDOW: Duration = Duration::from_secs(10);

/// What the log has been told.
#[derive(Default)]
pub struct OverloadLog {
    thinned: u64,
    lost: u64,
    silent_until: Monotonic,
    /// When the present window began, and how many samples were missing by then.
    window: (Monotonic, u64),
}

impl OverloadLog {
    /// Warns if samples are being skipped or lost, unless the last warning is recent.
    pub fn check(&mut self, now: Monotonic, metrics: &Metrics) {
        let (thinned, lost) = (metrics.samples_thinned.get(), metrics.samples_lost.get());
        if self.is_overloaded(now, thinned + lost) && now >= self.silent_until {
            tracing::warn!(
                "the sampling rate is lowered under load: {} samples were skipped, whose time the others carry, \
                 and {} lost; ask for a lower frequency, or give the profiler more CPU time",
                thinned - self.thinned,
                lost - self.lost,
            );
            (self.thinned, self.lost, self.silent_until) = (thinned, lost, now + REPEAT_AFTER);
        }
    }

    /// Whether the count of `missing` samples has just risen by many.
    fn is_overloaded(&mut self, now: Monotonic, missing: u64) -> bool {
        let (began, before) = self.window;
        if now - began >= WINDOW {
            self.window = (now, missing);
        }
        missing - before >= FEWEST_MISSING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stray_losses_never_add_up_to_an_overload() {
        let (mut log, at) = (OverloadLog::default(), |seconds| Monotonic(0) + Duration::from_secs(seconds));
        assert!((0..1000).all(|missing| !log.is_overloaded(at(5 * missing), missing)));
        assert!(log.is_overloaded(at(5000), 1000 + FEWEST_MISSING));
    }
}
