//! Tells a change from sampling noise.
//!
//! The samples of a function are taken to be a Poisson count. If nothing has changed, they divide between the two
//! sides in proportion to the sides' extents, and a likelihood-ratio test (the G-test) says how well they do. A clock's
//! samples vary less than such a count, so this errs towards noise.

use std::f64::consts::SQRT_2;

/// The chance that noise alone makes any row of a comparison significant, up or down.
const FALSE_ALARMS: f64 = 0.02;
/// With fewer samples on both sides together, a row is not tested, and so does not raise the bar for the others.
const FEWEST_SAMPLES: f64 = 10.0;

/// One row on one side.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// Its weight.
    pub weight: f64,
    /// The weight that one independent sample of it stands for.
    pub unit: f64,
    /// What the weight is divided by, to compare.
    pub extent: f64,
}

/// By how many standard deviations `new` exceeds `base`. None if there is too little to test.
pub fn deviation(base: Observation, new: Observation) -> Option<f64> {
    let [(before, base_exposure), (after, exposure)] =
        [base, new].map(|it| (it.weight / it.unit, it.extent / it.unit));
    let count = Some(before + after).filter(|count| *count >= FEWEST_SAMPLES)?;
    let expected = count * exposure / (exposure + base_exposure);
    // Half a sample is taken off, since counts are whole.
    let excess = ((after - expected).abs() - 0.5).max(0.0).copysign(after - expected);
    let term = |expected: f64, excess: f64| (expected + excess) * (excess / expected).ln_1p();
    let g = 2.0 * (term(expected, excess) + term(count - expected, -excess));
    Some(g.max(0.0).sqrt().copysign(excess))
}

/// The bar for the rows of one comparison. It rises with their number, by Bonferroni's rule.
#[derive(Clone, Copy, Debug)]
pub struct NoiseTest {
    /// How many rows are tested.
    pub tests: usize,
}

impl NoiseTest {
    /// The test for rows with these deviations.
    pub fn of(deviations: impl Iterator<Item = Option<f64>>) -> Self {
        Self { tests: deviations.flatten().count() }
    }

    /// Whether `deviation` is more than noise.
    pub fn is_significant(self, deviation: Option<f64>) -> bool {
        deviation.is_some_and(|it| libm::erfc(it.abs() / SQRT_2) * (self.tests as f64) < FALSE_ALARMS)
    }
}
