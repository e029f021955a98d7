//! Keeps the scheduler's own count of CPU time, as a check on sampling.
//!
//! Samples and exits bring each thread's count with them. Time that they do not explain, such as that of
//! a thread that always runs between two samples, shows on the process's clock, and is then read from `/proc`.

use std::time::Duration;

use super::state::Process;
use crate::model::{Pid, Tid};
use crate::target::proc;
use crate::time::{Monotonic, nanos};
use crate::trace::UpdateBuffer;

/// If events are older than this, the counts in `/proc` have run far ahead of them.
const LONGEST_LAG: Duration = Duration::from_secs(1);

impl Process {
    /// Charges thread `tid` with what is new in its count, which was `total` nanoseconds at `time`.
    pub fn charge(&mut self, tid: Tid, total: u64, time: Monotonic, updates: &mut UpdateBuffer) {
        let thread = self.threads.entry(tid).or_default();
        // A thread inside `execve` has the ended main thread's id a moment before that is reported.
        if tid == self.record.pid.main_thread() && thread.ended.is_some() && self.record.ended.is_none() {
            return;
        }
        let counted = thread.counted.get_or_insert(total);
        // Its first samples may have waited in the ring since before `/proc` was read.
        if !thread.is_charged && total < *counted {
            self.cpu_explained = self.cpu_explained.saturating_sub(*counted - total);
            *counted = total;
        }
        let new = total.saturating_sub(*counted);
        if new > 0 {
            let since = thread.charged_at.max(thread.started).max(self.cpu_reconciled);
            (*counted, thread.is_charged, thread.charged_at) = (total, true, time);
            self.cpu_explained += new;
            if self.belonging.is_shown {
                updates.push_kernel_cpu(since..time, &self.owner(tid), new);
            }
        }
    }

    /// Reads the threads' counts if more than `tolerance` is unexplained, and notices an exit that went
    /// unreported.
    pub fn reconcile(&mut self, tolerance: Duration, time: Monotonic, updates: &mut UpdateBuffer) {
        let pid = self.record.pid;
        if self.record.ended.is_some() || pid == Pid::INTERRUPTS {
            return;
        }
        let Some(clock) = proc::process_cpu_time(pid) else {
            // The report of its exit may just be on its way.
            if std::mem::replace(&mut self.was_missing, true) {
                self.end(time, updates);
            }
            return;
        };
        // The samples that are still in the ring date the time better. Only a query about the process cannot wait.
        let earliest = Monotonic::now() - LONGEST_LAG;
        if time < earliest && !tolerance.is_zero() {
            return;
        }
        let time = time.max(earliest);
        if clock.saturating_sub(self.cpu_explained) > nanos(tolerance) {
            for tid in self.living_threads() {
                if let Some(total) = proc::thread_cpu_time(pid, tid) {
                    self.charge(tid, total, time, updates);
                }
            }
            self.cpu_explained = clock;
        }
        self.cpu_reconciled = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{ProcessKey, Update};

    #[test]
    fn time_counts_from_the_first_sample_though_proc_was_read_later_and_never_twice() {
        let pid = Pid(std::process::id());
        let (mut process, tid) = (
            Process::adopt(
                ProcessKey(1),
                pid,
                crate::target::ProgramMemory::new(&crate::target::MemoryPool::live()),
            )
            .unwrap(),
            pid.main_thread(),
        );
        let mut updates = UpdateBuffer::new(Default::default());
        process.belonging.is_shown = true;
        process.threads.get_mut(&tid).unwrap().counted = Some(1000);
        for total in [100, 300, 200, 1100] {
            process.charge(tid, total, Monotonic::now(), &mut updates);
        }
        let charge = |update| if let Update::KernelCpu(_, _, nanos) = update { Some(nanos) } else { None };
        assert_eq!(updates.take().into_iter().filter_map(charge).collect::<Vec<_>>(), [200, 800]);
    }
}
