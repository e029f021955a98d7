//! All that unwinding knows of aarch64. It has the same public items as `x86_64`.
//!
//! A call leaves the stack alone and puts the return address in x30. So x30 counts among the registers that a frame
//! saves, and an interrupted frame may take no room.

pub mod instructions;

use profiler_common::{ProbedReturns, UserRegisters};

use super::rule::Rule;
use super::{Code, Offsets, Registers, Saved, Stack, UserState};
pub use crate::aarch64::Register;
use crate::aarch64::{Instruction, decode_all};

/// The registers that code outside this folder knows, besides `FP`, `SP` and `IP`.
impl Register {
    /// Where a call leaves the return address, unless that is on the stack.
    pub const LINK: Option<Self> = Some(Self::LR);
    /// Where a system call leaves its result.
    pub const RESULT: Self = Self(0);
    /// Where it takes its second argument.
    pub const SECOND_ARGUMENT: Self = Self(1);
    /// Where it takes its number.
    const SYSTEM_CALL: Self = Self(8);

    /// Whether the ABI lets a callee overwrite it, and the call itself does not.
    #[inline]
    pub fn is_scratch(self) -> bool {
        self.0 < CALLEE_SAVED[0].0
    }
}

/// The registers that a function must restore before it returns, besides the stack pointer: x19 to x30.
pub const CALLEE_SAVED: [Register; 12] = {
    let (mut registers, mut index) = ([Register(19); 12], 0);
    while index < registers.len() {
        registers[index].0 += index as u8;
        index += 1;
    }
    registers
};

/// How many registers a sample has: x0 to x30, the stack pointer and the program counter.
pub const REGISTER_COUNT: usize = 33;

/// The dialect of CFI, which has an instruction for signed return addresses.
pub const CFI_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Whether compilers' CFI holds at every instruction. See [`outruns_cfi`].
pub const IS_CFI_EXACT: bool = false;
/// This much code on either side of an address shows a call before it, a signal's trampoline, or CFI that is out of step.
pub const CODE_MARGIN: u64 = 64;

/// `mov x8, SYS_rt_sigreturn; svc 0`: what a signal handler returns to, in the vDSO and in musl alike.
pub const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];

/// Where each instruction of [`SIGNAL_RETURN`] begins, and where the last ends.
pub const SIGNAL_RETURN_STEPS: [u64; 3] = [0, 4, 8];

/// Where each register is in the kernel's `struct rt_sigframe`, which the stack pointer points to there.
pub const UCONTEXT_OFFSETS: [u64; REGISTER_COUNT] = {
    let (mut offsets, mut index) = ([312; REGISTER_COUNT], 0);
    while index < REGISTER_COUNT {
        offsets[index] += 8 * index as u64;
        index += 1;
    }
    offsets
};

/// The system calls `clone` and `clone3`.
const CLONE_CALLS: [u64; 2] = [220, 435];
/// The bit of `pstate` that 32-bit code has.
const PSR_MODE32_BIT: u64 = 0x10;

/// Where the return address is, in a frame that has `saved` the registers of [`CALLEE_SAVED`].
#[inline(always)]
pub fn return_address(saved: &[Saved; CALLEE_SAVED.len()]) -> Saved {
    saved[CALLEE_SAVED.len() - 1]
}

/// `address` without the signature that pointer authentication may have given it.
///
/// Which bits that takes depends on the kernel's size of addresses, which is the same for this process.
#[inline(always)]
pub fn strip(mut address: u64) -> u64 {
    // No user address has bit 55, whether it is signed or not.
    if address >> 55 & 1 != 0 {
        return address;
    }
    // SAFETY: `xpaclri` only changes x30, and a processor without pointer authentication takes it for a `nop`.
    unsafe { std::arch::asm!("hint 7", inout("lr") address, options(nomem, nostack, preserves_flags, pure)) };
    address & u64::MAX >> 8
}

/// The registers that the kernel has saved as `r`, and whether they are those of 32-bit code.
pub fn user_registers(r: &UserRegisters) -> (Registers, bool) {
    let mut values = [r.pc; REGISTER_COUNT];
    values[..r.x.len()].copy_from_slice(&r.x);
    values[usize::from(Register::SP.0)] = r.sp;
    (Registers::new(values), r.pstate & PSR_MODE32_BIT != 0)
}

/// The system call that the thread with `r` is in. That part of the kernel's record differs between releases.
pub fn system_call(_: &UserRegisters) -> Option<u64> {
    None
}

/// Whether the thread is on its way out of the `clone` that made it, on a stack that is still empty. Its x29 and x30
/// are still its parent's, and lead to callers that it does not have.
pub fn is_new_thread(UserState { registers, stack, .. }: &UserState, _: &Rule) -> bool {
    registers.get(Register::SYSTEM_CALL).is_some_and(|number| CLONE_CALLS.contains(&number))
        && registers.get(Register::RESULT) == Some(0)
        && registers.get(Register::FP).is_some_and(|record| record != 0 && stack.read(record).is_err())
}

/// Whether `offsets`, which CFI has stated since `row_start`, are out of step with the code before `address`.
///
/// Before release 15, Clang described a frame only after its whole prologue, and no epilogue at all. Exact CFI begins a
/// new row whenever its base register changes.
pub fn outruns_cfi(code: &Code<'_>, row_start: u64, address: u64, offsets: &Offsets) -> bool {
    let before = instructions::run_before(code, address, CODE_MARGIN / 4);
    before.take_while(|&(at, _)| at >= row_start).any(|(_, it)| it.written() & offsets.base.bit() != 0)
}

/// Puts the true return addresses of `record` back where the trampoline's address has taken their place.
///
/// The kernel replaces x30 at a function's entry, and notes the stack pointer there. The function then saves x30
/// somewhere in its frame.
pub fn undo_return_probes(record: &ProbedReturns, registers: &mut Registers, stack: &mut Stack) {
    /// A frame record is at one end of its frame or the other.
    const MAX_FRAME_BYTES: u64 = 128 << 10;
    let mut bottom = registers.sp();
    // After a `longjmp`, the kernel still lists frames that are gone.
    let mut living =
        record.returns.iter().take_while(|[top, _]| *top != 0).filter(move |[top, _]| *top >= bottom);
    for &[top, original] in living.clone() {
        for slot in (bottom..top.min(bottom.saturating_add(MAX_FRAME_BYTES))).step_by(8) {
            if stack.read(slot).map(strip) == Ok(record.trampoline) {
                stack.write(slot, original);
            }
        }
        bottom = top;
    }
    let Some(&[_, innermost]) = living.next() else { return };
    for register in [Register::LR, Register::IP] {
        if registers.get(register).map(strip) == Some(record.trampoline) {
            registers.set(register, Some(innermost));
        }
    }
}

/// Where the conditional jumps in `code`, which is at `address`, lead.
pub fn conditional_jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    decode_all(code, address).filter_map(|(_, it)| match it {
        Instruction::Branch { target, .. } => Some(target),
        _ => None,
    })
}
