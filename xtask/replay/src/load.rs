//! A recorded load, played over and over. Its lasting processes stay, and its brief ones come anew each time.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use profiler_daemon::budget::Budget;
use profiler_daemon::history::{History, Past};
use profiler_daemon::model::{
    Filter, Pid, ProcessSummary, Profile, Query, Stop, Task, ThreadSummary, Tid, Uid, When,
};
use profiler_daemon::store::{Access, Archive, Run};
use profiler_daemon::time::Monotonic;
use profiler_daemon::trace::{
    Creation, FrameId, Owner, Parent, ProcessKey, ProcessRecord, ThreadKey, ThreadRecord, Trace, Trigger,
    Update,
};

const SECOND: Duration = Duration::from_secs(1);
const MOST_PID: u32 = 1 << 22;

/// One process of the recording.
struct Recorded {
    summary: ProcessSummary,
    threads: Vec<ThreadSummary>,
    /// Places in the profile, each as often as it was sampled.
    samples: Vec<u32>,
    /// Its part of the recording's time. None if it lived throughout.
    life: Option<Range<Duration>>,
}

pub struct Load {
    profile: Profile,
    processes: Vec<Recorded>,
}

impl Load {
    pub fn read(folder: &Path) -> Result<Self> {
        let budget = &Budget::unbounded();
        let snapshot = &Archive::read_only(folder, Access::Read, Duration::MAX, budget)?.snapshot(None);
        let (past, all) = (
            Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None },
            Filter::default(),
        );
        let profile = past.profile(&Query::default(), When::ALL)?;
        let (listed, threads) = (past.processes(&all, When::ALL)?, past.threads(&all, When::ALL)?.rows);
        ensure!(profile.completeness.samples > 0 && listed.unlisted.is_none(), "the recording is not whole");
        let mut samples: HashMap<Pid, Vec<u32>> = HashMap::new();
        for (place, sample) in (0..).zip(&profile.samples) {
            samples.entry(sample.task.pid).or_default().extend((0..sample.count).map(|_| place));
        }
        let offset = |time: SystemTime| time.duration_since(profile.range.from).unwrap_or_default();
        let recorded = |summary: ProcessSummary| Recorded {
            threads: threads.iter().filter(|thread| thread.pid == summary.pid).cloned().collect(),
            samples: samples.remove(&summary.pid).unwrap_or_default(),
            life: (summary.ended_at.is_some() || summary.started_at > profile.range.from)
                .then(|| offset(summary.started_at)..offset(summary.ended_at.unwrap_or(profile.range.until))),
            summary,
        };
        Ok(Self { processes: listed.rows.into_iter().map(recorded).collect(), profile })
    }

    /// All its samples.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }
}

/// A process that is being played.
struct Played<'a> {
    recorded: &'a Recorded,
    record: ProcessRecord,
    /// By their tids in the recording.
    threads: HashMap<Tid, (ThreadRecord, Option<Arc<Owner>>)>,
}

pub struct Player<'a> {
    load: &'a Load,
    run: Run,
    copies: usize,
    /// The chance that a sample of the recording is taken in one round.
    chance: f64,
    random: fastrand::Rng,
    /// By the profile's frames.
    ids: Vec<FrameId>,
    lasting: Vec<Played<'a>>,
    /// What is to come, by its time and a serial number.
    due: BTreeMap<(Monotonic, u64), Update>,
    next_round: Monotonic,
    serial: u64,
    pids: Range<u32>,
    pub samples: u64,
}

impl<'a> Player<'a> {
    /// Plays as many copies of `load` as keep so many `cpus` busy.
    pub fn new(load: &'a Load, cpus: usize, run: Run, history: &mut History) -> Self {
        let (profile, copies) = (&load.profile, cpus.div_ceil(2));
        let wanted =
            profile.range.duration().as_nanos() as f64 / run.period as f64 * cpus as f64 / copies as f64;
        let ids: Vec<_> = (Stop::ALL.len() as u32..).take(profile.frames.len()).map(FrameId).collect();
        ids.iter().zip(&profile.frames).for_each(|(&id, frame)| history.define_frame(id, (**frame).clone()));
        let mut player = Self {
            load,
            copies,
            chance: wanted / profile.completeness.samples as f64,
            random: fastrand::Rng::with_seed(1),
            ids,
            lasting: Vec::new(),
            due: BTreeMap::new(),
            next_round: run.start,
            serial: 0,
            pids: 1..1,
            samples: 0,
            run,
        };
        for recorded in (0..copies).flat_map(|_| &load.processes).filter(|it| it.life.is_none()) {
            let played = player.begin(recorded, player.run.start);
            player.lasting.push(played);
        }
        player.pids.start = player.pids.end;
        player
    }

    /// The pid of the busiest of the lasting processes.
    pub fn service(&self) -> Option<Pid> {
        self.lasting.iter().max_by_key(|it| it.recorded.samples.len()).map(|it| it.record.pid)
    }

    fn add(&mut self, time: Monotonic, update: Update) {
        self.serial += 1;
        self.due.insert((time, self.serial), update);
    }

    /// Those of the lasting processes are not given out again.
    fn next_id(&mut self) -> u32 {
        self.pids.end = if self.pids.end < MOST_PID { self.pids.end + 1 } else { self.pids.start + 1 };
        self.pids.end - 1
    }

    fn begin(&mut self, recorded: &'a Recorded, time: Monotonic) -> Played<'a> {
        let (ProcessSummary { comm, program, runtime, hooks, labels, pid: old, .. }, pid) =
            (recorded.summary.clone(), self.next_id());
        let ppid = Pid(pid.saturating_sub(self.random.u32(1..4)));
        let record = ProcessRecord {
            key: ProcessKey(self.serial + 1),
            pid: Pid(pid),
            parent: Some(Parent { pid: ppid, seen: time }),
            ppid: Some(ppid),
            program,
            needs_hooks: &*hooks == "attached",
            comm,
            runtime,
            started: time,
            ended: None,
            hooks,
            labels,
            user: Uid::ROOT,
        };
        self.add(time, Update::Process(record.clone()));
        let mut threads = HashMap::new();
        for summary in &recorded.threads {
            let ThreadSummary { name, name_is_cut, role, vm_thread, .. } = summary.clone();
            let (key, tid) = (
                ThreadKey::fresh(),
                Tid(if summary.tid == old.main_thread() { pid } else { self.next_id() }),
            );
            let thread = ThreadRecord {
                key,
                process: record.key,
                tid,
                name,
                name_is_cut,
                role,
                vm_thread,
                cpu: 0,
                started: time,
                ended: None,
            };
            self.add(time, Update::Thread(thread.clone()));
            if summary.creator.is_some() {
                let (creator, frames) =
                    (Arc::new(Owner::of_process(&record, "main")), self.stack(recorded.samples.first()));
                self.add(time, Update::Creation(Creation { thread: key, creator, frames }));
            }
            threads.insert(summary.tid, (thread, None));
        }
        Played { recorded, record, threads }
    }

    fn stack(&self, sample: Option<&u32>) -> Vec<FrameId> {
        let sample = &self.load.profile.samples[sample.copied().unwrap_or(0) as usize];
        sample.stack.iter().map(|&frame| self.ids[frame as usize]).collect()
    }

    /// A time that is up to `spread` later than `time`. Real times never repeat, and so do not compress.
    fn near(&mut self, time: Monotonic, spread: Duration) -> Monotonic {
        time + spread.mul_f64(self.random.f64())
    }

    /// Gives `played` one round's samples, within `span`.
    fn sample(&mut self, played: &mut Played<'_>, span: &Range<Monotonic>) {
        let (pool, period) = (&played.recorded.samples, self.run.period);
        for _ in 0..(pool.len() as f64 * self.chance + self.random.f64()) as u64 {
            let (place, time) =
                (pool[self.random.usize(..pool.len())], self.near(span.start, span.end - span.start));
            let task = &self.load.profile.samples[place as usize].task;
            let Some((thread, owner)) = played.threads.get_mut(&task.tid) else { continue };
            let owner = Arc::clone(owner.get_or_insert_with(|| {
                let task = Arc::new(Task { pid: played.record.pid, tid: thread.tid, ..Task::clone(task) });
                Arc::new(Owner { process: thread.process, thread: thread.key, task, user: Uid::ROOT })
            }));
            let charged = self.random.u64(period / 2..period / 2 * 3);
            thread.cpu += charged;
            self.add(time, Update::KernelCpu(time, Arc::clone(&owner), charged));
            let (trigger, frames) = (Trigger::Clock { period }, self.stack(Some(&place)));
            self.add(time, Update::Sample(Trace { time, owner, trigger, weight: period, frames }));
            self.samples += 1;
        }
    }

    fn end(&mut self, Played { record, threads, .. }: Played<'_>, time: Monotonic) {
        for (thread, owner) in threads.into_values() {
            let charged = self.random.u64(200_000..3_000_000);
            let owner = owner.unwrap_or_else(|| {
                let task =
                    Task { tid: thread.tid, ..Task::clone(&Owner::of_process(&record, &thread.name).task) };
                Arc::new(Owner {
                    process: record.key,
                    thread: thread.key,
                    task: task.into(),
                    user: Uid::ROOT,
                })
            });
            self.add(time, Update::KernelCpu(time, owner, charged));
            self.add(
                time,
                Update::Thread(ThreadRecord { ended: Some(time), cpu: thread.cpu + charged, ..thread }),
            );
        }
        self.add(time, Update::Process(ProcessRecord { ended: Some(time), ..record }));
    }

    fn plan_round(&mut self) {
        let (load, start) = (self.load, self.next_round);
        self.next_round = start + load.profile.range.duration();
        let mut lasting = std::mem::take(&mut self.lasting);
        lasting.iter_mut().for_each(|played| self.sample(played, &(start..self.next_round)));
        self.lasting = lasting;
        let mut brief = Vec::new();
        for (recorded, life) in
            (0..self.copies).flat_map(|_| &load.processes).filter_map(|it| Some((it, it.life.clone()?)))
        {
            let (begins, lasts) =
                (self.near(start + life.start, SECOND / 10), life.end.saturating_sub(life.start));
            brief.push((recorded, begins..self.near(begins + lasts.mul_f64(0.9), lasts / 5)));
        }
        brief.sort_by_key(|(_, life)| life.start);
        for (recorded, life) in brief {
            let mut played = self.begin(recorded, life.start);
            self.sample(&mut played, &life);
            self.end(played, life.end);
        }
    }

    /// Plays the next second.
    pub fn play_second(&mut self, history: &mut History) {
        let until = history.reached() + SECOND;
        while self.next_round < until {
            self.plan_round();
        }
        while let Some(next) = self.due.first_entry().filter(|next| next.key().0 < until) {
            history.apply(next.remove());
        }
        history.advance(until, self.run.clock);
    }
}
