//! Loads and attaches the BPF programs. Nothing is pinned, so all of it goes when the process does.

use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::programs::{Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use profiler_common::Settings;
use profiler_common::runtime::WALKERS;

use super::alarm::Alarm;
use super::bpf_log::BpfLog;
use super::cpus::CpuLists;
use super::interrupts::InterruptText;
use super::losses::LossCounters;
use super::off_cpu_tracer::OffCpuMaps;
use super::refusal::{perf_refusal, refusal};
use super::walkers::Walkers;
use super::{Clocks, Drain, HintMaps, OffCpuTracer, Probes, Scope, mapping_watch, perf};
use crate::host::btf;
use crate::host::verifier::uninterrupted;
use crate::model::Pid;
use crate::time::SECOND;
use crate::unwind::arch::strip;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!("../../bpf/", env!("BPF_OBJECT")));

/// The exit programs come first, so that whatever is listed is also unlisted.
const TRACEPOINTS: [(&str, &str); 5] = [
    ("on_free", "sched_process_free"),
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_timer", "hrtimer_expire_exit"),
];

/// Sampling, as it has just begun.
pub struct Capture {
    /// The source of events. It owns the programs.
    pub drain: Drain,
    /// The clocks, for live requests to add to.
    pub clocks: Arc<Mutex<Clocks>>,
    /// Where the unwinder stores what it learns.
    pub hints: HintMaps,
    /// The thread hooks' programs, if they were asked for.
    pub probes: Option<Probes>,
    /// Off-CPU tracing, for live requests to turn on.
    pub off_cpu: Arc<OffCpuTracer>,
    /// The processes that `--pid` covered at the start.
    pub members: Vec<Pid>,
    /// Why the BPF programs cannot tell which mappings are worth a wake-up, if they cannot.
    pub unwatched_mappings: Option<anyhow::Error>,
}

/// The size of the ring for a clock of `period` nanoseconds on each of this host's CPUs. `memory` is the budget, if the
/// user has chosen one.
pub fn ring_bytes(period: u64, memory: Option<u64>) -> u64 {
    ring_bytes_for(aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64), period, memory)
}

fn ring_bytes_for(cpus: u64, period: u64, memory: Option<u64>) -> u64 {
    const LEAST: u64 = 8 << 20;
    const MOST_FOR_RATE: u64 = 128 << 20;
    // At 97 Hz that is 240 KiB for each CPU: 150 ms of 16 KiB samples.
    const BYTES_PER_HERTZ: u64 = 2530;
    let wanted = LEAST + cpus * BYTES_PER_HERTZ * SECOND / period.max(1);
    // At high rates the drain comes sooner instead, unless there is memory to spare.
    let usual = (cpus * (512 << 10)).next_power_of_two().max(16 << 20);
    1 << wanted.min(usual.max((memory.unwrap_or(0) / 8).min(MOST_FOR_RATE))).ilog2()
}

impl Capture {
    /// Starts to sample `scope` every `period` nanoseconds of CPU time, into a ring of `ring_bytes`. With
    /// `hooks`, the thread hooks' programs are loaded too.
    pub fn start(scope: &Scope, period: u64, ring_bytes: u64, hooks: bool) -> Result<Self> {
        let pid_namespace = perf::pid_namespace().context("cannot read /proc/self/ns/pid")?;
        // An idle CPU's work belongs to no process, cgroup or pid namespace.
        let sees_interrupts = scope.is_whole_host() && pid_namespace == 0;
        // aya reads the kernel's BTF too, even if it is told not to use it.
        let (loader, (offsets, interrupts)) = side_by_side(EbpfLoader::new, || {
            (btf::kernel_offsets(), sees_interrupts.then(InterruptText::read).unwrap_or_default())
        })?;
        let settings = Settings {
            base_period: period,
            ring_bytes,
            clock_tag: fastrand::u64(1 << 63..),
            code_address_mask: strip(u64::MAX >> 9),
            softirq_address: interrupts.softirq.start,
            softirq_bytes: (interrupts.softirq.end - interrupts.softirq.start) as u32,
            own_pid: std::process::id(),
            scope: scope.bits(),
            pid_namespace,
            offsets: offsets?,
        };
        let (pid_entries, cgroup_entries) = scope.map_sizes();
        // These maps need hold only what has run a moment ago.
        let recent_entries = (256 * aya::util::nr_cpus().unwrap_or(usize::MAX).clamp(4, 16)) as u32;
        let mut bpf = { loader }
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .map_max_entries("RING", settings.ring_bytes as u32)
            .map_max_entries("PATIENCES", recent_entries)
            .map_max_entries("CALLS", recent_entries)
            .map_max_entries("SCOPE_PIDS", pid_entries)
            .map_max_entries("SCOPE_CGROUPS", cgroup_entries)
            .load(OBJECT)
            .map_err(refusal("create BPF maps"))?;

        // The verifier takes most of the start-up. The hooks are loaded now, and not at the first JVM, whose
        // first threads would not wait for it.
        let (mut for_hooks, mut for_timers, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let mut for_mappings = None;
        let watcher = mapping_watch::program_for(&settings.offsets);
        for (name, program) in bpf.programs_mut() {
            if matches!(program, Program::UProbe(_)) {
                for_hooks.push(program);
            } else if name == watcher {
                for_mappings = Some(program);
            } else if name == "on_timer" {
                for_timers.push(program);
            } else if name == "on_clock" || TRACEPOINTS.iter().any(|(wanted, _)| name == *wanted) {
                others.push(program);
            }
        }
        let (loaded, (timers_loaded, hooks_loaded, watching)) = side_by_side(
            || load(others, "load BPF programs"),
            || {
                (
                    load(for_timers, "load BPF programs"),
                    hooks.then(|| load(for_hooks, "load the hooks' BPF programs")),
                    for_mappings.context(watcher).and_then(mapping_watch::start),
                )
            },
        )?;
        loaded.and(timers_loaded)?;
        let unwatched_mappings = watching.err();
        if let Some(error) = &unwatched_mappings {
            tracing::info!("each new mapping will wake the daemon, which costs more CPU time: {error:#}");
        }
        for (name, tracepoint) in TRACEPOINTS {
            let program: &mut RawTracePoint = bpf.program_mut(name).context(name)?.try_into()?;
            program.attach(tracepoint).map_err(refusal("attach to the scheduler's tracepoints"))?;
        }
        let program = bpf.program("on_clock").context("on_clock")?.fd()?.try_clone()?;

        let cpu_lists = CpuLists::open(scope.isolated_cpus).context("cannot list the CPUs: mount /sys")?;
        let cpus = cpu_lists.read().context("cannot list the CPUs")?;
        let target_filter = take(&mut bpf, "TARGET_FILTERS")?;
        let clocks = Clocks::start(program, &settings, cpus.sampled.clone(), target_filter)
            .map_err(perf_refusal("open per-CPU clocks"))?;
        let clocks = Arc::new(Mutex::new(clocks));
        let (stack_tops, threads) = (take(&mut bpf, "STACK_TOPS")?, take(&mut bpf, "THREAD_HINTS")?);
        let (label_tables, interpreters) = (take(&mut bpf, "LABEL_TABLES")?, take(&mut bpf, "INTERPRETERS")?);
        let (pids, cgroups) = (take(&mut bpf, "SCOPE_PIDS")?, take(&mut bpf, "SCOPE_CGROUPS")?);
        let (patiences, known_files) = (take(&mut bpf, "PATIENCES")?, take(&mut bpf, "KNOWN_FILES")?);
        let ring = take(&mut bpf, "RING")?;
        let lost = LossCounters::new(take(&mut bpf, "LOST")?, take(&mut bpf, "LOST_SAMPLES")?);
        let alarm = Alarm::new(take(&mut bpf, "ALARM")?).map_err(refusal("create an epoll instance"))?;
        let hooked = take(&mut bpf, "HOOKED")?;
        let (thread_times, owners) = (take(&mut bpf, "THREAD_TIMES")?, take(&mut bpf, "TIMES_OWNERS")?);
        let watched = take(&mut bpf, "WATCHED")?;
        let bpf = Arc::new(Mutex::new(bpf));
        let walkers = Arc::new(Walkers::new(Arc::clone(&bpf)));
        let mut log = BpfLog::new(&bpf)?;
        // A command that is about to be started may need these programs, and even end, before they could be loaded.
        if scope.own_children {
            log.flush();
            (0..WALKERS.len() as u32).for_each(|slot| _ = walkers.provide(slot));
        }
        let hints = HintMaps {
            stack_tops,
            threads,
            label_tables,
            interpreters,
            patiences,
            known_files,
            walkers: Arc::clone(&walkers),
        };
        let probes = hooks_loaded.map(|loaded| Probes {
            programs: Arc::clone(&bpf),
            hooked,
            failure: loaded.err().map(|error| format!("{error:#}")),
        });
        let programs = Arc::clone(&bpf);
        let mut drain = Drain::new(bpf, log, ring, alarm, lost, Arc::clone(&clocks), (cpu_lists, cpus))
            .map_err(refusal("watch the ring"))?;
        drain
            .follow_mappings(unwatched_mappings.is_none())
            .map_err(perf_refusal("open perf's records of mappings"))?;
        drain.decoder.interrupt_entries = interrupts.entries;
        drain.cgroups = Some(scope.watch_cgroups(cgroups));
        let members = scope.install(&pids)?;
        let maps = OffCpuMaps::new(thread_times, owners, watched, pids);
        let off_cpu = Arc::new(OffCpuTracer::new(programs, walkers, maps, settings.offsets.task_on_cpu != 0));
        Ok(Self { drain, clocks, hints, probes, off_cpu, members, unwatched_mappings })
    }
}

pub(super) fn load(programs: Vec<&mut Program>, what: &'static str) -> Result<()> {
    let loaded = programs.into_iter().try_for_each(|program| {
        uninterrupted(|| match program {
            Program::PerfEvent(program) => program.load(),
            Program::RawTracePoint(program) => program.load(),
            Program::UProbe(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        })
    });
    loaded.map_err(refusal(what))
}

/// Runs `here` on this thread and `there` on another.
fn side_by_side<A, B: Send>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + Send) -> Result<(A, B)> {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, there);
        let other = other.context("cannot start a thread: raise the limit on processes")?;
        Ok((here(), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

fn take<T: TryFrom<Map, Error = MapError>>(bpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(bpf.take_map(name).with_context(|| format!("the BPF object lacks the map {name}"))?.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::sideband::data_bytes;

    #[test]
    fn each_further_cpu_adds_at_most_320_kib_of_buffers() {
        let buffers = |cpus: u64| {
            ring_bytes_for(cpus, SECOND / 97, None) + cpus * (data_bytes(cpus as usize) as u64 + 4096)
        };
        assert!((3..=1024).all(|cpus| buffers(cpus) <= buffers(2) + (cpus - 2) * (320 << 10)));
        assert_eq!([2, 64, 128].map(|cpus| ring_bytes_for(cpus, SECOND / 97, None) >> 20), [8, 16, 32]);
    }

    #[test]
    fn high_rate_gets_an_eighth_of_a_large_budget() {
        let mebibytes =
            |(hertz, memory): (u64, u64)| ring_bytes_for(2, SECOND / hertz, Some(memory << 20)) >> 20;
        let cases = [(97, 4096), (30_000, 64), (30_000, 255), (30_000, 600), (100_000, 65_536)];
        assert_eq!(cases.map(mebibytes), [8, 16, 16, 64, 128]);
    }
}
