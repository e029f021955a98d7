//! One path through the code, and how much of it is guessed.

use iced_x86::Instruction;

use super::Call;
use super::callee::Outcome;
use super::machine::{Machine, RegisterOffset};
use crate::unwind::arch::Register;

/// The ABI's alignment of the stack pointer at a call.
const CALL_ALIGNMENT: i32 = 16;
/// A guess costs as much as this many calls that are known to return.
const GUESS_COST: u32 = 8;

/// The latest call that a path came back from.
#[derive(Clone, Copy)]
struct PassedCall {
    stack: RegisterOffset,
    /// A callee that is seen to return may be a local one, for which GCC skips the alignment.
    outcome: Outcome,
}

/// One path through the code.
#[derive(Clone)]
pub(super) struct Path {
    pub address: u64,
    pub machine: Machine,
    /// How many guesses it has made, such as that an unknown callee returns.
    pub guesses: u32,
    /// Where its first long jump forward after a guess led. The jump out of a `.cold` part looks like this.
    pub far_jump: Option<u64>,
    calls: u32,
    last_call: Option<PassedCall>,
    /// The call that must return for the path to go on. Its callee is examined only if the path is needed.
    pub pending_call: Option<Call>,
    /// Whether the stack pointer last moved in restoring a callee-saved register.
    pub in_epilogue: bool,
    /// The length of a jump table, if a range check has just been passed.
    pub table_length: Option<usize>,
}

impl Path {
    pub fn new(address: u64, machine: Machine) -> Self {
        Self {
            address,
            machine,
            guesses: 0,
            far_jump: None,
            calls: 0,
            last_call: None,
            pending_call: None,
            in_epilogue: false,
            table_length: None,
        }
    }

    /// The same path, which is inside `call` and resumes at its address.
    pub fn awaiting(mut self, call: Call) -> Self {
        self.machine.return_from_call();
        Self {
            pending_call: Some(call),
            calls: self.calls + 1,
            in_epilogue: false,
            table_length: None,
            ..self
        }
    }

    /// Whether the path can be real, given that `boundary` (a CFA, or the stack at a call) is aligned.
    pub fn fits_alignment(&self, boundary: RegisterOffset) -> bool {
        match self.last_call {
            Some(call)
                if call.stack.base == boundary.base && !aligned(call.stack.offset, boundary.offset) =>
            {
                // A call made with no frame at all is how falling into the next function looks.
                let frameless = boundary.offset.wrapping_sub(call.stack.offset) == 8;
                call.outcome == Outcome::ReturnsUnaligned || (call.outcome == Outcome::Returns && !frameless)
            }
            _ => true,
        }
    }

    /// Sends the path along a direct jump.
    pub fn take(&mut self, jump: &Instruction) {
        self.address = jump.near_branch_target();
        // Linkers put the `.cold` parts before the rest.
        let is_far_jump = (jump.is_jmp_near() || jump.is_jcc_near()) && self.address > jump.ip();
        if is_far_jump && self.guesses > 0 {
            self.far_jump.get_or_insert(self.address);
        }
    }

    /// Notes that the path has come back from a call, and says whether it can be real.
    pub fn pass_call(&mut self, outcome: Outcome) -> bool {
        let Some(stack) = self.machine.get(Register::SP).place() else { return true };
        let fits = self.fits_alignment(stack);
        // An earlier call that may not return remains the one to check.
        if outcome == Outcome::Unknown
            || self.last_call.is_none_or(|earlier| earlier.outcome != Outcome::Unknown)
        {
            self.last_call = Some(PassedCall { stack, outcome });
        }
        fits
    }

    /// The cheapest path is followed first.
    pub fn cost(&self) -> u32 {
        self.calls + self.guesses * GUESS_COST
    }

    /// A copy that goes on at `address`.
    pub fn to(&self, address: u64) -> Self {
        Self { address, ..self.clone() }
    }
}

/// Whether two offsets on the stack are a whole number of alignment units apart.
pub(super) fn aligned(one: i32, other: i32) -> bool {
    one.wrapping_sub(other) % CALL_ALIGNMENT == 0
}
