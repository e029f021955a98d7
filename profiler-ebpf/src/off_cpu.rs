//! Off-CPU profiling: times every wait of the chosen threads, and copies the stacks of a few.
//!
//! The scheduler holds a run queue's lock around these tracepoints, so one thread's times have one writer at
//! a time.

use core::ffi::c_void;
use core::mem::zeroed;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::{CERTAIN, Patience, SampleFacts, ThreadTimes, TimesReading, ends, kind, member};

use crate::alarm::send;
use crate::maps::{RING, setting};
use crate::scope::{includes_current, membership};
use crate::task::{Task, now};
use crate::thread_times::{self, index_of, scatter, times_at, times_of};
use crate::{interpreters, label_table, sample};

/// In each window of this many nanoseconds, the aim is `TARGET_COPIES` stacks, and the cap `MAX_COPIES`.
const WINDOW: u64 = 100_000_000;
const TARGET_COPIES: u64 = 50;
const MAX_COPIES: u64 = 200;
/// A copy counts once more for each this many nanoseconds that it takes.
const NANOS_PER_COPY: u64 = 16_384;
/// The bounds of [`Budget::spacing`].
const MIN_SPACING: u64 = 1_000_000;
const MAX_SPACING: u64 = 10_000_000_000;

#[map]
static BUDGET: Array<Budget> = Array::with_max_entries(1, 0);

/// Shares the stack copies out among threads. CPUs that collide may lose a count.
#[repr(C)]
struct Budget {
    /// The time between two copies of one thread, on average. A thread that switches less often than that
    /// is copied at every switch, however busy its neighbours are.
    spacing: u64,
    window_end: u64,
    /// The copies that were due in this window.
    wanted: u64,
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> u32 {
    // Helper calls are most of the cost, so the usual path makes one: both threads share a reading of the
    // time.
    let switched_in_at = switch_in(Task::at(context.arg(2)));
    if switch_out(Task::at(context.arg(1)), context.arg(0), switched_in_at) {
        send_stack(context.as_ptr());
        interpreters::follow_wait(&context);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn on_wakeup(context: RawTracePointContext) -> u32 {
    if let Some(times) = times_of(Task::at(context.arg(0)))
        && times.woke == 0
    {
        times.woke = now();
    }
    0
}

/// Runs in the parent. A child is timed from its birth, long before the daemon could ask for that.
#[raw_tracepoint(tracepoint = "sched_wakeup_new")]
fn on_birth(context: RawTracePointContext) -> u32 {
    let child = Task::at(context.arg(0));
    if times_of(Task::current()).is_some()
        || child.ids().is_some_and(|ids| membership(ids.pid) == member::AFTER_EXEC)
    {
        start_timing(child, true);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_death(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    report(task, ends::TIMING);
    thread_times::remove(task);
    0
}

#[inline(always)]
fn budget() -> Option<&'static mut Budget> {
    // SAFETY: an array's values last as long as the program.
    BUDGET.get_ptr_mut(0).map(|budget| unsafe { &mut *budget })
}

/// Whether the ring has room for the stack of a wait. Those leave three quarters of it to everything else.
#[inline(always)]
pub fn has_room() -> bool {
    RING.query(BPF_RB_AVAIL_DATA.into()) < setting!(ring_bytes) / 4
}

/// Starts to time `task`, as runnable or else as running.
#[inline(never)]
pub fn start_timing(task: Task, is_runnable: bool) {
    let began = now();
    let since = if is_runnable { began } else { 0 };
    // SAFETY: the times are made of integers.
    let blank: ThreadTimes = unsafe { zeroed() };
    let times =
        ThreadTimes { began, since, woke: since, left: began, mean_period: 64 * MIN_SPACING, ..blank };
    thread_times::insert(task, &times);
}

/// Sends a reading of the times of `task`, if it is being timed.
#[inline(never)]
pub fn report(task: Task, ends: u64) {
    let mut index = index_of(task);
    let Some(times) = times_at(index) else { return };
    sample::forget(&mut index);
    let Some(ids) = task.ids() else { return };
    // SAFETY: the record is made of integers.
    let mut reading: TimesReading = unsafe { zeroed() };
    task.describe(&mut reading.header, kind::TIMES_READING, ids);
    (reading.index, reading.ends, reading.times) = (index.into(), ends, *times);
    send(&reading, Patience::SHORTEST);
}

/// Ends the wait of `task`. Returns the present time if it had to read that, and otherwise 0.
#[inline(always)]
fn switch_in(task: Task) -> u64 {
    let Some(times) = times_of(task) else { return 0 };
    let since = times.since;
    if since == 0 {
        return 0;
    }
    if times.followed == since {
        report(task, ends::WAIT);
    }
    let now = now().max(since);
    let woke = if times.woke == 0 { now } else { times.woke.max(since).min(now) };
    times.since = 0;
    times.blocked += woke - since;
    times.runnable += now - woke;
    now
}

/// Begins a wait of `task`. True if its stack is to be copied.
#[inline(always)]
fn switch_out(task: Task, is_preempted: u64, known_time: u64) -> bool {
    let Some(times) = times_of(task) else { return false };
    let Some(budget) = budget() else { return false };
    let now = if known_time == 0 { now() } else { known_time };
    times.woke = if is_preempted & 1 != 0 || Task::typed().is_runnable() { now } else { 0 };
    times.since = now;
    times.mean_period = times.mean_period - times.mean_period / 8 + now.saturating_sub(times.left) / 8;
    times.left = now;

    if now >= budget.window_end {
        let fitting = budget.spacing * budget.wanted / TARGET_COPIES;
        budget.spacing = fitting.max(budget.spacing / 2).clamp(MIN_SPACING, MAX_SPACING);
        (budget.window_end, budget.wanted) = (now + WINDOW, 0);
    }
    // The chance is fixed before the wait's length is known, so dividing by it gives true shares.
    let spacing = budget.spacing.max(MIN_SPACING);
    times.copy_chance = (times.mean_period.min(spacing) * CERTAIN / spacing).max(1);
    // The low bits of these times are noise.
    if scatter(now ^ times.mean_period.rotate_left(20)) % CERTAIN >= times.copy_chance {
        return false;
    }
    budget.wanted += 1;
    if budget.wanted > MAX_COPIES || !has_room() {
        times.copy_chance = 0;
        return false;
    }
    true
}

/// Samples the current thread, as of the start of its wait.
#[inline(never)]
fn send_stack(context: *mut c_void) {
    let task = Task::typed();
    let Some(ids) = task.ids().filter(|ids| includes_current(ids.pid)) else { return };
    let Some(times) = times_of(Task::current()) else { return };
    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    task.describe(&mut facts.header, kind::SWITCH_OUT, ids);
    (facts.header.time, facts.weight) = (times.since, 1);
    times.followed = times.since;
    let chain_nanos = interpreters::prepare_wait(&mut facts);
    // The fallback slot may change while the thread waits.
    label_table::send(&facts.header, false);
    sample::take(context, &mut facts);
    if let Some(budget) = budget() {
        budget.wanted += (now().wrapping_sub(facts.header.time) + chain_nanos) / NANOS_PER_COPY;
    }
}
