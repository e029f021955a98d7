//! Draws a series as one line of characters.

use std::time::{Duration, SystemTime};

use crate::model::{Missing, Point, TimeRange};

const MOST_CHARACTERS: u128 = 48;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
pub const IDLE: char = '·';
pub const MISSING: char = '?';
/// History knows nothing finer, so a rate over less time would be noise.
const SHORTEST: Duration = Duration::from_secs(1);

/// The time that all lines of a table share.
pub struct Axis<'a> {
    range: TimeRange,
    missing: &'a Missing,
    /// Where the first character begins.
    start: SystemTime,
    /// The time of one character: a whole number of steps.
    pub unit: Duration,
    /// For each character, the time that has data, and whether any has none.
    characters: Vec<(Duration, bool)>,
}

fn overlap(one: TimeRange, other: TimeRange) -> Duration {
    one.until.min(other.until).duration_since(one.from.max(other.from)).unwrap_or_default()
}

impl<'a> Axis<'a> {
    /// An axis over `range`, for points that begin at multiples of `step`.
    pub fn new(range: TimeRange, missing: &'a Missing, step: Duration) -> Self {
        let nanos =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let step = step.as_nanos().max(1);
        let first = nanos(range.from) / step;
        let steps = nanos(range.until).div_ceil(step).saturating_sub(first).max(1);
        let steps_in_unit = steps.div_ceil(MOST_CHARACTERS);
        let [start, unit] = [first, steps_in_unit].map(|steps| Duration::from_nanos((steps * step) as u64));
        let start = SystemTime::UNIX_EPOCH + start;
        let mut axis = Self { range, missing, start, unit, characters: Vec::new() };
        let span = |index: u32| TimeRange { from: start + unit * index, until: start + unit * (index + 1) };
        axis.characters =
            (0..steps.div_ceil(steps_in_unit) as u32).map(|it| axis.coverage(span(it))).collect();
        axis
    }

    /// How much of `span` has data, and whether any of it within the range has none.
    fn coverage(&self, span: TimeRange) -> (Duration, bool) {
        let span =
            TimeRange { from: span.from.max(self.range.from), until: span.until.min(self.range.until) };
        let gaps = &self.missing.0;
        let later = &gaps[gaps.partition_point(|gap| gap.range.until <= span.from)..];
        let lacking = later.iter().take_while(|gap| gap.range.from < span.until).map(|gap| {
            let inside = overlap(gap.range, span);
            if inside.is_zero() {
                inside
            } else {
                gap.missing.mul_f64(inside.div_duration_f64(gap.range.duration()))
            }
        });
        let lacking: Duration = lacking.sum();
        (overlap(span, span).saturating_sub(lacking), !lacking.is_zero())
    }

    /// The cores that were busy in the busiest of `points`.
    pub fn peak(&self, points: &[Point]) -> f64 {
        points.iter().map(|it| cores(it.cpu, self.coverage(it.range).0)).fold(0.0, f64::max)
    }

    /// The line for `points`. Its highest bar is full.
    pub fn draw(&self, points: &[Point]) -> String {
        let mut sums = vec![Duration::ZERO; self.characters.len()];
        for point in points {
            let offset = point.range.from.duration_since(self.start).unwrap_or_default();
            let index = (offset.as_nanos() / self.unit.as_nanos()) as usize;
            sums[index.min(self.characters.len() - 1)] += point.cpu;
        }
        let rates = sums.into_iter().zip(&self.characters).map(|(cpu, it)| (cores(cpu, it.0), it.1));
        let highest = rates.clone().map(|(rate, _)| rate).fold(0.0, f64::max);
        let character = |(rate, lacks_data): (f64, bool)| match (rate > 0.0, lacks_data) {
            (true, _) => {
                BARS[((rate / highest * BARS.len() as f64).round() as usize).clamp(1, BARS.len()) - 1]
            }
            (false, true) => MISSING,
            (false, false) => IDLE,
        };
        rates.map(character).collect()
    }
}

fn cores(cpu: Duration, time: Duration) -> f64 {
    cpu.div_duration_f64(time.max(SHORTEST))
}
