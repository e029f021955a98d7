//! Prints each figure beside its goal, as soon as it is known.

use anyhow::{Result, ensure};

/// What a figure has to be.
#[derive(Clone, Copy)]
pub enum Goal {
    Under(f64),
    AtLeast(f64),
    Zero,
}

/// The rows so far.
pub struct Table {
    missed: Vec<String>,
}

impl Table {
    pub fn begin(runs: u32) -> Self {
        println!("{:<52} {:>14}  Goal", format!("Median of {runs}"), "Figure");
        Self { missed: Vec::new() }
    }

    /// A figure that is held to `goal`.
    pub fn row(&mut self, name: &str, value: f64, unit: &str, goal: Goal) {
        let (is_met, wanted) = match goal {
            Goal::Under(limit) => (value < limit, format!("under {}", figure(limit, unit))),
            Goal::AtLeast(limit) => (value >= limit, format!("at least {}", figure(limit, unit))),
            Goal::Zero => (value == 0.0, "none".to_owned()),
        };
        println!(
            "{name:<52} {:>14}  {wanted:<20} {}",
            figure(value, unit),
            if is_met { "met" } else { "MISSED" }
        );
        self.missed.extend((!is_met).then(|| name.to_owned()));
    }

    /// A figure that explains the row above it.
    pub fn detail(&self, name: &str, value: f64, unit: &str) {
        println!("  {name:<50} {:>14}", figure(value, unit));
    }

    pub fn verdict(self) -> Result<()> {
        ensure!(self.missed.is_empty(), "these miss their goals: {}", self.missed.join("; "));
        Ok(())
    }
}

/// Three significant digits, or a whole number.
fn figure(value: f64, unit: &str) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*} {unit}", decimals as usize).trim_end().to_owned()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_ignores_an_outlier() {
        assert_eq!([median(vec![900.0, 1.0, 3.0]), median(vec![4.0, 1.0, 900.0, 2.0])], [3.0, 3.0]);
    }

    #[test]
    fn figure_that_could_not_be_computed_misses_its_goal() {
        let mut table = Table::begin(1);
        table.row("low", 1.0, "", Goal::Under(2.0));
        table.row("high", 2.0, "", Goal::Under(2.0));
        table.row("unknown", f64::NAN, "", Goal::AtLeast(2.0));
        assert_eq!(table.verdict().unwrap_err().to_string(), "these miss their goals: high; unknown");
    }
}
