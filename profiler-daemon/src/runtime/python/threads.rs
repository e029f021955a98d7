//! Reads the names that the `threading` module has for threads.
//!
//! `threading._active` holds each running `Thread` under its `pthread_t`, which is the thread pointer, and as an `int`
//! its own hash. A new thread soon gets the pointer of one that has ended, so a `Thread` must also have the right
//! `_native_id`.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use profiler_common::{CONTROL_BLOCK_BELOW, Pthread};

use super::objects::{Entry, Objects, Table};
use crate::address::{Bias, ElfAddress};
use crate::model::{Pid, Tid};
use crate::runtime::ThreadClues;
use crate::target::proc;
use crate::time::Monotonic;

/// A search of all modules or threads is repeated only after this much for each of its reads, which take about 1 µs.
const PAUSE_PER_READ: Duration = Duration::from_micros(50);
/// The reads of one process in a second. Then its threads keep the names that they have.
const BUDGET: u32 = 100_000;
const BUDGET_PERIOD: Duration = Duration::from_secs(1);

/// The way from a file's variables to its interpreters, and to what those have.
#[derive(Clone, Copy, Debug)]
pub struct Roots {
    /// `_PyRuntime.interpreters.head`, as linked. The main interpreter follows it.
    pub interpreters: ElfAddress,
    /// Where an interpreter has its modules.
    modules: u64,
    /// Where it has the next interpreter.
    pub next: u16,
    /// Where it has its first thread state.
    pub states: u16,
}

impl Roots {
    /// Those of 3.`minor`, whose `_PyRuntime` is at `runtime`. `word_at` reads its file.
    pub fn of(minor: u8, runtime: ElfAddress, word_at: impl Fn(ElfAddress) -> Option<u64>) -> Option<Self> {
        // From 3.13 they move between patch releases, and are among the offsets for debuggers.
        let stated = |offset: u64| word_at(runtime.checked_add(offset)?);
        let (interpreters, modules, next, states) = match minor {
            ..=10 => (32, 856, 0, 8),
            11 => (40, 888, 0, 16),
            12 => (40, 944, 0, 72),
            _ => (stated(40)?, stated(if minor == 13 { 88 } else { 96 })?, stated(64)?, stated(72)?),
        };
        let (next, states) = (next.try_into().ok()?, states.try_into().ok()?);
        Some(Self { interpreters: runtime.checked_add(interpreters)?, modules, next, states })
    }
}

/// Where each key was last found in its dictionary.
#[derive(Clone, Copy, Default)]
struct Hints {
    threading: usize,
    active: usize,
    name: usize,
    native_id: usize,
}

/// What is kept between the look-ups in one process. All of it is checked when it is used.
#[derive(Clone, Default)]
pub struct ThreadNames {
    /// `threading._active`.
    active: Option<u64>,
    hints: Hints,
    /// `sys.modules` when it was last searched, and when it may be again.
    modules: (Table, Monotonic),
    /// Thread pointers by `_native_id`, for threads that are not sampled, and when they may be listed again.
    pointers: (HashMap<u32, u64>, Monotonic),
    /// Whether the process is known to have the same ids for its threads as the daemon.
    has_same_ids: bool,
    /// The reads since a time.
    spent: (u32, Monotonic),
}

impl ThreadNames {
    /// Only what holds for a forked child too.
    pub fn fork(&self) -> Self {
        Self { active: self.active, hints: self.hints, modules: self.modules, ..Self::default() }
    }

    /// The name of a thread of process `pid`, whose file is loaded with `bias`.
    pub fn name(
        &mut self,
        objects: &Objects<'_>,
        roots: Roots,
        bias: Bias,
        pid: Pid,
        clues: &ThreadClues,
    ) -> Option<Arc<str>> {
        let now = Monotonic::now();
        if now - self.spent.1 >= BUDGET_PERIOD {
            self.spent = (0, now);
        } else if self.spent.0 >= BUDGET {
            return None;
        }
        // The module may have been imported since, or imported anew.
        let name = self.look_up(objects, pid, clues).or_else(|| {
            let active = self.find_active(objects, roots, bias)?;
            (self.active.replace(active) != Some(active)).then(|| self.look_up(objects, pid, clues))?
        });
        self.spent.0 = self.spent.0.saturating_add(objects.cost.get());
        name
    }

    /// `threading._active`, if modules have been imported since the last search.
    fn find_active(&mut self, objects: &Objects<'_>, roots: Roots, bias: Bias) -> Option<u64> {
        let interpreter = objects.word(bias.to_process(roots.interpreters).0, 8)?;
        let modules = objects.dict(objects.word(interpreter, roots.modules)?)?;
        if modules == self.modules.0 || Monotonic::now() < self.modules.1 {
            return None;
        }
        let before = objects.cost.get();
        let module = objects.search(modules, "threading", &mut self.hints.threading);
        let active =
            module.and_then(|it| objects.attribute(objects.module(it)?, "_active", &mut self.hints.active));
        // One that lacks the variable is still being imported.
        let searched = if module.is_some() == active.is_some() { modules } else { Table::default() };
        self.modules = (searched, Monotonic::now() + PAUSE_PER_READ * (objects.cost.get() - before));
        active
    }

    fn look_up(&mut self, objects: &Objects<'_>, pid: Pid, clues: &ThreadClues) -> Option<Arc<str>> {
        let threads = objects.entries(objects.dict(self.active?)?)?;
        let id = self.native_id_of(clues.tid)?;
        let name_at = |hints: &mut Hints, pointer: u64, id: Option<u32>| {
            let thread = threads.iter().find(|it| {
                (0..=CONTROL_BLOCK_BELOW).contains(&pointer.wrapping_sub(it.hash)) && it.value != 0
            })?;
            read_name(objects, thread.value, id, hints)
        };
        if let Some(pointer) = clues.thread_pointer {
            // Until 3.13, a forked child's first thread has the id of the thread that forked.
            return name_at(&mut self.hints, pointer, Some(id).filter(|_| clues.tid != pid.main_thread()));
        }
        let listed = |names: &mut Self| name_at(&mut names.hints, *names.pointers.0.get(&id)?, Some(id));
        listed(self).or_else(|| {
            (Monotonic::now() >= self.pointers.1).then(|| self.list(objects, &threads))?;
            listed(self)
        })
    }

    fn list(&mut self, objects: &Objects<'_>, threads: &[Entry]) {
        let (before, hint) = (objects.cost.get(), &mut self.hints.native_id);
        let by_id = |&Entry { hash: pointer, value, .. }: &Entry| {
            // Under gevent the keys are greenlets, which share a thread.
            Pthread::is_id(pointer, |offset| objects.word(pointer.wrapping_add(offset), 0)).then_some(())?;
            let id = objects.attribute(objects.attributes(value)?, "_native_id", hint)?;
            Some((objects.small_integer(id)?, pointer))
        };
        let pointers = threads.iter().take_while(|_| objects.cost.get() < BUDGET).filter_map(by_id).collect();
        self.pointers = (pointers, Monotonic::now() + PAUSE_PER_READ * (objects.cost.get() - before));
    }

    /// The id that the living thread `tid` has in its own pid namespace.
    fn native_id_of(&mut self, tid: Tid) -> Option<u32> {
        if self.has_same_ids {
            return Some(tid.0);
        }
        let ids = proc::status_field(tid, "NSpid:")?;
        self.has_same_ids = ids.len() == 1;
        ids.last().copied()
    }
}

/// The name of `thread`, a `Thread`, if it has the native `id` that is expected.
fn read_name(objects: &Objects<'_>, thread: u64, id: Option<u32>, hints: &mut Hints) -> Option<Arc<str>> {
    // It stands for a thread that `threading` did not start, and is only numbered.
    if objects.type_name(thread)? == b"_DummyThread" {
        return None;
    }
    let attributes = objects.attributes(thread)?;
    let object = objects.attribute(attributes, "_name", &mut hints.name)?;
    let name = objects.text(object).filter(|name| !name.is_empty())?;
    // The string or the `Thread` may have been freed meanwhile, and be another's now.
    let attributes = objects.attributes(thread)?;
    let is_same = objects.attribute(attributes, "_name", &mut hints.name)? == object;
    let found =
        objects.small_integer(objects.attribute(attributes, "_native_id", &mut hints.native_id)?)?;
    (is_same && id.is_none_or(|id| id == found)).then_some(name)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn offsets_are_those_of_the_headers() {
        let folder = tempfile::TempDir::new().unwrap();
        for (minor, t) in super::super::layout::tested_builds() {
            let script = format!(
                "prefix=$(dirname $(readlink -f $(command -v python-3.{minor}{t})))/..
                 gcc -I$prefix/include/python3.{minor}{t} {}/tests/workloads/python/objects.c && ./a.out",
                env!("CARGO_MANIFEST_DIR")
            );
            let output = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "3.{minor} {}", String::from_utf8_lossy(&output.stderr));
            let text = String::from_utf8(output.stdout).unwrap();
            let truth: Vec<u64> = text.split_whitespace().map(|it| it.parse().unwrap()).collect();
            let stated =
                |at: ElfAddress| truth[4..].chunks(2).find(|pair| pair[0] == at.0).map(|pair| pair[1]);
            let roots = Roots::of(minor, ElfAddress(0), stated).unwrap();
            let found = [roots.interpreters.0, roots.modules, roots.next.into(), roots.states.into()];
            assert_eq!(found, truth[..4], "3.{minor}{t}");
        }
    }
}
