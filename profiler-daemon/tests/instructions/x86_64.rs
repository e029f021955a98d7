//! What `truth` knows of x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use profiler_daemon::unwind::arch::Register;
use profiler_daemon::unwind::arch::instructions::analyze;
use profiler_daemon::unwind::{Code, HeuristicRule, Offsets, Position, Saved};

use crate::truth::Site;

/// Whether `row` has the return address where [`Offsets`] takes it to be.
pub fn has_plain_return(row: &gimli::UnwindTableRow<usize>) -> bool {
    row.register(gimli::X86_64::RA) == Some(gimli::RegisterRule::Offset(-8))
}

/// Whether `rule` may be right, given that `truth` has another base register.
pub fn fits_other_base(rule: &Offsets, truth: &Offsets) -> bool {
    (rule.base, rule.offset) != (Register::FP, 16) || truth.frame_pointer() == Saved::At(-16)
}

/// Whether `rule`, which holds at `instruction`, fits the rules at the places that it leads to.
pub fn is_consistent(code: &Code<'_>, instruction: &Instruction, rule: &Offsets) -> bool {
    let has = |address: u64, offset: i32| match analyze(code, address, Position::Interrupted) {
        Some(HeuristicRule::Frame(next)) if next.base == Register::SP => next.offset == offset,
        _ => true,
    };
    let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
    let amount = || instruction.try_immediate(1).ok().map(|amount| amount as i32);
    let growth = match instruction.mnemonic() {
        _ if instruction.op0_register() != iced_x86::Register::RSP => {
            Some(-instruction.stack_pointer_increment())
        }
        Mnemonic::Sub => amount(),
        Mnemonic::Add => amount().map(|amount| -amount),
        _ => None,
    };
    match instruction.flow_control() {
        _ if rule.base != Register::SP => true,
        FlowControl::Return => rule.offset == 8,
        FlowControl::Call | FlowControl::IndirectCall if instruction.mnemonic() == Mnemonic::Call => {
            has(instruction.ip(), rule.offset) && has(target, 8)
        }
        FlowControl::UnconditionalBranch => has(target, rule.offset),
        FlowControl::ConditionalBranch => has(target, rule.offset) && has(next, rule.offset),
        FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => {
            growth.is_none_or(|growth| has(next, rule.offset + growth))
        }
        _ => true,
    }
}

/// Every instruction but padding, and every return address, each with the instruction in progress.
pub fn sites(bytes: &[u8], address: u64) -> impl Iterator<Item = (Instruction, Site)> {
    let instructions = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter();
    instructions.filter(|it| !matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)).flat_map(|it| {
        let before = Site { address: it.ip(), position: Position::Interrupted };
        let after = Site { address: it.next_ip(), position: Position::AfterCall };
        [Some((it, before)), (it.mnemonic() == Mnemonic::Call).then_some((it, after))].into_iter().flatten()
    })
}
