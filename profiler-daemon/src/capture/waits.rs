//! What the programs that time waits report.

use std::ops::Range;

use profiler_common::Spent;

use super::RawSample;
use crate::time::Monotonic;

/// News of a thread that has a clock.
#[derive(Debug)]
pub enum WaitEvent {
    /// It leaves its CPU, and its wait begins at the event's time.
    Leaving(RawSample),
    /// A census has found it waiting.
    Asleep {
        /// Its registers and kernel frames, with nothing from its memory.
        sample: RawSample,
        /// The part of its memory that is its stack.
        stack: Range<u64>,
        /// The index of its clock.
        task: u64,
        /// When its wait began.
        since: Monotonic,
    },
    /// Its clock was read.
    Spent(Spent),
}
