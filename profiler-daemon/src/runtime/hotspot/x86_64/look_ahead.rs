//! Symbolic look-ahead: follows generated code for a few instructions, to see a frame that is half built or
//! half gone.
//!
//! It runs straight on past conditional jumps, and keeps each value in terms of the registers at the start.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions,
    Mnemonic, OpAccess, OpKind,
};

use crate::runtime::hotspot::site::UnwindRule;
use crate::unwind::Formula;
use crate::unwind::arch::instructions::general;
use crate::unwind::arch::{CALLEE_SAVED, Register};

const MAX_INSTRUCTIONS: usize = 512;

/// A register that values have no other use for. It holds a stack pointer that was loaded from the stack.
const SAVED_SP: Register = Register::IP;

/// What a register or a stack slot will hold.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Symbolic {
    /// `register + offset`, as the register is at the start.
    Sum(Register, i64),
    /// The word that is at `register + offset` at the start.
    Load(Register, i64),
    /// Some unknown value plus an offset. The number tells such values apart.
    Opaque(u32, i64),
}

impl Symbolic {
    /// The value that is `more` greater.
    pub fn plus(self, more: i64) -> Option<Self> {
        match self {
            Self::Sum(register, offset) => Some(Self::Sum(register, offset.wrapping_add(more))),
            Self::Opaque(number, offset) => Some(Self::Opaque(number, offset.wrapping_add(more))),
            Self::Load(..) => (more == 0).then_some(self),
        }
    }

    /// How to compute it from the registers at the start. `saved_sp` is what [`SAVED_SP`] stands for.
    pub fn formula(self, saved_sp: Option<Self>) -> Formula {
        match (self, saved_sp) {
            (Self::Sum(SAVED_SP, offset), Some(saved)) => Formula::Sum(Box::new(saved.formula(None)), offset),
            (Self::Sum(SAVED_SP, _), None) | (Self::Opaque(..), _) => Formula::Undefined,
            (Self::Sum(register, offset), _) => Formula::Register(register, offset),
            (Self::Load(register, offset), _) => {
                Formula::Load(Box::new(Self::Sum(register, offset).formula(saved_sp)))
            }
        }
    }
}

/// The rule for a frame that has not yet changed the frame pointer, or has restored it.
pub fn looked_ahead(return_address: Symbolic, sp: Symbolic) -> UnwindRule {
    UnwindRule::by_formulas(
        return_address.formula(None),
        sp.formula(None),
        Formula::Register(Register::FP, 0),
    )
}

/// Where the look ahead ends. That instruction is not carried out.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LookAheadEnd {
    Return,
    /// A jump to the address in a register.
    JumpTo(Symbolic),
    /// A jump to a fixed address, or through memory.
    Jump,
    /// `push rbp`
    NewFrame,
    /// A call, a trap, or the end of the bytes.
    Other,
}

/// The state at the end.
pub struct LookAhead {
    pub end: LookAheadEnd,
    registers: [Symbolic; 16],
    stores: Vec<(Symbolic, Symbolic)>,
    opaque_values: u32,
    /// The farthest that the stack pointer rose above its start.
    pub rise: i64,
    /// How far above the stack pointer's start `pop rbp` read, if one was passed.
    pub frame_pointer_slot: Option<i64>,
    /// Whether a `leave` was passed, so that the frame pointer was good at the start.
    pub saw_leave: bool,
    /// What [`SAVED_SP`] stands for, if the stack pointer was loaded from the stack.
    pub saved_sp: Option<Symbolic>,
}

fn whole(register: iced_x86::Register) -> Option<Register> {
    general(register).filter(|_| register.is_gpr64())
}

impl LookAhead {
    /// Follows the instructions that `code` begins with, as far as the first call or jump.
    pub fn new(code: &[u8]) -> Self {
        Self::follow(code, 0, false)
    }

    /// Follows the instructions from `start` in `code`, over calls and along jumps that stay within it.
    pub fn far(code: &[u8], start: usize) -> Self {
        Self::follow(code, start, true)
    }

    fn follow(code: &[u8], start: usize, is_far: bool) -> Self {
        let registers = std::array::from_fn(|number| Symbolic::Sum(Register(number as u8), 0));
        let mut ahead = Self {
            end: LookAheadEnd::Other,
            registers,
            stores: Vec::new(),
            opaque_values: 0,
            rise: 0,
            frame_pointer_slot: None,
            saw_leave: false,
            saved_sp: None,
        };
        let mut information = InstructionInfoFactory::new();
        let decoder_at = |position: u64| {
            let rest = code.get(position as usize..).unwrap_or_default();
            Decoder::with_ip(64, rest, position, DecoderOptions::NONE)
        };
        let mut decoder = decoder_at(start as u64);
        for _ in 0..MAX_INSTRUCTIONS {
            let instruction = decoder.decode();
            let operand = whole(instruction.op0_register());
            ahead.end = match instruction.flow_control() {
                FlowControl::Next
                    if !is_far
                        && instruction.mnemonic() == Mnemonic::Push
                        && operand == Some(Register::BP) =>
                {
                    LookAheadEnd::NewFrame
                }
                // Much of compiled code is checks, which write only flags.
                _ if matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Nop)
                    || instruction.is_jcc_short_or_near() =>
                {
                    continue;
                }
                FlowControl::Next | FlowControl::ConditionalBranch => {
                    ahead.carry_out(&instruction, &mut information);
                    continue;
                }
                FlowControl::Call | FlowControl::IndirectCall if is_far => {
                    let clobbered =
                        (0..16).map(Register).filter(|it| *it != Register::SP && !CALLEE_SAVED.contains(it));
                    clobbered.for_each(|register| ahead.set(register, None));
                    continue;
                }
                FlowControl::UnconditionalBranch
                    if is_far && instruction.near_branch_target() < code.len() as u64 =>
                {
                    decoder = decoder_at(instruction.near_branch_target());
                    continue;
                }
                FlowControl::Return => LookAheadEnd::Return,
                FlowControl::IndirectBranch => {
                    operand.map_or(LookAheadEnd::Jump, |register| LookAheadEnd::JumpTo(ahead.get(register)))
                }
                FlowControl::UnconditionalBranch => LookAheadEnd::Jump,
                _ => LookAheadEnd::Other,
            };
            break;
        }
        ahead
    }

    /// What `register` holds at the end.
    pub fn get(&self, register: Register) -> Symbolic {
        self.registers[usize::from(register.0)]
    }

    /// What is on top of the stack at the end.
    pub fn top(&self) -> Option<Symbolic> {
        self.load(self.get(Register::SP))
    }

    fn load(&self, address: Symbolic) -> Option<Symbolic> {
        let stored = self.stores.iter().rev().find(|(place, _)| *place == address).map(|&(_, value)| value);
        stored.or(if let Symbolic::Sum(register, offset) = address {
            Some(Symbolic::Load(register, offset))
        } else {
            None
        })
    }

    fn known(&mut self, value: Option<Symbolic>) -> Symbolic {
        value.unwrap_or_else(|| {
            self.opaque_values += 1;
            Symbolic::Opaque(self.opaque_values, 0)
        })
    }

    fn set(&mut self, register: Register, mut value: Option<Symbolic>) {
        if let (Register::SP, Some(Symbolic::Load(..)), None) = (register, value, self.saved_sp) {
            self.saved_sp = value.replace(Symbolic::Sum(SAVED_SP, 0));
        }
        self.registers[usize::from(register.0)] = self.known(value);
        if let (Register::SP, Some(Symbolic::Sum(Register::SP, offset))) = (register, value) {
            self.rise = self.rise.max(offset);
        }
    }

    fn pop(&mut self, register: Option<Register>) {
        let (sp, value) = (self.get(Register::SP), self.top());
        if let (Some(Register::BP), Symbolic::Sum(Register::SP, offset)) = (register, sp) {
            self.frame_pointer_slot = Some(offset);
        }
        self.set(Register::SP, sp.plus(8));
        register.into_iter().for_each(|register| self.set(register, value));
    }

    fn carry_out(&mut self, instruction: &Instruction, information: &mut InstructionInfoFactory) {
        let (first, second) = (whole(instruction.op0_register()), whole(instruction.op1_register()));
        let base = whole(instruction.memory_base())
            .filter(|_| instruction.memory_index() == iced_x86::Register::None);
        let address =
            base.and_then(|base| self.get(base).plus(instruction.memory_displacement64().cast_signed()));
        let amount = instruction.try_immediate(1).ok().map(u64::cast_signed);
        match (instruction.mnemonic(), first) {
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                self.set(Register::SP, self.get(Register::SP).plus(-8));
                let value = self.known(first.map(|register| self.get(register)));
                self.stores.push((self.get(Register::SP), value));
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(first),
            (Mnemonic::Leave, _) => {
                self.saw_leave = true;
                self.set(Register::SP, Some(self.get(Register::BP)));
                self.pop(Some(Register::BP));
            }
            (Mnemonic::Mov, Some(to)) if second.is_some() => self.set(to, second.map(|from| self.get(from))),
            (Mnemonic::Mov, Some(to)) if instruction.op1_kind() == OpKind::Memory => {
                self.set(to, address.and_then(|it| self.load(it)))
            }
            (Mnemonic::Mov, None) if instruction.op0_kind() == OpKind::Memory => {
                let value = self.known(second.map(|from| self.get(from)));
                self.stores.extend(address.map(|address| (address, value)));
            }
            (Mnemonic::Lea, Some(to)) => self.set(to, address),
            (Mnemonic::Add, Some(to)) => self.set(to, amount.and_then(|amount| self.get(to).plus(amount))),
            (Mnemonic::Sub, Some(to)) => {
                self.set(to, amount.and_then(|amount| self.get(to).plus(amount.wrapping_neg())))
            }
            _ => {
                let used = information
                    .info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE)
                    .used_registers()
                    .iter();
                let written = used.filter(|it| {
                    !matches!(it.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
                });
                written.filter_map(|it| general(it.register())).for_each(|register| self.set(register, None));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpreter_entry_keeps_its_return_address_in_rax() {
        // push 0; dec edx; jg -6; push rax; push rbp
        let ahead = LookAhead::new(&[0x6a, 0, 0xff, 0xca, 0x7f, 0xfa, 0x50, 0x55]);
        assert_eq!((ahead.end, ahead.top()), (LookAheadEnd::NewFrame, Some(Symbolic::Sum(Register::AX, 0))));
    }

    #[test]
    fn interpreter_return_is_followed_through_its_registers() {
        // pop r13; mov rsp, rbx; jmp r13
        let ahead = LookAhead::new(&[0x41, 0x5d, 0x48, 0x8b, 0xe3, 0x41, 0xff, 0xe5]);
        assert_eq!(ahead.end, LookAheadEnd::JumpTo(Symbolic::Load(Register::SP, 0)));
        assert_eq!(ahead.get(Register::SP), Symbolic::Sum(Register::BX, 0));
    }

    #[test]
    fn return_address_survives_an_adapter_that_aligns_the_stack() {
        // mov rax, [rsp]; and rsp, -16; push rax; xor eax, eax; jmp r11
        let ahead = LookAhead::new(&[
            0x48, 0x8b, 4, 0x24, 0x48, 0x83, 0xe4, 0xf0, 0x50, 0x31, 0xc0, 0x41, 0xff, 0xe3,
        ]);
        assert_eq!(ahead.top(), Some(Symbolic::Load(Register::SP, 0)));
    }

    #[test]
    fn stub_that_reloads_its_frame_pointer_is_followed_over_its_call() {
        // call +0; mov rbp, [rsp+0x50]; leave; ret
        let ahead = LookAhead::far(&[0xe8, 0, 0, 0, 0, 0x48, 0x8b, 0x6c, 0x24, 0x50, 0xc9, 0xc3], 0);
        assert_eq!(ahead.saved_sp, Some(Symbolic::Load(Register::SP, 0x50)));
        assert_eq!((ahead.end, ahead.top()), (LookAheadEnd::Return, Some(Symbolic::Load(SAVED_SP, 8))));
    }

    #[test]
    fn epilogue_shows_where_the_frame_pointer_is() {
        // add rsp, 0x20; pop rbp; ret
        let ahead = LookAhead::new(&[0x48, 0x83, 0xc4, 0x20, 0x5d, 0xc3]);
        assert_eq!((ahead.end, ahead.frame_pointer_slot), (LookAheadEnd::Return, Some(0x20)));
    }
}
