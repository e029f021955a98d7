//! Keeps the scheduler's own count of CPU time, as a check on sampling.
//!
//! Samples and exits bring each thread's count with them. Time that they do not explain, such as that of
//! a thread that always runs between two samples, shows on the process's clock, and is then read from `/proc`.

use std::time::Duration;

use super::summary::Summary;
use super::threads::Threads;
use crate::model::{Pid, Tid};
use crate::target::proc;
use crate::time::{Monotonic, nanos};
use crate::trace::UpdateBuffer;

/// If events are older than this, the counts in `/proc` have run far ahead of them.
const LONGEST_LAG: Duration = Duration::from_secs(1);

/// How much of one process's CPU time its threads' counts explain.
#[derive(Default)]
pub struct CpuAccount {
    /// The nanoseconds that its threads' counts add up to.
    explained: u64,
    /// When little or none of the process's CPU time was last unexplained.
    reconciled: Monotonic,
    /// Whether the process's CPU time could not be read the last time.
    pub was_missing: bool,
}

impl CpuAccount {
    /// The account of a process that had used `nanos` before it was followed.
    pub fn explaining(nanos: u64) -> Self {
        Self { explained: nanos, ..Self::default() }
    }

    /// Charges thread `tid` with what is new in its count, which was `total` nanoseconds at `time`.
    pub fn charge(
        &mut self,
        threads: &mut Threads,
        process: &Summary,
        tid: Tid,
        total: u64,
        time: Monotonic,
        updates: &mut UpdateBuffer,
    ) {
        let thread = threads.entry(tid);
        // A thread inside `execve` has the ended main thread's id a moment before that is reported.
        if tid == process.record.pid.main_thread() && thread.ended.is_some() && process.record.ended.is_none()
        {
            return;
        }
        let counted = thread.counted.get_or_insert(total);
        // Its first samples may have waited in the ring since before `/proc` was read.
        if !thread.is_charged && total < *counted {
            self.explained = self.explained.saturating_sub(*counted - total);
            *counted = total;
        }
        let new = total.saturating_sub(*counted);
        if new > 0 {
            let since = thread.charged_at.max(thread.started).max(self.reconciled);
            (*counted, thread.is_charged, thread.charged_at) = (total, true, time);
            self.explained += new;
            if process.is_shown {
                updates.push_kernel_cpu(since..time, &thread.owner(tid, process), new);
            }
        }
    }

    /// Reads the threads' counts if more than `tolerance` is unexplained. False if the process is gone.
    pub fn reconcile(
        &mut self,
        threads: &mut Threads,
        process: &Summary,
        tolerance: Duration,
        time: Monotonic,
        updates: &mut UpdateBuffer,
    ) -> bool {
        let pid = process.record.pid;
        if pid == Pid::INTERRUPTS {
            return true;
        }
        let Some(clock) = proc::process_cpu_time(pid) else {
            // The report of its exit may just be on its way.
            return !std::mem::replace(&mut self.was_missing, true);
        };
        // The samples that are still in the ring date the time better. Only a query about the process cannot wait.
        let earliest = Monotonic::now() - LONGEST_LAG;
        if time < earliest && !tolerance.is_zero() {
            return true;
        }
        let time = time.max(earliest);
        if clock.saturating_sub(self.explained) > nanos(tolerance) {
            for tid in threads.living_ids() {
                if let Some(total) = proc::thread_cpu_time(pid, tid) {
                    self.charge(threads, process, tid, total, time, updates);
                }
            }
            self.explained = clock;
        }
        self.reconciled = time;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::state::Process;
    use crate::trace::Update;

    #[test]
    fn time_counts_from_the_first_sample_though_proc_was_read_later_and_never_twice() {
        let (mut process, tid) = (Process::stub(Pid(1)), Tid(1));
        let mut updates = UpdateBuffer::new(Default::default());
        process.threads.entry(tid).counted = Some(1000);
        for total in [100, 300, 200, 1100] {
            process.charge(tid, total, Monotonic::now(), &mut updates);
        }
        let charge = |update| if let Update::KernelCpu(_, _, nanos) = update { Some(nanos) } else { None };
        assert_eq!(updates.take().into_iter().filter_map(charge).collect::<Vec<_>>(), [200, 800]);
    }
}
