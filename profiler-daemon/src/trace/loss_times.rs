//! Dates CPU time that no sample has dated.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_common::LOSS_SLOT;

use super::{Loss, Trigger};
use crate::time::Monotonic;

/// Twice as many as the BPF programs can hold.
const MAX_SLOTS: usize = 8192;
/// So many nanoseconds often pass between two samples of a thread.
const USUAL: u64 = 25_000_000;
/// And so many by chance.
const PLAUSIBLE: u64 = 100_000_000;
/// More is booked in at most this many parts.
const MAX_PARTS: u64 = 2048;

/// When samples were lost lately: the start of each slot, and the CPU time that one thread can have lost in it.
#[derive(Default)]
pub struct LossTimes(BTreeMap<u64, u64>);

impl LossTimes {
    pub fn note(&mut self, loss: &Loss) {
        let Trigger::Clock { period } = loss.trigger else { return };
        let nanos = self.0.entry(loss.time.0 / LOSS_SLOT * LOSS_SLOT).or_default();
        *nanos = LOSS_SLOT.min(*nanos + loss.samples * period);
        if self.0.len() > MAX_SLOTS {
            self.0.pop_first();
        }
    }

    /// Has `book` take the `nanos` for which a thread ran within `span`, in parts, each with its likeliest time.
    /// That is when samples were lost, if those can account for it. Otherwise nothing favours any time.
    pub fn spread(&self, span: Range<Monotonic>, nanos: u64, mut book: impl FnMut(Monotonic, u64)) {
        if nanos <= USUAL || span.is_empty() {
            return book(span.end, nanos);
        }
        let (from, until) = (span.start.0, span.end.0);
        let slots = self.0.range(from / LOSS_SLOT * LOSS_SLOT..until);
        let mut stretches: Vec<(Range<u64>, u64)> =
            slots.map(|(&start, &lost)| (start.max(from)..until.min(start + LOSS_SLOT), lost)).collect();
        let mut whole: u64 = stretches.iter().map(|(_, lost)| lost).sum();
        if whole < nanos / 2 {
            if nanos <= PLAUSIBLE {
                return book(span.end, nanos);
            }
            (stretches, whole) = (vec![(from..until, nanos)], nanos);
        }
        let parts = nanos.div_ceil(USUAL).min(MAX_PARTS);
        // The parts lie at even steps through the stretches' weights. Threads must not all choose the same places.
        let (step, offset) = (whole as f64 / parts as f64, fastrand::f64());
        let (mut part, mut passed) = (0, 0);
        for (times, weight) in stretches {
            while part < parts
                && let into = ((part as f64 + offset) * step) as u64 - passed
                && (into < weight || passed + weight == whole)
            {
                let time =
                    times.start + ((times.end - times.start) as f64 * into as f64 / weight as f64) as u64;
                book(Monotonic(time), nanos / parts + u64::from(part < nanos % parts));
                part += 1;
            }
            passed += weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The tenths of a second that each of ten seconds gets of `nanos`, all of which must be booked.
    fn tenths(times: &LossTimes, nanos: u64) -> [u64; 10] {
        let mut sums = [0; 10];
        times.spread(Monotonic(0)..Monotonic(10 * SECOND - 1), nanos, |time, part| {
            sums[(time.0 / SECOND) as usize] += part;
        });
        assert_eq!(sums.iter().sum::<u64>(), nanos);
        sums.map(|sum| (sum + SECOND / 20) / (SECOND / 10))
    }

    #[test]
    fn time_goes_where_samples_were_lost_or_else_evenly() {
        let mut times = LossTimes::default();
        assert_eq!(tenths(&times, 3 * SECOND + 7), [3; 10]);
        assert_eq!(tenths(&times, PLAUSIBLE), [0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
        // In the last of these seconds many threads lose samples, which gives this one no more time.
        for (second, samples) in [(2, 10), (3, 5), (7, 80)] {
            for slot in 0..10 {
                let time = Monotonic(second * SECOND + slot * LOSS_SLOT);
                times.note(&Loss { time, trigger: Trigger::Clock { period: SECOND / 100 }, samples });
            }
        }
        assert_eq!(tenths(&times, SECOND * 5 / 2), [0, 0, 10, 5, 0, 0, 0, 10, 0, 0]);
        assert_eq!(tenths(&times, 9 * SECOND), [9; 10]);
    }
}
