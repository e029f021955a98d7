//! What each kind of event does to the table of processes.

use profiler_common::FileKey;

use super::label_sources::executable_path;
use super::published::may_publish;
use super::sampling::Moment;
use super::state::Process;
use super::{Tracker, thread_calls};
use crate::budget::Shed;
use crate::capture::{Event, EventKind};
use crate::hooks::is_hooked_library;
use crate::model::{Pid, Tid};
use crate::modules::{Locator, MmapCall};
use crate::runtime::Runtimes;
use crate::target::Mapping;
use crate::time::{Monotonic, WallClock};
use crate::trace::{Loss, Update};

impl Tracker {
    pub(super) fn apply_event(&mut self, event: Event) {
        let Event { time, pid, tid, .. } = event;
        if matches!(event.kind, EventKind::KernelCode(_)) {
            return self.apply_kind(time, pid, tid, event.kind);
        }
        let (origin, parent) = match event.kind {
            EventKind::Fork { origin, parent_pid, parent_start } => {
                (Some(origin), (parent_pid != pid).then_some((parent_pid, parent_start)))
            }
            EventKind::Sample(origin, _) | EventKind::Exec(origin, _) => (Some(origin), None),
            EventKind::Exit { origin, .. } | EventKind::Created(origin, _) => (Some(origin), None),
            _ => (None, None),
        };
        let is_sample = matches!(event.kind, EventKind::Sample(..));
        self.apply_kind(time, pid, tid, event.kind);
        if let Some(process) = self.activate(pid) {
            origin.inspect(|origin| process.pace.note_origin(origin, time));
            if is_sample { process.pace.note_sample(time) } else { process.pace.disturb(time) }
        }
        if let Some(((pid, started), child)) = parent.zip(origin)
            && let Some(process) = self.activate(pid)
        {
            process.pace.note_fork(&child, started, time);
        }
    }

    /// Process `pid`, whose pace is then judged at the end of the batch.
    fn activate(&mut self, pid: Pid) -> Option<&mut Process> {
        let process = self.table.processes.get_mut(&pid)?;
        self.active.extend((!std::mem::replace(&mut process.pace.is_due, true)).then_some(pid));
        Some(process)
    }

    fn apply_kind(&mut self, time: Monotonic, pid: Pid, tid: Tid, kind: EventKind) {
        let (table, sampler) = (&mut self.table, &mut self.sampler);
        match kind {
            EventKind::Sample(origin, sample) => {
                table.admit(pid, tid, &origin, &mut sampler.shared);
                table.identify_program(pid, &mut sampler.shared);
                let at = Moment { tid, time, parent: table.parent_thread(pid) };
                if let Some(process) = table.shown(pid) {
                    sampler.sample(process, at, &sample);
                    process.threads.publish(tid, &process.summary, &mut sampler.shared.updates);
                }
            }
            EventKind::KernelCode(code) => {
                sampler.kernel.generated.change(code.0, code.1, time, &mut sampler.shared.updates);
            }
            EventKind::Creating(origin, sample) => {
                table.admit(pid, tid, &origin, &mut sampler.shared);
                self.calls.begin(tid, time, sample);
            }
            EventKind::Created(origin, call) => {
                table.fork(pid, tid, &origin, pid, &mut sampler.shared);
                let parent = table.parent_thread(pid);
                if let Some(process) = table.shown(pid) {
                    self.calls.complete(sampler, process, tid, parent, call);
                }
            }
            EventKind::Stored { origin, key, value } => {
                table.admit(pid, tid, &origin, &mut sampler.shared);
                if let Some(process) = table.shown(pid) {
                    thread_calls::note_stored(process, tid, key, value, &mut sampler.shared);
                }
            }
            EventKind::OffCpu(origin, event) => self.off_cpu.apply(pid, tid, &origin, *event, table, sampler),
            EventKind::Fork { origin, parent_pid, .. } => {
                table.fork(pid, tid, &origin, parent_pid, &mut sampler.shared)
            }
            EventKind::Exec(origin, invocation) => {
                table.admit(pid, tid, &origin, &mut sampler.shared);
                if let Some(process) = table.processes.get_mut(&pid) {
                    table.labelling.finish_exec(process, invocation.as_ref());
                }
                table.identify_program(pid, &mut sampler.shared);
                table.relabel(pid, &mut sampler.shared);
            }
            EventKind::MemoryReplaced => {
                if let Some(process) = table.living(pid, &mut sampler.shared) {
                    process.exec(&mut sampler.shared.updates);
                    table.tend_hooks(pid, &mut sampler.shared);
                }
            }
            EventKind::Mapped(mapping, key) => self.map(pid, tid, *mapping, key),
            EventKind::Exit { origin, cpu_time, last_thread } => {
                table.admit(pid, tid, &origin, &mut sampler.shared);
                let (Some(process), shared) = (table.processes.get_mut(&pid), &mut sampler.shared) else {
                    return;
                };
                process.charge(tid, cpu_time, time, &mut shared.updates);
                process.threads.entry(tid).ended = Some(time);
                process.threads.settle(tid, &process.summary, &mut shared.updates);
                self.lost_thread.extend(process.program.mappings.hooked_library.is_some().then_some(pid));
                if last_thread {
                    self.searches.look_at(process, &mut shared.modules, time);
                    process.end(time, &mut shared.updates);
                }
            }
            EventKind::Freed { origin, cpu_time } => {
                if let Some(process) = table.processes.get_mut(&pid).filter(|process| process.is(&origin))
                    && let Some(ended) = process.threads.get(tid).and_then(|thread| thread.ended)
                {
                    process.charge(tid, cpu_time, ended, &mut sampler.shared.updates);
                    process.threads.settle(tid, &process.summary, &mut sampler.shared.updates);
                    process.threads.remove(tid);
                    // In a storm of forks, those that wait to be tidied away would take megabytes.
                    if process.is_spent() {
                        table.processes.remove(&pid);
                    }
                }
            }
        }
    }

    fn map(&mut self, pid: Pid, tid: Tid, mapping: Mapping, key: Option<FileKey>) {
        let (table, shared) = (&mut self.table, &mut self.sampler.shared);
        let (now, parent) = (table.now, table.parent_thread(pid));
        let Some(process) = table.living(pid, shared) else { return };
        let mmap = MmapCall::new(mapping, Some(WallClock::now().to_wall(now)));
        let mapping = &mmap.mapping;
        process.program.map(mmap.clone());
        if mapping.is_file()
            && std::mem::take(&mut process.label_sources.awaits_program)
            && !process.program.mappings.is_stale
        {
            process.label_sources.program = Some(mmap.clone());
            process.label_sources.executable = Some(executable_path(&mapping.path));
        }
        if is_hooked_library(mapping) {
            table.tend_hooks(pid, shared);
        }
        let Some(process) = table.shown(pid) else { return };
        // Now is the best chance to open the file: it may be deleted, and the process may end.
        let was_known = mapping.is_file()
            && self.known_files.bind(&mmap, key, &Locator::new(Some(tid), parent), shared, now);
        if !was_known && (Runtimes::is_triggered_by(mapping) || may_publish(mapping)) {
            process.examine_files(shared, now);
        }
        self.searches.note_mapping(process, mapping, &mut shared.modules, now);
    }

    /// Whether `event` would make a table grow. It is then ignored, since memory is used up. Whatever has been
    /// missed is read from `/proc` later, as after lost records.
    #[cold]
    pub(super) fn sheds(&mut self, event: &Event) -> bool {
        let process = self.table.processes.get_mut(&event.pid);
        let is_known = process.as_ref().is_some_and(|process| process.threads.get(event.tid).is_some());
        match (&event.kind, process) {
            // The mapping may have replaced any other.
            (EventKind::Mapped(..), Some(process)) => process.program.mappings.discard(),
            (EventKind::Mapped(..) | EventKind::MemoryReplaced | EventKind::KernelCode(_), _) => {
                return false;
            }
            (EventKind::Exit { last_thread: true, .. }, Some(_)) => return false,
            _ if is_known => return false,
            (EventKind::Sample(_, sample), _) => {
                let (trigger, samples) = (sample.trigger, sample.trigger.samples_in(sample.weight));
                self.updates().push(Update::Lost(Loss { time: event.time, trigger, samples }));
            }
            _ => {}
        }
        self.sampler.shared.budget.shed(Shed::Event);
        true
    }
}
