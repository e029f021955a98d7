//! What is known about one address in generated code: its frames, and its unwind rules.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arch::look_ahead::Symbolic;
use super::method::Method;
use crate::trace::{FrameGuard, FrameId};
use crate::unwind::GeneralRule;
use crate::unwind::arch::{CALLEE_SAVED, Offsets, Register, Saved};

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
    /// An interpreted method that has no frame yet, and is in `rbx`.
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
    /// It is large and rare.
    LookAhead(Box<LookedAhead>),
    /// A stub's that has realigned the stack.
    Unusual(Arc<GeneralRule>),
    /// Up to the frame that runs the present continuation.
    Carrier,
}

/// By symbolic look-ahead: the values that the code will have when it returns or jumps on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct LookedAhead {
    pub return_address: Symbolic,
    pub sp: Symbolic,
    pub bp: Symbolic,
    /// A stack pointer that is loaded from the stack. The others may depend on it.
    pub saved_sp: Option<Symbolic>,
}

impl From<LookedAhead> for UnwindRule {
    fn from(values: LookedAhead) -> Self {
        Self::LookAhead(values.into())
    }
}

impl UnwindRule {
    /// The rule for a frame that has not yet changed the frame pointer, or has restored it.
    pub fn looked_ahead(return_address: Symbolic, sp: Symbolic) -> Self {
        LookedAhead { return_address, sp, bp: Symbolic::Sum(Register::FP, 0), saved_sp: None }.into()
    }
}

/// `CFA = base + offset`. Java code preserves no register but the frame pointer.
pub fn frame(base: Register, offset: i64, frame_pointer: Saved) -> Offsets {
    let saved =
        CALLEE_SAVED.map(|register| if register == Register::FP { frame_pointer } else { Saved::Lost });
    Offsets { base, offset: offset.clamp(i32::MIN.into(), i32::MAX.into()) as i32, saved }
}

/// Where every frame keeps its caller's frame pointer: just below the return address.
pub const PUSHED: Saved = Saved::At(-16);

/// Nothing but the return address is on the stack.
pub fn frameless() -> Offsets {
    frame(Register::SP, 8, Saved::Unchanged)
}

/// The frame was made by `push rbp; mov rbp, rsp`.
pub fn by_frame_pointer() -> Offsets {
    frame(Register::FP, 16, PUSHED)
}
