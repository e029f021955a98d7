//! The rule that nearly all frames have.

use super::arch::{self, CALLEE_SAVED, Register};
use super::{Registers, Stack};
use crate::model::Stop;

/// Where the frame pointer is among [`CALLEE_SAVED`].
pub(super) const FP_INDEX: usize = {
    let mut index = 0;
    while CALLEE_SAVED[index].0 != Register::FP.0 {
        index += 1;
    }
    index
};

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

/// The common rule: `CFA = base + offset`, and the return address is where [`Offsets::return_address`] says.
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
    /// The rule at a function's first instruction.
    pub const AT_ENTRY: Self = Self {
        base: Register::SP,
        offset: if Register::LINK.is_some() { 0 } else { 8 },
        saved: [Saved::Unchanged; CALLEE_SAVED.len()],
    };

    /// Whether the stack is as at a function's first instruction.
    pub fn is_frameless(&self) -> bool {
        (self.base, self.offset) == (Self::AT_ENTRY.base, Self::AT_ENTRY.offset)
    }

    /// Where the return address is. [`Saved::Unchanged`] stands for [`Register::LINK`].
    #[inline(always)]
    pub fn return_address(&self) -> Saved {
        arch::return_address(&self.saved)
    }

    /// Where the caller's frame pointer is.
    #[inline(always)]
    pub fn frame_pointer(&self) -> Saved {
        self.saved[FP_INDEX]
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
        let ip = match self.return_address() {
            Saved::At(offset) => stack.read(cfa.wrapping_add_signed(offset.into()))?,
            Saved::Unchanged => registers.link().ok_or(Stop::BadFrame)?,
            Saved::Lost => return Err(Stop::NoRule),
        };
        Ok(Caller { ip: arch::strip(ip), sp: cfa })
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
