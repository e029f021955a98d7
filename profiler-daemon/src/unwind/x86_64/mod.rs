//! All that unwinding knows of x86-64. It has the same public items as `aarch64`.

pub mod instructions;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use profiler_common::{ProbedReturns, UserRegisters};

use super::rule::Rule;
use super::{Code, Offsets, Registers, Saved, Stack, UserState};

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
    /// Where a call leaves the return address, unless that is on the stack.
    pub const LINK: Option<Self> = None;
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

/// The registers that a function must leave as it found them, besides the stack pointer.
pub const CALLEE_SAVED: [Register; 6] =
    [Register::BX, Register::BP, Register::R12, Register::R13, Register::R14, Register::R15];

/// How many registers a sample has: the sixteen general ones and the instruction pointer.
pub const REGISTER_COUNT: usize = 17;

/// The dialect of CFI.
pub const CFI_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// Whether compilers' CFI holds at every instruction.
pub const IS_CFI_EXACT: bool = true;
/// This much code on either side of an address shows a call before it, or a signal's trampoline.
pub const CODE_MARGIN: u64 = 16;

/// `mov rax, SYS_rt_sigreturn; syscall`: what a signal handler returns to, in glibc, musl and Go alike.
pub const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Where each instruction of [`SIGNAL_RETURN`] begins, and where the last ends.
pub const SIGNAL_RETURN_STEPS: [u64; 3] = [0, 7, 9];

/// Where each register is in the kernel's `struct ucontext`, which the stack pointer points to there.
pub const UCONTEXT_OFFSETS: [u64; REGISTER_COUNT] =
    [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168];

/// How far into the trampoline of a return probe a thread is when it enters the kernel, and how much it has pushed.
const RETURN_TRAMPOLINE_BYTES: u64 = 13;
/// See [`RETURN_TRAMPOLINE_BYTES`].
const RETURN_TRAMPOLINE_DEPTH: u64 = 24;

/// The system calls `clone` and `clone3`.
const CLONE_CALLS: [u64; 2] = [56, 435];

/// The code segment of 32-bit user code.
const USER32_CS: u64 = 0x23;

/// Where the return address is, whatever else a frame has saved.
#[inline(always)]
pub fn return_address(_: &[Saved; CALLEE_SAVED.len()]) -> Saved {
    Saved::At(-8)
}

/// `address`. Nothing signs a return address here.
#[inline(always)]
pub fn strip(address: u64) -> u64 {
    address
}

/// The registers that the kernel has saved as `r`, and whether they are those of 32-bit code.
#[inline]
pub fn user_registers(r: &UserRegisters) -> (Registers, bool) {
    let values = [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.ip,
    ];
    (Registers::new(values), r.cs & 0xffff == USER32_CS)
}

/// The system call that the thread with `r` is in.
pub fn system_call(r: &UserRegisters) -> Option<u64> {
    // An interrupt or exception leaves -1 here.
    Some(r.orig_ax).filter(|&number| number.cast_signed() >= 0)
}

/// Whether the thread is on its way out of the `clone` that made it, on a stack that is still empty.
/// The C libraries have no CFI there, because parent and child share the code.
#[inline]
pub fn is_new_thread(sample: &UserState, rule: &Rule) -> bool {
    matches!(rule, Rule::Heuristic(_) | Rule::Unusual(_) | Rule::Unknown(_))
        && sample.system_call.is_some_and(|number| CLONE_CALLS.contains(&number))
        && sample.registers.get(Register::RESULT) == Some(0)
}

/// Whether CFI is out of step with the code before an address, which [`IS_CFI_EXACT`] rules out.
pub fn outruns_cfi(_: &Code<'_>, _row_start: u64, _address: u64, _: &Offsets) -> bool {
    false
}

/// Puts the true return addresses of `record` back where the trampoline's address has taken their place.
pub fn undo_return_probes(record: &ProbedReturns, registers: &mut Registers, stack: &mut Stack) {
    for &[slot, original] in record.returns.iter().take_while(|[slot, _]| *slot != 0) {
        // After a `longjmp`, the kernel still lists frames whose slots have been reused.
        if stack.read(slot) == Ok(record.trampoline) {
            stack.write(slot, original);
        }
    }
    // The innermost has returned to the trampoline, and is as good as back in its caller.
    let [slot, original] = record.returns[0];
    let caller_sp = slot.wrapping_add(8);
    if registers.ip().wrapping_sub(record.trampoline) <= RETURN_TRAMPOLINE_BYTES
        && caller_sp.wrapping_sub(registers.sp()) <= RETURN_TRAMPOLINE_DEPTH
    {
        registers.set(Register::IP, Some(original));
        registers.set(Register::SP, Some(caller_sp));
    }
}

/// Where the conditional jumps in `code`, which is at `address`, lead.
pub fn conditional_jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(|it| it.flow_control() == FlowControl::ConditionalBranch)
        .map(|it| it.near_branch_target())
}
