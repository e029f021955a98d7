//! Keeps the labels that Kokkos lends from threads that are not its workers, such as MPI's.
//!
//! Kokkos calls its tools only on the launching thread, so the library cannot tell, and lends to all.

use hashbrown::{HashMap, HashSet};

use super::state::Process;
use crate::capture::UserState;
use crate::model::Tid;
use crate::modules::{Locator, Modules};
use crate::runtime::kokkos;
use crate::runtime::python::NativeFrame;
use crate::time::Monotonic;

/// Beyond this, what is known is forgotten and found out again.
const MAX_ENTRIES: usize = 2048;

/// What is known about one program's threads.
#[derive(Default)]
pub struct Workers {
    /// The workers and the launching threads, each with its thread pointer, since ids are reused.
    entitled: HashSet<(Tid, u64)>,
    /// Whether an address near a stack's root is in a pool's function.
    addresses: HashMap<u64, bool>,
}

impl Workers {
    fn entitle(&mut self, tid: Tid, user: &UserState) {
        if self.entitled.len() >= MAX_ENTRIES {
            self.entitled.clear();
        }
        self.entitled.insert((tid, user.thread_pointer));
    }
}

impl Process {
    /// Whether `user` has Kokkos' labels, and thread `tid` is not known to have a right to them.
    pub fn may_be_new_worker(&self, tid: Tid, user: &UserState) -> bool {
        user.labels.as_deref().is_some_and(kokkos::is_kokkos_text)
            && !self.board.workers.entitled.contains(&(tid, user.thread_pointer))
    }

    /// Notes thread `tid` as a worker if its whole stack `frames`, which is leaf first, begins in a pool.
    pub fn note_worker(
        &mut self,
        tid: Tid,
        user: &UserState,
        frames: &[NativeFrame],
        modules: &mut Modules,
        now: Monotonic,
    ) {
        let (locator, workers) = (Locator::new(self.living_thread(), None), &mut self.board.workers);
        let outer = frames.iter().rev().take(kokkos::OUTER_FRAMES);
        let mut outer = outer
            .filter_map(|frame| Some((frame.ip, &self.space.find(frame.ip)?.mmap)))
            .filter(|(_, mmap)| !kokkos::is_thread_library(mmap.mapping.original_path()))
            .peekable();
        if workers.addresses.len() >= MAX_ENTRIES {
            workers.addresses.clear();
        }
        let is_worker = outer
            .peek()
            .is_some_and(|(_, it)| kokkos::is_pool_library(it.mapping.original_path()))
            || outer.any(|(ip, mmap)| {
                *workers.addresses.entry(ip).or_insert_with(|| {
                    // A call may be its function's last instruction.
                    let offset = mmap.file_offset(ip).wrapping_sub(1);
                    let image = modules.open(mmap, &locator, now).and_then(|module| module.image());
                    image.and_then(|it| it.read(move |it| kokkos::is_pool_function(it, offset))) == Some(true)
                })
            });
        if is_worker {
            workers.entitle(tid, user);
        }
    }

    /// Whether the labels that came with `user` are those of thread `tid`.
    pub fn is_entitled_to_labels(&mut self, tid: Tid, user: &UserState) -> bool {
        if !self.may_be_new_worker(tid, user) {
            return true;
        }
        // A thread keeps its sheet between launches, so this can be read after the sample.
        let is_launcher =
            self.living_thread().and_then(|it| self.own_sheet(it, user.thread_pointer)).is_some();
        if is_launcher {
            self.board.workers.entitle(tid, user);
        }
        is_launcher
    }
}
