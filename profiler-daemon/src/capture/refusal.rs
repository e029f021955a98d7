//! Puts the kernel's refusals into one sentence, with the remedy. `host::check` has passed by then, so none is for
//! want of a required capability.

use std::error::Error;
use std::io;

use anyhow::anyhow;
use aya::programs::ProgramError;

use crate::host::privileges;
use crate::host::verifier::os_error;

/// For a refusal to do `what`. A verifier's log goes to the debug log.
pub(super) fn refusal<E: Error + 'static>(what: &'static str) -> impl FnOnce(E) -> anyhow::Error {
    move |error| {
        tracing::debug!("cannot {what}: {error}");
        let Some(cause) = os_error(&error) else {
            return anyhow!("cannot {what}: {error}");
        };
        // The verifier rejects a program with the same numbers as a policy does, but it gives reasons.
        let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        let is_rejected = causes.any(|it| match it.downcast_ref() {
            Some(ProgramError::LoadError { verifier_log, .. }) => !verifier_log.to_string().is_empty(),
            _ => false,
        });
        let remedy = match cause.raw_os_error() {
            // It is one of ours, and has its remedy.
            None if cause.get_ref().is_some() => return anyhow!("cannot {what}: {cause}"),
            Some(libc::ENOMEM) => "free some memory, or raise this process's memory limit",
            Some(libc::EMFILE) => "raise the limit on open files (`ulimit -n`)",
            _ if is_rejected => {
                "this kernel's verifier rejects them, so use a later kernel; PROFILER_LOG=debug shows its reasons"
            }
            Some(libc::EPERM | libc::EACCES) => privileges::CONFINED,
            _ => {
                "check this host with `profiler-daemon doctor`; PROFILER_LOG=debug shows the kernel's reasons"
            }
        };
        anyhow!("cannot {what} ({cause}): {remedy}")
    }
}

/// The same for perf events, which have a setting of their own.
pub(super) fn perf_refusal(what: &'static str) -> impl FnOnce(io::Error) -> anyhow::Error {
    move |error| match privileges::perf_remedy(&error) {
        Some(remedy) => anyhow!("cannot {what} ({error}): {remedy}"),
        None if error.raw_os_error() == Some(libc::ENOSYS) => {
            anyhow!("cannot {what} ({error}): {}", privileges::CONFINED)
        }
        None => refusal(what)(error),
    }
}
