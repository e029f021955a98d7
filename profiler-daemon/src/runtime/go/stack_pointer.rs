//! What a function of Go's runtime that changes stacks has done with the stack pointer.

use crate::unwind::arch::Register;

/// Which stack pointer a function has.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Pointer {
    /// The stack pointer that its frame sizes describe.
    #[default]
    Own,
    /// A lower, aligned one, for a call of C.
    Aligned,
    /// One on another stack.
    Foreign,
}

/// The state before one instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpState {
    pub pointer: Pointer,
    /// The register that holds the function's own stack pointer.
    pub copy: Option<Register>,
    /// Where it has stored that, as a distance above the present stack pointer.
    pub slot: Option<u16>,
}
