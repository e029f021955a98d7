//! Keeps the thread hooks in step with the processes that have a libjvm.so.

use std::sync::Arc;

use hashbrown::HashMap;

use super::state::Process;
use crate::hooks::{HookReport, HookRequest, Hooks};
use crate::model::Pid;
use crate::time::Monotonic;
use crate::trace::UpdateBuffer;

/// The state of one process's hooks.
#[derive(Default)]
pub struct ProcessHooks {
    asked: Option<HookRequest>,
    /// The latest status that was not transient.
    settled: Option<Arc<str>>,
}

/// The tracker's end of the hooks.
pub struct HookManager {
    /// None if they are turned off.
    hooks: Option<Hooks>,
    requests: u64,
}

impl HookManager {
    pub fn new(hooks: Option<Hooks>) -> Self {
        Self { hooks, requests: 0 }
    }

    /// Attaches, moves or removes the hooks of `process`, as it now needs. New ones wait until `not_before`.
    pub fn tend(&mut self, process: &mut Process, not_before: Monotonic, updates: &mut UpdateBuffer) {
        let (pid, has_ended) = (process.pid(), process.has_ended());
        let Some(library) = process
            .program
            .mappings
            .hooked_library
            .as_ref()
            .filter(|_| !has_ended && process.summary.is_shown)
        else {
            let ProcessHooks { asked, settled } = std::mem::take(&mut process.hooks);
            if let Some((hooks, _)) = self.hooks.as_ref().zip(asked) {
                hooks.detach(pid);
                if has_ended {
                    process
                        .summary
                        .set_hooks(Some(settled.as_deref().unwrap_or("the process ended too soon")), updates);
                }
            }
            if !has_ended {
                process.summary.set_hooks(None, updates);
            }
            return;
        };
        let Some(hooks) = &self.hooks else {
            return process.summary.set_hooks(Some("turned off by --no-hooks"), updates);
        };
        if process
            .hooks
            .asked
            .as_ref()
            .is_some_and(|it| it.library.is_same_load(library) && process.threads.is_living(it.thread))
        {
            return;
        }
        // The oldest thread is the likeliest to last.
        let living = process.threads.living();
        let Some((thread, _)) = living.min_by_key(|&(tid, it)| (tid != pid.main_thread(), it.started, tid))
        else {
            return;
        };
        self.requests += 1;
        let request = HookRequest { id: self.requests, pid, thread, library: library.clone(), not_before };
        hooks.attach(request.clone());
        process.hooks.asked = Some(request);
        process.summary.set_hooks(Some("attaching"), updates);
    }

    /// Passes on to history what the hooks' thread has reported.
    pub fn take_reports(&self, processes: &mut HashMap<Pid, Box<Process>>, updates: &mut UpdateBuffer) {
        while let Some(HookReport { id, pid, status, is_settled }) =
            self.hooks.as_ref().and_then(Hooks::next_report)
        {
            let is_current =
                |process: &&mut Process| process.hooks.asked.as_ref().is_some_and(|it| it.id == id);
            if let Some(process) = processes.get_mut(&pid).map(Box::as_mut).filter(is_current) {
                process.summary.set_hooks(Some(&status), updates);
                if is_settled {
                    process.hooks.settled = Some(status);
                }
            }
        }
    }
}
