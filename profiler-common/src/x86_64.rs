//! The registers and the stack of x86-64.

use crate::plain_data;

/// A function may keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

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
