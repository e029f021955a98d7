//! What `truth` knows of aarch64.

use profiler_daemon::aarch64::{Instruction, decode_all};
use profiler_daemon::unwind::arch::Register;
use profiler_daemon::unwind::arch::instructions::{Machine, analyze};
use profiler_daemon::unwind::{Code, HeuristicRule, Offsets, Position, Saved};

use crate::truth::Site;

/// Whether `row` has the return address in x30 or in a slot.
pub fn has_plain_return(row: &gimli::UnwindTableRow<usize>) -> bool {
    use gimli::RegisterRule::{Offset, SameValue};
    matches!(row.register(gimli::AArch64::X30), None | Some(Offset(_) | SameValue))
}

/// Whether `rule` may be right, given that `truth` has another base register.
pub fn fits_other_base(rule: &Offsets, truth: &Offsets) -> bool {
    rule.base != Register::FP || truth.frame_pointer() == Saved::At(-rule.offset as i16)
}

/// Whether `rule`, which holds at `instruction`, fits the rules at the places that it leads to.
pub fn is_consistent(code: &Code<'_>, &(at, instruction): &(u64, Instruction), rule: &Offsets) -> bool {
    let has = |address: u64, offset: i32| match analyze(code, address, Position::Interrupted) {
        Some(HeuristicRule::Frame(next)) if next.base == Register::SP => next.offset == offset,
        _ => true,
    };
    let mut machine = Machine::default();
    machine.step(&instruction, code);
    let rise = machine.get(Register::SP).place().filter(|it| it.base == Register::SP);
    match instruction {
        _ if rule.base != Register::SP => true,
        Instruction::Return(_) => rule.offset == 0,
        Instruction::Call(target) => has(at, rule.offset) && has(target, 0),
        Instruction::Jump(target) => has(target, rule.offset),
        Instruction::Branch { target, .. } => has(target, rule.offset) && has(at + 4, rule.offset),
        _ if instruction.is_terminator() || instruction.is_call() => true,
        _ => rise.is_none_or(|rise| has(at + 4, rule.offset - rise.offset)),
    }
}

/// Every instruction but padding, and every return address, each with the instruction in progress.
pub fn sites(bytes: &[u8], address: u64) -> impl Iterator<Item = ((u64, Instruction), Site)> {
    let instructions =
        decode_all(bytes, address).filter(|(_, it)| !matches!(it, Instruction::Nop | Instruction::Trap));
    instructions.flat_map(|it @ (at, instruction)| {
        let before = Site { address: at, position: Position::Interrupted };
        let after = Site { address: at + 4, position: Position::AfterCall };
        [Some((it, before)), instruction.is_call().then_some((it, after))].into_iter().flatten()
    })
}
