//! The processes in the scope. They are added as events and `/proc` show them, each with its labels and
//! hooks.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::hook_manager::HookManager;
use super::labelling::Labelling;
use super::state::Process;
use crate::capture::{Origin, Scope};
use crate::model::{Pid, Tid};
use crate::modules::Locator;
use crate::runtime::Shared;
use crate::target::{MemoryPool, ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{Parent, ProcessKey};

/// How long the processes that were there before the daemon may hold up each batch of samples.
const ADOPTION_SLICE: Duration = Duration::from_millis(5);
/// Most children of a process with hooks call `execve` within this time, and so never need any.
const HOOK_FORK_AFTER: Duration = Duration::from_millis(50);

/// Every process in the scope.
pub struct ProcessTable {
    /// Boxed, since a process takes over a kilobyte. A storm of forks would have a table of those double by megabytes,
    /// for which the budget keeps no room, and stay that large.
    pub processes: HashMap<Pid, Box<Process>>,
    pub labelling: Labelling,
    pub hook_manager: HookManager,
    pub memories: Rc<MemoryPool>,
    /// The time of the latest event.
    pub now: Monotonic,
    scope: Scope,
    /// In the scope, but not yet read from `/proc`.
    unread: Vec<Pid>,
    next_key: u64,
}

impl ProcessTable {
    /// Begins with `members`, and with the other processes that live in `scope`.
    pub fn new(
        scope: Scope,
        members: Vec<Pid>,
        labelling: Labelling,
        hook_manager: HookManager,
        memories: Rc<MemoryPool>,
    ) -> Self {
        let (processes, unread) = (HashMap::new(), [scope.residents(), members].concat());
        Self {
            processes,
            labelling,
            hook_manager,
            memories,
            now: Monotonic::now(),
            scope,
            unread,
            next_key: 0,
        }
    }

    /// Process `pid`, if history may know of it.
    pub fn shown(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(&pid).map(Box::as_mut).filter(|process| process.summary.is_shown)
    }

    /// Process `pid`, if it lives. perf reports on the whole host, but only a process that is known to be in
    /// the scope is followed.
    pub fn living(&mut self, pid: Pid, shared: &mut Shared) -> Option<&mut Process> {
        if self.unread.contains(&pid) {
            self.adopt_if_unknown(pid, shared);
        }
        self.processes.get_mut(&pid).map(Box::as_mut).filter(|process| !process.has_ended())
    }

    /// A living thread of the process that forked `pid`.
    pub fn parent_thread(&self, pid: Pid) -> Option<Tid> {
        self.processes.get(&self.processes.get(&pid)?.parent?)?.living_thread()
    }

    /// Whether it has the very process that `origin` describes.
    pub fn knows(&self, pid: Pid, origin: &Origin) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.is(origin))
    }

    /// Whether some processes are still to be read from `/proc`.
    pub fn is_behind(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Reads some more of the unread processes from `/proc`.
    pub fn catch_up(&mut self, shared: &mut Shared) {
        let deadline = Monotonic::now() + ADOPTION_SLICE;
        while Monotonic::now() < deadline
            && let Some(pid) = self.unread.pop()
        {
            self.adopt_if_unknown(pid, shared);
        }
    }

    /// Finds and reads all unread processes.
    pub fn catch_up_fully(&mut self, shared: &mut Shared) {
        self.look_for_residents(shared);
        std::mem::take(&mut self.unread).into_iter().for_each(|pid| self.adopt_if_unknown(pid, shared));
    }

    /// Makes sure that it has the process that `origin` describes.
    pub fn admit(&mut self, pid: Pid, tid: Tid, origin: &Origin, shared: &mut Shared) {
        if !self.knows(pid, origin) {
            let (key, memory) = (self.new_key(), || ProgramMemory::new(&self.memories));
            let process = Process::adopt(key, pid, memory(), &shared.budget)
                .unwrap_or_else(|| Process::new(key, pid, origin, memory(), &shared.budget));
            self.insert(process, shared);
        }
        // First, so that history does not learn the name of a process that has entered an excluded namespace.
        self.note_cgroups(pid, origin.cgroups, shared);
        if self.processes.get_mut(&pid).is_some_and(|it| it.observe(tid, origin, &mut shared.updates)) {
            self.relabel(pid, shared);
        }
    }

    /// Adds thread `tid`, which process `parent` has made, and its process if that is new too.
    pub fn fork(&mut self, pid: Pid, tid: Tid, origin: &Origin, parent: Pid, shared: &mut Shared) {
        if tid == pid.main_thread() && !self.knows(pid, origin) {
            if self.scope.covers_parent(parent) {
                self.adopt_if_unknown(parent, shared);
                self.note_cgroups(parent, origin.cgroups, shared);
            }
            let mut child =
                Process::new(self.new_key(), pid, origin, ProgramMemory::new(&self.memories), &shared.budget);
            child.summary.set_parent(Parent { pid: parent, seen: self.now });
            self.processes.get(&parent).inspect(|parent| child.inherit(parent, self.now));
            child.threads.add(tid, origin.thread_name, self.now);
            self.insert(child, shared);
        }
        self.admit(pid, tid, origin, shared);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.threads.add(tid, origin.thread_name, self.now);
            process.threads.publish(tid, &process.summary, &mut shared.updates);
        }
    }

    fn adopt_if_unknown(&mut self, pid: Pid, shared: &mut Shared) {
        if !self.processes.contains_key(&pid)
            && !shared.budget.is_exhausted()
            && let Some(process) =
                Process::adopt(self.new_key(), pid, ProgramMemory::new(&self.memories), &shared.budget)
        {
            self.insert(process, shared);
        }
    }

    fn new_key(&mut self) -> ProcessKey {
        self.next_key += 1;
        ProcessKey(self.next_key)
    }

    fn insert(&mut self, mut process: Process, shared: &mut Shared) {
        let (pid, is_fork, now) = (process.pid(), process.parent.is_some(), self.now);
        if let Some(mut earlier) = self.processes.remove(&pid) {
            earlier.end(now, &mut shared.updates);
            self.hook_manager.tend(&mut earlier, now, &mut shared.updates);
        }
        self.labelling.read_new(&mut process);
        // This is where history hears of it.
        self.labelling.relabel(&mut process, now, &mut shared.updates);
        let process = self.processes.entry(pid).insert(Box::new(process)).into_mut();
        if !process.summary.is_shown {
            return;
        }
        // The record of its `execve` may be further on in the same batch.
        let not_before = if is_fork { Monotonic::now() + HOOK_FORK_AFTER } else { now };
        self.hook_manager.tend(process, not_before, &mut shared.updates);
        if !is_fork {
            process.examine_files(shared, now);
        }
        // A file that is deleted can be opened only while its process lives, and the first sample may be
        // read too late for that. A whole host has too many files, most of them idle, to open them all.
        if !is_fork && !self.scope.is_whole_host() {
            let locator = Locator::new(process.living_thread(), None);
            process
                .program
                .mappings
                .space
                .files()
                .for_each(|mmap| _ = shared.modules.bind(mmap, &locator, now));
            self.identify_program(pid, shared);
        }
    }

    /// Queues the processes that have entered the scope, and ends those that have left it. A move between
    /// cgroups makes no event.
    pub fn look_for_residents(&mut self, shared: &mut Shared) {
        if self.scope.is_whole_host() {
            return;
        }
        let residents: HashSet<Pid> = self.scope.residents().into_iter().collect();
        self.unread.extend(residents.iter().filter(|pid| !self.processes.contains_key(*pid)));
        if !self.scope.is_cgroups_only() {
            return;
        }
        // One that is ending is not listed either, but has no mappings. Its last samples are on their way.
        let has_left = |pid: &Pid, process: &mut Box<Process>| {
            !residents.contains(pid)
                && process.living_thread().is_some_and(|tid| !proc::executable_mappings(tid).is_empty())
        };
        for (_, mut process) in self.processes.extract_if(has_left) {
            process.end(self.now, &mut shared.updates);
            self.hook_manager.tend(&mut process, self.now, &mut shared.updates);
        }
    }

    /// Attaches, moves or removes the hooks of process `pid`, as it now needs.
    pub fn tend_hooks(&mut self, pid: Pid, shared: &mut Shared) {
        if let Some(process) = self.processes.get_mut(&pid) {
            self.hook_manager.tend(process, self.now, &mut shared.updates);
        }
    }

    /// Works out the labels of process `pid` anew. One that has entered an excluded namespace loses its hooks.
    pub fn relabel(&mut self, pid: Pid, shared: &mut Shared) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        self.labelling.relabel(process, self.now, &mut shared.updates);
        if !process.summary.is_shown {
            self.hook_manager.tend(process, self.now, &mut shared.updates);
        }
    }

    /// Identifies the program of process `pid`, if that is still to do.
    pub fn identify_program(&mut self, pid: Pid, shared: &mut Shared) {
        if self.processes.get_mut(&pid).is_some_and(|it| Labelling::identify_program(it, shared, self.now)) {
            self.relabel(pid, shared);
        }
    }

    /// Records that the BPF programs saw the process in the set of cgroups that they call `key`.
    fn note_cgroups(&mut self, pid: Pid, key: u64, shared: &mut Shared) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let sources = &mut process.label_sources;
        let earlier = sources.key.replace(key);
        if earlier == Some(key) {
            sources.is_confirmed |= self.now > sources.read_at;
            return;
        }
        sources.is_confirmed = false;
        if !self.labelling.read_cgroups(process) {
            // It has ended, but others are in the same cgroups: a container's short command, for instance.
            let mut others = self.processes.values().filter(|it| !it.has_ended()).map(|it| &it.label_sources);
            let cgroup_info = others
                .find_map(|it| it.cgroup_info.clone().filter(|_| it.key == Some(key) && it.is_confirmed));
            if let Some(process) =
                self.processes.get_mut(&pid).filter(|_| cgroup_info.is_some() || earlier.is_some())
            {
                process.label_sources.cgroup_info = cgroup_info;
            }
        }
        self.relabel(pid, shared);
    }

    /// Relabels processes if the node's files now have names that were missing.
    pub fn tidy_labels(&mut self, shared: &mut Shared) {
        if self.labelling.labeller.tidy() {
            self.processes
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|pid| self.relabel(pid, shared));
        }
    }
}
