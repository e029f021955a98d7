//! A finished profile, ready for any format.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Binary, Completeness, Frame, Labels, Pid, ProfileType, Published, Subject, Tid};
use crate::time::{Monotonic, WallClock};

/// A span of wall-clock time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct TimeRange {
    /// The first instant.
    pub from: SystemTime,
    /// The first instant after it.
    pub until: SystemTime,
}

impl TimeRange {
    /// `span`, by `clock`.
    pub fn of(span: Range<Monotonic>, clock: WallClock) -> Self {
        Self { from: clock.to_wall(span.start), until: clock.to_wall(span.end) }
    }

    /// The length of the span.
    pub fn duration(&self) -> Duration {
        self.until.duration_since(self.from).unwrap_or_default()
    }
}

/// A thread, under the names that it and its process had when it was sampled.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Task {
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
    /// The process's name, which roots the stack in text formats.
    pub comm: Arc<str>,
    /// The thread's name.
    pub thread: Arc<str>,
    /// The process's labels.
    pub labels: Labels,
    /// The process's executable, which need not have a frame in any stack.
    pub program: Option<Arc<Binary>>,
}

impl Task {
    /// Its process, for conditions on labels.
    pub fn subject(&self) -> Subject<'_> {
        Subject { pid: self.pid, comm: &self.comm, labels: &self.labels }
    }
}

/// All samples of one stack on one thread, under one set of published labels.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Sample {
    /// Whose stack it is.
    pub task: Arc<Task>,
    /// Indices into [`Profile::frames`], root first. Never empty.
    pub stack: Vec<u32>,
    /// How many samples were taken.
    pub count: u64,
    /// What they stand for, in the unit of the profile's type. It exceeds `count` periods if samples were thinned.
    pub weight: u64,
    /// What its process had published for the thread.
    pub published: Published,
}

/// Weighted stacks, and how complete they are.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Profile {
    /// What was measured.
    pub kind: &'static ProfileType,
    /// The time that the profile really covers.
    pub range: TimeRange,
    /// The weight of one sample that stands for no others: a clock's nanoseconds, or 1 event. Never zero.
    pub period: u64,
    /// The frames that the samples refer to.
    pub frames: Vec<Arc<Frame>>,
    /// The samples, in no particular order.
    pub samples: Vec<Sample>,
    /// What is missing.
    pub completeness: Completeness,
}
