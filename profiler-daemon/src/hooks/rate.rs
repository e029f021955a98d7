//! Decides when a hook fires too often to be kept.

use std::time::Duration;

use profiler_common::MAX_HITS_PER_SECOND;

use crate::time::Monotonic;

/// How often a hook's count is looked at, and how often while it stays the same.
pub const READ_EVERY: Duration = Duration::from_secs(1);
pub const READ_IDLE_EVERY: Duration = Duration::from_secs(5);
/// How long a hook may exceed the limit without a break.
pub const MAX_TIME_OVER_LIMIT: Duration = Duration::from_secs(10);

/// Follows one hook's count of hits.
pub struct Rate {
    hits: u64,
    read: Monotonic,
    /// The end of the latest interval that was within the limit.
    last_within_limit: Monotonic,
    /// Whether the hook did not fire between the last two readings.
    pub is_idle: bool,
}

impl Rate {
    /// For a count that is zero at `now`.
    pub fn new(now: Monotonic) -> Self {
        Self { hits: 0, read: now, last_within_limit: now, is_idle: false }
    }

    /// Takes the count as it is at `now`, and says whether the hook must be removed.
    pub fn is_excessive(&mut self, hits: u64, now: Monotonic) -> bool {
        let allowed = MAX_HITS_PER_SECOND as f64 * (now - self.read).as_secs_f64();
        if hits.saturating_sub(self.hits) as f64 <= allowed {
            self.last_within_limit = now;
        } else if now - self.read >= READ_IDLE_EVERY {
            // The burst may have only just begun.
            self.last_within_limit = now - READ_EVERY;
        }
        self.is_idle = hits == self.hits;
        (self.hits, self.read) = (hits, now);
        now - self.last_within_limit >= MAX_TIME_OVER_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at whose end a hook with these hits in each second is dropped.
    fn dropped_at(seconds: &[u64]) -> Option<u64> {
        let (mut rate, mut total) = (Rate::new(Monotonic(0)), 0);
        (1..).zip(seconds).find_map(|(second, hits)| {
            total += hits;
            rate.is_excessive(total, Monotonic(second * 1_000_000_000)).then_some(second)
        })
    }

    #[test]
    fn ten_seconds_on_end_above_the_limit_are_too_many() {
        assert_eq!(dropped_at(&[5_001; 30]), Some(10));
        assert_eq!(dropped_at(&[5_000; 30]), None);
    }

    #[test]
    fn burst_after_idleness_counts_from_the_last_second_before_it_is_seen() {
        let (mut rate, at) = (Rate::new(Monotonic(0)), |second: u64| Monotonic(second * 1_000_000_000));
        assert!(!rate.is_excessive(0, at(1)) && rate.is_idle);
        assert_eq!((6..30).find(|&second| rate.is_excessive(second * 100_000, at(second))), Some(15));
        assert!(!rate.is_idle);
    }

    #[test]
    fn one_second_within_the_limit_starts_the_count_again() {
        assert_eq!(dropped_at(&[&[1_000_000; 9][..], &[0], &[1_000_000; 12]].concat()), Some(20));
    }
}
