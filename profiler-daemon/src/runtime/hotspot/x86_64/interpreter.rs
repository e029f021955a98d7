//! Tells how far an interpreted frame is built at an address in the interpreter.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register as X86};

use super::look_ahead::{LookAhead, LookAheadEnd, Symbolic};
use crate::runtime::Record;
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::UnwindRule;
use crate::unwind::arch::Register;

const MAX_CODELETS: usize = 1024;
const AHEAD_BYTES: u64 = 192;

/// A piece of the interpreter in which the frame is not simply whole.
enum Codelet {
    /// A method's entry, and the address of its `push rbp`. An intrinsic's has none.
    Entry(Option<u64>),
    /// It may remove the frame, and then has the return address in `rdx`.
    Exceptions,
}

/// The state of the frame.
pub enum Stage {
    /// It is not there yet.
    Entering(UnwindRule),
    /// It is gone, or there never is one.
    Frameless(UnwindRule),
    /// The frame pointer is good, though the slots below it may not be filled yet.
    Framed,
}

/// The map of the interpreter, which is generated once.
pub struct Interpreter(Vec<(Range<u64>, Codelet)>);

impl Interpreter {
    pub fn read(vm: &VmReader) -> Option<Self> {
        let (memory, layout) = (&vm.memory, &vm.layout.interpreter);
        let queue = memory.word(layout.queue, 0)?;
        let start = layout.queue_buffer.at(memory, queue)?;
        let code = memory.record(start, layout.queue_end.at(memory, queue)?)?;
        start.checked_add(code.0.len() as u64)?;
        let (mut codelets, mut offset) = (Vec::new(), 0);
        for _ in 0..MAX_CODELETS {
            let header =
                code.0.get(offset..).and_then(|rest| rest.get(..layout.codelet_header_bytes as usize));
            let Some(header) = header.map(|bytes| Record(bytes.to_vec())) else { break };
            let size = layout.codelet_size.of(&header).filter(|&size| size != 0)? as usize;
            let bytes = code.0.get(offset..)?.get(..size)?;
            let range = start + offset as u64..start + (offset + size) as u64;
            let description = memory.label(layout.codelet_description.of(&header)?).unwrap_or_default();
            if description.starts_with("method entry") {
                codelets.push((range.clone(), Codelet::Entry(frame_setup(bytes).map(|at| range.start + at))));
            } else if description == "exception handling" {
                codelets.push((range, Codelet::Exceptions));
            }
            offset += size;
        }
        (!codelets.is_empty()).then_some(Self(codelets))
    }

    /// The state at `address`. None if the code cannot be read.
    pub fn stage(&self, address: u64, vm: &VmReader) -> Option<Stage> {
        let ahead = Some(vm.memory.some_bytes(address, AHEAD_BYTES)).filter(|code| !code.is_empty())?;
        let ahead = LookAhead::new(&ahead);
        // The caller leaves its stack pointer in r13, since the callee's locals extend its frame.
        let before_frame = || ahead.top().map(|top| UnwindRule::looked_ahead(top, ahead.get(Register::R13)));
        let leaving = |target| Stage::Frameless(UnwindRule::looked_ahead(target, ahead.get(Register::SP)));
        let codelet = self.0.iter().find(|(range, _)| range.contains(&address)).map(|(_, codelet)| codelet);
        Some(match (codelet, ahead.end) {
            (Some(&Codelet::Entry(Some(push))), _) if address <= push => Stage::Entering(before_frame()?),
            (Some(&Codelet::Entry(Some(push))), _) if address == push + 1 => Stage::Entering(
                UnwindRule::looked_ahead(Symbolic::Load(Register::SP, 8), Symbolic::Sum(Register::R13, 0)),
            ),
            _ if ahead.saw_leave => Stage::Framed,
            (Some(Codelet::Exceptions), LookAheadEnd::JumpTo(_)) => leaving(ahead.get(Register::DX)),
            (_, LookAheadEnd::JumpTo(target)) => leaving(target),
            (Some(Codelet::Entry(None)), _) => Stage::Frameless(before_frame()?),
            _ => Stage::Framed,
        })
    }
}

/// The offset of `push rax; push rbp; mov rbp, rsp`'s second instruction.
fn frame_setup(codelet: &[u8]) -> Option<u64> {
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
