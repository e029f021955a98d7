//! The unwind rules of the VM's stubs and adapters.

use super::look_ahead::{LookAhead, LookAheadEnd};
use super::sender_sp;
use crate::aarch64::{Access, Addressing, Instruction, Register, decode_all};
use crate::runtime::hotspot::blob::Blob;
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::{UnwindRule, whole_frame};
use crate::unwind::{Code, Position};

const THREAD: Register = Register(28);

/// The rules of a stub at `address` in `code`, given the one that the search for a return has found.
pub fn rules(
    blob: &Blob,
    code: &Code<'_>,
    address: u64,
    position: Position,
    heuristic: Option<UnwindRule>,
) -> Vec<UnwindRule> {
    let ahead = LookAhead::new(code, address);
    // The blob's frame size holds at the calls that can stop at a safepoint, but for what is pushed around those.
    let by_frame_size =
        (blob.frame_bytes != 0 && position == Position::AfterCall).then(|| whole_frame(blob, ahead.rise));
    // A stub that hands an exception on, or that has resolved a call, jumps away with x30 restored.
    let by_jump = ahead.rule(Register::SP).filter(|_| ahead.end == LookAheadEnd::Dispatch && !ahead.saw_call);
    [by_frame_size, heuristic.or(by_jump)].into_iter().flatten().collect()
}

/// The offset of `JavaThread::_cont_entry`, if a return barrier begins at `address`. That goes back to the thread's
/// continuation entry with `ldr x8, [x28, offset]; mov sp, x8`.
pub fn continuation_entry_offset(address: u64, vm: &VmReader) -> Option<u64> {
    let code = vm.memory.record(address, 8)?;
    let mut run = decode_all(&code.0, address).map(|(_, it)| it);
    match (run.next()?, run.next()?) {
        (
            Instruction::Load(Access {
                registers: [Some(loaded), None],
                base: THREAD,
                addressing: Addressing::Offset(offset),
                ..
            }),
            Instruction::Add { to: Register::SP, from, amount: 0 },
        ) if from == loaded => offset.try_into().ok(),
        _ => None,
    }
}

/// The unwind rules of an adapter at `address`. None if the code cannot be read.
pub fn adapter_rules(address: u64, position: Position, vm: &VmReader) -> Option<Vec<UnwindRule>> {
    let bytes = Some(vm.memory.some_bytes(address, 1024)).filter(|code| !code.is_empty())?;
    let ahead = LookAhead::new(&Code::bare(&bytes, address), address);
    let rule = match ahead.end {
        // By the time it jumps on, x30 is restored, and the caller's stack pointer is where the interpreter wants it.
        LookAheadEnd::Dispatch => ahead.rule(sender_sp(vm.layout.release)),
        // A fixed jump is the miss of an inline cache, before anything has changed.
        LookAheadEnd::Jump(_) if position == Position::Interrupted => ahead.rule(Register::SP),
        _ => None,
    };
    Some(rule.into_iter().collect())
}
