//! Symbolic look-ahead: follows generated code for a few instructions, to see a frame that is half built or half gone.
//!
//! It runs straight on past conditional branches and over calls, and keeps each value in terms of the registers at the
//! start.

use crate::aarch64::{Instruction, Register};
use crate::runtime::hotspot::site::UnwindRule;
use crate::unwind::Code;
use crate::unwind::arch::instructions::{Machine, Value, run_from};

const MAX_INSTRUCTIONS: usize = 256;

/// Where the look-ahead ends.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LookAheadEnd {
    Return,
    /// A jump to this address.
    Jump(u64),
    /// A jump to an address that is not known.
    Dispatch,
    /// A trap, or the end of the bytes.
    Other,
}

/// The state at the end.
pub struct LookAhead {
    pub end: LookAheadEnd,
    pub machine: Machine,
    /// Where a return leads, or else what x30 holds.
    pub link: Value,
    /// The farthest that the stack pointer rose above its start, before any epilogue.
    pub rise: i64,
    /// Whether a call was passed. It may be one that does not return.
    pub saw_call: bool,
}

impl LookAhead {
    /// Follows the instructions from `start`, as far as the first jump or return.
    pub fn new(code: &Code<'_>, start: u64) -> Self {
        let (machine, link) = (Machine::default(), Value::Unknown);
        let mut ahead = Self { end: LookAheadEnd::Other, machine, link, rise: 0, saw_call: false };
        let mut through = Register::LR;
        for (_, instruction) in run_from(code, start).take(MAX_INSTRUCTIONS) {
            ahead.end = match instruction {
                Instruction::Return(register) | Instruction::JumpTo(register @ Register::LR) => {
                    through = register;
                    LookAheadEnd::Return
                }
                Instruction::Jump(target) => LookAheadEnd::Jump(target),
                Instruction::JumpTo(register) => match ahead.machine.get(register) {
                    Value::Constant(target) => LookAheadEnd::Jump(target),
                    // An intrinsic keeps its return address in a register that its callee preserves.
                    copy if copy == Value::initial(Register::LR) => {
                        through = register;
                        LookAheadEnd::Return
                    }
                    _ => LookAheadEnd::Dispatch,
                },
                Instruction::Trap => LookAheadEnd::Other,
                _ => {
                    ahead.carry_out(&instruction, code);
                    continue;
                }
            };
            break;
        }
        ahead.link = ahead.machine.get(through);
        ahead
    }

    fn carry_out(&mut self, instruction: &Instruction, code: &Code<'_>) {
        match *instruction {
            // A caller's stack pointer is aligned already.
            Instruction::Mask { to: Register::SP, from, .. }
                if self.machine.get(from).place().is_none_or(|it| it.offset == 0) =>
            {
                self.machine.set(Register::SP, self.machine.get(from));
            }
            _ => self.machine.step(instruction, code),
        }
        self.saw_call |= instruction.is_call();
        if let Some(top) = self.machine.get(Register::SP).place().filter(|it| it.base == Register::SP)
            && !matches!(self.machine.get(Register::LR), Value::Loaded(_))
        {
            self.rise = self.rise.max(top.offset.into());
        }
    }

    /// The rule for code whose caller goes on with what `sp` holds at the end. None unless all of that is known.
    pub fn rule(&self, sp: Register) -> Option<UnwindRule> {
        let [link, sp, fp] = [self.link, self.machine.get(sp), self.machine.get(Register::FP)];
        let is_known = |value: &Value| matches!(value, Value::At(_) | Value::Loaded(_));
        [link, sp]
            .iter()
            .all(is_known)
            .then(|| UnwindRule::by_formulas(link.formula(), sp.formula(), fp.formula()))
    }
}
