//! The verifier gives up with `EAGAIN` when a signal is pending, be it a child's exit, Ctrl-Z or a cgroup's freezer.

use std::error::Error;
use std::{io, iter};

/// Calls `load` until no signal interrupts it.
pub fn uninterrupted<T, E: Error + 'static>(mut load: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    loop {
        match load() {
            Err(error) if os_error(&error).is_some_and(|it| it.raw_os_error() == Some(libc::EAGAIN)) => {}
            outcome => return outcome,
        }
    }
}

/// The system call's error among the causes of `error`.
pub fn os_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    iter::successors(Some(error), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
}
