//! The registers, the stack and the threads of aarch64.

use crate::{Peek, Pthread, plain_data};

/// The ABI has no red zone. But a thread that calls the vDSO from Go notes its stack pointer above its own frame.
pub const RED_ZONE: u64 = 128;
/// The C libraries' `struct pthread` lies below the thread pointer, and begins no farther from it than this.
pub const CONTROL_BLOCK_BELOW: u64 = 0x900;
/// Where the kernel keeps the thread pointer. It copies the register there only when the thread leaves its CPU.
pub const THREAD_POINTER_MEMBER: &str = "task_struct.thread.uw.tp_value";
/// User addresses are below this, unless a process asks for more.
pub const USER_ADDRESS_END: u64 = 1 << 48;

/// The size of musl's `struct pthread`, which begins with its own address.
const MUSL_PTHREAD_BYTES: u64 = 0xc8;
/// Where that points to the values of the thread's keys.
const MUSL_VALUES: u64 = 0x70;
/// That of glibc's has changed with many releases, but has never been less than this.
const LEAST_GLIBC_PTHREAD_BYTES: u64 = 0x600;
/// Where glibc's has its first block of values, and the addresses of all blocks.
const GLIBC_VALUES: u64 = 0x110;
const GLIBC_BLOCKS: u64 = 0x310;

plain_data! {
    /// The part of the kernel's `struct pt_regs` that every release has.
    #[expect(missing_docs, reason = "the names are the processor's")]
    pub struct UserRegisters {
        pub x: [u64; 31],
        pub sp: u64,
        pub pc: u64,
        pub pstate: u64,
    }
}

/// Where [`UserRegisters`] has the registers that every architecture has.
pub mod register {
    use core::mem::offset_of;

    use super::UserRegisters;

    /// The instruction pointer.
    pub const IP: usize = offset_of!(UserRegisters, pc);
    /// The stack pointer.
    pub const SP: usize = offset_of!(UserRegisters, sp);
    /// The first arguments of a function. A system call has its first two in the same.
    pub const ARGUMENTS: [usize; 4] = [0, 8, 16, 24];
    /// The number of the system call that the thread is in, if it is in one.
    pub const SYSTEM_CALL: usize = 8 * 8;
    /// That call's first five arguments.
    pub const CALL_ARGUMENTS: [usize; 5] = [0, 8, 16, 24, 32];
}

/// The numbers of the system calls that map code.
pub mod system_call {
    /// `mmap`.
    pub const MMAP: u64 = 222;
    /// `mprotect` and `pkey_mprotect`.
    pub const MPROTECT: [u64; 2] = [226, 288];
}

impl Pthread {
    /// Becomes the thread with `thread_pointer`, or has an id of 0. The thread that it was is a hint at the layout.
    #[inline(always)]
    pub fn find(&mut self, memory: &impl Peek, words: &mut [u64; 32], thread_pointer: u64) {
        let (likeliest, musl) =
            (self.thread_pointer.wrapping_sub(self.id), thread_pointer.wrapping_sub(MUSL_PTHREAD_BYTES));
        *self = Self { thread_pointer, id: 0, musl_values: 0, glibc_values: 0, glibc_blocks: 0 };
        // Reading near address zero would cost a page fault.
        if thread_pointer == 0 || self.is_glibc(memory, words, likeliest.min(CONTROL_BLOCK_BELOW)) {
            return;
        }
        memory.peek(musl, MUSL_VALUES as u8 + 8, words);
        if words[0] == musl {
            (self.id, self.musl_values) = (musl, words[MUSL_VALUES as usize / 8]);
            return;
        }
        for sixteenths in LEAST_GLIBC_PTHREAD_BYTES / 16..CONTROL_BLOCK_BELOW / 16 {
            if self.is_glibc(memory, words, 16 * sixteenths) {
                return;
            }
        }
    }

    /// Completes it if its `struct pthread` is glibc's and has `bytes`. The first block's address gives that away.
    #[inline(never)]
    fn is_glibc(&mut self, memory: &impl Peek, words: &mut [u64; 32], bytes: u64) -> bool {
        let id = self.thread_pointer.wrapping_sub(bytes);
        memory.peek(id.wrapping_add(GLIBC_BLOCKS), 8, words);
        if words[0] != id.wrapping_add(GLIBC_VALUES) {
            return false;
        }
        (self.id, self.glibc_values, self.glibc_blocks) = (id, words[0], id.wrapping_add(GLIBC_BLOCKS));
        true
    }

    /// Whether `id` is a `pthread_t`, given the `word` at each offset from it.
    pub fn is_id(id: u64, word: impl Fn(u64) -> Option<u64>) -> bool {
        word(GLIBC_BLOCKS) == Some(id.wrapping_add(GLIBC_VALUES)) || word(0) == Some(id)
    }
}

/// The address in a reference of generational ZGC's, which has its colour in the low 16 bits.
#[inline(always)]
pub fn uncolour(pointer: u64) -> u64 {
    pointer >> 16
}
