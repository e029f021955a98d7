//! Takes the native walk through compiled Ruby code, and to the end of a fiber's stack.

use profiler_common::runtime::ruby::frame;

use super::arch::leave_compiled;
use super::evaluator::Evaluator;
use crate::address::{Bias, ProcessAddress};
use crate::model::Stop;
use crate::runtime::WalkContext;
use crate::trace::FrameId;
use crate::unwind::{Cursor, Position, Registers, RuntimeUnwinder};

/// A VM stack begins with the environment of a dummy frame, whose third word has its flags.
const FIRST_FLAGS: u64 = 16;
/// The stack of an M:N thread ends this far before the end of a page.
const FOOTER_BYTES: u64 = 16;
const LEAST_PAGE_BYTES: u64 = 4096;

/// The walk of one sample.
pub struct Unwinder<'a> {
    pub evaluator: &'a Evaluator,
    pub bias: Bias,
    pub cx: WalkContext<'a>,
}

impl Unwinder<'_> {
    /// The first function of a fiber, or of a thread that shares native threads, returns to address 0. A fiber's native
    /// stack ends where its VM stack begins.
    fn is_coroutine_root(&self, Cursor { registers, position }: &Cursor) -> bool {
        let flags = || self.cx.user.stack.read(registers.sp().wrapping_add(FIRST_FLAGS));
        let is_fiber = || flags().is_ok_and(|flags| flags as u32 & frame::TYPE == frame::DUMMY);
        let is_thread = registers.sp().wrapping_add(FOOTER_BYTES).is_multiple_of(LEAST_PAGE_BYTES);
        registers.ip() == 0 && *position == Position::AfterCall && (is_thread || is_fiber())
    }

    /// The caller of the frame at `cursor`, if the interpreter has called generated code there.
    fn caller(&self, cursor: &Cursor) -> Option<Registers> {
        let is_entry =
            |word| self.evaluator.jit_returns.binary_search(&self.bias.to_elf(ProcessAddress(word))).is_ok();
        self.owns(cursor.registers.ip()).then(|| leave_compiled(cursor, &self.cx.user.stack, is_entry))?
    }
}

impl RuntimeUnwinder for Unwinder<'_> {
    fn owns(&self, address: u64) -> bool {
        let space = self.cx.space;
        space.has_generated_code
            && space.find(ProcessAddress(address)).is_some_and(|range| range.mmap.mapping.is_generated())
    }

    /// Extensions generate code too, and that is left to the native unwinder.
    fn owns_frame(&self, cursor: &Cursor) -> bool {
        self.is_coroutine_root(cursor) || self.caller(cursor).is_some()
    }

    /// It appends nothing: the Ruby frames stand for compiled code.
    fn step(&mut self, cursor: &mut Cursor, _: &mut Vec<FrameId>) -> Result<(), Stop> {
        if self.is_coroutine_root(cursor) {
            return Err(Stop::Root);
        }
        *cursor =
            Cursor { registers: self.caller(cursor).ok_or(Stop::NoRule)?, position: Position::AfterCall };
        Ok(())
    }

    fn resume(&mut self, _: &Cursor, _: &mut Vec<FrameId>) -> Option<Cursor> {
        None
    }
}
