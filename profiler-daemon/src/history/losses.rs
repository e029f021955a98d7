//! Turns lost samples into missing time, second by second: one that lost a quarter of its samples lacks a quarter.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::time::{Monotonic, SECOND, nanos};

/// Fewer samples than this say little about the share that was lost: the rest of the time was idle.
const ENOUGH_SAMPLES: u64 = 20;

/// What became of one trigger's samples in some time, whoever they belonged to.
#[derive(Clone, Copy, Default)]
pub struct LossCounts {
    pub lost_samples: u64,
    pub sampled_weight: u64,
}

impl LossCounts {
    /// How much of a time of `length` the losses amount to, if a sample has `unit_weight`.
    pub fn lost_time(self, length: Duration, unit_weight: u64) -> Duration {
        if self.lost_samples == 0 {
            return Duration::ZERO;
        }
        let lost = self.lost_samples.saturating_mul(unit_weight);
        let enough = (ENOUGH_SAMPLES * unit_weight).min(nanos(length));
        length.mul_f64(lost as f64 / lost.saturating_add(self.sampled_weight).max(enough) as f64)
    }
}

/// The counts of each second of a live request.
#[derive(Default)]
pub struct Seconds(BTreeMap<u64, LossCounts>);

impl Seconds {
    pub fn at(&mut self, time: Monotonic) -> &mut LossCounts {
        self.0.entry(time.0 / SECOND).or_default()
    }

    /// The seconds of `span` that lost samples of `unit_weight`, and how much each lacks.
    pub fn gaps(&self, span: &Range<Monotonic>, unit_weight: u64) -> Vec<(Range<Monotonic>, Duration)> {
        let inside = |second: u64| Monotonic(second * SECOND).max(span.start).min(span.end);
        let gaps = self.0.iter().map(|(&second, counts)| {
            let (from, until) = (inside(second), inside(second + 1));
            (from..until, counts.lost_time(until - from, unit_weight))
        });
        gaps.filter(|(_, lost)| !lost.is_zero()).collect()
    }
}
