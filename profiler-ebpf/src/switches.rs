//! Times every wait of the threads that have a clock, and copies the stacks of a few.
//!
//! The scheduler holds a run queue's lock around these tracepoints, so one clock has one writer at a time.

use core::ffi::c_void;
use core::mem::zeroed;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::{CERTAIN, SampleFacts, Spent, ThreadClock, ends, kind, member};

use crate::clock_table::{self, clock_at, clock_of, index_of, scatter};
use crate::maps::{RING, send, setting};
use crate::scope::{includes_current, membership};
use crate::task::{Task, now};
use crate::{interpreters, label_table, sample};

/// In each window of this many nanoseconds, the copies aim at one number and stop at the other.
const WINDOW: u64 = 100_000_000;
const AIMED_COPIES: u64 = 50;
const MOST_COPIES: u64 = 200;
/// A copy counts once more for each this many nanoseconds that it takes.
const NANOS_PER_COPY: u64 = 16_384;
/// The bounds of [`Budget::spacing`].
const LEAST_SPACING: u64 = 1_000_000;
const MOST_SPACING: u64 = 10_000_000_000;

#[map]
static BUDGET: Array<Budget> = Array::with_max_entries(1, 0);

/// Shares the copies out. CPUs that collide may lose a count.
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
    // Calls are most of the cost, so the usual way makes one: both threads share a reading of the time.
    let arrived = arrive(Task::at(context.arg(2)));
    if leave(Task::at(context.arg(1)), context.arg(0), arrived) {
        send_stack(context.as_ptr());
        interpreters::follow_wait(&context);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn on_wakeup(context: RawTracePointContext) -> u32 {
    if let Some(clock) = clock_of(Task::at(context.arg(0)))
        && clock.woke == 0
    {
        clock.woke = now();
    }
    0
}

/// Runs in the parent. A child is timed from its birth, long before the daemon could ask for that.
#[raw_tracepoint(tracepoint = "sched_wakeup_new")]
fn on_birth(context: RawTracePointContext) -> u32 {
    let child = Task::at(context.arg(0));
    if clock_of(Task::current()).is_some()
        || child.ids().is_some_and(|ids| membership(ids.pid) == member::AFTER_EXEC)
    {
        start_clock(child, true);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_death(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    report(task, ends::CLOCK);
    clock_table::remove(task);
    0
}

#[inline(always)]
fn budget() -> Option<&'static mut Budget> {
    // SAFETY: an array's values last as long as the program.
    BUDGET.get_ptr_mut(0).map(|budget| unsafe { &mut *budget })
}

/// Stacks of waits leave three quarters of the ring to everything else.
#[inline(always)]
pub fn has_room() -> bool {
    RING.query(BPF_RB_AVAIL_DATA.into()) < setting!(ring_bytes) / 4
}

/// Gives `task` a clock that has it running, or else runnable.
#[inline(never)]
pub fn start_clock(task: Task, is_runnable: bool) {
    let began = now();
    let since = if is_runnable { began } else { 0 };
    // SAFETY: the clock is made of integers.
    let blank: ThreadClock = unsafe { zeroed() };
    let clock = ThreadClock { began, since, woke: since, left: began, pace: 64 * LEAST_SPACING, ..blank };
    clock_table::insert(task, &clock);
}

/// Sends a reading of the clock of `task`, if it has one.
#[inline(never)]
pub fn report(task: Task, ends: u64) {
    let mut index = index_of(task);
    let Some(clock) = clock_at(index) else { return };
    sample::forget(&mut index);
    let Some(ids) = task.ids() else { return };
    // SAFETY: the record is made of integers.
    let mut spent: Spent = unsafe { zeroed() };
    task.describe(&mut spent.header, kind::SPENT, ids);
    (spent.task, spent.ends, spent.clock) = (index.into(), ends, *clock);
    send(&spent);
}

/// Gives the time if it has had to read it, and otherwise 0.
#[inline(always)]
fn arrive(task: Task) -> u64 {
    let Some(clock) = clock_of(task) else { return 0 };
    let since = clock.since;
    if since == 0 {
        return 0;
    }
    if clock.followed == since {
        report(task, ends::WAIT);
    }
    let now = now().max(since);
    let woke = if clock.woke == 0 { now } else { clock.woke.max(since).min(now) };
    clock.since = 0;
    clock.blocked += woke - since;
    clock.runnable += now - woke;
    now
}

/// True if the stack is to be copied.
#[inline(always)]
fn leave(task: Task, is_preempted: u64, known_time: u64) -> bool {
    let Some(clock) = clock_of(task) else { return false };
    let Some(budget) = budget() else { return false };
    let now = if known_time == 0 { now() } else { known_time };
    clock.woke = if is_preempted & 1 != 0 || Task::typed().is_runnable() { now } else { 0 };
    clock.since = now;
    clock.pace = clock.pace - clock.pace / 8 + now.saturating_sub(clock.left) / 8;
    clock.left = now;

    if now >= budget.window_end {
        let fitting = budget.spacing * budget.wanted / AIMED_COPIES;
        budget.spacing = fitting.max(budget.spacing / 2).clamp(LEAST_SPACING, MOST_SPACING);
        (budget.window_end, budget.wanted) = (now + WINDOW, 0);
    }
    // The odds are fixed before the wait's length is known, so dividing by them gives true shares.
    let spacing = budget.spacing.max(LEAST_SPACING);
    clock.odds = (clock.pace.min(spacing) * CERTAIN / spacing).max(1);
    // The low bits of these times are noise.
    if scatter(now ^ clock.pace.rotate_left(20)) % CERTAIN >= clock.odds {
        return false;
    }
    budget.wanted += 1;
    if budget.wanted > MOST_COPIES || !has_room() {
        clock.odds = 0;
        return false;
    }
    true
}

/// Samples the current thread, as of the start of its wait.
#[inline(never)]
fn send_stack(context: *mut c_void) {
    let task = Task::typed();
    let Some(ids) = task.ids().filter(|ids| includes_current(ids.pid)) else { return };
    let Some(clock) = clock_of(Task::current()) else { return };
    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    task.describe(&mut facts.header, kind::LEAVING, ids);
    (facts.header.time, facts.weight) = (clock.since, 1);
    clock.followed = clock.since;
    let chain_nanos = interpreters::prepare_wait(&mut facts);
    // The fallback slot may change while the thread waits.
    label_table::send(&facts.header, false);
    sample::take(context, &mut facts);
    if let Some(budget) = budget() {
        budget.wanted += (now().wrapping_sub(facts.header.time) + chain_nanos) / NANOS_PER_COPY;
    }
}
