//! The program that the per-CPU clocks run.

use core::mem::zeroed;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::{Audience, Header, SampleFacts, flag, kind};

use crate::maps::{AUDIENCE, EXITING, setting};
use crate::scope::includes_current;
use crate::task::{Ids, Task, read_kernel};
use crate::{interpreters, label_table, sample, timer};

#[perf_event]
fn on_clock(context: PerfEventContext) -> u32 {
    timer::note_run();
    let task = Task::typed();
    let Some(ids) = ids_in_scope(task) else { return 0 };
    let period = period_of(context.as_ptr() as u64);
    let user_mode = crate::arch::user_mode_bit(&context);

    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    task.describe(&mut facts.header, kind::SAMPLE, ids);
    if is_wanted(period, &facts.header) {
        facts.period = period;
        facts.weight = period;
        facts.header.flags |= user_mode * flag::IN_USER_MODE;
        label_table::send(&facts.header, true);
        if interpreters::prepare(&mut facts) && sample::take(context.as_ptr(), &mut facts) {
            interpreters::follow(&context, &facts);
        }
    }
    // Zero also tells perf to write no record of its own.
    0
}

/// The period of the clock that runs the program with `context`, without its dithering.
#[inline(never)]
fn period_of(mut context: u64) -> u64 {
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
    {
        return Some(Ids { pid: exiting.pid, tid: exiting.tid });
    }
    task.ids().filter(|ids| includes_current(ids.pid))
}

/// Whether the clock of `period` samples the current task, which is in the scope and has `header`.
#[inline(always)]
pub fn is_wanted(period: u64, header: &Header) -> bool {
    period == setting!(base_period)
        || is_audience(period, 0, header)
        // Unlike the header's user, this one outlasts the task's memory. History applies the stricter rule.
        || is_audience(period, bpf_get_current_uid_gid() as u32, header)
}

#[inline(never)]
fn is_audience(period: u64, user: u32, header: &Header) -> bool {
    let everyone = Audience { period, pid: 0, tid: 0, comm: [0; 16], user: user.into() };
    let listed = |key: &Audience| AUDIENCE.get_ptr(key).is_some();
    listed(&everyone)
        || listed(&Audience { pid: header.pid, ..everyone })
        || listed(&Audience { tid: header.tid, ..everyone })
        || listed(&Audience { comm: header.comm, ..everyone })
}
