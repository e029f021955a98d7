//! The unwind rules of the VM's stubs and adapters.

use super::look_ahead::{LookAhead, LookAheadEnd};
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::{LookedAhead, UnwindRule, frame, frameless};
use crate::unwind::Position;
use crate::unwind::arch::{Register, Saved};

/// `mov rsp, [r15 + offset]`, with which a return barrier goes back to the thread's continuation entry.
const LOAD_CONTINUATION_ENTRY: [u8; 3] = [0x49, 0x8b, 0xa7];

/// The rule for a stub that aligns the stack in its own manner, or hands an exception on instead of
/// returning.
pub fn look_ahead_rule(ahead: &LookAhead) -> Option<UnwindRule> {
    let (sp, bp, saved_sp) = (ahead.get(Register::SP), ahead.get(Register::BP), ahead.saved_sp);
    match ahead.end {
        LookAheadEnd::Return => {
            Some(LookedAhead { return_address: ahead.top()?, sp: sp.plus(8)?, bp, saved_sp }.into())
        }
        // An exception handler gets the address that the exception comes back to in rdx.
        LookAheadEnd::JumpTo(_) => {
            Some(LookedAhead { return_address: ahead.get(Register::DX), sp, bp, saved_sp }.into())
        }
        _ => None,
    }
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
    let looked_ahead = looked_ahead.map(|top| UnwindRule::looked_ahead(top, ahead.get(Register::R13)));
    let untouched = Some(UnwindRule::Offsets(frameless()));
    // A fixed jump early on is the miss of an inline cache, before r13 is set.
    let rules = if matches!(ahead.end, LookAheadEnd::JumpTo(_)) {
        [looked_ahead, untouched]
    } else {
        [untouched, looked_ahead]
    };
    Some(rules.into_iter().flatten().collect())
}
