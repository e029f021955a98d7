//! Steps through the frames of V8, the engine of Node.js.
//!
//! Its functions pop their own arguments and jump into each other. But the frame pointer always points to
//! a frame, and with few exceptions a function builds its frame before it calls.

use std::cell::RefCell;

use super::Follower;
use super::arch::{leave_frameless, shape_at};
use crate::address::ProcessAddress;
use crate::model::Stop;
use crate::modules::AddressRange;
use crate::runtime::WalkContext;
use crate::trace::FrameId;
use crate::unwind::arch::Register;
use crate::unwind::{Cursor, Position, RuntimeUnwinder};

/// How much code on each side of a leaf is read.
const WINDOW_BYTES: u64 = 2048;
const MAX_SHAPES: usize = 2048;

/// Whose frame the frame pointer points to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FrameShape {
    /// The function's own.
    Framed,
    /// Its caller's.
    Frameless,
    /// The instructions do not tell.
    Unknown,
}

/// The walk of one sample through V8's code.
pub struct V8Unwinder<'a> {
    /// The process's map.
    pub map: &'a RefCell<Follower>,
    /// The sample and its process.
    pub cx: WalkContext<'a>,
}

/// A function that the map lists, at the addresses where it runs.
pub(super) struct ListedFunction {
    pub start: u64,
    pub end: u64,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "such code builds its own frame there"))]
    pub is_baseline: bool,
    pub is_builtin: bool,
    /// A builtin, but not one of the interpreter's handlers, which run in its frame.
    pub is_stub: bool,
}

impl V8Unwinder<'_> {
    pub(super) fn range_at(&self, address: u64) -> Option<&AddressRange> {
        self.cx.space.find(ProcessAddress(address))
    }

    /// The address under which the map lists the code at `address`. V8 maps its built-in functions a second
    /// time, near the code that calls them, and lists the first.
    fn listed(&self, address: u64) -> Option<u64> {
        let mmap = &self.range_at(address)?.mmap;
        if mmap.mapping.is_generated() {
            return Some(address);
        }
        let first = &self.range_at(self.map.borrow().table.builtin?)?.mmap.mapping;
        (first.inode.number == mmap.mapping.inode.number)
            .then(|| first.address_of(mmap.mapping.offset_of(ProcessAddress(address))).0)
    }

    pub(super) fn function(&self, address: u64) -> Option<ListedFunction> {
        let (listed, map) = (self.listed(address)?, self.map.borrow());
        let (start, entry) = map.find(listed, self.cx.time)?;
        Some(ListedFunction {
            start: address.checked_sub(listed - start)?,
            end: address.checked_add(entry.end() - listed)?,
            is_baseline: entry.name.split_once(':').is_some_and(|(_, rest)| rest.starts_with('^')),
            is_builtin: entry.is_v8_builtin(),
            is_stub: entry.is_v8_stub(),
        })
    }

    /// Pointers to code point to its start, or to the header before that.
    pub(super) fn is_return_address(&self, word: u64) -> bool {
        self.function(word).is_some_and(|function| function.start != word)
    }

    pub(super) fn shape(&self, address: u64, function: Option<&ListedFunction>) -> FrameShape {
        if let Some(shape) = self.map.borrow().shapes.get(&address) {
            return *shape;
        }
        let Some(range) = self.range_at(address) else { return FrameShape::Unknown };
        let (start, end) = function.map_or((range.start.0, range.end.0), |it| (it.start, it.end));
        let start = start.max(address.saturating_sub(WINDOW_BYTES));
        let length = end.min(address.saturating_add(WINDOW_BYTES)) - start;
        let code = self.cx.memory.code(self.cx.thread, &range.mmap.mapping, start, length as usize);
        if code.is_empty() {
            return FrameShape::Unknown;
        }
        let shape = shape_at(&code, address - start);
        let shapes = &mut self.map.borrow_mut().shapes;
        if shapes.len() >= MAX_SHAPES {
            shapes.clear();
        }
        shapes.extend(function.map(|_| (address, shape)));
        shape
    }
}

impl RuntimeUnwinder for V8Unwinder<'_> {
    fn owns(&self, address: u64) -> bool {
        self.range_at(address).is_some_and(|range| range.mmap.mapping.is_generated())
            || self.function(address).is_some()
    }

    fn step(&mut self, cursor: &mut Cursor, frames: &mut Vec<FrameId>) -> Result<(), Stop> {
        let inside = cursor.registers.ip().wrapping_sub((cursor.position == Position::AfterCall).into());
        let name = |listed| self.map.borrow().frame(listed, self.cx.time, &mut self.cx.updates.borrow_mut());
        frames.push(self.listed(inside).and_then(name).unwrap_or(self.cx.generated_frame));

        let bp = cursor.registers.get(Register::FP).ok_or(Stop::NoRule)?;
        let stack = &self.cx.user.stack;
        match leave_frameless(self, cursor, bp)? {
            Some(caller) => cursor.registers = caller,
            None if bp < cursor.registers.sp() || bp % 8 != 0 => return Err(Stop::BadFrame),
            None => cursor.registers.return_by_record(bp, [stack.read(bp)?, stack.read(bp.wrapping_add(8))?]),
        }
        cursor.position = Position::AfterCall;
        Ok(())
    }

    fn resume(&mut self, _: &Cursor, _: &mut Vec<FrameId>) -> Option<Cursor> {
        None
    }
}
