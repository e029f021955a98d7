//! The program that the per-CPU clocks run.

use core::mem::zeroed;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::{Audience, Header, SampleFacts, flag, kind};

use crate::maps::{AUDIENCE, EXITING, setting};
use crate::scope::includes_current;
use crate::task::{Ids, Task};
use crate::{board, python, sample};

#[perf_event]
fn on_clock(context: PerfEventContext) -> u32 {
    let task = Task::typed();
    let Some(ids) = ids_in_scope(task) else { return 0 };
    // SAFETY: the verifier turns these into reads of the event's own data.
    let (period, code_segment) = unsafe { ((*context.ctx).sample_period, (*context.ctx).regs.cs) };

    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    task.describe(&mut facts.header, kind::SAMPLE, ids);
    if period == setting!(base_period) || is_audience(period, &facts.header) {
        facts.period = period;
        facts.weight = period;
        // The privilege level is 0 or 3.
        facts.header.flags |= (code_segment as u32 & 1) * flag::IN_USER_MODE;
        board::send(&facts.header, true);
        if python::prepare(&mut facts) && sample::take(context.as_ptr(), &mut facts) {
            python::follow(&context, &facts);
        }
    }
    // Zero also tells perf to write no record of its own.
    0
}

fn ids_in_scope(task: Task<true>) -> Option<Ids> {
    if task.is_exiting()
        // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
        && let Some(exiting) = unsafe { EXITING.get(task.0) }
    {
        return Some(Ids { pid: exiting.pid, tid: exiting.tid });
    }
    task.ids().filter(|ids| includes_current(ids.pid))
}

/// Whether a live request wants this task sampled by the clock of this period.
#[inline(never)]
fn is_audience(period: u64, header: &Header) -> bool {
    let everyone = Audience { period, pid: 0, tid: 0, comm: [0; 16] };
    let listed = |key: &Audience| AUDIENCE.get_ptr(key).is_some();
    listed(&everyone)
        || listed(&Audience { pid: header.pid, ..everyone })
        || listed(&Audience { tid: header.tid, ..everyone })
        || listed(&Audience { comm: header.comm, ..everyone })
}
