//! The map of the interpreter, which tells where its frame is not simply whole.

use std::ops::Range;

use super::arch::interpreter::{frame_setup, stage};
use super::jvm::VmReader;
use super::site::UnwindRule;
use crate::runtime::Record;

const MAX_CODELETS: usize = 1024;

/// A piece of the interpreter in which the frame is not simply whole.
pub enum Codelet {
    /// A method's entry, and the address at which it links its frame. An intrinsic's has none.
    Entry(Option<u64>),
    /// It may remove the frame.
    Exceptions,
}

/// The state of the frame.
pub enum Stage {
    /// It is not there yet.
    Entering(UnwindRule),
    /// It is gone, or there never is one.
    Frameless(Option<UnwindRule>),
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
        stage(
            self.0.iter().find(|(range, _)| range.contains(&address)).map(|(_, codelet)| codelet),
            address,
            vm,
        )
    }
}
