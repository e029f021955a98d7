//! How to get from a frame to its caller's.
//!
//! The CFA (canonical frame address) is the caller's stack pointer before its call instruction.

use super::arch::{CALLEE_SAVED, Register};

/// Where the caller's value of a callee-saved register is.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// On the stack, at `CFA + offset`.
    At(i16),
    /// Nowhere that we know of.
    Lost,
}

/// The common rule: `CFA = base + offset`, and the return address is at `CFA - 8`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Offsets {
    /// The register that the frame hangs on.
    pub base: Register,
    /// The distance from there to the CFA.
    pub offset: i32,
    /// One entry for each of [`CALLEE_SAVED`].
    pub saved: [Saved; CALLEE_SAVED.len()],
}
