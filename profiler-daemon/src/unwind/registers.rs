//! The registers of one frame.

use super::arch::{CALLEE_SAVED, REGISTER_COUNT, Register, strip};

/// Whether an address is that of the next instruction or a return address.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Position {
    /// The thread is about to execute the instruction there.
    Interrupted,
    /// The address is a return address: a call just before it is in progress.
    AfterCall,
}

/// Register values, of which fewer are known with each step away from the leaf.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

/// The bit of `known` that says that the stack pointer is only a lower bound.
const SP_IS_BOUND: u64 = 1 << 63;

impl Default for Registers {
    fn default() -> Self {
        Self { values: [0; REGISTER_COUNT], known: 0 }
    }
}

impl Registers {
    /// All registers, in DWARF's order.
    pub fn new(values: [u64; REGISTER_COUNT]) -> Self {
        Self { values, known: (1 << REGISTER_COUNT) - 1 }
    }

    /// The value of `register`, if it is known.
    #[inline]
    pub fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register.0)).copied().filter(|_| self.known >> register.0 & 1 != 0)
    }

    /// Sets `register`, or with none, marks it unknown.
    #[inline]
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        let index = usize::from(register.0);
        self.values[index] = value.unwrap_or(0);
        self.known = self.known & !(1 << index) | u64::from(value.is_some()) << index;
    }

    /// The instruction pointer.
    #[inline]
    pub fn ip(&self) -> u64 {
        self.values[usize::from(Register::IP.0)]
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(Register::SP.0)]
    }

    /// The return address in [`Register::LINK`]. Only a frame that was interrupted has that register.
    #[inline]
    pub fn link(&self) -> Option<u64> {
        self.get(Register::LINK?).map(strip)
    }

    /// Whether the true stack pointer may be higher than [`Registers::sp`].
    #[inline]
    pub fn is_sp_a_bound(&self) -> bool {
        Register::LINK.is_some() && self.known & SP_IS_BOUND != 0
    }

    /// Moves to the caller that the frame record at `record` names, in a frame of unknown shape.
    ///
    /// A call that pushes its return address puts the record at the frame's top. Otherwise it may be anywhere.
    pub fn return_by_record(&mut self, record: u64, [bp, ip]: [u64; 2]) {
        self.return_with_frame_pointer(ip, record.saturating_add(16), bp);
        self.known |= if Register::LINK.is_some() { SP_IS_BOUND } else { 0 };
    }

    /// Takes the scratch registers to be as in `interrupted`, a frame that this one has called.
    #[cold]
    pub fn presume_scratch(&mut self, interrupted: &Self) {
        for register in (0..REGISTER_COUNT as u8).map(Register).filter(|it| it.is_scratch()) {
            self.set(register, interrupted.get(register));
        }
    }

    /// Moves to a caller that resumes at `ip` with `sp` and `bp`. No other register stays known.
    #[inline]
    pub fn return_with_frame_pointer(&mut self, ip: u64, sp: u64, bp: u64) {
        self.known = 0;
        self.return_to(ip, sp);
        self.set(Register::FP, Some(bp));
    }

    /// Moves to a caller that resumes at `ip` with `sp`. Only callee-saved registers stay known.
    #[inline]
    pub fn return_to(&mut self, ip: u64, sp: u64) {
        let kept = CALLEE_SAVED.iter().filter(|&&register| Some(register) != Register::LINK);
        self.known &= kept.fold(0, |mask, register| mask | 1 << register.0);
        self.set(Register::IP, Some(strip(ip)));
        self.set(Register::SP, Some(sp));
    }
}
