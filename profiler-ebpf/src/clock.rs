//! The program that the per-CPU clocks and counters run.

use core::mem::zeroed;
use profiler_common::Trigger;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::{Header, Patience, SampleFacts, TargetFilter, flag, kind};

use crate::maps::{EXITING, TARGET_FILTERS, setting};
use crate::scope::includes_current;
use crate::task::{Ids, Task, read_kernel};
use crate::{alarm, counter, interpreters, label_table, sample, timer};

#[perf_event]
fn on_clock(context: PerfEventContext) -> u32 {
    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    if admit(context.as_ptr() as u64, &mut facts) {
        facts.header.flags |= crate::arch::user_mode_bit(&context) * flag::IN_USER_MODE;
        if is_prepared(&mut facts) && sample::take(context.as_ptr(), &mut facts) {
            interpreters::follow(&context, &facts);
        }
    }
    // Zero also tells perf to write no record of its own.
    0
}

/// Does what the process's runtime needs ahead of a sample. False if the sample is skipped.
#[inline(never)]
fn is_prepared(facts: &mut SampleFacts) -> bool {
    // Such a process has no runtime, and each look-up would be several cache misses.
    if facts.header.patience == Patience::LONGEST {
        return true;
    }
    label_table::send(&facts.header, true);
    interpreters::prepare(facts)
}

/// Whether the event with `context` is to be sampled. If so, `facts` gets its header, trigger and weight.
#[inline(never)]
fn admit(context: u64, facts: &mut SampleFacts) -> bool {
    let PerfConfig { trigger, slot } = config_of(context);
    facts.trigger = trigger;
    if trigger.is_clock() {
        timer::note_run();
        facts.weight = trigger.period.into();
    } else {
        facts.weight = counter::thin_before_filters(slot as u32);
    }
    if facts.weight == 0 {
        return false;
    }
    let task = Task::typed();
    let Some(ids) = ids_in_scope(task) else { return false };
    task.describe(&mut facts.header, kind::SAMPLE, ids);
    facts.header.patience = alarm::patience_of(ids.pid, &facts.header);
    is_wanted(trigger, &facts.header) && (trigger.is_clock() || counter::thin_to_rate(slot as u32, facts))
}

/// A perf event's `config1` and `config2`.
#[repr(C)]
struct PerfConfig {
    trigger: Trigger,
    /// Only a counter has one.
    slot: u64,
}

#[inline(always)]
fn config_of(mut context: u64) -> PerfConfig {
    // The verifier allows no arithmetic on a context.
    sample::forget(&mut context);
    let event = read_kernel(context, setting!(offsets.bpf_perf_event_data_kern_event));
    read_kernel(event, setting!(offsets.perf_event_config1))
}

/// The ids of the current task, if it is in the scope.
#[inline(always)]
pub fn ids_in_scope(task: Task<true>) -> Option<Ids> {
    if task.is_exiting()
        // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
        && let Some(exiting) = unsafe { EXITING.get(task.0) }
        // An entry whose removal was missed is that of an earlier task at this address.
        && exiting.process_start == task.process_start()
    {
        return Some(Ids { pid: exiting.pid, tid: exiting.tid });
    }
    task.ids().filter(|ids| includes_current(ids.pid))
}

/// Whether `trigger` samples the current task, which is in the scope and has `header`.
#[inline(always)]
pub fn is_wanted(trigger: Trigger, header: &Header) -> bool {
    trigger == Trigger::clock(setting!(base_period))
        || matches_filter(trigger, 0, header)
        // Unlike the header's user, this one outlasts the task's memory. History applies the stricter rule.
        || matches_filter(trigger, bpf_get_current_uid_gid() as u32, header)
}

#[inline(never)]
fn matches_filter(trigger: Trigger, user: u32, header: &Header) -> bool {
    let everyone = TargetFilter { trigger, pid: 0, tid: 0, comm: [0; 16], user: user.into() };
    let listed = |key: &TargetFilter| TARGET_FILTERS.get_ptr(key).is_some();
    listed(&everyone)
        || listed(&TargetFilter { pid: header.pid, ..everyone })
        || listed(&TargetFilter { tid: header.tid, ..everyone })
        || listed(&TargetFilter { comm: header.comm, ..everyone })
}
