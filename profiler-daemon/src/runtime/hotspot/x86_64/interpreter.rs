//! Tells how far an interpreted frame is built at an address in the interpreter.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register as X86};

use super::look_ahead::{LookAhead, LookAheadEnd, Symbolic, looked_ahead};
use crate::runtime::hotspot::interpreter::{Codelet, Stage};
use crate::runtime::hotspot::jvm::VmReader;
use crate::unwind::arch::Register;

const AHEAD_BYTES: u64 = 192;

/// The state at `address`, which is in `codelet` if that is a special one. None if the code cannot be read.
pub fn stage(codelet: Option<&Codelet>, address: u64, vm: &VmReader) -> Option<Stage> {
    let ahead = Some(vm.memory.some_bytes(address, AHEAD_BYTES)).filter(|code| !code.is_empty())?;
    let ahead = LookAhead::new(&ahead);
    // The caller leaves its stack pointer in r13, since the callee's locals extend its frame.
    let before_frame = || ahead.top().map(|top| looked_ahead(top, ahead.get(Register::R13)));
    let leaving = |target| Stage::Frameless(Some(looked_ahead(target, ahead.get(Register::SP))));
    Some(match (codelet, ahead.end) {
        (Some(&Codelet::Entry(Some(push))), _) if address <= push => Stage::Entering(before_frame()?),
        (Some(&Codelet::Entry(Some(push))), _) if address == push + 1 => {
            Stage::Entering(looked_ahead(Symbolic::Load(Register::SP, 8), Symbolic::Sum(Register::R13, 0)))
        }
        _ if ahead.saw_leave => Stage::Framed,
        // It has the return address in rdx.
        (Some(Codelet::Exceptions), LookAheadEnd::JumpTo(_)) => leaving(ahead.get(Register::DX)),
        (_, LookAheadEnd::JumpTo(target)) => leaving(target),
        (Some(Codelet::Entry(None)), _) => Stage::Frameless(Some(before_frame()?)),
        _ => Stage::Framed,
    })
}

/// The offset of `push rax; push rbp; mov rbp, rsp`'s second instruction.
pub fn frame_setup(codelet: &[u8]) -> Option<u64> {
    let is_move = |bytes: &[u8]| {
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register())
            == (Mnemonic::Mov, X86::RBP, X86::RSP)
    };
    codelet
        .windows(5)
        .position(|bytes| bytes[..2] == [0x50, 0x55] && is_move(&bytes[2..]))
        .map(|at| at as u64 + 1)
}
