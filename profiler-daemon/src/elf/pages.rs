//! Maps files, and keeps few of their pages resident.

use std::cell::Cell;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Mmap, UncheckedAdvice};

use super::sigbus;
use crate::memory;
use crate::sync::lock;

static ALL: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());
/// The resident pages of files that are not mapped here, such as the program's own.
static FLOOR: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    static FAULTS_SEEN: Cell<i64> = const { Cell::new(0) };
}

/// The page faults of the calling thread so far.
fn page_faults() -> i64 {
    // SAFETY: a zeroed `rusage` is valid, and is valid for writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    usage.ru_minflt + usage.ru_majflt
}

/// All of `file`, read-only.
pub fn map(file: &File) -> Option<Arc<Mmap>> {
    sigbus::install();
    // SAFETY: the file may change under the mapping. It is only ever parsed as untrusted bytes,
    // truncation is handled by `sigbus`, and results count only if the file is unchanged afterwards.
    let memory = Arc::new(unsafe { Mmap::map(file) }.ok()?);
    let mut all = lock(&ALL);
    all.retain(|other| other.strong_count() > 0);
    all.push(Arc::downgrade(&memory));
    Some(memory)
}

/// Releases the resident pages of mapped files, if there are many. Code that reads much calls this as it
/// goes.
pub fn limit_pages() {
    // Only a fault makes a page resident, and counting faults is several times as quick as counting pages.
    let faults = page_faults();
    if FAULTS_SEEN.replace(faults) == faults {
        return;
    }
    let resident = memory::mapped_bytes();
    if resident.saturating_sub(FLOOR.fetch_min(resident, Relaxed)) > memory::plan().buffer {
        release_pages();
    }
}

/// Releases all resident pages of mapped files. They stay in the page cache.
pub fn release_pages() {
    let all: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
    for memory in all {
        // SAFETY: nothing has been written to the mapping, so it reads the same afterwards.
        let _ = unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
    FLOOR.store(memory::mapped_bytes(), Relaxed);
}
