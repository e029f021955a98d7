//! Loads the off-CPU programs. They and their maps are in the kernel only while a request wants them.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, IterableMap, MapData, MapError};
use aya::programs::{Iter, Program, RawTracePoint};
use aya::{Btf, Ebpf, Pod};
use profiler_common::{TIMES_PER_ROW, TIMES_ROWS, ThreadTimes};

use super::refusal::refusal;
use super::walkers::Walkers;
use crate::host::verifier::uninterrupted;
use crate::model::{Filter, Pid};
use crate::symbols::scheduler_text;
use crate::sync::lock;
use crate::time::Monotonic;

/// The most threads whose off-CPU time can be measured at once.
pub const MAX_TIMED_THREADS: u32 = 16_384;

/// In this order, no thread is timed before all the programs that keep its times correct are attached.
const TRACEPOINTS: [(&str, &str); 4] = [
    ("on_death", "sched_process_exit"),
    ("on_wakeup", "sched_wakeup"),
    ("on_switch", "sched_switch"),
    ("on_birth", "sched_wakeup_new"),
];

/// A [`ThreadTimes`], in a type that aya accepts.
type Words = [u64; size_of::<ThreadTimes>() / 8];

/// A visit to every task by a BPF iterator. Its results come through the ring.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ThreadSnapshot {
    /// Starts and stops the timing of threads, and reports the waits that have no stack yet.
    Quick,
    /// Also reads every thread's times.
    Full,
}

impl ThreadSnapshot {
    fn program(self) -> &'static str {
        match self {
            Self::Quick => "snapshot",
            Self::Full => "full_snapshot",
        }
    }
}

/// The off-CPU programs' maps, and the filters of the requests that want them.
pub(super) struct OffCpuMaps {
    times: Array<MapData, Words>,
    /// The map that has replaced `times`. aya checks an index against the size that it has created a map
    /// with.
    running_times: Option<Array<MapData, Words>>,
    owners: Array<MapData, [u64; TIMES_PER_ROW]>,
    watched: HashMap<MapData, u32, u32>,
    /// A program can be loaded only while all its maps are open.
    _scope_pids: Array<MapData, u64>,
    listed: HashSet<Pid>,
    filters: Vec<Filter>,
}

impl OffCpuMaps {
    pub fn new(
        times: Array<MapData, Words>,
        owners: Array<MapData, [u64; TIMES_PER_ROW]>,
        watched: HashMap<MapData, u32, u32>,
        scope_pids: Array<MapData, u64>,
    ) -> Self {
        let (running_times, listed, filters) = Default::default();
        Self { times, running_times, owners, watched, _scope_pids: scope_pids, listed, filters }
    }

    /// Empties the maps, and gives them room for `rows` of threads' times and for `processes`.
    fn resize(&mut self, rows: u32, processes: u32) -> Result<()> {
        self.running_times = Some(replace(&self.times, Array::create(rows * TIMES_PER_ROW as u32, 0))?);
        replace(&self.owners, Array::create(rows, 0))?;
        replace(&self.watched, HashMap::create(processes, 0)).map(drop)
    }
}

/// Turns off-CPU tracing on and off.
pub struct OffCpuTracer {
    programs: Arc<Mutex<Ebpf>>,
    walkers: Arc<Walkers>,
    maps: Mutex<OffCpuMaps>,
    /// Whether the kernel says which tasks are on a CPU.
    is_supported: bool,
    is_on: AtomicBool,
    scheduler: OnceLock<Range<u64>>,
}

impl OffCpuTracer {
    pub(super) fn new(
        programs: Arc<Mutex<Ebpf>>,
        walkers: Arc<Walkers>,
        maps: OffCpuMaps,
        is_supported: bool,
    ) -> Self {
        let (is_on, scheduler) = Default::default();
        Self { programs, walkers, maps: Mutex::new(maps), is_supported, is_on, scheduler }
    }

    /// Whether any request wants off-CPU time measured. It never blocks.
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Acquire)
    }

    /// Asks for the processes of `filter` until [`OffCpuTracer::remove`].
    pub fn add(&self, filter: &Filter) -> Result<()> {
        ensure!(
            self.is_supported,
            "off-CPU time cannot be measured on this kernel: use one built with CONFIG_SMP"
        );
        self.scheduler.get_or_init(scheduler_text);
        let mut maps = lock(&self.maps);
        if maps.filters.is_empty() {
            self.start(&mut maps).inspect_err(|_| self.stop(&mut maps))?;
        }
        maps.filters.push(filter.clone());
        self.is_on.store(true, Ordering::Release);
        Ok(())
    }

    /// Undoes one [`OffCpuTracer::add`].
    pub fn remove(&self, filter: &Filter) {
        let mut maps = lock(&self.maps);
        if let Some(index) = maps.filters.iter().position(|it| it == filter) {
            maps.filters.swap_remove(index);
        }
        if maps.filters.is_empty() {
            self.stop(&mut maps);
        }
    }

    /// Lists the processes that `choose` picks, given the requests' filters, for the next snapshot.
    pub fn watch(&self, choose: impl FnOnce(&[Filter]) -> HashSet<Pid>) {
        let OffCpuMaps { watched, listed, filters, .. } = &mut *lock(&self.maps);
        let chosen = choose(filters);
        listed.retain(|pid| chosen.contains(pid) || watched.remove(&pid.0).is_err());
        for pid in chosen {
            if !listed.contains(&pid) && watched.insert(pid.0, 1, 0).is_ok() {
                listed.insert(pid);
            }
        }
    }

    /// Takes a thread snapshot, if tracing is on.
    pub fn snapshot(&self, snapshot: ThreadSnapshot) -> Result<()> {
        // Holding this keeps the programs loaded, and two snapshots from starting to time one thread.
        let maps = lock(&self.maps);
        if maps.filters.is_empty() {
            return Ok(());
        }
        let link = {
            let mut programs = lock(&self.programs);
            let program: &mut Iter =
                programs.program_mut(snapshot.program()).context("no snapshot program")?.try_into()?;
            let id = program.attach().map_err(refusal("visit the kernel's tasks"))?;
            program.take_link(id)?
        };
        // The program runs as the file is read, and writes nothing to it.
        link.into_file()?.read_to_end(&mut Vec::new()).map_err(refusal("visit the kernel's tasks"))?;
        Ok(())
    }

    /// Whether the thread at `index` of the table of times is still in the wait that began at `since`.
    pub fn still_waits(&self, index: u64, since: Monotonic) -> bool {
        let times = lock(&self.maps).running_times.as_ref().and_then(|it| it.get(&(index as u32), 0).ok());
        times.is_some_and(|words| bytemuck::cast::<_, ThreadTimes>(words).since == since.0)
    }

    /// Drops the frames of the scheduler, and those of our own that it called, from `frames`, which are leaf
    /// first. The kernel leaves them out of a sleeping task's stack, and both kinds of stack should agree.
    pub fn trim(&self, frames: &mut Vec<u64>) {
        let Some(scheduler) = self.scheduler.get() else { return };
        frames.drain(..frames.iter().position(|address| scheduler.contains(address)).unwrap_or(0));
        frames.retain(|address| !scheduler.contains(address));
    }

    fn start(&self, maps: &mut OffCpuMaps) -> Result<()> {
        let btf = Btf::from_sys_fs().map_err(refusal("read the kernel's BTF"))?;
        maps.resize(TIMES_ROWS, MAX_TIMED_THREADS)?;
        self.walkers.start_at_switches()?;
        let mut programs = lock(&self.programs);
        for name in [ThreadSnapshot::Quick, ThreadSnapshot::Full].map(ThreadSnapshot::program) {
            let program: &mut Iter = programs.program_mut(name).context(name)?.try_into()?;
            uninterrupted(|| program.load("task", &btf)).map_err(refusal("load the off-CPU BPF programs"))?;
        }
        for (name, tracepoint) in TRACEPOINTS {
            let program: &mut RawTracePoint = programs.program_mut(name).context(name)?.try_into()?;
            uninterrupted(|| program.load()).map_err(refusal("load the off-CPU BPF programs"))?;
            program.attach(tracepoint).map_err(refusal("attach to the scheduler's tracepoints"))?;
        }
        Ok(())
    }

    fn stop(&self, maps: &mut OffCpuMaps) {
        self.is_on.store(false, Ordering::Release);
        let mut programs = lock(&self.programs);
        // Unloading detaches too. It fails only for what was not loaded.
        for (name, _) in TRACEPOINTS {
            if let Some(Program::RawTracePoint(program)) = programs.program_mut(name) {
                let _ = program.unload();
            }
        }
        for name in [ThreadSnapshot::Quick, ThreadSnapshot::Full].map(ThreadSnapshot::program) {
            if let Some(Program::Iter(program)) = programs.program_mut(name) {
                let _ = program.unload();
            }
        }
        drop(programs);
        self.walkers.stop_at_switches();
        // A failure leaves memory in use until the next start.
        let _ = maps.resize(1, 1);
        maps.listed.clear();
    }
}

/// Puts the `new` map in the place of `map`, for the programs that are loaded next.
/// Their instructions name it by its descriptor. Before Linux 6.1 they may use only preallocated maps.
fn replace<K: Pod, V, M: IterableMap<K, V>>(map: &M, new: Result<M, MapError>) -> Result<M> {
    let new = new.map_err(refusal("create BPF maps"))?;
    let [new_fd, old_fd] = [&new, map].map(|it| it.map().fd().as_fd().as_raw_fd());
    // SAFETY: both descriptors are open and stay so, each with its owner.
    if unsafe { libc::dup3(new_fd, old_fd, libc::O_CLOEXEC) } < 0 {
        return Err(refusal("create BPF maps")(io::Error::last_os_error()));
    }
    Ok(new)
}
