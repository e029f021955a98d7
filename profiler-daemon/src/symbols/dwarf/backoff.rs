//! Decides when to try again after the worker has failed, or has been slow.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use crate::time::Monotonic;

/// How long a file goes without DWARF after its first, second and any later failure. The first may be chance.
const FILE_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(10), Duration::from_mins(10)];
const FORGET_AFTER: Duration = Duration::from_hours(1);
/// A failure is paid off in this many times the time that it took. So however many files make the worker fail,
/// that takes at most a tenth of the time.
const PAYOFF_FACTOR: u32 = 10;
/// A failure counts as at least this long, since the next worker has to parse the other files again.
const LEAST_COST: Duration = Duration::from_millis(500);
/// No worker is asked while more than this remains to be paid off.
const MOST_DEBT: Duration = Duration::from_mins(2);

/// The recent failures, by the `File` that the worker was asked about.
pub struct Backoff<File> {
    /// How many each has had, and when the last was.
    files: HashMap<File, (usize, Monotonic)>,
    paid_off: Monotonic,
}

impl<File: Eq + Hash> Backoff<File> {
    pub fn new() -> Self {
        Self { files: HashMap::new(), paid_off: Monotonic(0) }
    }

    /// Notes a failure, or a slow reply, that has wasted the time `spent`.
    pub fn charge(&mut self, spent: Duration, now: Monotonic) {
        self.paid_off = self.paid_off.max(now) + spent.max(LEAST_COST) * PAYOFF_FACTOR;
    }

    /// Notes that the worker failed on `file`. If that is `certain` to happen again, the longest delay applies.
    pub fn blame(&mut self, file: File, certain: bool, now: Monotonic) {
        self.files.retain(|_, (_, last)| now - *last < FORGET_AFTER);
        let (count, last) = self.files.entry(file).or_insert((0, now));
        (*count, *last) = (if certain { FILE_DELAYS.len() } else { FILE_DELAYS.len().min(*count + 1) }, now);
    }

    /// When the worker may be asked about `file` again.
    pub fn retry_at(&self, file: &File) -> Monotonic {
        self.files.get(file).map_or(Monotonic(0), |&(count, last)| last + FILE_DELAYS[count - 1])
    }

    pub fn may_ask(&self, now: Monotonic) -> bool {
        self.paid_off <= now + MOST_DEBT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many workers fail in an hour, if each second's request is about `file(second)` and fails at once.
    fn failures_in_an_hour(file: impl Fn(u64) -> u64) -> usize {
        let mut backoff = Backoff::new();
        let fails = |&second: &u64| {
            let now = Monotonic(1) + Duration::from_secs(second);
            let is_tried = backoff.retry_at(&file(second)) <= now && backoff.may_ask(now);
            if is_tried {
                backoff.charge(Duration::ZERO, now);
                backoff.blame(file(second), false, now);
            }
            is_tried
        };
        (0..3600).filter(fails).count()
    }

    #[test]
    fn file_that_always_fails_is_soon_tried_only_every_ten_minutes() {
        assert_eq!(failures_in_an_hour(|_| 7), 3 + 5);
    }

    #[test]
    fn endless_new_files_that_fail_cost_one_worker_in_five_seconds() {
        assert_eq!(failures_in_an_hour(|second| second), (3600 + 120) / 5);
    }
}
