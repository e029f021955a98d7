//! A made-up host, which remembers what really ran: a service with threads, and a build of brief processes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::feed::{Feed, SECOND};
use crate::model::{Binary, Frame, FrameKind, Function, Pid, Uid};
use crate::time::Monotonic;
use crate::trace::{Creation, FrameId, Location, Owner, ProcessRecord, Update};

pub const SERVICE: Pid = Pid(100);
pub const MAKE: Pid = Pid(200);
/// The user of the build.
pub const BUILDER: Uid = Uid(1000);
pub const FUNCTIONS: usize = 300;
const LINES: usize = 4;

/// One sample.
pub struct Taken {
    pub time: Monotonic,
    pub pid: Pid,
    /// The numbers of its functions, root first.
    pub stack: Vec<u16>,
}

pub struct Host {
    pub taken: Vec<Taken>,
    /// How many samples each second has.
    pub rate: usize,
    random: fastrand::Rng,
    next_pid: u32,
    /// The start of the service and of `make`, which outlive a daemon.
    started: Option<Monotonic>,
    frames: Vec<FrameId>,
    workers: Vec<Arc<Owner>>,
    make: Option<ProcessRecord>,
}

fn frame(number: usize) -> Frame {
    let function = |name: String, line| Function {
        name: name.into(),
        file: Some("app.c".into()),
        line,
        definition: None,
    };
    Frame {
        binary: Some(Arc::new(Binary::new("/bin/app", "c0ffee"))),
        file_offset: 0x1000 + 16 * number as u64,
        functions: [function(format!("f{}", number / LINES), 10 + (number % LINES) as u32)].into(),
        ..Frame::plain(FrameKind::Native, "")
    }
}

impl Host {
    pub fn new(seed: u64, rate: usize) -> Self {
        let (taken, started, frames, workers, make) = Default::default();
        Self {
            taken,
            rate,
            random: fastrand::Rng::with_seed(seed),
            next_pid: 1000,
            started,
            frames,
            workers,
            make,
        }
    }

    /// Tells a daemon that has just started of what lives. Only the first sees the workers being made.
    pub fn introduce(&mut self, feed: &mut Feed) {
        let (is_first, now) = (self.started.is_none_or(|started| started > feed.now), feed.now);
        feed.now = if is_first { *self.started.insert(now) } else { self.started.unwrap_or(now) };
        self.frames = (0..FUNCTIONS * LINES)
            .map(|number| feed.updates.define(Location::Known(frame(number))))
            .collect();
        let service = ProcessRecord { needs_hooks: true, ..feed.process(SERVICE.0, "shop", None) };
        feed.updates.push(Update::Process(service.clone()));
        let (_, main) = feed.thread(&service, SERVICE.0, "main");
        self.workers =
            (1..=3).map(|it| feed.thread(&service, SERVICE.0 + it, &format!("worker-{it}")).1).collect();
        for worker in self.workers.iter().filter(|_| is_first) {
            let (creator, frames) = (Arc::clone(&main), vec![self.frames[0], self.frames[LINES]]);
            feed.updates.push(Update::Creation(Creation { thread: worker.thread, creator, frames }));
        }
        let make = ProcessRecord { user: BUILDER, ..feed.process(MAKE.0, "make", None) };
        feed.updates.push(Update::Process(make.clone()));
        feed.thread(&make, MAKE.0, "make");
        (self.make, feed.now) = (Some(make), now);
    }

    /// Makes the next daemon the first of a boot.
    pub fn reboot(&mut self) {
        self.started = None;
    }

    fn sample(&mut self, feed: &mut Feed, owner: &Arc<Owner>) {
        let (mut stack, mut ids) = (vec![0], vec![self.frames[0]]);
        for _ in 0..self.random.usize(2..14) {
            // Each function has a few usual callees, and a long tail of others.
            let step = 1 + (self.random.f64().powi(5) * 40.0) as usize;
            let callee = (usize::from(stack[stack.len() - 1]) * 7 + step) % FUNCTIONS;
            stack.push(callee as u16);
            ids.push(self.frames[callee * LINES + self.random.usize(..LINES)]);
        }
        feed.sample(owner, &ids);
        self.taken.push(Taken { time: feed.now, pid: owner.task.pid, stack });
    }

    /// Runs for `time`. In each second the service gets most samples, and a compiler the rest. Its shell gets none.
    pub fn run(&mut self, feed: &mut Feed, time: Duration) {
        for _ in 0..time.as_secs() {
            self.next_pid += 2;
            let mut brief = |pid: u32, comm: &str, parent: Option<&ProcessRecord>| {
                let process = ProcessRecord { user: BUILDER, ..feed.process(pid, comm, parent) };
                feed.updates.push(Update::Process(process.clone()));
                let (thread, owner) = feed.thread(&process, pid, comm);
                (process, thread, owner)
            };
            let shell = brief(self.next_pid, "sh", self.make.as_ref());
            let compiler = brief(self.next_pid + 1, "cc1", Some(&shell.0));
            for _ in 0..self.rate {
                let owner = Arc::clone(self.workers.get(self.random.usize(..4)).unwrap_or(&compiler.2));
                self.sample(feed, &owner);
            }
            feed.now = feed.now + SECOND / 2;
            [compiler, shell].iter().for_each(|(process, thread, _)| feed.end(process, thread));
            feed.pass(SECOND / 2);
        }
    }

    /// The samples that were taken in `span`.
    pub fn within(&self, span: &Range<Monotonic>) -> &[Taken] {
        let place = |time| self.taken.partition_point(|it| it.time < time);
        &self.taken[place(span.start)..place(span.end)]
    }
}

/// How many of the samples each process has.
pub fn by_process(taken: &[Taken]) -> HashMap<Pid, u64> {
    let mut counts = HashMap::new();
    taken.iter().for_each(|sample| *counts.entry(sample.pid).or_default() += 1);
    counts
}
