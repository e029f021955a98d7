//! A finished profile, ready for any format.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Binary, Completeness, Frame, Labels, Pid, ProfileType, Published, Role, Subject, Tid, Uid};
use crate::time::{Monotonic, WallClock};

/// Stands for the creation stack of a thread that no hook saw being made.
pub const NO_CREATOR: &str = "[no creator seen]";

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

/// What is known of the thread of some samples, beyond its names.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ThreadDetail {
    /// The very task that those samples have. An equal one may be a later thread's with the same id.
    pub task: Arc<Task>,
    /// What it is for.
    pub role: Role,
    /// The stack that made it, root first.
    pub creation: Option<Arc<[Arc<Frame>]>>,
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
    /// Empty unless the query's [`Detail`](super::Detail) asked for roles or creators.
    pub threads: Vec<ThreadDetail>,
    /// The user whose all of it is, if there is one.
    pub sole_user: Option<Uid>,
    /// Whether formats without labels begin each stack with the name of its process.
    pub has_process_roots: bool,
}

impl Profile {
    /// One without samples.
    pub fn empty(kind: &'static ProfileType, range: TimeRange, period: u64) -> Self {
        let (frames, samples, completeness, threads, sole_user) = Default::default();
        Self {
            kind,
            range,
            period,
            frames,
            samples,
            completeness,
            threads,
            sole_user,
            has_process_roots: true,
        }
    }

    /// The weight of all samples.
    pub fn total(&self) -> u64 {
        self.samples.iter().map(|sample| sample.weight).sum()
    }

    /// Lists `frame`, and returns its index.
    pub fn add_frame(&mut self, frame: impl Into<Arc<Frame>>) -> u32 {
        self.frames.push(frame.into());
        self.frames.len() as u32 - 1
    }

    /// Drops the frames that no stack has.
    pub fn drop_unused_frames(&mut self) {
        let (mut frames, mut places) = (Vec::new(), vec![None; self.frames.len()]);
        for index in self.samples.iter_mut().flat_map(|sample| &mut sample.stack) {
            let old = *index as usize;
            *index = *places[old].get_or_insert_with(|| {
                frames.push(Arc::clone(&self.frames[old]));
                frames.len() as u32 - 1
            });
        }
        self.frames = frames;
    }
}
