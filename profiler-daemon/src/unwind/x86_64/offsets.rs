//! The rule that nearly all frames have.

use super::{CALLEE_SAVED, RETURN_ADDRESS_AT, Register};
use crate::model::Stop;
use crate::unwind::{Registers, Stack};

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
    /// The register that the CFA is computed from.
    pub base: Register,
    /// The distance from there to the CFA.
    pub offset: i32,
    /// One entry for each of [`CALLEE_SAVED`].
    pub saved: [Saved; CALLEE_SAVED.len()],
}

/// [`Offsets`] in a third of the room, for a frame of the usual size and shape.
#[derive(Clone, Copy, Debug)]
pub struct PackedOffsets {
    base: Register,
    offset: i16,
    /// In words from the CFA. Zero stands for [`Saved::Unchanged`].
    saved: [i8; CALLEE_SAVED.len()],
}

impl PackedOffsets {
    /// None if `offsets` do not fit.
    pub fn new(offsets: &Offsets) -> Option<Self> {
        let saved = offsets.saved.map(|it| if let Saved::At(bytes) = it { (bytes / 8) as i8 } else { 0 });
        Some(Self { base: offsets.base, offset: offsets.offset as i16, saved })
            .filter(|it| it.unpack() == *offsets)
    }

    /// What it was made of.
    #[inline(always)]
    pub fn unpack(self) -> Offsets {
        let saved = self
            .saved
            .map(|words| if words == 0 { Saved::Unchanged } else { Saved::At(8 * i16::from(words)) });
        Offsets { base: self.base, offset: self.offset.into(), saved }
    }
}

/// Where a frame's caller resumes.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The return address.
    pub ip: u64,
    /// The caller's stack pointer.
    pub sp: u64,
}

impl Offsets {
    /// Whether nothing but the return address is on the stack, as at a function's first instruction.
    pub fn is_frameless(&self) -> bool {
        (self.base, i64::from(self.offset)) == (Register::SP, -RETURN_ADDRESS_AT)
    }

    /// Changes `registers` to the caller's.
    #[inline]
    pub fn apply(&self, registers: &mut Registers, stack: &Stack) -> Result<(), Stop> {
        self.leave(self.caller(registers, stack)?, registers, stack);
        Ok(())
    }

    /// The return address and the CFA of the frame that has `registers`.
    #[inline(always)]
    pub fn caller(&self, registers: &Registers, stack: &Stack) -> Result<Caller, Stop> {
        let cfa = registers.get(self.base).ok_or(Stop::NoRule)?.wrapping_add_signed(self.offset.into());
        Ok(Caller { ip: stack.read(cfa.wrapping_add_signed(RETURN_ADDRESS_AT))?, sp: cfa })
    }

    /// Changes `registers` to those of the [`Offsets::caller`].
    #[inline(always)]
    pub fn leave(&self, Caller { ip, sp: cfa }: Caller, registers: &mut Registers, stack: &Stack) {
        for (&register, saved) in CALLEE_SAVED.iter().zip(&self.saved) {
            match *saved {
                Saved::Unchanged => {}
                Saved::At(offset) => {
                    registers.set(register, stack.read(cfa.wrapping_add_signed(offset.into())).ok())
                }
                Saved::Lost => registers.set(register, None),
            }
        }
        registers.return_to(ip, cfa);
    }
}
