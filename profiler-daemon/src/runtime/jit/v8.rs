//! Steps through the frames of V8, the engine of Node.js.
//!
//! Its functions pop their own arguments and jump into each other. But the frame pointer always points to
//! a frame, and with few exceptions a function builds its frame before it calls.

use std::cell::RefCell;

use super::Follower;
use super::arch::{FrameShape, shape_at};
use crate::address::ProcessAddress;
use crate::model::Stop;
use crate::modules::AddressRange;
use crate::runtime::WalkContext;
use crate::trace::FrameId;
use crate::unwind::arch::Register;
use crate::unwind::{Cursor, Position, Registers, RuntimeUnwinder};

/// How much code on each side of a leaf is read.
const WINDOW_BYTES: u64 = 2048;
const MAX_SHAPES: usize = 2048;
/// How much is searched for a return address below the frame pointer.
const MAX_SEARCH_WORDS: usize = 512;
/// Code of the baseline compiler has its frame built by a call, which ends within so many bytes.
const BASELINE_PROLOGUE_BYTES: u64 = 24;

/// The walk of one sample through V8's code.
pub struct V8Unwinder<'a> {
    /// The process's map.
    pub map: &'a RefCell<Follower>,
    /// The sample and its process.
    pub cx: WalkContext<'a>,
}

/// A function that the map lists, at the addresses where it runs.
struct ListedFunction {
    start: u64,
    end: u64,
    is_baseline: bool,
    is_builtin: bool,
    /// A builtin, but not one of the interpreter's handlers, which run in its frame.
    is_stub: bool,
}

impl V8Unwinder<'_> {
    fn range_at(&self, address: u64) -> Option<&AddressRange> {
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

    fn function(&self, address: u64) -> Option<ListedFunction> {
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
    fn is_return_address(&self, word: u64) -> bool {
        self.function(word).is_some_and(|function| function.start != word)
    }

    fn shape(&self, address: u64, function: Option<&ListedFunction>) -> FrameShape {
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

    /// Where the return address is, if the function at `cursor` has no frame.
    fn slot_without_frame(&self, cursor: &Cursor, bp: u64) -> Result<Option<u64>, Stop> {
        let (ip, sp) = (cursor.registers.ip(), cursor.registers.sp());
        let is_leaf = cursor.position == Position::Interrupted;
        let function = self.function(ip.wrapping_sub((!is_leaf).into()));
        let holds_one =
            |slot: &u64| self.cx.user.stack.read(*slot).is_ok_and(|word| self.is_return_address(word));
        if function.as_ref().is_some_and(|it| it.is_baseline && ip - it.start <= BASELINE_PROLOGUE_BYTES) {
            return Ok(Some(sp).filter(holds_one));
        }
        if !is_leaf {
            // A stub that calls without a frame has saved registers, among which its return address is a guess.
            let stub = function.as_ref().filter(|it| it.is_builtin);
            let is_frameless = stub.is_some() && self.shape(ip, stub) == FrameShape::Frameless;
            return if is_frameless { Err(Stop::NoRule) } else { Ok(None) };
        }
        let shape = self.shape(ip, function.as_ref());
        if shape == FrameShape::Framed {
            return Ok(None);
        }
        // Without a frame there are no unused slots, in which an old return address could linger.
        let is_code = |word| self.range_at(word).is_some() && self.function(word).is_none();
        match (shape, (sp..bp).step_by(8).take(MAX_SEARCH_WORDS).find(holds_one)) {
            // The caller is native, or is not in the map.
            (FrameShape::Frameless, _) if is_code(self.cx.user.stack.read(sp)?) => Ok(Some(sp)),
            (_, Some(slot)) if slot == sp || shape == FrameShape::Frameless => Ok(Some(slot)),
            // It may hold its return address in a register while it moves arguments.
            (FrameShape::Unknown, None) if function.is_some_and(|it| it.is_stub) => Err(Stop::NoRule),
            (FrameShape::Unknown, None) if !is_code(self.cx.user.stack.read(sp)?) => Ok(None),
            _ => Err(Stop::NoRule),
        }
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
        let (slot, caller_bp) = match self.slot_without_frame(cursor, bp)? {
            Some(slot) => (slot, bp),
            None if bp < cursor.registers.sp() || bp % 8 != 0 => return Err(Stop::BadFrame),
            None => (bp.checked_add(8).ok_or(Stop::BadFrame)?, self.cx.user.stack.read(bp)?),
        };
        let (ip, sp) = (self.cx.user.stack.read(slot)?, slot.checked_add(8).ok_or(Stop::BadFrame)?);
        *cursor = Cursor { registers: Registers::default(), position: Position::AfterCall };
        cursor.registers.return_to(ip, sp);
        cursor.registers.set(Register::FP, Some(caller_bp));
        Ok(())
    }

    fn resume(&mut self, _: &Cursor, _: &mut Vec<FrameId>) -> Option<Cursor> {
        None
    }
}
