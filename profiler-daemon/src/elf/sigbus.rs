//! Keeps the daemon alive when a mapped file is truncated under it.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{c_int, c_void, siginfo_t};

use crate::address::page_size;

/// The latest pages that were replaced, and how many there have been. A process has one handler for a signal,
/// and it takes no arguments, so this is static.
static PAGES: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; 4096];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// How many pages have been replaced.
pub fn count() -> usize {
    COUNT.load(SeqCst)
}

/// Whether a page of `memory` may have been replaced. `seen` is a [`count`] up to which none was.
///
/// A failed read raises SIGBUS too, and leaves no trace in the file's status.
pub fn has_faulted(memory: &[u8], seen: &AtomicUsize) -> bool {
    let unseen = seen.load(SeqCst)..count();
    let is_inside = |index: usize| {
        memory.as_ptr_range().contains(&(PAGES[index % PAGES.len()].load(SeqCst) as *const u8))
    };
    let has_faulted = unseen.len() > PAGES.len() || unseen.clone().any(is_inside);
    if !has_faulted {
        seen.store(unseen.end, SeqCst);
    }
    has_faulted
}

/// From now on, a mapped page that is no longer in its file reads as zeros. Whoever read it finds out
/// through [`Image::is_unchanged`](super::Image::is_unchanged).
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: a zeroed `sigaction` is valid, and the handler makes only system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = replace_page as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    });
}

extern "C" fn replace_page(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    const FLAGS: c_int = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel passes a valid `siginfo_t`. BUS_ADRERR is raised only for a page of a file
    // mapping that has nothing behind it, so no data is replaced.
    unsafe {
        let page = ((*info).si_addr() as u64 & !(page_size() as u64 - 1)) as *mut c_void;
        PAGES[COUNT.fetch_add(1, SeqCst) % PAGES.len()].store(page as usize, SeqCst);
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, page_size(), libc::PROT_READ, FLAGS, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}
