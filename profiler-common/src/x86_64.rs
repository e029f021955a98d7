//! The registers, the stack and the threads of x86-64.

use crate::{Peek, Pthread, plain_data};

/// A function may keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// How far below the thread pointer the C libraries' `struct pthread` may begin.
pub const CONTROL_BLOCK_BELOW: u64 = 0;
/// Where the kernel keeps the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "task_struct.thread.fsbase";
/// User addresses are below this, unless a process asks for more.
pub const USER_ADDRESS_END: u64 = 1 << 47;

/// Where musl's `struct pthread` points to the values of the thread's keys. glibc's has zero there.
const MUSL_VALUES: u64 = 0x80;
/// Where glibc's has its first block of values, and the addresses of all blocks.
const GLIBC_VALUES: u64 = 0x310;
const GLIBC_BLOCKS: u64 = 0x510;

plain_data! {
    /// The kernel's `struct pt_regs` on x86-64.
    #[expect(missing_docs, reason = "the names are the kernel's")]
    pub struct UserRegisters {
        pub r15: u64,
        pub r14: u64,
        pub r13: u64,
        pub r12: u64,
        pub bp: u64,
        pub bx: u64,
        pub r11: u64,
        pub r10: u64,
        pub r9: u64,
        pub r8: u64,
        pub ax: u64,
        pub cx: u64,
        pub dx: u64,
        pub si: u64,
        pub di: u64,
        pub orig_ax: u64,
        pub ip: u64,
        pub cs: u64,
        pub flags: u64,
        pub sp: u64,
        pub ss: u64,
    }
}

/// Where [`UserRegisters`] has the registers that every architecture has.
pub mod register {
    use core::mem::offset_of;

    use super::UserRegisters;

    /// The instruction pointer.
    pub const IP: usize = offset_of!(UserRegisters, ip);
    /// The stack pointer.
    pub const SP: usize = offset_of!(UserRegisters, sp);
    /// The first arguments of a function. A system call has its first two in the same.
    pub const ARGUMENTS: [usize; 4] = [
        offset_of!(UserRegisters, di),
        offset_of!(UserRegisters, si),
        offset_of!(UserRegisters, dx),
        offset_of!(UserRegisters, cx),
    ];
    /// The number of the system call that the thread is in.
    pub const SYSTEM_CALL: usize = offset_of!(UserRegisters, orig_ax);
    /// That call's first five arguments.
    pub const CALL_ARGUMENTS: [usize; 5] = [
        ARGUMENTS[0],
        ARGUMENTS[1],
        ARGUMENTS[2],
        offset_of!(UserRegisters, r10),
        offset_of!(UserRegisters, r8),
    ];
}

/// The numbers of the system calls that map code.
pub mod system_call {
    /// `mmap`.
    pub const MMAP: u64 = 9;
    /// `mprotect` and `pkey_mprotect`.
    pub const MPROTECT: [u64; 2] = [10, 329];
}

impl Pthread {
    /// Becomes the thread with `thread_pointer`.
    #[inline(always)]
    pub fn find(&mut self, memory: &impl Peek, words: &mut [u64; 32], thread_pointer: u64) {
        memory.peek(thread_pointer.wrapping_add(MUSL_VALUES), 8, words);
        *self = Self {
            thread_pointer,
            id: thread_pointer,
            musl_values: words[0],
            glibc_values: thread_pointer.wrapping_add(GLIBC_VALUES),
            glibc_blocks: thread_pointer.wrapping_add(GLIBC_BLOCKS),
        };
    }

    /// Whether `id` is a `pthread_t`, given the `word` at each offset from it.
    pub fn is_id(id: u64, word: impl Fn(u64) -> Option<u64>) -> bool {
        word(0) == Some(id)
    }
}

/// The address in a reference of generational ZGC's. One of bits 12 to 15 is set, and the address begins just above it.
#[inline(always)]
pub fn uncolour(pointer: u64) -> u64 {
    let colour = pointer >> 12 & 0xf;
    // For 1, 2, 4 and 8 this is the number of the bit.
    pointer >> (13 + ((colour >> 1) - (colour >> 3)).min(3))
}
