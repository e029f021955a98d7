//! What each kind of event does to the table of processes.

use super::Tracker;
use crate::capture::{Event, EventKind, Origin};
use crate::hooks::is_libjvm;
use crate::model::{Pid, Tid};
use crate::modules::{Locator, MmapCall};
use crate::process::belonging::Belonging;
use crate::process::board::may_publish;
use crate::process::state::Process;
use crate::runtime::python::has_python_name;
use crate::target::{Mapping, ProgramMemory};
use crate::time::WallClock;
use crate::trace::Parent;

impl Tracker {
    pub(super) fn apply_event(&mut self, Event { time, pid, tid, kind }: Event) {
        match kind {
            EventKind::Sample(origin, sample) => {
                self.admit(pid, tid, &origin);
                self.note_program(pid);
                let parent = self.parent_thread(pid);
                if let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) {
                    self.sampler.sample(process, tid, parent, time, &sample);
                    process.publish_thread(tid, &mut self.sampler.updates);
                }
            }
            EventKind::Creating(origin, sample) => {
                self.admit(pid, tid, &origin);
                self.calls.begin(tid, time, sample);
            }
            EventKind::Created(origin, call) => {
                self.fork(pid, tid, &origin, pid);
                let parent = self.parent_thread(pid);
                if let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) {
                    self.calls.complete(&mut self.sampler, process, tid, parent, call);
                }
            }
            EventKind::Stored { origin, key, value } => {
                self.admit(pid, tid, &origin);
                if let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) {
                    self.sampler.note_stored(process, tid, key, value);
                }
            }
            EventKind::Wait(origin, event) => self.apply_wait(pid, tid, &origin, *event),
            EventKind::Fork(origin, parent, _) => self.fork(pid, tid, &origin, parent),
            EventKind::Exec(origin) => {
                self.admit(pid, tid, &origin);
                self.read_environment(pid);
                self.note_program(pid);
                self.relabel(pid);
            }
            EventKind::MemoryReplaced => {
                if let Some(process) = self.living(pid) {
                    process.replace_memory();
                    process.belonging.declared.program = None;
                    self.processes[&pid].publish(&mut self.sampler.updates);
                    self.tend_hooks(pid);
                }
            }
            EventKind::Mapped(mapping) => self.map(pid, tid, *mapping),
            EventKind::Exit { origin, cpu_time, last_thread } => {
                self.admit(pid, tid, &origin);
                let Some(process) = self.processes.get_mut(&pid) else { return };
                process.charge(tid, cpu_time, time, &mut self.sampler.updates);
                process.threads.entry(tid).or_default().ended = Some(time);
                process.settle_thread(tid, &mut self.sampler.updates);
                self.bereaved.extend(process.libjvm.is_some().then_some(pid));
                if last_thread {
                    self.searches.look_at(process, &mut self.sampler.modules, time);
                    process.end(time, &mut self.sampler.updates);
                }
            }
            EventKind::Freed(origin, cpu_time) => {
                let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is(&origin)) else {
                    return;
                };
                if let Some(ended) = process.threads.get(&tid).and_then(|thread| thread.ended) {
                    process.charge(tid, cpu_time, ended, &mut self.sampler.updates);
                    process.settle_thread(tid, &mut self.sampler.updates);
                    process.threads.remove(&tid);
                }
            }
        }
    }

    /// perf reports on the whole host. Only a process that is known to be in the scope is followed.
    fn living(&mut self, pid: Pid) -> Option<&mut Process> {
        if self.waiting.contains(&pid) {
            self.adopt_if_unknown(pid);
        }
        self.processes.get_mut(&pid).filter(|process| process.record.ended.is_none())
    }

    pub(super) fn parent_thread(&self, pid: Pid) -> Option<Tid> {
        self.processes.get(&self.processes.get(&pid)?.parent?)?.living_thread()
    }

    /// Makes sure that the table has the process that `origin` describes.
    pub(super) fn admit(&mut self, pid: Pid, tid: Tid, origin: &Origin) {
        if !self.processes.get(&pid).is_some_and(|process| process.is(origin)) {
            let key = self.new_key();
            self.insert(
                Process::adopt(key, pid, ProgramMemory::new(&self.memories))
                    .unwrap_or_else(|| Process::new(key, pid, origin, ProgramMemory::new(&self.memories))),
            );
        }
        // First, so that history does not learn the name of a process that has entered an excluded namespace.
        self.note_cgroups(pid, origin.cgroups);
        if self.processes.get_mut(&pid).is_some_and(|it| it.observe(tid, origin, &mut self.sampler.updates)) {
            self.relabel(pid);
        }
    }

    fn fork(&mut self, pid: Pid, tid: Tid, origin: &Origin, parent: Pid) {
        let is_known = self.processes.get(&pid).is_some_and(|process| process.is(origin));
        if tid == pid.main_thread() && !is_known {
            if self.scope.covers_parent(parent) {
                self.adopt_if_unknown(parent);
                self.note_cgroups(parent, origin.cgroups);
            }
            let mut child = Process::new(self.new_key(), pid, origin, ProgramMemory::new(&self.memories));
            child.record.parent = Some(Parent { pid: parent, seen: self.now });
            if let Some(process) = self.processes.get(&parent) {
                (child.space, child.space_is_stale) =
                    (process.space.clone(), !process.knows_space_at(self.now));
                (child.parent, child.libjvm) = (Some(parent), process.libjvm.clone());
                child.inherit_python(process);
                child.belonging = Belonging { is_shown: false, ..process.belonging.clone() };
            }
            child.add_thread(tid, origin.thread_name, self.now);
            self.insert(child);
        }
        self.admit(pid, tid, origin);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.add_thread(tid, origin.thread_name, self.now);
            process.publish_thread(tid, &mut self.sampler.updates);
        }
    }

    fn map(&mut self, pid: Pid, tid: Tid, mapping: Mapping) {
        let (now, parent) = (self.now, self.parent_thread(pid));
        let Some(process) = self.living(pid) else { return };
        let mmap = MmapCall::new(mapping, Some(WallClock::now().to_wall(now)));
        process.space.map(mmap.clone());
        process.generated.forget();
        if mmap.mapping.is_file()
            && std::mem::take(&mut process.belonging.awaits_program)
            && !process.space_is_stale
        {
            process.belonging.program = Some(mmap.clone());
        }
        let is_shown = process.belonging.is_shown;
        if is_libjvm(&mmap.mapping) {
            process.libjvm = Some(mmap.mapping.clone());
            self.tend_hooks(pid);
        }
        // Now is the best chance to open the file: it may be deleted, and the process may end.
        if mmap.mapping.is_file() && is_shown {
            self.sampler.modules.bind(&mmap, &Locator::new(Some(tid), parent), now);
        }
        let Some(process) = self.processes.get_mut(&pid).filter(|_| is_shown) else { return };
        // Python code begins to run, and labels to be published, some milliseconds from now.
        if has_python_name(mmap.mapping.original_path()) || may_publish(&mmap.mapping) {
            self.sampler.look_for_companions(process, false, now);
        }
        self.searches.note_mapping(process, &mmap.mapping, &mut self.sampler.modules, now);
    }
}
