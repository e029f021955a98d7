//! What the off-CPU programs report.

use std::ops::Range;

use profiler_common::TimesReading;

use super::RawSample;
use crate::time::Monotonic;

/// News of a thread that is being timed.
#[derive(Debug)]
pub enum OffCpuEvent {
    /// The thread leaves its CPU, and its wait begins at the event's time.
    SwitchOut(RawSample),
    /// A thread snapshot has found it waiting.
    WaitingThread {
        /// Its registers and kernel frames, with nothing from its memory.
        sample: RawSample,
        /// The part of its memory that is its stack.
        stack: Range<u64>,
        /// Its index in the table of times.
        index: u64,
        /// When its wait began.
        since: Monotonic,
    },
    /// Its times were read.
    TimesReading(TimesReading),
}
