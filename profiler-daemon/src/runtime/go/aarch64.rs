//! Go's frames on aarch64, and the few functions of its runtime whose instructions tell what its tables do not.
//!
//! A frame has its return address at its bottom, where the stack pointer points. A function without a frame has it in x30.

use profiler_common::runtime::go::GoLayout;
use profiler_common::runtime::go::fixed::{G_M, G_SAVED_SP};

use super::binary::BuildLayout;
use super::pclntab::FuncInfo;
use super::stack_pointer::{Pointer, SpState};
use crate::aarch64::{Access, Addressing, INSTRUCTION_BYTES, Instruction, Register};
use crate::address::ElfAddress;
use crate::model::Stop;
use crate::unwind::arch::CALLEE_SAVED;
use crate::unwind::arch::instructions::{Machine, Value, analyze, run_from};
use crate::unwind::rule::Rule;
use crate::unwind::{Code, Formula, GeneralRule, HeuristicRule, Offsets, Position, Saved};

/// The unit of addresses in the tables.
pub const PC_QUANTUM: u64 = INSTRUCTION_BYTES;
/// Whether `runtime.clone` leaves the stack pointer to the kernel.
pub const IS_CLONE_PLAIN: bool = true;
/// The register in which Go's code has the current `g`, if thread-local storage may lack it.
pub const G_REGISTER: Option<Register> = Some(G);

const G: Register = Register(28);
/// The runtime's functions that change stacks are all shorter.
const MAX_INSTRUCTIONS: usize = 1024;
/// An assembly function has made its frame within so many instructions.
const MAX_PROLOGUE: usize = 6;

/// A function's work so far.
#[derive(Clone, Copy, Default)]
struct Progress {
    pointer: Pointer,
    /// The bits of the registers that hold the function's own stack pointer.
    copies: u32,
    /// Those of the registers that have been computed from the present one.
    relatives: u32,
    slot: Option<u16>,
}

impl Progress {
    fn state(self) -> SpState {
        // A callee-saved register has a higher number, and outlasts a call.
        let copy = self.copies.checked_ilog2().map(|number| Register(number as u8));
        SpState { pointer: self.pointer, copy, slot: self.slot }
    }

    fn apply(&mut self, instruction: &Instruction, is_stated: impl FnOnce() -> bool) {
        let own = if self.pointer == Pointer::Own { Register::SP.bit() } else { 0 };
        let (is_copy, is_relative) = match *instruction {
            Instruction::Add { from, amount, .. } => (
                amount == 0 && from.bit() & (self.copies | own) != 0,
                from.bit() & (self.relatives | Register::SP.bit()) != 0,
            ),
            Instruction::Mask { from, .. } => (false, from.bit() & self.relatives != 0),
            Instruction::Load(_) | Instruction::Store(_) => {
                (false, instruction.written() & Register::SP.bit() != 0)
            }
            _ => (false, false),
        };
        if let Instruction::Store(Access {
            registers: [Some(stored), None],
            base: Register::SP,
            addressing,
            ..
        }) = *instruction
            && let Addressing::Offset(offset) = addressing
            && stored.bit() & self.copies != 0
        {
            self.slot = offset.try_into().ok();
        }
        let written =
            if instruction.is_call() { (1 << CALLEE_SAVED[0].0) - 1 } else { instruction.written() };
        if written & Register::SP.bit() == 0 {
            self.copies = self.copies & !written | if is_copy { written } else { 0 };
            self.relatives = self.relatives & !written | if is_relative { written } else { 0 };
            return;
        }
        self.pointer = match self.pointer {
            _ if is_copy => Pointer::Own,
            Pointer::Own if is_stated() => Pointer::Own,
            Pointer::Own if is_relative => Pointer::Aligned,
            Pointer::Own => Pointer::Foreign,
            same if is_relative => same,
            _ => Pointer::Own,
        };
        (self.slot, self.relatives) = (None, 0);
    }

    /// What holds on both of two paths that meet.
    fn meet(self, other: Self) -> Self {
        Self { copies: self.copies & other.copies, relatives: self.relatives & other.relatives, ..self }
    }
}

/// The state before the instruction at `address`, in the function whose `code` is at `entry`.
pub fn state_at(
    code: &[u8],
    entry: u64,
    address: u64,
    frame_size: impl Fn(u64) -> Option<i32>,
) -> Option<SpState> {
    let (mut state, mut jumps) = (Some(Progress::default()), Vec::<(u64, Progress)>::new());
    for (at, instruction) in run_from(&Code::bare(code, entry), entry).take(MAX_INSTRUCTIONS) {
        state = state
            .into_iter()
            .chain(jumps.iter().filter(|it| it.0 == at).map(|it| it.1))
            .reduce(Progress::meet);
        if at >= address {
            return state.filter(|_| at == address).map(Progress::state);
        }
        let Some(now) = &mut state else { continue };
        now.apply(&instruction, || frame_size(at) != frame_size(at.wrapping_add(INSTRUCTION_BYTES)));
        if let Instruction::Jump(target) | Instruction::Branch { target, .. } = instruction {
            jumps.push((target, *now));
        }
        state = state.filter(|_| !instruction.is_terminator());
    }
    None
}

/// The loads or the stores of one word near the start of `code`: the register, the base and the offset of each.
fn accesses(code: &Code<'_>, loads: bool) -> impl Iterator<Item = (Register, Register, u64)> {
    run_from(code, code.address).take(64).filter_map(move |(_, instruction)| match (instruction, loads) {
        (Instruction::Load(access), true) | (Instruction::Store(access), false) => match access {
            Access {
                registers: [Some(register), None],
                base,
                addressing: Addressing::Offset(offset @ 0..4096),
                ..
            } => Some((register, base, offset.cast_unsigned())),
            _ => None,
        },
        _ => None,
    })
}

/// The offsets that the runtime's assembly uses. None unless it also uses those that are taken to be the same in every
/// release. `function` finds one by its name, and by whether it writes the stack pointer.
pub fn layout<'a>(function: impl Fn(&str, bool) -> Option<Code<'a>>) -> Option<BuildLayout> {
    const M: Register = Register(21);
    let system_stack = function("runtime.systemstack", true)?;
    let loads = |offset| accesses(&system_stack, true).any(|(_, base, at)| (base, at) == (G, offset));
    if !loads(G_M) || !loads(G_SAVED_SP) {
        return None;
    }
    // `nanotime1` has the `m` in x21. It saves `vdsoSP` in x3, and compares `curg` in x0 with the current `g`.
    let (nanotime, more_stack) = (function("runtime.nanotime1", true)?, function("runtime.morestack", true)?);
    let field = |number| Some(accesses(&nanotime, true).find(|it| (it.0, it.1) == (Register(number), M))?.2);
    // `morestack` is given its caller's return address in x3.
    let (.., g_saved_link) = accesses(&more_stack, false).find(|it| (it.0, it.1) == (Register(3), G))?;
    let (g_slot, g_slot_at) = g_slot(&function("runtime.save_g", false)?)?;
    let offsets = GoLayout {
        g_slot,
        m_goroutine: field(0)? as u32,
        g_saved_link: g_saved_link as u32,
        m_vdso_sp: field(3)?,
    };
    Some(BuildLayout { offsets, g_slot_at })
}

/// The offset of `g` from the thread pointer, and the place of a word that is to be added to it. `save_g` has them.
fn g_slot(save_g: &Code<'_>) -> Option<(u64, Option<ElfAddress>)> {
    let (mut machine, mut word) = (Machine::default(), None);
    for (_, instruction) in run_from(save_g, save_g.address).take(16) {
        match instruction {
            Instruction::Load(Access { base, addressing: Addressing::Offset(offset), bytes: 8, .. }) => {
                word = Some(machine.get(base).plus(offset));
            }
            Instruction::Store(Access {
                registers: [Some(G), None],
                addressing: Addressing::Indexed(index),
                ..
            }) => {
                return match (machine.get(index.register), word) {
                    (Value::Constant(offset), _) => Some((offset, None)),
                    (_, Some(Value::Constant(address))) => Some((0, Some(ElfAddress(address)))),
                    _ => None,
                };
            }
            _ => {}
        }
        machine.step(&instruction, save_g);
    }
    None
}

/// The rule at `address` in `function`, whose frame has `frame_bytes` there. Go's functions preserve no register, but for
/// the one through which C calls them, which has a frame like C's. `frame_size` gives the size at another address.
pub fn rule(
    function: &FuncInfo<'_>,
    frame_bytes: i32,
    code: &Code<'_>,
    address: u64,
    position: Position,
    frame_size: impl Fn(u64) -> Option<i32>,
) -> Rule {
    if function.name == b"crosscall2" {
        return match analyze(code, address, position) {
            Some(HeuristicRule::Frame(offsets)) => Rule::Cfi(offsets),
            _ => Rule::Unknown(Stop::NoRule),
        };
    }
    // Assembly may lower the stack pointer further for a call of C, and leave the return address where its prologue put it.
    let prologue = (function.entry..address).step_by(INSTRUCTION_BYTES as usize).take(MAX_PROLOGUE);
    let first_bytes = prologue.filter_map(frame_size).find(|&size| size > 0).unwrap_or(frame_bytes);
    let link = match i16::try_from(-first_bytes.min(frame_bytes)) {
        Ok(0) => Saved::Unchanged,
        Ok(offset) => Saved::At(offset),
        Err(_) => {
            let lost = CALLEE_SAVED.map(|register| (register, Formula::Undefined));
            let return_address = (Register::IP, Formula::Load(Box::new(Formula::Register(Register::SP, 0))));
            let registers = lost.into_iter().chain([return_address]).collect();
            return Rule::General(
                GeneralRule { cfa: Formula::Register(Register::SP, frame_bytes.into()), registers }.into(),
            );
        }
    };
    let saved = CALLEE_SAVED.map(|register| if register == Register::LR { link } else { Saved::Lost });
    Rule::Cfi(Offsets { base: Register::SP, offset: frame_bytes, saved })
}
