//! Steps through the frames of generated code.

use std::rc::Rc;

use profiler_common::runtime::hotspot::peek;

use super::method::{InterpretedCall, Method, Spot};
use super::site::{Frames, JvmSite, UnwindRule};
use super::stack_chunks::push_frozen;
use super::{Jvm, arch};
use crate::model::Stop;
use crate::modules::SharedUpdates;
use crate::time::Monotonic;
use crate::trace::FrameId;
use crate::unwind::Caller;
use crate::unwind::arch::{Register, strip};
use crate::unwind::{Cursor, Position, Registers, RuntimeUnwinder, UserState};

/// How far below an interpreted frame's pointer its caller's stack pointer and its method are.
pub(super) const SENDER_SP_SLOT: u64 = 8;
pub(super) const METHOD_SLOT: u64 = 24;
/// How far above its thawed frames a continuation's own frame can end.
const MAX_CONTINUATION_WORDS: u64 = 64;
const RUNS_CONTINUATIONS: &str = "jdk.internal.vm.Continuation.run";

/// A JVM, for the walk of one sample.
pub struct JvmUnwinder<'a> {
    pub(super) jvm: &'a mut Jvm,
    pub(super) updates: SharedUpdates<'a>,
    pub(super) sample: &'a UserState,
    /// When the sample was taken.
    pub(super) time: Monotonic,
    /// The caller's site, found while a rule was checked.
    next: Option<(u64, Rc<JvmSite>)>,
    is_deoptimizing: bool,
}

impl<'a> JvmUnwinder<'a> {
    /// Prepares to walk `sample`, which was taken at `time`.
    pub fn new(jvm: &'a mut Jvm, updates: SharedUpdates<'a>, sample: &'a UserState, time: Monotonic) -> Self {
        jvm.sampled = time;
        jvm.unloading.catch_up(time, &jvm.vm.memory);
        Self { jvm, updates, sample, time, next: None, is_deoptimizing: false }
    }

    pub(super) fn method(&mut self, address: u64) -> Option<Rc<Method>> {
        self.jvm.methods.get(address, self.time, &self.jvm.vm, &mut self.jvm.unloading)
    }

    fn failure(&self) -> Stop {
        if self.jvm.vm.is_alive() { Stop::BadFrame } else { Stop::NoFile }
    }

    fn is_caller(&mut self, Caller { ip, sp }: Caller, callee: &Cursor, may_be_native: bool) -> bool {
        // Only a frame that is not built yet, or no more, can be empty.
        let least_sp = callee.registers.sp().saturating_add((callee.position == Position::AfterCall).into());
        if sp < least_sp {
            return false;
        }
        if !self.jvm.code_cache.contains(ip) {
            return may_be_native;
        }
        self.next = self.site(ip, Position::AfterCall).map(|site| (ip, site));
        self.next.is_some()
    }

    pub(super) fn push_frames(&mut self, found: &Frames, cursor: &Cursor, frames: &mut Vec<FrameId>) {
        let id = match found {
            Frames::Java(methods) => return frames.extend(methods.iter().map(|&(id, _)| id)),
            Frames::Stub(guard) | Frames::Deoptimizing(guard) => Some(guard.id()),
            Frames::ReturnBarrier if push_frozen(self, frames).is_some() => return,
            Frames::ReturnBarrier => Some(self.jvm.markers.frozen.id()),
            Frames::Interpreted => self.interpreted(cursor),
            Frames::Entering => self.entering(cursor),
            Frames::Unknown | Frames::Deoptimized(_) => None,
        };
        frames.push(id.unwrap_or(self.jvm.markers.unknown.id()));
    }

    fn entering(&mut self, cursor: &Cursor) -> Option<FrameId> {
        Some(self.method(cursor.registers.get(arch::METHOD)?)?.frame(
            Spot::Bytecode(0),
            &self.jvm.guards,
            &mut self.updates.borrow_mut(),
        ))
    }

    /// The word at `depth` below an interpreted frame's pointer, if it has been pushed.
    #[inline]
    fn slot(&self, registers: &Registers, depth: u64) -> Option<u64> {
        let address =
            registers.get(Register::FP)?.checked_sub(depth).filter(|&address| address >= registers.sp())?;
        self.sample.stack.read(address).ok()
    }

    fn interpreted(&mut self, cursor: &Cursor) -> Option<FrameId> {
        let (registers, is_leaf) = (&cursor.registers, cursor.position == Position::Interrupted);
        let Some(address) = self.slot(registers, METHOD_SLOT) else {
            return self.entering(cursor).filter(|_| is_leaf);
        };
        let saved = self.slot(registers, self.jvm.vm.layout.interpreter.bytecode_pointer_slot);
        let call = saved
            .filter(|_| !is_leaf)
            .map(|bytecode_pointer| InterpretedCall { method: address, bytecode_pointer });
        if let Some(frame) = call.and_then(|call| self.jvm.methods.call(call, self.time, &self.jvm.unloading))
        {
            return Some(frame);
        }
        let method = self.method(address)?;
        // A running method has its bytecode pointer in a register, and saves it before a call.
        let live = registers
            .get(arch::BYTECODE_POINTER)
            .filter(|_| is_leaf)
            .and_then(|pointer| method.bytecode_index(pointer));
        let index = match (live, saved) {
            (Some(index), _) => index,
            (None, None | Some(0)) => 0,
            // A pointer into some other method shows that this is not the frame's.
            (None, Some(pointer)) => method.bytecode_index(pointer)?,
        };
        let frame = method.frame(Spot::Bytecode(index), &self.jvm.guards, &mut self.updates.borrow_mut());
        if let Some(call) = call {
            self.jvm.methods.note_call(call, method, frame);
        }
        Some(frame)
    }

    /// The return address of an interpreted frame, and its caller's stack pointer and frame pointer.
    #[inline]
    fn interpreters_caller(&self, callee: &Registers) -> Result<[u64; 3], Stop> {
        let stack = &self.sample.stack;
        let bp = callee.get(Register::FP).filter(|&bp| bp >= callee.sp()).ok_or(Stop::BadFrame)?;
        let (saved_bp, return_address) = (stack.read(bp)?, strip(stack.read(bp.wrapping_add(8))?));
        let sp = self
            .slot(callee, SENDER_SP_SLOT)
            .or_else(|| callee.get(arch::sender_sp(self.jvm.vm.layout.release)))
            .and_then(|sp| arch::callers_sp(sp, bp.saturating_add(16)));
        Ok([return_address, sp.ok_or(Stop::BadFrame)?, saved_bp])
    }

    /// Unwinds the usual frame, a Java method's whose first rule holds, without a copy of the registers.
    #[inline]
    fn leave_simple_frame(&mut self, site: &Rc<JvmSite>, cursor: &mut Cursor) -> Option<()> {
        let stack = &self.sample.stack;
        match (&site.frames, &site.rules[..]) {
            (Frames::Interpreted, [UnwindRule::Interpreter]) => {
                let [ip, sp, bp] = self.interpreters_caller(&cursor.registers).ok()?;
                // The interpreter has few return addresses, so the caller's is often the same.
                if ip == cursor.registers.ip() && cursor.position == Position::AfterCall {
                    self.next = Some((ip, Rc::clone(site)));
                } else {
                    self.is_caller(Caller { ip, sp }, cursor, false).then_some(())?;
                }
                cursor.registers.return_with_frame_pointer(ip, sp, bp);
            }
            (Frames::Java(_), [UnwindRule::Aligned(offsets), ..]) => {
                let caller = offsets.caller(&cursor.registers, stack).ok()?;
                (caller.sp.is_multiple_of(16) && self.is_caller(caller, cursor, false)).then_some(())?;
                offsets.leave(caller, &mut cursor.registers, stack);
            }
            _ => return None,
        }
        cursor.position = Position::AfterCall;
        Some(())
    }

    fn follow(&mut self, rule: &UnwindRule, cursor: &Cursor) -> Result<Registers, Stop> {
        let (stack, callee) = (&self.sample.stack, &cursor.registers);
        let mut caller = *callee;
        match *rule {
            UnwindRule::Offsets(offsets) => offsets.apply(&mut caller, stack)?,
            UnwindRule::Aligned(offsets) => {
                offsets.apply(&mut caller, stack)?;
                if !caller.sp().is_multiple_of(16) {
                    return Err(Stop::BadFrame);
                }
            }
            UnwindRule::Interpreter => {
                let [ip, sp, bp] = self.interpreters_caller(callee)?;
                caller.return_with_frame_pointer(ip, sp, bp);
            }
            UnwindRule::Unusual(ref rule) => {
                caller = rule.apply(callee, stack)?;
                if caller.sp() < callee.sp() {
                    let site = self.site(caller.ip(), Position::AfterCall).ok_or(Stop::BadFrame)?;
                    let sp = arch::callers_sp(caller.sp(), callee.sp())
                        .filter(|_| matches!(site.frames, Frames::Interpreted));
                    caller.set(Register::SP, Some(sp.ok_or(Stop::BadFrame)?));
                }
            }
            UnwindRule::Carrier => caller = self.carrier(callee.sp()).ok_or(Stop::BadFrame)?,
        }
        Ok(caller)
    }

    /// The site of the frame at `cursor`, as it was before any deoptimization.
    pub(super) fn original_site(&mut self, cursor: &Cursor) -> Option<Rc<JvmSite>> {
        let site = self.site(cursor.registers.ip(), cursor.position)?;
        let Frames::Deoptimized(slot) = site.frames else { return Some(site) };
        self.site(self.sample.stack.read(cursor.registers.sp().wrapping_add(slot)).ok()?, Position::AfterCall)
    }

    /// The methods of the frame at `cursor`, innermost first.
    pub(super) fn methods_at(&mut self, cursor: &Cursor) -> Option<Vec<Rc<Method>>> {
        match &self.original_site(cursor)?.frames {
            Frames::Java(methods) => Some(methods.iter().map(|(_, method)| Rc::clone(method)).collect()),
            Frames::Interpreted => Some(vec![self.method(self.slot(&cursor.registers, METHOD_SLOT)?)?]),
            _ => None,
        }
    }

    /// The frame of `Continuation.run`. Between it and the thawed frames at `sp` lie only their arguments
    /// and the continuation's entry, whose size the VM does not tell.
    fn carrier(&mut self, sp: u64) -> Option<Registers> {
        let (stack, start) = (&self.sample.stack, self.sample.peeked[peek::CONTINUATION_ENTRY].max(sp));
        (0..MAX_CONTINUATION_WORDS).map_while(|word| start.checked_add(8 * word)).find_map(|slot| {
            let mut cursor = Cursor { registers: Registers::default(), position: Position::AfterCall };
            cursor.registers.return_to(
                stack.read(slot).ok().map(strip).filter(|&word| self.jvm.code_cache.contains(word))?,
                slot.checked_add(8)?,
            );
            cursor.registers.set(Register::FP, stack.read(slot.wrapping_sub(8)).ok());
            (self.methods_at(&cursor)?.first()?.name() == RUNS_CONTINUATIONS).then_some(cursor.registers)
        })
    }
}

impl RuntimeUnwinder for JvmUnwinder<'_> {
    #[inline]
    fn owns(&self, address: u64) -> bool {
        self.jvm.code_cache.contains(address)
    }

    fn step(&mut self, cursor: &mut Cursor, frames: &mut Vec<FrameId>) -> Result<(), Stop> {
        let (ip, sp) = (cursor.registers.ip(), cursor.registers.sp());
        let found =
            self.next.take().filter(|&(address, _)| address == ip && cursor.position == Position::AfterCall);
        let mut site = found
            .map(|(_, site)| site)
            .or_else(|| self.site(ip, cursor.position))
            .ok_or_else(|| self.failure())?;
        if let Frames::Deoptimized(slot) = site.frames {
            let original = self.sample.stack.read(sp.wrapping_add(slot))?;
            site = self.site(original, Position::AfterCall).ok_or(Stop::BadFrame)?;
        }
        self.push_frames(&site.frames, cursor, frames);
        if self.leave_simple_frame(&site, cursor).is_some() {
            self.fast_path(&mut cursor.registers, frames);
            return Ok(());
        }

        // The VM calls a few stubs directly. All other generated code is called by generated code.
        let may_return_to_native = matches!(site.frames, Frames::Stub(_));
        let mut failure = if site.rules.is_empty() { Stop::NoRule } else { Stop::BadFrame };
        for rule in &site.rules {
            match self.follow(rule, cursor) {
                Ok(caller)
                    if self.is_caller(
                        Caller { ip: caller.ip(), sp: caller.sp() },
                        cursor,
                        may_return_to_native && matches!(rule, UnwindRule::Offsets(_)),
                    ) =>
                {
                    let next = self.next.as_ref().map(|(_, next)| &next.frames);
                    if let (Frames::Deoptimizing(_), Some(Frames::Interpreted)) = (&site.frames, next) {
                        self.is_deoptimizing = true;
                        return Err(Stop::BadFrame);
                    }
                    *cursor = Cursor { registers: caller, position: Position::AfterCall };
                    return Ok(());
                }
                Err(stop @ (Stop::CopyEnded | Stop::PageMissing)) => failure = stop,
                _ => {}
            }
        }
        Err(if failure == Stop::BadFrame { self.failure() } else { failure })
    }

    /// A thread that has left Java code records its last Java frame in its `JavaFrameAnchor`, which the
    /// sample has a copy of.
    fn resume(&mut self, stuck: &Cursor, frames: &mut Vec<FrameId>) -> Option<Cursor> {
        // While it deoptimizes, its anchor points to a frame that is not filled in yet.
        if self.is_deoptimizing {
            return None;
        }
        let peeked = self.sample.peeked;
        let sp = Some(peeked[peek::LAST_JAVA_SP]).filter(|&sp| sp > stuck.registers.sp())?;
        // An anchor that is not on this stack is that of another thread, which got a detached one's memory.
        let return_address = strip(self.sample.stack.read(sp.wrapping_sub(8)).ok()?);
        let ip = Some(peeked[peek::LAST_JAVA_PC]).filter(|&ip| ip != 0).unwrap_or(return_address);
        // A native method's wrapper records an address of its own that no call returns to.
        let position = [Position::AfterCall, Position::Interrupted]
            .into_iter()
            .find(|&it| self.owns(ip) && self.site(ip, it).is_some())?;
        let mut registers = Registers::default();
        registers.return_to(ip, sp);
        registers.set(Register::FP, Some(peeked[peek::LAST_JAVA_FP]).filter(|&bp| bp != 0));
        frames.push(self.jvm.markers.gap.id());
        Some(Cursor { registers, position })
    }
}
