//! Memory stays within its budget, whatever the targets and their files do.

mod aging;
mod budget;
mod debug_information;
mod hanging;
pub mod meter;
mod replies;
mod scale;
mod soak;
mod truncation;
mod workers;

use std::io::{BufRead, BufReader, Write};

pub use self::debug_information::swell_line_table;
use crate::support::Target;

const MIB: u64 = 1 << 20;

/// Sends `line` to `target`, and waits until it says `ready`.
pub fn command(target: &mut Target, line: impl std::fmt::Display) {
    writeln!(target.0.stdin.as_ref().expect("a pipe"), "{line}").expect("a living target");
    let output = BufReader::new(target.0.stdout.as_mut().expect("a pipe"));
    assert!(output.lines().map_while(Result::ok).any(|line| line == "ready"), "the target failed");
}

/// The parameters for all of history.
const EVER: &str = "since=1h";

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
