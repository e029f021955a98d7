//! What is known about one address in generated code: its frames, and its unwind rules.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;

use super::blob::Blob;
use super::method::Method;
use crate::trace::{FrameGuard, FrameId};
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::{Formula, GeneralRule};
use crate::unwind::{Offsets, Saved};

/// Few sites have more, so these are found without a further cache miss.
pub type Rules = SmallVec<[UnwindRule; 2]>;

/// One address, as a return address or as an interrupted one.
pub struct JvmSite {
    pub frames: Frames,
    /// Likeliest first. The first that leads to a possible caller is taken.
    pub rules: Rules,
}

impl JvmSite {
    pub fn new(frames: Frames, rules: impl IntoIterator<Item = UnwindRule>) -> Self {
        let mut rules: Rules = rules.into_iter().collect();
        rules.shrink_to_fit();
        Self { frames, rules }
    }
}

/// The frames at a site.
pub enum Frames {
    /// Compiled methods, innermost first. Each method keeps its frame's id valid.
    Java(SmallVec<[(FrameId, Rc<Method>); 2]>),
    /// A method whose name could not be confirmed.
    Unknown,
    Stub(FrameGuard),
    /// A stub that replaces a compiled frame by interpreted ones. It makes room for those before the VM
    /// fills them in, so they may hold the methods of earlier frames.
    Deoptimizing(FrameGuard),
    /// An interpreted method, which the frame itself names.
    Interpreted,
    /// An interpreted method that has no frame yet, and is in a register.
    Entering,
    /// A deoptimized frame. Its true address is this far above the stack pointer.
    Deoptimized(u64),
    /// Where the thawed frames of a virtual thread end, and its frozen ones would follow.
    ReturnBarrier,
}

/// How to get from a frame to its caller.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum UnwindRule {
    /// A frame that compiled code made. Its caller's stack pointer is a multiple of 16.
    Aligned(Offsets),
    Offsets(Offsets),
    /// The interpreter's frame, which holds its caller's stack pointer.
    Interpreter,
    /// A stub's that has realigned the stack, or a frame that is half built or half gone.
    Unusual(Arc<GeneralRule>),
    /// Up to the frame that runs the present continuation.
    Carrier,
}

impl UnwindRule {
    /// The rule by which the caller goes on at `return_address`, with `sp` and the frame pointer `fp`.
    pub fn by_formulas(return_address: Formula, sp: Formula, fp: Formula) -> Self {
        let lost = CALLEE_SAVED.map(|register| (register, Formula::Undefined));
        let registers =
            lost.into_iter().chain([(Register::FP, fp), (Register::IP, return_address)]).collect();
        Self::Unusual(GeneralRule { cfa: sp, registers }.into())
    }
}

/// The unwind rules at one address.
pub struct FrameRules {
    pub rules: Vec<UnwindRule>,
    /// Whether the frame is being built or taken down, so that no inlined method is running.
    pub is_at_edge: bool,
}

/// The rule for a fully built frame.
pub fn whole_frame(blob: &Blob, extra_bytes: i64) -> UnwindRule {
    UnwindRule::Aligned(frame(
        Register::SP,
        blob.frame_bytes.cast_signed().saturating_add(extra_bytes),
        PUSHED,
    ))
}

/// `CFA = base + offset`. Java code preserves no register but the frame pointer, and saves a link register with that.
pub fn frame(base: Register, offset: i64, frame_pointer: Saved) -> Offsets {
    let saved = CALLEE_SAVED.map(|register| match frame_pointer {
        _ if register == Register::FP => frame_pointer,
        _ if Some(register) != Register::LINK => Saved::Lost,
        Saved::At(offset) => Saved::At(offset + 8),
        other => other,
    });
    Offsets { base, offset: offset.clamp(i32::MIN.into(), i32::MAX.into()) as i32, saved }
}

/// Where every frame keeps its caller's frame pointer: just below the return address.
pub const PUSHED: Saved = Saved::At(-16);

/// The stack is as the call has left it.
pub fn frameless() -> Offsets {
    frame(Register::SP, Offsets::AT_ENTRY.offset.into(), Saved::Unchanged)
}

/// The frame pointer points to the caller's, at the frame's top.
pub fn by_frame_pointer() -> Offsets {
    frame(Register::FP, 16, PUSHED)
}
