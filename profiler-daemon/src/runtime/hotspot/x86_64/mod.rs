//! The code that HotSpot generates for x86-64, and the registers that it keeps its state in.

pub mod compiled;
pub mod interpreter;
mod look_ahead;
pub mod stubs;

use crate::unwind::arch::Register;

/// The method that the interpreter is entering.
pub const METHOD: Register = Register::BX;
/// The interpreter's place in the bytecode, once the frame is built.
pub const BYTECODE_POINTER: Register = Register::R13;
/// How far below an interpreted frame's pointer the place of its locals is.
pub const LOCALS_SLOT: u64 = 56;

/// The register with the caller's stack pointer while the interpreter enters a method, in any release.
pub fn sender_sp(_release: u64) -> Register {
    Register::R13
}

/// The stack pointer of a caller that has passed `sender_sp` to the interpreter, and whose frame ends at `least` or above.
///
/// A method handle's linker pops the caller's last argument, and the callee's frame takes over that slot.
#[inline(always)]
pub fn callers_sp(sender_sp: u64, least: u64) -> Option<u64> {
    (least.saturating_sub(sender_sp) <= 8).then_some(sender_sp.max(least))
}

/// How far below the frame pointer the bytecode pointer is saved. The tables do not say.
pub fn bytecode_pointer_slot(release: u64) -> u64 {
    if release == 8 { 7 * 8 } else { 8 * 8 }
}
