//! Keeps each process's labels true as it forks, moves between cgroups and calls `execve`.

use std::rc::Rc;
use std::sync::Arc;

use super::Tracker;
use crate::labels::{Declared, Facts, Membership};
use crate::model::Pid;
use crate::modules::Locator;
use crate::target::proc;
use crate::time::Monotonic;
use crate::trace::{ProcessRecord, Update};

impl Tracker {
    /// Labels a process that has no parent to take after, from `/proc`.
    pub(super) fn label_newcomer(&mut self, pid: Pid) {
        self.read_place(pid);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let program = process.living_thread().and_then(proc::program);
        let mut mappings = process.space.ranges().iter().map(|range| &range.mmap);
        process.belonging.program = mappings.find(|it| Some(&it.mapping.path) == program.as_ref()).cloned();
        self.read_environment(pid);
        self.relabel(pid);
    }

    /// Labels a child. A daemon's parent may have ended before anything could be read of it.
    pub(super) fn label_child(&mut self, pid: Pid) {
        if self.processes.get(&pid).is_some_and(|child| child.belonging.place.is_none()) {
            self.read_place(pid);
        }
        self.relabel(pid);
    }

    /// Takes note that the BPF programs saw the process in the set of cgroups that they call `key`.
    pub(super) fn note_cgroups(&mut self, pid: Pid, key: u64) {
        let Some(belonging) = self.processes.get_mut(&pid).map(|process| &mut process.belonging) else {
            return;
        };
        let earlier = belonging.key.replace(key);
        if earlier == Some(key) {
            belonging.is_confirmed |= self.now > belonging.read_at;
            return;
        }
        belonging.is_confirmed = false;
        if !self.read_place(pid) {
            // It has ended, but others are in the same cgroups: a container's short command, for instance.
            let mut others =
                self.processes.values().filter(|it| it.record.ended.is_none()).map(|it| &it.belonging);
            let place = others
                .find(|it| it.key == Some(key) && it.is_confirmed && it.place.is_some())
                .and_then(|it| it.place.clone());
            if let Some(process) =
                self.processes.get_mut(&pid).filter(|_| place.is_some() || earlier.is_some())
            {
                process.belonging.place = place;
            }
        }
        self.relabel(pid);
    }

    /// Learns from `/proc` where the process is now. False if it has ended.
    pub(super) fn read_place(&mut self, pid: Pid) -> bool {
        let Some(process) = self.processes.get_mut(&pid) else { return false };
        let text = process.living_thread().and_then(|tid| proc::cgroups(pid, tid));
        let Some(text) = text else { return false };
        let belonging = &mut process.belonging;
        belonging.place = Some(self.labeller.place(Membership::parse(&text)));
        belonging.cpu_group = self.cpu_groups.of(&text);
        (belonging.read_at, belonging.is_confirmed) = (Monotonic::now(), false);
        true
    }

    /// Learns what the process says of itself. One that has ended keeps what it inherited.
    pub(super) fn read_environment(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let may_read =
            process.record.runtime != "kernel" && !self.labeller.excludes(process.belonging.place.as_deref());
        let declared = process.living_thread().filter(|_| may_read).and_then(Declared::read);
        process.belonging.is_environment_due = declared.is_none();
        if let Some(declared) = declared {
            process.belonging.declared = declared;
        }
    }

    /// Identifies the process's program, if that is still to do. It opens the file.
    pub(super) fn note_program(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) else { return };
        let Some(program) = process.belonging.program.as_ref().map(Rc::clone) else { return };
        if let Some(module) =
            self.sampler.modules.bind(&program, &Locator::new(process.living_thread(), None), self.now)
        {
            (process.belonging.program, process.belonging.binary) = (None, Some(Arc::clone(&module.binary)));
            self.relabel(pid);
        }
    }

    /// Works out the labels of the process anew, and whether history may know of it at all.
    pub(super) fn relabel(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let updates = &mut self.sampler.updates;
        let was_shown = process.belonging.is_shown;
        if self.labeller.excludes(process.belonging.place.as_deref()) {
            if was_shown {
                // To history, it ends where it enters the namespace.
                let ended = process.record.ended.or(Some(self.now));
                updates.push(Update::Process(ProcessRecord { ended, ..process.record.clone() }));
                process.threads.values_mut().for_each(|thread| thread.withdraw(self.now, updates));
                (process.belonging.is_shown, process.runtime) = (false, Default::default());
                self.tend_hooks(pid);
            }
            return;
        }
        if !was_shown && process.belonging.is_environment_due {
            self.read_environment(pid);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let belonging = &process.belonging;
        let labels = self.labeller.labels(Facts {
            // There are several for each CPU, which as services would drown the real ones.
            comm: if process.record.runtime == "kernel" { "kernel" } else { &process.record.comm },
            place: belonging.place.as_deref(),
            declared: &belonging.declared,
            build_id: belonging.binary.as_ref().map_or("", |binary| &binary.build_id),
        });
        if !was_shown || labels != process.record.labels {
            (process.record.labels, process.belonging.is_shown) = (labels, true);
            process.publish(&mut self.sampler.updates);
        }
        if !was_shown {
            process.settle_threads(&mut self.sampler.updates);
        }
    }

    /// Gives processes the names that the node's files had not yet told.
    pub(super) fn tidy_labels(&mut self) {
        if self.labeller.tidy() {
            self.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.relabel(pid));
        }
    }
}
