//! Restricts Kokkos' fallback slot to its workers, so that other threads, such as MPI's, get no labels.
//!
//! Kokkos calls its tools only on the launching thread, so the library cannot tell workers from other
//! threads, and offers the slot to all.

use hashbrown::{HashMap, HashSet};

use super::kokkos;
use crate::address::ProcessAddress;
use crate::model::Tid;
use crate::modules::NativeFrame;
use crate::runtime::Context;
use crate::unwind::UserState;

/// Each cache is cleared when it reaches this size.
const MAX_ENTRIES: usize = 2048;

/// Which of one program's threads are Kokkos workers.
#[derive(Default)]
pub struct KokkosWorkers {
    /// The workers and the launching threads, each with its thread pointer, since ids are reused.
    known_threads: HashSet<(Tid, u64)>,
    /// Whether an address near a stack's root is in a pool's function.
    addresses: HashMap<u64, bool>,
}

impl KokkosWorkers {
    /// Records that thread `tid` is a worker or a launching thread.
    pub fn add(&mut self, tid: Tid, user: &UserState) {
        if self.known_threads.len() >= MAX_ENTRIES {
            self.known_threads.clear();
        }
        self.known_threads.insert((tid, user.thread_pointer));
    }

    /// Whether `user` has Kokkos' labels, but thread `tid` is not yet known as a worker or a launching
    /// thread.
    pub fn may_be_new(&self, tid: Tid, user: &UserState) -> bool {
        user.labels.as_deref().is_some_and(kokkos::is_kokkos_text)
            && !self.known_threads.contains(&(tid, user.thread_pointer))
    }

    /// Notes thread `tid` as a worker if its whole stack `frames`, which is leaf first, begins in a pool.
    pub fn note_stack(&mut self, tid: Tid, user: &UserState, frames: &[NativeFrame], cx: &mut Context<'_>) {
        let space = cx.space;
        let outer = frames.iter().rev().take(kokkos::OUTER_FRAMES);
        let mut outer = outer
            .filter_map(|frame| Some((frame.ip, &space.find(ProcessAddress(frame.ip))?.mmap)))
            .filter(|(_, mmap)| !kokkos::is_thread_library(mmap.mapping.original_path()))
            .peekable();
        if self.addresses.len() >= MAX_ENTRIES {
            self.addresses.clear();
        }
        let is_worker = outer
            .peek()
            .is_some_and(|(_, it)| kokkos::is_pool_library(it.mapping.original_path()))
            || outer.any(|(ip, mmap)| {
                *self.addresses.entry(ip).or_insert_with(|| {
                    // A call may be its function's last instruction.
                    let offset = mmap.mapping.offset_of(ProcessAddress(ip)).wrapping_sub(1);
                    let image = cx.open(mmap).and_then(|module| module.image());
                    image.and_then(|it| it.read(move |it| kokkos::is_pool_function(it, offset))) == Some(true)
                })
            });
        if is_worker {
            self.add(tid, user);
        }
    }
}
