//! Keeps the thread hooks in step with the processes that have a libjvm.so.

use std::sync::Arc;

use hashbrown::HashMap;

use super::state::Process;
use crate::hooks::{Hooks, Report, Request};
use crate::model::Pid;
use crate::time::Monotonic;
use crate::trace::UpdateBuffer;

/// The status of the hooks in a process that needs none.
pub const NO_LIBJVM: &str = "no libjvm.so";

/// What has been asked for one process.
#[derive(Default)]
pub struct ProcessHooks {
    asked: Option<Request>,
    /// The latest status that was more than a passing one.
    settled: Option<Arc<str>>,
}

/// The tracker's end of the hooks.
#[derive(Default)]
pub struct Hooking {
    /// None if they are turned off.
    pub hooks: Option<Hooks>,
    requests: u64,
}

impl Hooking {
    /// Asks for, moves or removes the hooks of `process`, as it now needs. New ones wait until `not_before`.
    pub fn tend(&mut self, process: &mut Process, not_before: Monotonic, updates: &mut UpdateBuffer) {
        let (pid, has_ended) = (process.record.pid, process.record.ended.is_some());
        let Some(library) = process.libjvm.as_ref().filter(|_| !has_ended && process.belonging.is_shown)
        else {
            let ProcessHooks { asked, settled } = std::mem::take(&mut process.hooks);
            if let Some((hooks, _)) = self.hooks.as_ref().zip(asked) {
                hooks.detach(pid);
                if has_ended {
                    set_status(process, settled.as_deref().unwrap_or("the process ended too soon"), updates);
                }
            }
            if !has_ended {
                set_status(process, NO_LIBJVM, updates);
            }
            return;
        };
        let Some(hooks) = &self.hooks else {
            return set_status(process, "turned off by --no-hooks", updates);
        };
        let lives = |tid| process.threads.get(tid).is_some_and(|thread| thread.ended.is_none());
        if process
            .hooks
            .asked
            .as_ref()
            .is_some_and(|it| it.library.is_same_load(library) && lives(&it.thread))
        {
            return;
        }
        // The oldest thread is the likeliest to last.
        let living = process.threads.iter().filter(|(_, thread)| thread.ended.is_none());
        let Some((&thread, _)) = living.min_by_key(|&(&tid, it)| (tid != pid.main_thread(), it.started, tid))
        else {
            return;
        };
        self.requests += 1;
        let request = Request { id: self.requests, pid, thread, library: library.clone(), not_before };
        hooks.attach(request.clone());
        process.hooks.asked = Some(request);
        set_status(process, "attaching", updates);
    }

    /// Passes on to history what the hooks' thread has reported.
    pub fn take_reports(&self, processes: &mut HashMap<Pid, Process>, updates: &mut UpdateBuffer) {
        while let Some(Report { id, pid, status, is_settled }) =
            self.hooks.as_ref().and_then(Hooks::next_report)
        {
            let is_current =
                |process: &&mut Process| process.hooks.asked.as_ref().is_some_and(|it| it.id == id);
            if let Some(process) = processes.get_mut(&pid).filter(is_current) {
                set_status(process, &status, updates);
                if is_settled {
                    process.hooks.settled = Some(status);
                }
            }
        }
    }
}

fn set_status(process: &mut Process, status: &str, updates: &mut UpdateBuffer) {
    if *process.record.hooks != *status {
        process.record.hooks = status.into();
        process.publish(updates);
    }
}
