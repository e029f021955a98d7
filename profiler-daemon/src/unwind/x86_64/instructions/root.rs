//! Recognizes the code that starts a process or a thread, and that which ends a fiber.
//!
//! The ABI has it clear `rbp`, but so does any function that wants a zero. What tells them apart is the
//! rest of a short run of instructions without branches.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register as X86};

use super::reader::{InstructionReader, is_call, is_padding, is_terminator, is_trap};
use super::{Code, Position};

/// The longest such run, in bytes and in instructions. Older versions of glibc's loader come nearest.
const LONGEST_RUN: u64 = 96;
const MAX_INSTRUCTIONS: usize = 24;
/// How soon after `clone`'s `syscall` the child's code begins, in bytes.
const CHILD_DISTANCE: u64 = 16;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// Whether `address` lies in code that nothing called.
pub(super) fn is_root(code: &Code<'_>, address: u64, position: Position) -> bool {
    (address.saturating_sub(LONGEST_RUN)..=address).any(|start| {
        root_run(code, start).iter().any(|instruction| match position {
            Position::Interrupted => instruction.ip() == address,
            Position::AfterCall => instruction.next_ip() == address && is_call(instruction),
        })
    })
}

/// Whether `address`, which follows no call, is what a library may plant for a fiber's first function to return to:
/// a function, or a block that nothing falls into and that ends in a trap.
pub fn is_planted(code: &Code<'_>, address: u64) -> bool {
    const LONGEST_JUMP: u64 = 7;
    let is_after_gap = (1..=LONGEST_JUMP).any(|length| {
        let before = InstructionReader::new(code).at(address.wrapping_sub(length));
        before.is_some_and(|it| it.next_ip() == address && (is_terminator(&it) || is_padding(&it)))
    });
    let gives_up = || {
        let run = straight_run(code, address);
        run.iter().any(is_call) && run.last().is_some_and(is_trap)
    };
    code.starts_function(address) || (is_after_gap && gives_up())
}

/// The instructions of the outermost code that begins at `start`; none if none does.
fn root_run(code: &Code<'_>, start: u64) -> Vec<Instruction> {
    let bytes = code.bytes_from(start);
    let is_loader = match bytes.strip_prefix(&ENDBR64).unwrap_or(bytes) {
        // xor ebp, ebp; or xor rbp, rbp
        [0x31 | 0x33, 0xed, ..] | [0x48, 0x31 | 0x33, 0xed, ..] => false,
        // mov rdi, rsp; call
        [0x48, 0x89, 0xe7, 0xe8, ..] => true,
        _ => return Vec::new(),
    };
    let mut run = straight_run(code, start);
    let length = if is_loader { loader(&run) } else { process_start(&run).or_else(|| child(code, &run)) };
    // Without their prefixes, these bytes may be the end of `xor r13d, r13d`.
    let is_prefixed = matches!(code.bytes_from(start.wrapping_sub(1)), [0x45 | 0x4d, 0x31 | 0x33, ..]);
    run.truncate(length.filter(|_| !is_prefixed).unwrap_or(0));
    run
}

/// The instructions from `start` up to and including the first that jumps, returns or traps.
fn straight_run(code: &Code<'_>, start: u64) -> Vec<Instruction> {
    let mut run = Vec::new();
    for instruction in InstructionReader::new(code).run(start).take(MAX_INSTRUCTIONS) {
        run.push(instruction);
        if is_terminator(&instruction) || instruction.flow_control() == FlowControl::ConditionalBranch {
            break;
        }
    }
    run
}

/// `_start` aligns the stack with no frame pointer to restore it from, then makes one call.
fn process_start(run: &[Instruction]) -> Option<usize> {
    let call = run.iter().position(is_call)?;
    let (before, after) = run.split_at_checked(call)?;
    let copies_stack =
        |found: &Instruction| found.mnemonic() == Mnemonic::Mov && found.op1_register() == X86::RSP;
    let keeps_stack = |found: &Instruction| copies_stack(found) && found.op0_register() == X86::RBP;
    let halts = after.get(1).is_some_and(|next| next.mnemonic() == Mnemonic::Hlt);
    (before.iter().any(aligns_stack) && before.iter().any(copies_stack) && !before.iter().any(keeps_stack))
        .then_some(call + 1 + usize::from(halts))
}

/// `clone`'s child comes from a system call, calls the thread's function, and exits by another.
fn child(code: &Code<'_>, run: &[Instruction]) -> Option<usize> {
    let start = run.first()?.ip();
    let after_syscall =
        (start.saturating_sub(CHILD_DISTANCE)..start).any(|at| code.bytes_from(at).starts_with(&SYSCALL));
    let call = run.iter().position(Instruction::is_call_near_indirect)?;
    let exit = run.iter().position(|found| found.mnemonic() == Mnemonic::Syscall)?;
    let halts = run.get(exit + 1).is_some_and(|next| next.mnemonic() == Mnemonic::Hlt);
    (after_syscall && call < exit).then_some(exit + 1 + usize::from(halts))
}

/// glibc's loader calls `_dl_start`, clears `rbp` to run the initializers, and jumps to the program.
fn loader(run: &[Instruction]) -> Option<usize> {
    let clears_rbp = |found: &Instruction| {
        found.mnemonic() == Mnemonic::Xor && [found.op0_register(), found.op1_register()] == [X86::EBP; 2]
    };
    (run.iter().any(aligns_stack) && run.iter().any(clears_rbp) && run.last()?.is_jmp_near_indirect())
        .then_some(run.len())
}

fn aligns_stack(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::And && instruction.op0_register() == X86::RSP
}
