//! The code that HotSpot generates for x86-64, and the registers that it keeps its state in.

pub mod compiled;
pub mod interpreter;
pub mod look_ahead;
pub mod stubs;

use crate::unwind::arch::Register;

/// The method that the interpreter is entering.
pub const METHOD: Register = Register::BX;
/// The caller's stack pointer at that time.
pub const SENDER_SP: Register = Register::R13;
/// The interpreter's place in the bytecode, once the frame is built.
pub const BYTECODE_POINTER: Register = Register::R13;
