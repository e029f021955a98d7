//! Connects a process and its threads to the language runtime in it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use profiler_common::{Comm, PEEKS};

use super::state::Process;
use crate::capture::Hints;
use crate::model::{Binary, Frame, FrameKind, Role, Tid, comm_text, printable};
use crate::modules::{Locator, Module, Modules};
use crate::runtime::hotspot::{Attach, Jvm, ThreadClues, is_libjvm};
use crate::time::Monotonic;
use crate::trace::{FrameGuards, FrameId, Location, UpdateBuffer};

/// The waits between looks at a JVM that is still starting. It runs Java code some 20 ms after it is loaded.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LAST_RETRY: Duration = Duration::from_millis(500);
const MAX_HURRIES: u8 = 16;
/// A thread's name is read again this often, since the kernel's 15 bytes need not show a change.
const RENAME_CHECK: Duration = Duration::from_secs(1);
/// The most threads of one process that are looked up at a time without anybody asking.
const IDENTIFY_PER_TICK: usize = 64;
const MAX_REPORTED: usize = 256;

/// What is known about a process's runtime. A new program starts without.
#[derive(Default)]
pub enum ProcessRuntime {
    #[default]
    Unexamined,
    /// It had none when its mappings had this count and checksum.
    None(usize, u64),
    /// A JVM that is looked at again at this time, and after that with this wait. It has been hurried so often.
    Starting(Monotonic, Duration, u8),
    /// A JVM whose tables have long held nothing. It is looked at again at this time.
    Blank(Monotonic),
    Unsupported,
    HotSpot(Box<Jvm>),
}

impl ProcessRuntime {
    /// Whether it is a JVM whose frames cannot be read.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Blank(_) | Self::Unsupported)
    }

    /// Has a JVM that is starting looked at again at once. False for any other, or if that has often been in vain.
    pub fn hurry(&mut self) -> bool {
        let Self::Starting(due, _, hurries @ ..MAX_HURRIES) = self else { return false };
        (*due, *hurries) = (Monotonic(0), *hurries + 1);
        true
    }
}

/// What a thread's runtime says about it.
#[derive(Clone, Default)]
pub struct ThreadIdentity {
    /// Its whole name, where the runtime has one.
    pub full_name: Option<Arc<str>>,
    pub role: Role,
    /// The address of the runtime's own object for it.
    pub vm_thread: Option<u64>,
    /// When the runtime was last asked, and the kernel's name for the thread then.
    asked: Option<(Monotonic, Comm)>,
    /// How often in a row it has not known the name.
    failures: u32,
    /// The addresses of the words that travel with its samples.
    pub peeks: [u64; PEEKS],
}

/// What the runtimes of all processes share.
#[derive(Default)]
pub struct Runtimes {
    pub guards: FrameGuards,
    /// The libraries that the log has already called unsupported.
    reported: HashSet<Arc<Binary>>,
    /// The markers of unsupported runtimes, by the runtime's name.
    markers: HashMap<&'static str, FrameId>,
}

impl Runtimes {
    /// The frame at the root of a stack that lacks frames because `runtime` cannot be read.
    pub fn unsupported_marker(&mut self, runtime: &'static str, updates: &mut UpdateBuffer) -> FrameId {
        *self.markers.entry(runtime).or_insert_with(|| {
            updates
                .define(Location::Known(Frame::plain(FrameKind::Marker, format!("[unsupported {runtime}]"))))
        })
    }

    /// Looks for a runtime in `process`, if its mappings have changed or its runtime was starting.
    pub fn examine(
        &mut self,
        process: &mut Process,
        modules: &mut Modules,
        updates: &mut UpdateBuffer,
        now: Monotonic,
    ) {
        let ranges = process.space.ranges();
        let (wait, hurries) = match process.runtime {
            ProcessRuntime::Unexamined => (FIRST_RETRY, 0),
            ProcessRuntime::None(count, sum) if (count, sum) != process.space.version() => (FIRST_RETRY, 0),
            ProcessRuntime::Starting(due, wait, hurries) if Monotonic::now() >= due => (wait, hurries),
            ProcessRuntime::Blank(due) if Monotonic::now() >= due => (LAST_RETRY, MAX_HURRIES),
            _ => return,
        };
        let Some(range) = ranges.iter().find(|range| is_libjvm(range.mmap.mapping.original_path())) else {
            let (count, sum) = process.space.version();
            process.runtime = ProcessRuntime::None(count, sum);
            return;
        };
        let Some(tid) = process.living_thread() else { return };
        let (mmap, locator) = (&range.mmap, Locator::new(Some(tid), None));
        let module = modules.open(mmap, &locator, now);
        let image = module.as_ref().and_then(|module| module.image()).filter(|image| image.prefetch());
        let attach =
            image.zip(process.memory.through(Some(tid))).map_or(Attach::Starting, |(image, memory)| {
                Jvm::attach(&image, &mmap.mapping, (process.record.pid, memory), &self.guards, updates)
            });
        let retry =
            ProcessRuntime::Starting(Monotonic::now() + wait, (wait * 3 / 2).min(LAST_RETRY), hurries);
        process.runtime = match attach {
            Attach::Starting => retry,
            Attach::Lacking(_) | Attach::Blank if wait < LAST_RETRY => retry,
            Attach::Blank => {
                self.report(module.as_deref(), process, "its tables are empty, or in an unknown form");
                ProcessRuntime::Blank(Monotonic::now() + wait)
            }
            Attach::Ready(jvm) => {
                process.record.runtime = "hotspot";
                process.publish(updates);
                ProcessRuntime::HotSpot(jvm)
            }
            Attach::Lacking(reason) | Attach::Unsupported(reason) => {
                self.report(module.as_deref(), process, &reason);
                ProcessRuntime::Unsupported
            }
        };
    }

    /// Logs, once for each library, why it gives no Java frames.
    fn report(&mut self, module: Option<&Module>, process: &Process, reason: &str) {
        if let Some(module) = module.filter(|_| self.reported.len() < MAX_REPORTED)
            && self.reported.insert(Arc::clone(&module.binary))
        {
            let path = printable(&module.binary.path);
            tracing::warn!("{path} in process {} gives native stacks only: {reason}", process.record.pid);
        }
    }
}

impl Process {
    /// Asks the runtime about thread `tid`, unless it was asked lately and nothing has changed.
    pub fn identify(
        &mut self,
        tid: Tid,
        vm_thread: Option<u64>,
        thread_pointer: Option<u64>,
        hints: Option<&mut Hints>,
    ) {
        let (ProcessRuntime::HotSpot(jvm), Some(thread)) = (&mut self.runtime, self.threads.get_mut(&tid))
        else {
            return;
        };
        let (identity, now) = (&mut thread.identity, Monotonic::now());
        // A new thread gets its name a moment after it begins.
        let wait = if identity.failures == 0 {
            RENAME_CHECK
        } else {
            (FIRST_RETRY * (1 << identity.failures.min(12))).min(RENAME_CHECK)
        };
        let is_fresh = identity.asked.is_some_and(|(when, comm)| now - when < wait && comm == thread.name);
        if thread.ended.is_some() || (is_fresh && (vm_thread.is_none() || identity.vm_thread.is_some())) {
            return;
        }
        let is_renamed =
            identity.asked.replace((now, thread.name)).is_some_and(|(_, comm)| comm != thread.name);
        let clues = ThreadClues {
            tid,
            comm: comm_text(&thread.name),
            vm_thread: identity.vm_thread.or(vm_thread),
            thread_pointer,
            name: identity.full_name.clone(),
        };
        let facts = jvm.describe_thread(&clues);
        let name = facts.as_ref().and_then(|facts| facts.name.as_deref());
        identity.failures = if name.is_some() { 0 } else { identity.failures.saturating_add(1) };
        if let Some(name) = name.filter(|&name| identity.full_name.as_deref() != Some(name)) {
            identity.full_name = Some(name.into());
        } else if name.is_none() && is_renamed {
            // The kernel's new name is better than the whole of an old one.
            identity.full_name.take_if(|old| !old.starts_with(&*clues.comm));
        }
        let Some(facts) = facts else { return };
        if facts.name.is_some() || identity.full_name.is_none() {
            identity.role = facts.role;
        }
        identity.vm_thread = Some(facts.vm_thread);
        if let (Some(list), Some(hints)) =
            (facts.peeks.filter(|list| list.addresses != identity.peeks), hints)
        {
            identity.peeks = list.addresses;
            hints.set_peek_list(tid, list);
        }
    }

    /// Lets the runtime do its periodic work, and asks it about threads that have not been sampled.
    pub fn tend_runtime(&mut self, mut hints: Option<&mut Hints>, now: Monotonic) {
        let ProcessRuntime::HotSpot(jvm) = &mut self.runtime else { return };
        jvm.tend(now);
        let unknown = self
            .threads
            .iter()
            .filter(|(_, thread)| thread.identity.asked.is_none() && thread.ended.is_none());
        for tid in unknown.map(|(&tid, _)| tid).take(IDENTIFY_PER_TICK).collect::<Vec<_>>() {
            self.identify(tid, None, None, hints.as_deref_mut());
        }
    }
}
