//! Puts uprobes on libjvm's calls of `pthread_create` and `pthread_setspecific`. `docs/architecture.md` says how.
//!
//! Placing and removing a uprobe both block, so the work is done on threads of its own.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod hooked_process;
mod library;
mod rate;
mod site;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use profiler_common::hook;

pub use self::library::{HookedLibrary, hooked_imports, is_hooked_library};
pub use self::site::AttachError;
use crate::budget::Budget;
use crate::capture::Probes;
use crate::model::{Pid, Tid};
use crate::target::Mapping;
use crate::time::Monotonic;

/// A hooked function.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(usize)]
pub enum Hook {
    /// `pthread_create`, for the creator's stack.
    Create = hook::CREATE,
    /// `pthread_setspecific`, for the VM's own thread object.
    SetSpecific = hook::SET_SPECIFIC,
}

impl Hook {
    /// Every hook, each at its own index.
    pub const ALL: [Self; hook::COUNT] = [Self::Create, Self::SetSpecific];

    /// The function's name.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Create => "pthread_create",
            Self::SetSpecific => "pthread_setspecific",
        }
    }
}

/// Asks for the hooks in one process, in place of any that it has.
#[derive(Clone, Debug)]
pub struct HookRequest {
    /// Tells this request's reports from those of earlier ones.
    pub id: u64,
    /// The process.
    pub pid: Pid,
    /// The thread to attach through. The hooks cover all threads, for as long as this one lives.
    pub thread: Tid,
    /// An executable mapping of libjvm.so.
    pub library: Mapping,
    /// Nothing is done before this time.
    pub not_before: Monotonic,
}

/// The status of a request.
#[derive(Debug)]
pub struct HookReport {
    /// The request's id.
    pub id: u64,
    /// Its process.
    pub pid: Pid,
    /// `attached`, or why not.
    pub status: Arc<str>,
    /// False while a hook is still being tried.
    pub is_settled: bool,
}

enum HookCommand {
    Attach(HookRequest),
    Detach(Pid),
}

/// A handle to the hooks' thread. Dropping it removes all hooks and ends the thread.
pub struct Hooks {
    commands: Sender<HookCommand>,
    reports: Receiver<HookReport>,
}

impl Hooks {
    /// Starts the thread.
    pub fn start(probes: Probes, budget: Budget) -> io::Result<Self> {
        let ((commands, command_receiver), (report_sender, reports)) = (mpsc::channel(), mpsc::channel());
        worker::spawn(probes, command_receiver, report_sender, budget)?;
        Ok(Self { commands, reports })
    }

    /// Asks for the hooks to be attached. Reports follow.
    pub fn attach(&self, request: HookRequest) {
        self.send(HookCommand::Attach(request));
    }

    /// Asks for the hooks of process `pid` to be removed.
    pub fn detach(&self, pid: Pid) {
        self.send(HookCommand::Detach(pid));
    }

    /// The oldest report that has not been taken.
    pub fn next_report(&self) -> Option<HookReport> {
        self.reports.try_recv().ok()
    }

    fn send(&self, command: HookCommand) {
        if self.commands.send(command).is_err() {
            tracing::error!("the thread hooks have stopped because of a fault; sampling goes on");
        }
    }
}
