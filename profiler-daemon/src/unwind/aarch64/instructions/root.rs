//! Recognizes the code that starts a process or a thread, and that which ends a fiber.

use super::{instruction_at, run_before, run_from};
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, Register};
use crate::unwind::{Code, Position};

/// The longest such run without branches, in instructions.
const LONGEST_RUN: u64 = 16;
/// `mov x8, SYS_exit`
const CHOOSE_EXIT: Instruction = Instruction::Set { to: Register(8), value: 93 };

/// Whether `address` lies in code that nothing called.
pub(super) fn is_root(code: &Code<'_>, address: u64, position: Position) -> bool {
    let inside = address.wrapping_sub(if position == Position::AfterCall { INSTRUCTION_BYTES } else { 0 });
    let is_straight = |&(_, it): &(u64, Instruction)| !matches!(it, Instruction::Branch { .. });
    let start =
        run_before(code, inside, LONGEST_RUN).take_while(is_straight).last().map_or(inside, |(at, _)| at);
    let mut run = Vec::new();
    for (at, instruction) in run_from(code, start).take(2 * LONGEST_RUN as usize).take_while(is_straight) {
        run.push((at, instruction));
        if instruction.is_terminator() {
            break;
        }
    }
    process_start(&run).is_some_and(|start| start <= inside)
        || child(code, &run).is_some_and(|end| inside <= end)
}

/// Where `_start` begins in `run`. The ABI has it clear x29 and x30.
fn process_start(run: &[(u64, Instruction)]) -> Option<u64> {
    let clears = |to| Instruction::Set { to, value: 0 };
    let index = run
        .array_windows()
        .position(|[one, other]| [one.1, other.1] == [Register::FP, Register::LR].map(clears))?;
    // Its landing pad comes first.
    let pad = index.checked_sub(1).filter(|&before| run[before].1 == Instruction::Nop);
    Some(run[pad.unwrap_or(index)].0)
}

/// The last instruction of `clone`'s child, if that is `run`. It comes from a system call, calls the thread's function,
/// and exits by another.
fn child(code: &Code<'_>, run: &[(u64, Instruction)]) -> Option<u64> {
    let (start, _) = *run.first()?;
    let is_system_call = |back: u64| {
        instruction_at(code, start.wrapping_sub(back * INSTRUCTION_BYTES)) == Some(Instruction::SystemCall)
    };
    let call = run.iter().position(|(_, it)| matches!(it, Instruction::CallTo(_)))?;
    let exit = run[call..]
        .array_windows()
        .find(|[one, other]| (one.1, other.1) == (CHOOSE_EXIT, Instruction::SystemCall))?;
    (2..=6).any(is_system_call).then_some(exit[1].0)
}

/// Whether `address`, which follows no call, is what a library may plant for a fiber's first function to return to:
/// a function, or a block that nothing falls into and whose address the code just before it takes.
pub fn is_planted(code: &Code<'_>, address: u64) -> bool {
    let end = address.wrapping_sub(INSTRUCTION_BYTES);
    let takes_it = |(_, it)| matches!(it, Instruction::Address { address: taken, .. } if taken == address);
    code.starts_function(address)
        || (instruction_at(code, end).is_some_and(|it| it.is_terminator())
            && run_before(code, end, LONGEST_RUN).any(takes_it))
}
