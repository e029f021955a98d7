//! What a thread's runtime says about it.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::{Comm, PEEKS};

use crate::model::{Role, Tid, comm_text};
use crate::runtime::{Context, Instance, ThreadClues};
use crate::time::Monotonic;

/// The first wait for the name of a new thread, which gets it a moment after it begins.
const FIRST_RETRY: Duration = Duration::from_millis(1);
/// A thread that is not sampled, and has no name by this age, is asked about again only for a query.
const NAMED_WITHIN: Duration = Duration::from_secs(1);
/// A thread's name is read again this often, since the kernel's 15 bytes need not show a change.
const RENAME_CHECK: Duration = Duration::from_secs(1);

/// What the daemon has just seen of a thread.
#[derive(Clone, Copy, Default)]
pub struct ThreadObservation {
    /// The object that a hook saw it store.
    pub vm_thread: Option<u64>,
    /// The address of its control block.
    pub thread_pointer: Option<u64>,
}

/// The runtime's latest answer.
#[derive(Clone, Default)]
pub struct ThreadIdentity {
    /// Its whole name, where the runtime has one.
    pub full_name: Option<Arc<str>>,
    pub role: Role,
    /// The address of the runtime's own object for it.
    pub vm_thread: Option<u64>,
    /// When the runtime was last asked, and the kernel's name for the thread then.
    asked: Option<(Monotonic, Comm)>,
    /// How often in a row the runtime has not known the name.
    failures: u32,
    /// The addresses of the words that BPF copies with its samples.
    pub peeks: [u64; PEEKS],
    /// What else BPF has been told of it.
    stack_layout: [u64; 3],
}

impl ThreadIdentity {
    /// Whether the runtime has never been asked, or only so soon after the thread `started` that its name may have
    /// come later.
    pub fn is_pending(&self, started: Monotonic) -> bool {
        self.asked.is_none_or(|(when, _)| self.full_name.is_none() && when - started < NAMED_WITHIN)
    }

    /// Asks `runtime` about the living thread `tid`, whose name in the kernel is `comm`, unless it was asked lately
    /// and nothing has changed.
    pub fn refresh(
        &mut self,
        runtime: &mut dyn Instance,
        tid: Tid,
        comm: Comm,
        seen: ThreadObservation,
        cx: &mut Context<'_>,
    ) {
        let now = Monotonic::now();
        let wait = match self.failures {
            0 => RENAME_CHECK,
            failures => (FIRST_RETRY * (1 << failures.min(12))).min(RENAME_CHECK),
        };
        let is_fresh = self.asked.is_some_and(|(when, earlier)| now - when < wait && earlier == comm);
        if is_fresh && (seen.vm_thread.is_none() || self.vm_thread.is_some()) {
            return;
        }
        let is_renamed = self.asked.replace((now, comm)).is_some_and(|(_, earlier)| earlier != comm);
        let clues = ThreadClues {
            tid,
            comm: comm_text(&comm),
            vm_thread: self.vm_thread.or(seen.vm_thread),
            thread_pointer: seen.thread_pointer,
            name: self.full_name.clone(),
        };
        let facts = runtime.describe_thread(cx, &clues);
        let name = facts.as_ref().and_then(|facts| facts.name.as_deref());
        self.failures = if name.is_some() { 0 } else { self.failures.saturating_add(1) };
        if let Some(name) = name.filter(|&name| self.full_name.as_deref() != Some(name)) {
            self.full_name = Some(name.into());
        } else if name.is_none() && is_renamed {
            // The kernel's new name is better than the whole of an old one.
            self.full_name.take_if(|old| !old.starts_with(&*clues.comm));
        }
        let Some(facts) = facts else { return };
        if facts.name.is_some() || self.full_name.is_none() {
            self.role = facts.role;
        }
        self.vm_thread = facts.vm_thread;
        if let Some(hints) =
            facts.hints.filter(|it| (it.peeks.addresses, it.stack_layout) != (self.peeks, self.stack_layout))
        {
            (self.peeks, self.stack_layout) = (hints.peeks.addresses, hints.stack_layout);
            cx.shared.hints.set_thread(tid, hints);
        }
    }
}
