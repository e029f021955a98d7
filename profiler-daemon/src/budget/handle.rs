//! The handle to one budget, and its measurements.

use std::fmt;
use std::sync::Arc;

use memmap2::Mmap;

use super::ledger::Ledger;
use super::mapped::MappedFiles;
use super::reply::Grants;
use super::turns::Turns;
use super::usage::Meter;
use super::{ChildUsage, Part, Plan, Replies, Usage};

/// A limit on memory, and the accounts of those who share it. Clones refer to the same budget.
///
/// Each budget has its own limit and accounts, but measures the whole process: the kernel counts nothing smaller.
#[derive(Clone)]
pub struct Budget(pub(super) Arc<Accounts>);

pub(super) struct Accounts {
    limit: usize,
    /// The size of the kernel's BTF.
    btf_bytes: usize,
    meter: Meter,
    mapped: MappedFiles,
    pub ledger: Ledger,
    pub grants: Grants,
    pub turns: Turns,
}

impl Budget {
    /// A budget of `limit` bytes, of which the ring will take `ring`.
    pub fn new(limit: usize, ring: usize) -> Self {
        let btf_bytes = std::fs::metadata("/sys/kernel/btf/vmlinux").map_or(0, |file| file.len() as usize);
        let (mapped, ledger, grants, turns) = Default::default();
        Self(Arc::new(Accounts { limit, btf_bytes, meter: Meter::new(ring), mapped, ledger, grants, turns }))
    }

    /// A budget without a limit, for commands that end by themselves.
    pub fn unbounded() -> Self {
        Self::new(usize::MAX, 0)
    }

    /// How it is divided at present.
    pub fn plan(&self) -> Plan {
        Plan::new(self.0.limit, self.0.meter.kernel_bytes(), self.0.btf_bytes)
    }

    /// Measures now. It takes one system call for each process.
    pub fn usage(&self) -> Usage {
        self.0.meter.measure(self.held(Part::Copies))
    }

    /// Finds out what the kernel holds for this process. It takes milliseconds, and seldom changes.
    pub fn measure_kernel(&self) {
        self.0.meter.measure_kernel();
    }

    /// Says how large the tables of processes and threads are, for [`Usage::pending_growth`].
    pub fn set_living_threads(&self, count: usize) {
        self.0.meter.set_living_threads(count);
    }

    /// Counts process `pid`, which runs this program, until the result is dropped.
    pub fn count_child(&self, pid: u32) -> std::io::Result<ChildUsage> {
        self.0.meter.count_child(pid)
    }

    /// Unmaps the program's code and constants, but keeps room for them to come back.
    pub fn release_program_pages(&self) {
        self.0.meter.note_program_bytes(self.usage().files);
        super::release_program_pages();
    }

    /// Keeps the resident pages of `file` within the budget. It must be a read-only mapping of a file.
    pub fn add_mapped_file(&self, file: &Arc<Mmap>) {
        self.0.mapped.add(file);
    }

    /// Releases the resident pages of mapped files, if there are many. Whoever reads much calls it on the way.
    pub fn limit_pages(&self) {
        self.0.mapped.limit(&self.0.meter, self.plan().buffer);
    }

    /// Releases all resident pages of mapped files. They stay in the kernel's cache for as long as it likes.
    pub fn release_pages(&self) {
        self.0.mapped.release(&self.0.meter);
    }

    /// The room for answers to queries.
    pub fn replies(&self) -> Replies<'_> {
        Replies(self)
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("limit", &self.0.limit).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::{EvictionLevel, Shed};

    /// Far above what the test process takes.
    const TIB: usize = 1 << 40;

    #[test]
    fn two_budgets_in_one_process_keep_their_own_accounts() {
        let (small, large) = (Budget::new(TIB, 0), Budget::new(4 * TIB, 0));
        assert!(small.reserve(2 * TIB).is_none() && large.reserve(2 * TIB).is_some());

        let (reservation, hold) = (small.reserve(TIB / 3 * 2).unwrap(), small.clone().hold(Part::Queue, 100));
        small.shed(Shed::Sample);
        small.set_exhausted(true);
        small.request_eviction(EvictionLevel::Rules);
        let accounts = |it: &Budget| {
            (
                it.reserved(),
                it.held(Part::Queue),
                it.times_shed(Shed::Sample),
                it.is_exhausted(),
                it.take_eviction_request(),
            )
        };
        assert_eq!(accounts(&large), (0, 0, 0, false, None));
        assert_eq!(accounts(&small), (TIB / 3 * 2, 100, 1, true, Some(EvictionLevel::Rules)));
        assert!(small.reserve(TIB / 2).is_none());

        drop((reservation, hold));
        assert_eq!((small.reserved(), small.held(Part::Queue)), (0, 0));
    }

    #[test]
    fn grant_belongs_to_one_thread_and_budget_and_ends_with_its_scope() {
        let (budget, other) = (Budget::new(TIB, 0), Budget::new(TIB, 0));
        budget.replies().scope(|| {
            assert!(budget.replies().grant(TIB / 2));
            other.replies().scope(|| other.replies().available());
            std::thread::scope(|threads| {
                threads.spawn(|| budget.replies().scope(|| assert!(!budget.replies().grant(TIB / 3 * 2))));
            });
            assert_eq!((budget.held(Part::Replies), other.held(Part::Replies)), (TIB / 2, 0));
            assert!(budget.replies().grant(TIB / 3 * 2), "it replaces the thread's earlier grant");
        });
        assert_eq!((budget.held(Part::Replies), budget.reserved()), (0, 0));
    }
}
