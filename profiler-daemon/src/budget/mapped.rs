//! Keeps few pages of mapped files resident.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Mmap, UncheckedAdvice};

use super::usage::Meter;
use crate::sync::lock;

thread_local! {
    /// The kernel counts faults for each thread, whatever budget it works for. This is only a shortcut.
    static FAULTS_SEEN: Cell<i64> = const { Cell::new(0) };
}

/// The files that are mapped under one budget.
pub(super) struct MappedFiles {
    all: Mutex<Vec<Weak<Mmap>>>,
    /// The resident pages of other files, such as the program's own.
    floor: AtomicUsize,
}

impl Default for MappedFiles {
    fn default() -> Self {
        Self { all: Mutex::default(), floor: usize::MAX.into() }
    }
}

impl MappedFiles {
    pub fn add(&self, file: &Arc<Mmap>) {
        let mut all = lock(&self.all);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(file));
    }

    /// Releases their pages if more than `bytes` are resident.
    pub fn limit(&self, meter: &Meter, bytes: usize) {
        // Only a fault makes a page resident, and to count those is several times as quick.
        let faults = page_faults();
        if FAULTS_SEEN.replace(faults) == faults {
            return;
        }
        let resident = meter.mapped_bytes();
        if resident.saturating_sub(self.floor.fetch_min(resident, Relaxed)) > bytes {
            self.release(meter);
        }
    }

    pub fn release(&self, meter: &Meter) {
        let all: Vec<_> = lock(&self.all).iter().filter_map(Weak::upgrade).collect();
        for memory in all {
            // SAFETY: nothing has been written to the mapping, so it reads the same afterwards.
            let _ = unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
        self.floor.store(meter.mapped_bytes(), Relaxed);
    }
}

/// Those of the calling thread.
fn page_faults() -> i64 {
    // SAFETY: a zeroed `rusage` is valid, and is valid for writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    usage.ru_minflt + usage.ru_majflt
}
