//! How to get from a frame to its caller's.
//!
//! The CFA (canonical frame address) is the caller's stack pointer before its call instruction.

use std::sync::Arc;

use super::arch::{CALLEE_SAVED, Register};
use super::expression::GeneralRule;
use super::{Registers, Stack, Switch};
use crate::model::Stop;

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

impl Offsets {
    /// Changes `registers` to the caller's.
    #[inline]
    pub fn apply(&self, registers: &mut Registers, stack: &Stack) -> Result<(), Stop> {
        self.leave(self.caller(registers, stack)?, registers, stack);
        Ok(())
    }

    /// The return address and the CFA of the frame that has `registers`.
    #[inline(always)]
    pub fn caller(&self, registers: &Registers, stack: &Stack) -> Result<(u64, u64), Stop> {
        let cfa = registers.get(self.base).ok_or(Stop::NoRule)?.wrapping_add_signed(self.offset.into());
        Ok((stack.read(cfa.wrapping_sub(8))?, cfa))
    }

    /// Changes `registers` to those of the [`Offsets::caller`].
    #[inline(always)]
    pub fn leave(&self, (return_address, cfa): (u64, u64), registers: &mut Registers, stack: &Stack) {
        for (&register, saved) in CALLEE_SAVED.iter().zip(&self.saved) {
            match *saved {
                Saved::Unchanged => {}
                Saved::At(offset) => {
                    registers.set(register, stack.read(cfa.wrapping_add_signed(offset.into())).ok())
                }
                Saved::Lost => registers.set(register, None),
            }
        }
        registers.return_to(return_address, cfa);
    }
}

/// How to leave a frame.
#[derive(Clone, Debug)]
pub enum Rule {
    /// By offsets that the file's CFI states.
    Stated(Offsets),
    /// By offsets that were worked out from the instructions.
    Inferred(Offsets),
    /// By CFI that needs DWARF expressions or moves between registers, as PLTs and realigned stacks do.
    General(Arc<GeneralRule>),
    /// The kernel has left all the interrupted code's registers at the stack pointer.
    Signal,
    /// It is a frame in which a runtime switches stacks, and has this size with its return address.
    Switch(Switch, u32),
    /// It cannot be left: it is the first frame of its thread.
    Root,
    /// It cannot be left: it is the first frame of a fiber, which nothing ever called.
    FiberRoot,
    /// Nothing is known, and the stack ends for this reason unless the frame pointer is sure to help.
    Unknown(Stop),
}
