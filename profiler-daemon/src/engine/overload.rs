//! Tells the log when the rate has been lowered.

use std::time::Duration;

use super::metrics::Metrics;
use crate::time::Monotonic;

const REPEAT_AFTER: Duration = Duration::from_mins(10);

/// What the log has been told.
#[derive(Default)]
pub struct OverloadLog {
    thinned: u64,
    lost: u64,
    silent_until: Monotonic,
}

impl OverloadLog {
    /// Warns if samples have been skipped or lost since the last warning, unless that is recent.
    pub fn check(&mut self, now: Monotonic, metrics: &Metrics) {
        let (thinned, lost) = (metrics.samples_thinned.get(), metrics.samples_lost.get());
        if now >= self.silent_until && (thinned, lost) != (self.thinned, self.lost) {
            tracing::warn!(
                "the sampling rate is lowered under load: {} samples were skipped, whose time the others carry, \
                 and {} lost; ask for a lower frequency, or give the profiler more CPU time. The kernel \
                 itself loses the samples that fall into a call of bpf()",
                thinned - self.thinned,
                lost - self.lost,
            );
            *self = Self { thinned, lost, silent_until: now + REPEAT_AFTER };
        }
    }
}
