//! Watches the clocks' timers, for the periods in which the kernel does not run their program.
//!
//! It does not while the CPU is in a map operation of `bpf()` or in another tracing program, and it keeps no
//! count of that. Nor does it while a clock is throttled, or for the idle task. A raw tracepoint runs regardless.

use core::mem::{replace, zeroed};
use profiler_common::Trigger;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::{Header, Patience, Skipped, kind};

use crate::alarm::try_send;
use crate::clock::{ids_in_scope, is_wanted};
use crate::maps::setting;
use crate::task::{Task, now, read_kernel};
use crate::{failures, interrupts, losses};

/// The kernel's `MAX_INTERRUPTS`, which marks an event as throttled.
const THROTTLED: u64 = u64::MAX;
/// The scheduler's next tick ends the throttling. If it takes longer than this, the CPU has been idle.
const LONGEST_TICK: u64 = 10_000_000;

#[repr(C)]
struct CpuState {
    /// Not zero from a run of the clocks' program until its timer has returned.
    has_run: u32,
    /// A bit for each of [`failures`] that has happened here since it was last looked at.
    failures: u32,
    /// At least as many as this CPU has clocks in [`THROTTLED_AT`].
    throttled: u32,
}

#[map]
static CPU_STATE: PerCpuArray<CpuState> = PerCpuArray::with_max_entries(1, 0);

/// When each clock was throttled in a task that it samples, by the address of its event.
#[map]
static THROTTLED_AT: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1024, 0);

#[inline(always)]
fn cpu_state() -> Option<&'static mut CpuState> {
    // SAFETY: the pointer is into this CPU's own value.
    CPU_STATE.get_ptr_mut(0).map(|state| unsafe { &mut *state })
}

/// Says that the timer which is expiring has run the clocks' program.
#[inline(always)]
pub fn note_run() {
    if let Some(state) = cpu_state() {
        state.has_run = 1;
    }
}

/// The failures that are yet to be logged from this CPU.
#[inline(always)]
pub fn noted_failures() -> Option<&'static mut u32> {
    cpu_state().map(|state| &mut state.failures)
}

/// Runs after every high-resolution timer of the host, so it leaves those of others at once.
#[raw_tracepoint(tracepoint = "hrtimer_expire_exit")]
fn on_timer(context: RawTracePointContext) -> u32 {
    let event = context.arg::<u64>(0).wrapping_sub(setting!(offsets.perf_event_hrtimer).into());
    // A clock's trigger has the value of its period. Counters have no timers.
    let [period, tag]: [u64; 2] = read_kernel(event, setting!(offsets.perf_event_config1));
    if tag != setting!(clock_tag) {
        return 0;
    }
    let Some(state) = cpu_state() else { return 0 };
    account(&context, event, period, state);
    if state.failures != 0 {
        // SAFETY: the program there is a raw tracepoint's too.
        unsafe { failures::FAILURE_LOGGER.tail_call(&context, 0) };
    }
    0
}

/// Samples or reports the period of `event` that has just ended, unless the clocks' program has done so.
#[inline(always)]
fn account(context: &RawTracePointContext, event: u64, period: u64, state: &mut CpuState) {
    let has_run = replace(&mut state.has_run, 0) != 0;
    if state.throttled != 0 {
        end_throttling(event, period, state);
    }
    if Task::typed().is_idle() {
        return interrupts::sample(context.as_ptr(), period);
    }
    let is_throttled = read_kernel::<u64>(event, setting!(offsets.perf_event_interrupts)) == THROTTLED;
    if (has_run && !is_throttled) || !is_missed(period) {
        return;
    }
    if !has_run {
        report(now(), period, 1);
    }
    if is_throttled {
        let _ = THROTTLED_AT.insert(event, now(), 0);
        state.throttled = state.throttled.saturating_add(1);
        failures::clock_is_throttled();
    }
}

/// Whether a period that the clock skips now is missing from any profile.
#[inline(never)]
fn is_missed(period: u64) -> bool {
    let task = Task::typed();
    // The daemon's own calls of `bpf()` would otherwise put a loss into every long profile of a host.
    let Some(ids) = ids_in_scope(task).filter(|ids| ids.pid != setting!(own_pid)) else { return false };
    // SAFETY: the record is made of integers.
    let mut header: Header = unsafe { zeroed() };
    task.describe(&mut header, kind::SKIPPED, ids);
    is_wanted(Trigger::clock(period), &header)
}

#[inline(never)]
fn end_throttling(event: u64, period: u64, state: &mut CpuState) {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(&since) = (unsafe { THROTTLED_AT.get(event) }) else { return };
    let _ = THROTTLED_AT.remove(event);
    state.throttled -= 1;
    // The timer starts over with a whole period.
    let stopped = now().saturating_sub(since + period).min(LONGEST_TICK);
    let samples = (stopped + period / 2) / (period | 1);
    if samples != 0 {
        report(since, period, samples);
    }
}

#[inline(never)]
fn report(time: u64, period: u64, samples: u64) {
    let record = Skipped { kind: kind::SKIPPED, samples: samples as u32, time, period };
    if !try_send(&record, Patience::LONGEST) {
        losses::count_samples(time, Trigger::clock(period), samples);
    }
}
