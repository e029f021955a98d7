//! Pairs a call of `pthread_create` with the thread that it makes.
//!
//! A call that fails makes none, and its return is not probed. So a new thread is checked against its
//! parent's latest call.

use aya_ebpf::helpers::bpf_probe_read_user;
use profiler_common::{CONTROL_BLOCK_BELOW, Fork, PAGE, register};

use crate::arch::IS_RETURN_ADDRESS_FIXED;
use crate::maps::CALLS;
use crate::sample::user_register;
use crate::stack::read_user;
use crate::task::Task;

/// musl puts the start routine and its argument at the top of the new stack.
const STACK_WORDS: u64 = 8;
/// glibc puts them in the control block, which is about this long.
const CONTROL_BLOCK_WORDS: u64 = 288;

/// A value of [`CALLS`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Call {
    pub time: u64,
    /// Where the return address is, unless the probe is in libjvm.
    pub sp: u64,
    pub return_address: u64,
    pub routine: u64,
    pub argument: u64,
    /// Not zero if the probe is in libjvm, where it misses the later calls of other libraries.
    pub is_in_library: u64,
}

/// Completes `fork` if `child` comes from a call by libjvm on the current thread.
#[inline(never)]
pub fn attribute(fork: &mut Fork, child: Task) {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(call) = (unsafe { CALLS.get(fork.parent_tid) }) else { return };
    // A probe in libjvm may come before the return address is pushed, and misses a foreign call after a failed one.
    let is_this_call = if IS_RETURN_ADDRESS_FIXED && call.is_in_library == 0 {
        read_user(call.sp) == call.return_address
    } else {
        starts_as_asked(child, call)
    };
    // On aarch64, musl makes the system call in the very frame that was probed.
    if user_register(register::SP) <= call.sp && is_this_call {
        fork.call_time = call.time;
        fork.argument = call.argument;
    }
    let _ = CALLS.remove(fork.parent_tid);
}

#[inline(always)]
fn starts_as_asked(child: Task, call: &Call) -> bool {
    // The second argument of `clone` is the new stack. That of `clone3` is a small size.
    let stack = user_register(register::ARGUMENTS[1]);
    // The search leads away from the thread pointer, since the page beyond the control block may be untouched.
    let step = if CONTROL_BLOCK_BELOW == 0 { 8 } else { -8 };
    has_start(child.thread_pointer(), step, CONTROL_BLOCK_WORDS, call)
        || (stack >= PAGE && has_start(stack, 8, STACK_WORDS, call))
}

/// Whether the routine of `call`, followed by its argument, is among the `words` words from `address`, `step` bytes apart.
#[inline(always)]
fn has_start(address: u64, step: i64, words: u64, call: &Call) -> bool {
    for index in 0..words {
        let at = address.wrapping_add_signed(index.cast_signed() * step);
        // SAFETY: the helper checks the address.
        let Ok([first, second]) = (unsafe { bpf_probe_read_user(at as *const [u64; 2]) }) else { break };
        if (first ^ call.routine) | (second ^ call.argument) == 0 {
            return true;
        }
    }
    false
}
