//! The code that HotSpot generates for aarch64, and the registers that it keeps its state in.
//!
//! x30 nearly always holds some return address, and the stack is always aligned. So a wrong rule is not caught by where
//! it leads, as it is on x86-64, and each address gets only rules that its code proves.

pub mod compiled;
pub mod interpreter;
mod look_ahead;
pub mod stubs;

use crate::unwind::arch::Register;

/// The method that the interpreter is entering.
pub const METHOD: Register = Register(12);
/// The interpreter's place in the bytecode, once the frame is built.
pub const BYTECODE_POINTER: Register = Register(22);
/// How far below an interpreted frame's pointer the place of its locals is.
pub const LOCALS_SLOT: u64 = 64;

/// The register with the caller's stack pointer while the interpreter enters a method, in JDK `release`.
pub fn sender_sp(release: u64) -> Register {
    Register(if release >= 20 { 19 } else { 13 })
}

/// The stack pointer of a caller that has passed `sender_sp` to the interpreter, and whose frame ends at `least` or above.
///
/// An interpreted caller keeps room for its whole expression stack, and its callee's frame takes over what is unused.
#[inline(always)]
pub fn callers_sp(sender_sp: u64, least: u64) -> Option<u64> {
    const MAX_EXPRESSION_STACK_BYTES: u64 = 8 << 16;
    (least.saturating_sub(sender_sp) <= MAX_EXPRESSION_STACK_BYTES).then_some(sender_sp.max(least))
}

/// How far below the frame pointer the bytecode pointer is saved. The tables do not say.
pub fn bytecode_pointer_slot(release: u64) -> u64 {
    if release == 8 { 7 * 8 } else { 9 * 8 }
}
