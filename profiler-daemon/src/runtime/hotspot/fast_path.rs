//! The fast path through a run of Java frames that have all been seen before.
//!
//! It decides nothing: at any other frame, and at any doubt, it leaves the rest to the general step.

use super::method::InterpretedCall;
use super::site::{Frames, PUSHED, UnwindRule};
use super::unwinder::{METHOD_SLOT, SENDER_SP_SLOT};
use super::{JvmUnwinder, arch};
use crate::trace::FrameId;
use crate::unwind::arch::{Register, strip};
use crate::unwind::{MAX_FRAMES, Registers};

impl JvmUnwinder<'_> {
    /// Appends frames from `registers` on, which are those of a frame in a call, and moves them to the next one.
    #[inline(never)]
    pub(super) fn fast_path(&self, registers: &mut Registers, frames: &mut Vec<FrameId>) {
        let (mut ip, mut sp) = (registers.ip(), registers.sp());
        let (Some(mut bp), Some(mut site)) = (registers.get(Register::FP), self.proved_site(ip)) else {
            return;
        };
        let (stack, pointer_slot) =
            (self.sample.stack.window(sp), self.jvm.vm.layout.interpreter.bytecode_pointer_slot);
        let mut latest: Option<(InterpretedCall, FrameId)> = None;
        let mut step = || {
            // Both kinds of frame end in the caller's frame pointer and the return address.
            let (link, caller_sp, interpreted) = match (&site.frames, &site.rules[..]) {
                (Frames::Interpreted, [UnwindRule::Interpreter]) => {
                    let slot = |depth| stack.read(bp.checked_sub(depth).filter(|&address| address >= sp)?);
                    let call =
                        InterpretedCall { method: slot(METHOD_SLOT)?, bytecode_pointer: slot(pointer_slot)? };
                    // In a recursion the call is the same, and needs no look-up.
                    let known = latest.filter(|&(earlier, _)| earlier == call).map(|(_, frame)| frame);
                    let frame =
                        known.or_else(|| self.jvm.methods.call(call, self.time, &self.jvm.unloading))?;
                    latest = Some((call, frame));
                    (bp, arch::callers_sp(slot(SENDER_SP_SLOT)?, bp.saturating_add(16))?, Some(frame))
                }
                (Frames::Java(_), [UnwindRule::Aligned(offsets), ..])
                    if offsets.base == Register::SP && offsets.frame_pointer() == PUSHED =>
                {
                    let cfa = sp.wrapping_add_signed(offsets.offset.into());
                    (cfa > sp && cfa.is_multiple_of(16)).then_some((cfa.wrapping_sub(16), cfa, None))?
                }
                _ => return None,
            };
            let (caller_bp, return_address) = (stack.read(link)?, strip(stack.read(link.wrapping_add(8))?));
            let caller = if return_address == ip { site } else { self.proved_site(return_address)? };
            match &site.frames {
                Frames::Java(methods) => frames.extend(methods.iter().map(|&(id, _)| id)),
                _ => frames.push(interpreted?),
            }
            (ip, sp, bp, site) = (return_address, caller_sp, caller_bp, caller);
            Some(frames.len())
        };
        while step().is_some_and(|count| count <= MAX_FRAMES) {}
        registers.return_with_frame_pointer(ip, sp, bp);
    }
}
