//! Varies a clock's period, so that it cannot stay in step with work that repeats.
//!
//! The clock runs a little fast or slow, by a random amount that changes every second or so. In that time it
//! drifts through whole cycles of any work at its own rate. It runs fast whenever it has fired too seldom, so on
//! average each sample stands for exactly the nominal period.

use std::time::Duration;

use crate::time::{Monotonic, nanos};

/// A period lasts for at least this long, and this many samples: each change restarts the timer.
const SHORTEST_EPOCH: Duration = Duration::from_secs(1);
const FEWEST_SAMPLES: u64 = 64;

/// The state of one clock on one CPU.
pub struct Dither {
    nominal: u64,
    period: u64,
    since: Monotonic,
    /// How many more times it had fired by then than the nominal period gives.
    surplus: f64,
}

impl Dither {
    /// For a clock that starts at `now`.
    pub fn new(nominal: u64, now: Monotonic, random: &mut fastrand::Rng) -> Self {
        let mut dither = Self { nominal, period: nominal, since: now, surplus: 0.0 };
        dither.draw(random.bool(), random);
        dither
    }

    /// The period that the timer is to have.
    pub fn period(&self) -> u64 {
        self.period
    }

    /// Chooses the next period if that is due. Then the timer has to be restarted with it.
    pub fn advance(&mut self, now: Monotonic, random: &mut fastrand::Rng) -> Option<u64> {
        let elapsed = nanos(now - self.since);
        if elapsed < self.epoch() {
            return None;
        }
        let gained = (elapsed / self.period) as f64 - elapsed as f64 / self.nominal as f64;
        // Making up for all that a long stall has gathered would only distort the time after it too.
        let limit = 4.0 * self.least_drift();
        (self.surplus, self.since) = ((self.surplus + gained).clamp(-limit, limit), now);
        self.draw(self.surplus < 0.0, random);
        Some(self.period)
    }

    fn epoch(&self) -> u64 {
        nanos(SHORTEST_EPOCH).max(FEWEST_SAMPLES * self.nominal)
    }

    fn samples(&self) -> f64 {
        self.epoch() as f64 / self.nominal as f64
    }

    /// In samples per epoch. It is more than one, and well below the chance variation of their number.
    fn least_drift(&self) -> f64 {
        self.samples().sqrt() / 7.0
    }

    fn draw(&mut self, is_fast: bool, random: &mut fastrand::Rng) {
        let drift = self.least_drift() * (1.0 + random.f64());
        self.period = (self.epoch() as f64 / (self.samples() + if is_fast { drift } else { -drift })) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a timer fires in `length` nanoseconds, if the daemon looks at it every one or two seconds.
    fn firings(nominal: u64, length: u64, random: &mut fastrand::Rng) -> Vec<u64> {
        let mut dither = Dither::new(nominal, Monotonic(0), random);
        let (mut times, mut now, mut next) = (Vec::new(), 0, dither.period());
        while now < length {
            now = length.min(now + random.u64(1_000_000_000..2_000_000_000));
            while next <= now {
                times.push(next);
                next += dither.period();
            }
            next = dither.advance(Monotonic(now), random).map_or(next, |period| now + period);
        }
        times
    }

    #[test]
    fn total_and_shares_of_work_in_step_are_true_at_any_rate() {
        let random = &mut fastrand::Rng::with_seed(1);
        for hertz in [1, 7, 97, 499, 9973, 50_000] {
            let (nominal, samples) = (1_000_000_000 / hertz, 20_000.max(20 * hertz));
            let times = firings(nominal, samples * nominal, random);
            let total = times.len() as f64 / samples as f64;
            let share =
                times.iter().filter(|&time| time % nominal < nominal / 5).count() as f64 / samples as f64;
            assert!((total - 1.0).abs() < 0.001 && (share - 0.2).abs() < 0.01, "{hertz}: {total} {share}");
        }
    }
}
