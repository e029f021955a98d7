//! Keeps one program's address space up to date: by perf's mmap records, and by `/proc` where those do not
//! tell.

use std::rc::Rc;
use std::time::Duration;

use crate::address::ProcessAddress;
use crate::hooks::is_hooked_library;
use crate::model::{Pid, Stop, Tid};
use crate::modules::{AddressSpace, MmapCall, Pruning};
use crate::target::{Mapping, proc};
use crate::time::Monotonic;
use crate::unwind::UserState;

/// The least time between two readings of one process's `maps`.
const REREAD_AFTER: Duration = Duration::from_secs(1);

/// One program's executable mappings, and how far they can be trusted.
#[derive(Default)]
pub struct Mappings {
    pub space: AddressSpace,
    /// An executable mapping of the library that gets the thread hooks: the latest, if there are several.
    pub hooked_library: Option<Mapping>,
    /// Whether records that `space` depends on may have been lost.
    pub is_stale: bool,
    /// When `space` was last read from `/proc`.
    read_at: Option<Monotonic>,
    /// When `/proc` last made up for lost records. It tells nothing about the time before.
    repaired_at: Monotonic,
    pruning: Pruning,
}

/// A program, as `/proc` shows it.
struct Reading {
    initial_sp: Option<u64>,
    is_loading: bool,
    maps: Vec<u8>,
}

fn read_from_proc(pid: Pid, tid: Tid) -> Option<Reading> {
    let start = || proc::stat(pid, tid).map_or((0, false), |stat| (stat.initial_sp, stat.is_loading));
    let ((sp, is_loading), maps) = (start(), proc::maps(tid));
    // An `execve` in between would pair one program's mappings with the other's stack, and the thread's end
    // would cut the list short.
    let is_sound = !maps.is_empty() && sp == start().0;
    is_sound.then_some(Reading { initial_sp: Some(sp).filter(|&sp| sp != 0), is_loading, maps })
}

impl Mappings {
    /// The mappings of a child that is forked at `time`.
    pub fn fork(&self, time: Monotonic) -> Self {
        let (space, hooked_library) = (self.space.clone(), self.hooked_library.clone());
        Self { space, hooked_library, is_stale: !self.are_known_at(time), ..Self::default() }
    }

    /// Adds a mapping, in place of whatever it overlaps.
    pub fn add(&mut self, mmap: Rc<MmapCall>) {
        if is_hooked_library(&mmap.mapping) {
            self.hooked_library = Some(mmap.mapping.clone());
        }
        self.space.map(mmap);
    }

    /// Replaces the mappings by what `/proc` shows through `tid`, unless that is nothing.
    pub fn read(&mut self, pid: Pid, tid: Tid) {
        self.read_at = Some(Monotonic::now());
        let Some(Reading { initial_sp, is_loading, maps }) = read_from_proc(pid, tid) else { return };
        // Its first sample will have another stack pointer, and must not wait for the next reading.
        self.read_at.take_if(|_| is_loading);
        let mappings = proc::parse_maps_with_neighbours(&maps);
        self.space = AddressSpace::default();
        self.space.initial_sp = initial_sp;
        // New mappings go below old ones.
        self.hooked_library = mappings.iter().map(|it| &it.0).find(|it| is_hooked_library(it)).cloned();
        for (mapping, neighbours) in mappings {
            let mmap = MmapCall::new(mapping, None);
            mmap.suspect(neighbours);
            self.space.map(mmap);
        }
        if std::mem::take(&mut self.is_stale) {
            self.repaired_at = Monotonic::now();
        }
    }

    /// Makes sure that the mappings are those of `user`, which was sampled at `time`, or says why its stack
    /// cannot be walked. `thread` is the sample's, unless the process has ended.
    pub fn validate(
        &mut self,
        pid: Pid,
        thread: Option<Tid>,
        user: &UserState,
        time: Monotonic,
    ) -> Result<(), Stop> {
        let is_this_program = |space: &AddressSpace| space.initial_sp.is_none_or(|sp| sp == user.initial_sp);
        // `mremap` goes unreported, and records may have been lost.
        let is_doubtful = self.is_stale
            || !is_this_program(&self.space)
            || self.space.find(ProcessAddress(user.registers.ip())).is_none();
        if let Some(tid) =
            thread.filter(|_| is_doubtful && self.read_at.is_none_or(|at| time - at > REREAD_AFTER))
        {
            self.read(pid, tid);
        }
        if !self.are_known_at(time) {
            return Err(Stop::Overload);
        }
        if !is_this_program(&self.space) {
            return Err(Stop::NoFile);
        }
        self.space.initial_sp = Some(user.initial_sp);
        Ok(())
    }

    /// False if lost records may have left `space` different from what it was at `time`.
    fn are_known_at(&self, time: Monotonic) -> bool {
        !self.is_stale && time >= self.repaired_at
    }

    /// Drops the mappings, to save memory. They are read from `/proc` when they are next needed.
    pub fn discard(&mut self) {
        (self.space, self.is_stale) = (AddressSpace::default(), true);
    }

    /// Like [`Mappings::discard`], but the next reading is exempt from [`REREAD_AFTER`].
    pub fn evict(&mut self) {
        self.discard();
        self.read_at = None;
    }

    /// Drops the mappings that have been unmapped, if they may be many. Events have been applied up to `now`.
    pub fn prune(&mut self, pid: Pid, thread: Option<Tid>, now: Monotonic) {
        self.pruning.prune(
            &mut self.space,
            || Some(proc::parse_maps(&read_from_proc(pid, thread?)?.maps)),
            now,
        );
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    /// The mappings of a new program, if they were read before it had its initial stack pointer.
    fn read_while_loading() -> Option<Mappings> {
        // The kernel takes a while to lay out so many arguments.
        let mut child = Command::new("sh")
            .args(["-c", "echo; read line"])
            .args(std::iter::repeat_n("", 100_000))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let pid = Pid(child.id());
        let mut mappings = Mappings::default();
        mappings.read(pid, pid.main_thread());
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let [own, settled] =
            [Pid(std::process::id()), pid].map(|pid| proc::stat(pid, pid.main_thread()).unwrap().initial_sp);
        child.wait().unwrap();
        mappings.space.initial_sp.is_some_and(|sp| sp != own && sp != settled).then_some(mappings)
    }

    #[test]
    fn reading_in_the_middle_of_execve_does_not_hold_up_the_next() {
        let early = (0..2000).find_map(|_| read_while_loading()).expect("a reading during execve");
        assert!(early.read_at.is_none());

        let (mut settled, pid) = (Mappings::default(), Pid(std::process::id()));
        settled.read(pid, pid.main_thread());
        assert!(settled.read_at.is_some());
    }
}
