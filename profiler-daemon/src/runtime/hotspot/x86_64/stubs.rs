//! The unwind rules of the VM's stubs and adapters.

use super::look_ahead::{self, LookAhead, LookAheadEnd};
use crate::runtime::hotspot::blob::Blob;
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::{UnwindRule, frame, frameless, whole_frame};
use crate::unwind::Saved;
use crate::unwind::arch::Register;
use crate::unwind::{Code, Position};

/// `mov rsp, [r15 + offset]`, with which a return barrier goes back to the thread's continuation entry.
const LOAD_CONTINUATION_ENTRY: [u8; 3] = [0x49, 0x8b, 0xa7];

/// The rules of a stub at `address` in `code`, given the one that the search for a return has found.
pub fn rules(
    blob: &Blob,
    code: &Code<'_>,
    address: u64,
    position: Position,
    heuristic: Option<UnwindRule>,
) -> Vec<UnwindRule> {
    // The blob's frame size holds at the calls that can stop at a safepoint, and perhaps nowhere else.
    let by_frame_size = (blob.frame_bytes != 0).then(|| whole_frame(blob, 0));
    let rules = match position {
        Position::AfterCall => [by_frame_size, heuristic],
        Position::Interrupted => [heuristic.or(by_frame_size), None],
    };
    let ahead = LookAhead::far(code.bytes, (address - code.address) as usize);
    rules.into_iter().chain([look_ahead_rule(&ahead)]).flatten().collect()
}

/// The rule for a stub that aligns the stack in its own manner, or hands an exception on instead of
/// returning.
fn look_ahead_rule(ahead: &LookAhead) -> Option<UnwindRule> {
    let (sp, bp) = (ahead.get(Register::SP), ahead.get(Register::BP));
    let values = match ahead.end {
        LookAheadEnd::Return => [ahead.top()?, sp.plus(8)?, bp],
        // An exception handler gets the address that the exception comes back to in rdx.
        LookAheadEnd::JumpTo(_) => [ahead.get(Register::DX), sp, bp],
        _ => return None,
    };
    let [return_address, sp, bp] = values.map(|value| value.formula(ahead.saved_sp));
    Some(UnwindRule::by_formulas(return_address, sp, bp))
}

/// The offset of `JavaThread::_cont_entry`, if a return barrier begins at `address`.
pub fn continuation_entry_offset(address: u64, vm: &VmReader) -> Option<u64> {
    let code = vm.memory.record(address, 7)?;
    code.0.starts_with(&LOAD_CONTINUATION_ENTRY).then(|| code.integer(3, 4))?
}

/// The unwind rules of an adapter at `address`. None if the code cannot be read.
pub fn adapter_rules(address: u64, position: Position, vm: &VmReader) -> Option<Vec<UnwindRule>> {
    if position == Position::AfterCall {
        // Its one call has the VM patch the caller, with the stack pointer kept in r13.
        return Some(vec![UnwindRule::Aligned(frame(Register::R13, 8, Saved::Unchanged))]);
    }
    let ahead = LookAhead::new(&Some(vm.memory.some_bytes(address, 1024)).filter(|code| !code.is_empty())?);
    // By the time it jumps on, the return address is on top and the caller's stack pointer is in r13.
    let looked_ahead =
        ahead.top().filter(|_| matches!(ahead.end, LookAheadEnd::JumpTo(_) | LookAheadEnd::Jump));
    let looked_ahead = looked_ahead.map(|top| look_ahead::looked_ahead(top, ahead.get(Register::R13)));
    let untouched = Some(UnwindRule::Offsets(frameless()));
    // A fixed jump early on is the miss of an inline cache, before r13 is set.
    let rules = if matches!(ahead.end, LookAheadEnd::JumpTo(_)) {
        [looked_ahead, untouched]
    } else {
        [untouched, looked_ahead]
    };
    Some(rules.into_iter().flatten().collect())
}
