//! Plays the unwinder's part.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::budget::Budget;
use crate::history::{History, Past};
use crate::model::{
    Frame, FrameKind, HistoryStatus, Labels, Pid, Profile, Query, QueryError, Role, Task, Tid, Uid, When,
};
use crate::store::{Archive, Keeper, Limits, Run};
use crate::time::{Monotonic, WallClock};
use crate::trace::{
    FrameId, Location, Owner, Parent, ProcessKey, ProcessRecord, SpareIds, ThreadKey, ThreadRecord, Trace,
    Trigger, Update, UpdateBuffer,
};

pub const PERIOD: u64 = 10_000_000;
pub const CLOCK: Trigger = Trigger::Clock { period: PERIOD };
pub const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_hours(24);
/// History's part of the default budget.
pub const USUAL_BYTES: usize = 38 << 20;

/// One run of a daemon.
pub struct Feed {
    pub history: History,
    pub archive: Archive,
    pub updates: UpdateBuffer,
    pub run: Run,
    pub now: Monotonic,
    /// The wall clock, which a test may step.
    pub clock: WallClock,
    keeper: Keeper,
    keys: u64,
}

/// A run of `boot` that begins at `start`, where time 0 is that many `seconds` after 1970.
pub fn run(boot: &str, start: Monotonic, seconds: u64) -> Run {
    let clock = WallClock::with_origin(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    Run { boot: boot.into(), scope: String::new(), start, period: PERIOD, clock }
}

/// A run that begins on a round hour, an hour after its boot.
pub fn first_run() -> Run {
    run("first", Monotonic(0) + Duration::from_hours(1), 1_800_000_000)
}

pub fn on_disk(folder: &Path, disk: u64) -> Limits {
    Limits { folder: Some(folder.to_owned()), disk, ..Limits::in_memory(30 * DAY, USUAL_BYTES) }
}

impl Feed {
    pub fn new(limits: Limits, run: Run) -> Self {
        let (budget, spare) = (Budget::unbounded(), SpareIds::default());
        let archive = Archive::new(limits, &budget);
        let (history, mut keeper) =
            (History::new(run.clone(), Some(archive.clone()), spare.clone(), &budget), Keeper::new(&archive));
        keeper.catch_up();
        Self {
            history,
            archive,
            updates: UpdateBuffer::new(spare),
            now: run.start,
            clock: run.clock,
            run,
            keeper,
            keys: 0,
        }
    }

    /// One without a folder that begins at the real present, as live requests do.
    pub fn in_memory(age: Duration, bytes: usize) -> Self {
        Self::new(
            Limits::in_memory(age, bytes),
            Run { start: Monotonic::now(), clock: WallClock::now(), ..first_run() },
        )
    }

    pub fn frame(&mut self, name: &str) -> FrameId {
        self.updates.define(Location::Known(Frame::plain(FrameKind::Native, name)))
    }

    /// Begins a process of root's that has the service `comm`.
    pub fn process(&mut self, pid: u32, comm: &str, parent: Option<&ProcessRecord>) -> ProcessRecord {
        self.keys += 1;
        let record = ProcessRecord {
            key: ProcessKey(self.keys),
            pid: Pid(pid),
            parent: parent.map(|parent| Parent { pid: parent.pid, seen: self.now }),
            ppid: parent.map(|parent| parent.pid),
            comm: comm.into(),
            program: Some(format!("/bin/{comm}").into()),
            runtime: "native",
            started: self.now,
            ended: None,
            needs_hooks: false,
            hooks: "none".into(),
            labels: Labels::from_iter([("service", comm)]),
            user: Uid::ROOT,
        };
        self.updates.push(Update::Process(record.clone()));
        record
    }

    /// Begins a thread of `process`.
    pub fn thread(&mut self, process: &ProcessRecord, tid: u32, name: &str) -> (ThreadRecord, Arc<Owner>) {
        let (key, tid, name) = (ThreadKey::fresh(), Tid(tid), Arc::<str>::from(name));
        let task =
            Task { tid, thread: Arc::clone(&name), ..Task::clone(&Owner::of_process(process, "").task) };
        let (role, started, ended) = (Role::Native, self.now, None);
        let (name_is_cut, vm_thread, cpu) = Default::default();
        let record = ThreadRecord {
            key,
            process: process.key,
            tid,
            name,
            name_is_cut,
            role,
            vm_thread,
            cpu,
            started,
            ended,
        };
        self.updates.push(Update::Thread(record.clone()));
        (record, Arc::new(Owner { process: process.key, thread: key, task: task.into(), user: process.user }))
    }

    /// Ends `process` with its only `thread`.
    pub fn end(&mut self, process: &ProcessRecord, thread: &ThreadRecord) {
        self.updates.push(Update::Thread(ThreadRecord { ended: Some(self.now), ..thread.clone() }));
        self.updates.push(Update::Process(ProcessRecord { ended: Some(self.now), ..process.clone() }));
    }

    pub fn sample(&mut self, owner: &Arc<Owner>, frames: &[FrameId]) {
        let (time, weight, trigger) = (self.now, self.run.period, Trigger::Clock { period: self.run.period });
        self.updates.push(Update::KernelCpu(time, Arc::clone(owner), weight));
        self.updates.push(Update::Sample(Trace {
            time,
            owner: Arc::clone(owner),
            trigger,
            weight,
            frames: frames.to_vec(),
        }));
    }

    /// Lets `time` pass, and has everything stored that is then due.
    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        for update in self.updates.take() {
            match update {
                Update::Define(id, Location::Known(frame)) => self.history.define_frame(id, frame),
                update => self.history.apply(update),
            }
        }
        self.history.advance(self.now, self.clock);
        self.keeper.catch_up();
    }

    /// Ends the run as SIGTERM does, and returns when that is.
    pub fn stop(mut self) -> Monotonic {
        self.pass(Duration::ZERO);
        self.history.stop_recording();
        drop(self.archive.close(Duration::ZERO));
        self.keeper.catch_up();
        self.archive.close(Duration::ZERO).expect("all is written");
        self.now
    }

    pub fn ask<T>(&mut self, answer: impl FnOnce(&Past<'_>) -> T) -> T {
        let (snapshot, budget) = (&self.history.snapshot().expect("a recorder"), &Budget::unbounded());
        answer(&Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None })
    }

    pub fn try_profile(&mut self, query: &Query, when: When) -> Result<Profile, QueryError> {
        self.ask(|past| past.profile(query, when))
    }

    pub fn profile(&mut self, when: When) -> Profile {
        self.try_profile(&Query::default(), when).expect("a profile")
    }

    pub fn status(&mut self) -> HistoryStatus {
        self.archive.status(&self.history.snapshot().expect("a recorder"))
    }

    pub fn date(&self, time: Monotonic) -> SystemTime {
        self.clock.to_wall(time)
    }

    pub fn between(&self, from: Monotonic, until: Monotonic) -> When {
        When::Between { from: Some(self.date(from)), until: Some(self.date(until)) }
    }
}

/// Samples by the name of their leaf.
pub fn leaves(profile: &Profile) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for sample in &profile.samples {
        let leaf = &profile.frames[sample.stack[sample.stack.len() - 1] as usize];
        *counts.entry(leaf.functions[leaf.functions.len() - 1].name.to_string()).or_default() += sample.count;
    }
    counts
}

/// All that `profile` says of each sample, in an order that does not depend on how it was built.
pub fn in_full(profile: &Profile) -> Vec<String> {
    let line = |sample: &crate::model::Sample| {
        let frames: Vec<_> = sample.stack.iter().map(|&frame| &profile.frames[frame as usize]).collect();
        format!("{:?} {frames:?} {:?} {} {}", sample.task, sample.published, sample.count, sample.weight)
    };
    let mut lines: Vec<_> = profile.samples.iter().map(line).collect();
    lines.sort();
    lines
}
