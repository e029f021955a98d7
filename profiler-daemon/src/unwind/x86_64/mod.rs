//! All that unwinding knows of x86-64. Another architecture has a folder of its own, with the same public items.

mod fast_path;
pub mod instructions;
mod offsets;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use profiler_common::UserRegisters;

pub(super) use self::fast_path::fast_path;
pub use self::offsets::{Caller, Offsets, PackedOffsets, Saved};
use super::{Registers, Stack, UserState};

/// A general register, numbered as DWARF numbers it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Register(pub u8);

#[expect(missing_docs, reason = "the names are the processor's")]
impl Register {
    pub const AX: Self = Self(0);
    pub const DX: Self = Self(1);
    pub const CX: Self = Self(2);
    pub const BX: Self = Self(3);
    pub const SI: Self = Self(4);
    pub const DI: Self = Self(5);
    pub const BP: Self = Self(6);
    pub const SP: Self = Self(7);
    pub const R8: Self = Self(8);
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
    pub const R11: Self = Self(11);
    pub const R12: Self = Self(12);
    pub const R13: Self = Self(13);
    pub const R14: Self = Self(14);
    pub const R15: Self = Self(15);
    pub const IP: Self = Self(16);
}

/// The registers that code outside this folder knows, besides `SP` and `IP`.
impl Register {
    /// The frame pointer. It points to the caller's, which the return address follows.
    pub const FP: Self = Self::BP;
    /// Where a system call leaves its result.
    pub const RESULT: Self = Self::AX;
    /// Where it takes its second argument.
    pub const SECOND_ARGUMENT: Self = Self::SI;

    /// Whether the ABI lets a callee overwrite it.
    #[inline]
    pub fn is_scratch(self) -> bool {
        self != Self::SP && self != Self::IP && !CALLEE_SAVED.contains(&self)
    }
}

/// Where a call leaves the return address, from the CFA.
pub const RETURN_ADDRESS_AT: i64 = -8;

/// The registers that a function must leave as it found them, besides the stack pointer.
pub const CALLEE_SAVED: [Register; 6] =
    [Register::BX, Register::BP, Register::R12, Register::R13, Register::R14, Register::R15];

/// How many registers a sample has: the sixteen general ones and the instruction pointer.
pub const REGISTER_COUNT: usize = 17;

/// `mov rax, SYS_rt_sigreturn; syscall`: what a signal handler returns to, in glibc, musl and Go alike.
pub const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Where each instruction of [`SIGNAL_RETURN`] begins, and where the last ends.
pub const SIGNAL_RETURN_STEPS: [u64; 3] = [0, 7, 9];

/// Where each register is in the kernel's `struct ucontext`, which the stack pointer points to there.
pub const UCONTEXT_OFFSETS: [u64; REGISTER_COUNT] =
    [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168];

/// How far into the trampoline of a return probe a thread is when it enters the kernel, and how much it has pushed.
pub const RETURN_TRAMPOLINE_BYTES: u64 = 13;
/// See [`RETURN_TRAMPOLINE_BYTES`].
pub const RETURN_TRAMPOLINE_DEPTH: u64 = 24;

/// The system calls `clone` and `clone3`.
pub const CLONE_CALLS: [u64; 2] = [56, 435];

/// The code segment of 32-bit user code.
const USER32_CS: u64 = 0x23;

/// What the kernel's saved registers `r` say of the thread that has `stack`.
pub fn user_state(r: &UserRegisters, stack: Stack) -> UserState {
    let (top, lacked_room, initial_sp, thread_pointer, peeked, has_two_stacks, attachment, labels) =
        Default::default();
    UserState {
        stack,
        registers: Registers::new([
            r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.ip,
        ]),
        // An interrupt or exception leaves -1 here.
        system_call: Some(r.orig_ax).filter(|&number| number.cast_signed() >= 0),
        compat: r.cs & 0xffff == USER32_CS,
        top,
        lacked_room,
        initial_sp,
        thread_pointer,
        peeked,
        has_two_stacks,
        attachment,
        labels,
    }
}

/// Where the conditional jumps in `code`, which is at `address`, lead.
pub fn conditional_jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(|it| it.flow_control() == FlowControl::ConditionalBranch)
        .map(|it| it.near_branch_target())
}
