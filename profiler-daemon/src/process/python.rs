//! Connects a process to the CPython in it. That is apart from its other runtime: a process may have both.

use std::sync::Arc;
use std::time::Duration;

use super::state::Process;
use crate::capture::{Hints, UserState};
use crate::model::{Binary, printable};
use crate::modules::{Locator, Module, Modules};
use crate::runtime::python::{
    Chain, Markers, NativeFrame, NativeStack, Python, Verdict, has_python_name, has_python_section,
};
use crate::time::Monotonic;
use crate::trace::{FrameGuards, FrameId, UpdateBuffer};

const MAX_VERDICTS: usize = 64;
/// The least time between two corrections of what the BPF programs know about one process.
const CORRECT_AFTER: Duration = Duration::from_millis(100);

/// What is known about a process's CPython. A new program starts without.
#[derive(Default)]
pub struct ProcessPython {
    pub state: Option<Box<Python>>,
    /// Whether it has one whose frames cannot be read.
    pub is_unsupported: bool,
    /// The version of its mappings in which there was none.
    absent_from: Option<(usize, u64)>,
    corrected: Monotonic,
    /// What tells its program from the next, once it has had a sample.
    initial_sp: Option<u64>,
}

impl Process {
    /// Gives it the interpreter of `parent`, which has forked it. The BPF programs do the same.
    pub fn inherit_python(&mut self, parent: &Self) {
        self.python.state = parent.python.state.as_ref().map(|python| python.fork().into());
        self.python.initial_sp = parent.python.initial_sp;
        if self.python.state.is_some() {
            self.record.runtime = "cpython";
        }
    }

    /// Drops the interpreter if a sample's `initial_sp` shows another program: the record of an `execve` can be lost.
    pub fn check_python(&mut self, initial_sp: u64, updates: &mut UpdateBuffer) {
        if self.python.initial_sp.is_some_and(|known| known != initial_sp) {
            self.python = ProcessPython::default();
            if self.record.runtime == "cpython" {
                self.record.runtime = "native";
                self.publish(updates);
            }
        }
        self.python.initial_sp = Some(initial_sp);
    }
}

/// What the interpreters of all processes share.
#[derive(Default)]
pub struct Pythons {
    /// The latest comes last.
    verdicts: Vec<(Arc<Binary>, Verdict)>,
    markers: Option<Markers>,
    /// The native frames of the sample that is being unwound.
    pub trail: Vec<NativeFrame>,
}

impl Pythons {
    /// Looks for an interpreter in `process`, if its mappings have changed. Unless it `is_sampled`, only files
    /// with Python's name are opened.
    pub fn examine(
        &mut self,
        process: &mut Process,
        is_sampled: bool,
        (modules, updates, hints): (&mut Modules, &mut UpdateBuffer, Option<&mut Hints>),
        now: Monotonic,
    ) {
        let version = Some(process.space.version());
        if process.python.state.is_some() || process.python.absent_from == version {
            return;
        }
        let (locator, mut is_certain) = (Locator::new(process.living_thread(), None), is_sampled);
        // The program comes first, and so do its symbols for the loader.
        let files =
            process.space.ranges().iter().map(|range| &range.mmap).filter(|it| it.mapping.inode.number != 0);
        for (index, mmap) in files.enumerate() {
            let has_name = has_python_name(mmap.mapping.original_path());
            if !(has_name || (is_sampled && index == 0)) {
                continue;
            }
            let Some(module) = modules.open(mmap, &locator, now) else {
                is_certain &= !has_name;
                continue;
            };
            let Some(image) = module.image().filter(|image| has_name || has_python_section(image)) else {
                continue;
            };
            match self.verdict(&module, process) {
                Some(Verdict::Supported(interpreter)) => {
                    process.python.state = Some(Python::new(interpreter, &image, &mmap.mapping).into());
                    process.python.is_unsupported = false;
                    break;
                }
                Some(Verdict::Unsupported(_)) => process.python.is_unsupported = true,
                verdict => is_certain &= verdict.is_some(),
            }
        }
        let Some(python) = &process.python.state else {
            process.python.absent_from = version.filter(|_| is_certain);
            return;
        };
        if let Some(hints) = hints {
            hints.pythons.set(process.record.pid, Some(python.layout()));
        }
        if process.record.runtime == "native" {
            process.record.runtime = "cpython";
            process.publish(updates);
        }
    }

    /// None if the file cannot be read just now. An interpreter that is not supported is logged once.
    fn verdict(&mut self, module: &Module, process: &Process) -> Option<Verdict> {
        if let Some((_, known)) = self.verdicts.iter().find(|(binary, _)| Arc::ptr_eq(binary, &module.binary))
        {
            return Some(known.clone());
        }
        let verdict = module.image()?.read(Verdict::of)?;
        if let Verdict::Unsupported(reason) = &verdict {
            let path = printable(&module.binary.path);
            tracing::warn!("{path} in process {} gives native stacks only: {reason}", process.record.pid);
        }
        if self.verdicts.len() >= MAX_VERDICTS {
            self.verdicts.remove(0);
        }
        self.verdicts.push((Arc::clone(&module.binary), verdict.clone()));
        Some(verdict)
    }

    /// Adds the Python frames of `user` to `frames`, whose native ones are in the trail and may be whole.
    pub fn weave(
        &mut self,
        process: &mut Process,
        (user, is_whole, time): (&UserState, bool, Monotonic),
        (guards, updates, hints): (&FrameGuards, &mut UpdateBuffer, Option<&mut Hints>),
        frames: &mut Vec<FrameId>,
    ) {
        // The daemon lags behind forks and new programs, and the map may overflow.
        let known = &mut process.python;
        if known.state.is_some() != user.python.is_some()
            && time - known.corrected > CORRECT_AFTER
            && let Some(hints) = hints
        {
            known.corrected = time;
            hints.pythons.set(process.record.pid, known.state.as_ref().map(|python| python.layout()));
        }
        if process.python.state.is_none() {
            return;
        }
        let (living, missing) = (process.living_thread(), Chain::default());
        let markers = self.markers.get_or_insert_with(|| Markers::new(guards, updates));
        let native = NativeStack { frames: &self.trail, is_whole, copy: &user.stack };
        let chain = user.python.as_ref().unwrap_or(&missing);
        if let Some(python) = &mut process.python.state {
            python.weave((chain, &native), ((&process.memory, living), time), markers, updates, frames);
        }
    }
}
