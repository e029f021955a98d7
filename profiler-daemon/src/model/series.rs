//! CPU time over time.

use std::time::Duration;

use super::{Labels, TimeRange};

/// How to divide CPU time.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Grouping {
    /// The width of a point. Points begin at multiples of it since 1970.
    pub step: Duration,
    /// The names, as [`Subject::value`](super::Subject::value) has them, whose values tell series apart.
    pub by: Vec<String>,
}

/// The CPU time of the processes that share some labels.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Series {
    /// Those of [`Grouping::by`] that they have.
    pub labels: Labels,
    /// Oldest first, and none without time. Together they equal the profile of the same filter and span.
    pub points: Vec<Point>,
}

/// The CPU time of one step.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Point {
    /// The step.
    pub range: TimeRange,
    /// The time that its samples stand for. A bucket of history is shared evenly among the steps it spans.
    pub cpu: Duration,
}
