//! Chooses which part of user memory is the live stack.

use aya_ebpf::helpers::bpf_probe_read_user;
use profiler_common::{MAX_STACK_BYTES, MAX_STACK_SIZE, RED_ZONE, SampleFacts, flag};

use crate::maps::STACK_TOPS;

/// What is copied of a stack whose top is unknown, such as a fiber's.
const UNKNOWN_STACK_BYTES: u64 = 64 << 10;

/// A part of user memory.
pub struct Extent {
    pub address: u64,
    pub bytes: u64,
}

impl Extent {
    /// The red zone and `depth` bytes above `sp`, within the cap.
    pub fn above(sp: u64, depth: u64) -> Self {
        Self { address: sp.wrapping_sub(RED_ZONE), bytes: depth.wrapping_add(RED_ZONE).min(MAX_STACK_BYTES) }
    }

    /// Changes places with the copy that `facts` describes.
    pub fn swap(&mut self, facts: &mut SampleFacts) {
        core::mem::swap(&mut self.address, &mut facts.stack_address);
        core::mem::swap(&mut self.bytes, &mut facts.stack_bytes);
    }
}

/// Sets the copy to run from the red zone below `sp` to the nearest known top above it.
#[inline(never)]
pub fn choose(facts: &mut SampleFacts, sp: u64) {
    facts.header.flags &= !(flag::TOP_GUESSED | flag::TOP_LEARNED);
    // A top below `sp` wraps around, and so is never the nearest.
    let mut depth = facts.initial_sp.wrapping_sub(sp);
    // glibc and musl both put a thread's control block above its stack.
    let to_control_block = facts.thread_pointer.wrapping_sub(sp);
    if to_control_block < depth && to_control_block < MAX_STACK_SIZE {
        depth = to_control_block;
        let mut source = flag::TOP_GUESSED;
        // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
        if let Some(learned) = unsafe { STACK_TOPS.get(facts.header.tid) }
            && learned.thread_pointer == facts.thread_pointer
            && learned.top.wrapping_sub(sp) < depth
        {
            depth = learned.top.wrapping_sub(sp);
            source = flag::TOP_LEARNED;
        }
        facts.header.flags |= source;
    }
    set_extent(facts, sp, if depth < MAX_STACK_SIZE { depth } else { UNKNOWN_STACK_BYTES });
}

/// Sets the copy to cover the red zone and `depth` bytes above `sp`, within the cap.
pub fn set_extent(facts: &mut SampleFacts, sp: u64, depth: u64) {
    Extent::above(sp, depth).swap(facts);
}

/// The word at `address` in the current process, or 0.
pub fn read_user(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}
