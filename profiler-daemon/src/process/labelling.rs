//! Keeps each process's labels true as it forks, moves between cgroups and calls `execve`.

use std::rc::Rc;
use std::sync::Arc;

use super::cpu_limits::CpuGroups;
use super::label_sources::executable_path;
use super::state::Process;
use crate::capture::Invocation;
use crate::labels::{self, Declared, LabelInputs, Labeller, Membership};
use crate::modules::Locator;
use crate::runtime::{Runtimes, Shared, command_line};
use crate::target::proc;
use crate::time::Monotonic;
use crate::trace::{ProcessRecord, Update, UpdateBuffer};

/// What the labels of all processes are made with.
pub struct Labelling {
    pub labeller: Labeller,
    pub cpu_groups: CpuGroups,
}

impl Labelling {
    pub fn new(settings: labels::Settings) -> Self {
        Self { labeller: Labeller::new(settings), cpu_groups: CpuGroups::default() }
    }

    /// Reads from `/proc` what a new process has not inherited. A daemon's parent may have ended before
    /// anything could be read of it.
    pub fn read_new(&mut self, process: &mut Process) {
        if process.label_sources.cgroup_info.is_none() {
            self.read_cgroups(process);
        }
        if process.parent.is_none() {
            let path = process.living_thread().and_then(proc::program);
            let space = &process.program.mappings.space;
            process.label_sources.program =
                space.files().find(|it| Some(&it.mapping.path) == path.as_ref()).cloned();
            process.label_sources.executable = path.as_deref().map(executable_path);
            self.read_environment(process, None);
        }
    }

    /// Learns what the process runs, now that `execve` has returned.
    pub fn finish_exec(&mut self, process: &mut Process, invocation: Option<&Invocation>) {
        let thread = process.living_thread();
        let sources = &mut process.label_sources;
        // Without perf's records, what is known is of the program before.
        if !std::mem::take(&mut sources.is_in_exec) || sources.executable.is_none() {
            sources.executable = thread.and_then(proc::program).as_deref().map(executable_path);
            sources.declared.program = None;
        }
        self.read_environment(process, invocation);
    }

    /// Reads the process's cgroups from `/proc`. False if it has ended.
    pub fn read_cgroups(&mut self, process: &mut Process) -> bool {
        let Some(text) = process.living_thread().and_then(|tid| proc::cgroups(process.pid(), tid)) else {
            return false;
        };
        let sources = &mut process.label_sources;
        sources.cgroup_info = Some(self.labeller.cgroup_info(Membership::parse(&text)));
        sources.cpu_group = self.cpu_groups.of(&text);
        (sources.read_at, sources.is_confirmed) = (Monotonic::now(), false);
        true
    }

    /// Reads what the process declares about itself, from its `invocation` or else from `/proc`. Without either, it
    /// keeps what it inherited.
    fn read_environment(&mut self, process: &mut Process, invocation: Option<&Invocation>) {
        let may_read = !process.summary.is_kernel_thread()
            && !self.labeller.excludes(process.label_sources.cgroup_info.as_deref());
        let declared = process.living_thread().filter(|_| may_read).and_then(|tid| match invocation {
            Some(it) => Some(Declared::new(&it.arguments, &it.environment, command_line::of)),
            None => Declared::read(tid, command_line::of),
        });
        process.label_sources.is_environment_due = declared.is_none();
        if let Some(mut declared) = declared {
            let executable = process.label_sources.executable.as_deref();
            declared.program.take_if(|_| executable.is_some_and(|it| !command_line::may_be_launcher(it)));
            process.label_sources.declared = declared;
        }
    }

    /// Identifies the process's program, if that is still to do. It opens the file. True if it is identified now.
    pub fn identify_program(process: &mut Process, shared: &mut Shared, now: Monotonic) -> bool {
        let Some(mmap) =
            process.label_sources.program.as_ref().filter(|_| process.summary.is_shown).map(Rc::clone)
        else {
            return false;
        };
        let Some(module) = shared.modules.bind(&mmap, &Locator::new(process.living_thread(), None), now)
        else {
            return false;
        };
        (process.label_sources.program, process.summary.program) = (None, Some(Arc::clone(&module.binary)));
        true
    }

    /// Works out the labels of the process anew, and whether history may know of it at all.
    pub fn relabel(&mut self, process: &mut Process, now: Monotonic, updates: &mut UpdateBuffer) {
        let was_shown = process.summary.is_shown;
        if self.labeller.excludes(process.label_sources.cgroup_info.as_deref()) {
            if was_shown {
                // To history, it ends where it enters the namespace.
                let record = &process.summary.record;
                updates.push(Update::Process(ProcessRecord {
                    ended: record.ended.or(Some(now)),
                    ..record.clone()
                }));
                process.threads.withdraw_all(now, updates);
                (process.summary.is_shown, process.program.runtimes) = (false, Runtimes::default());
            }
            return;
        }
        if !was_shown && process.label_sources.is_environment_due {
            self.read_environment(process, None);
        }
        let (summary, sources) = (&mut process.summary, &process.label_sources);
        let labels = self.labeller.labels(LabelInputs {
            // There are several for each CPU, which as services would drown the real ones.
            comm: if summary.is_kernel_thread() { "kernel" } else { &summary.record.comm },
            cgroup_info: sources.cgroup_info.as_deref(),
            declared: &sources.declared,
            build_id: summary.program.as_ref().map_or("", |binary| &binary.build_id),
        });
        let program = sources.executable.as_deref().map(|it| self.labeller.program(it, &sources.declared));
        if !was_shown || labels != summary.record.labels || program != summary.record.program {
            (summary.record.labels, summary.record.program, summary.is_shown) = (labels, program, true);
            summary.publish(updates);
        }
        if !was_shown {
            process.threads.settle_all(summary, updates);
        }
    }
}
