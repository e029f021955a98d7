//! The thread that places uprobes, and the one that removes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::{io, thread};

use super::hooked_process::HookedProcess;
use super::{HookCommand, HookReport};
use crate::budget::Budget;
use crate::capture::{Probe, Probes};
use crate::model::Pid;
use crate::time::Monotonic;

/// The kernel takes about 60 ms to remove a probe, which holds a target's file until then.
const MAX_BACKLOG: usize = 32;

/// The queue of probes to remove.
pub struct Removal {
    queue: Sender<Probe>,
    backlog: Arc<AtomicUsize>,
}

impl Removal {
    /// Queues `probe` for removal, or removes it at once if that thread is gone.
    pub fn send(&self, probe: Probe) {
        self.backlog.fetch_add(1, Ordering::Relaxed);
        let _ = self.queue.send(probe);
    }

    /// Whether new probes have to wait, because JVMs end faster than theirs can be removed.
    pub fn is_behind(&self) -> bool {
        self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG
    }
}

/// Starts both threads. They end when `commands` is closed.
pub fn spawn(
    probes: Probes,
    commands: Receiver<HookCommand>,
    reports: Sender<HookReport>,
    budget: Budget,
) -> io::Result<()> {
    let ((queue, unwanted), backlog) = (mpsc::channel::<Probe>(), Arc::new(AtomicUsize::new(0)));
    let removal = Removal { queue, backlog: Arc::clone(&backlog) };
    let named = |name: &str| thread::Builder::new().name(name.into());
    named("unhook").spawn(move || {
        for probe in unwanted {
            drop(probe);
            backlog.fetch_sub(1, Ordering::Relaxed);
        }
    })?;
    named("hooks").spawn(move || work(probes, &commands, &reports, &removal, &budget))?;
    Ok(())
}

fn work(
    mut probes: Probes,
    commands: &Receiver<HookCommand>,
    reports: &Sender<HookReport>,
    removal: &Removal,
    budget: &Budget,
) {
    let mut processes: HashMap<Pid, HookedProcess> = HashMap::new();
    loop {
        let due = processes.values().map(|process| process.due).min().unwrap_or(Monotonic::NEVER);
        let first = match commands.recv_timeout(due - Monotonic::now()) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        // All are read first: a later one may make an earlier one needless.
        for command in first.into_iter().chain(commands.try_iter()) {
            let replaced = match command {
                HookCommand::Attach(request) => {
                    let pid = request.pid;
                    let process = HookedProcess::new(request, processes.get(&pid));
                    processes.insert(pid, process)
                }
                HookCommand::Detach(pid) => {
                    probes.dismiss(pid);
                    processes.remove(&pid)
                }
            };
            replaced.into_iter().flat_map(HookedProcess::into_probes).for_each(|probe| removal.send(probe));
        }
        if let Some(process) = processes.values_mut().min_by_key(|process| process.due)
            && process.due <= Monotonic::now()
            && let Some(report) = process.advance(&mut probes, removal, budget)
        {
            // If nobody listens, the commands have ended too.
            let _ = reports.send(report);
        }
    }
}
