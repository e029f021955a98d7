//! How to get from a frame to its caller's.
//!
//! The CFA (canonical frame address) is the caller's stack pointer before its call instruction.

use std::sync::Arc;

use super::expression::GeneralRule;
use super::{Offsets, Switch};
use crate::model::Stop;

/// An unwind rule: how to get from a frame to its caller's.
#[derive(Clone, Debug)]
pub enum Rule {
    /// By offsets that the file's CFI states.
    Cfi(Offsets),
    /// By offsets that were worked out from the instructions.
    Heuristic(Offsets),
    /// By CFI that needs DWARF expressions or moves between registers, as PLTs and realigned stacks do.
    General(Arc<GeneralRule>),
    /// By such a rule that was worked out from the instructions.
    Unusual(Arc<GeneralRule>),
    /// The kernel has left all the interrupted code's registers at the stack pointer.
    Signal,
    /// The frame is one in which a runtime switches stacks.
    Switch {
        /// What it does with them.
        switch: Switch,
        /// Its size, with its return address if that is on the stack.
        frame_bytes: u32,
    },
    /// The frame has no caller: it is the first of its thread.
    Root,
    /// The frame has no caller: it is the first of a fiber.
    FiberRoot,
    /// Nothing is known, and the stack ends for this reason unless the frame pointer is sure to help.
    Unknown(Stop),
}
