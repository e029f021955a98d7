//! The facts about x86-64 that unwinding rests on.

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

/// The system calls `clone` and `clone3`.
pub const CLONE_CALLS: [u64; 2] = [56, 435];
