//! Walks the frames that a virtual thread has left frozen in the heap, in the pages that came with its sample.
//!
//! A thread that resumes thaws only its top frames. The others stay in a list of `StackChunk` objects, as they were on
//! the stack but for the interpreter's pointers, which are made relative. A collector may have moved a chunk just
//! before the sample, so the frames count only if every chunk is the continuation's and they end at its first method.

use std::ops::Range;

use profiler_common::runtime::hotspot::{ChunkLayout, ENTRY_CONTINUATION, MAX_CHUNKS, is_forwarded, peek};

use super::JvmUnwinder;
use super::arch::LOCALS_SLOT;
use super::heap::{INJECTED, JavaHeap};
use super::jvm::VmReader;
use super::method::{self, Spot};
use super::site::Frames;
use super::unwinder::SENDER_SP_SLOT;
use crate::trace::FrameId;
use crate::unwind::arch::strip;
use crate::unwind::{Cursor, MAX_FRAMES, Position, Registers};

const CONTINUATION: &str = "jdk/internal/vm/Continuation";
const STACK_CHUNK: &str = "jdk/internal/vm/StackChunk";
const FIRST_METHOD: &str = "jdk.internal.vm.Continuation.enter";
const ENTRY_METHOD: &str = "jdk.internal.vm.Continuation.enterSpecial";
const YIELD_METHOD: &str = "jdk.internal.vm.Continuation.doYield";
/// The VM's table of the classes that it knows by name has about 130, from `Object` on.
const MAX_KNOWN_CLASSES: u64 = 160;
/// How far below an interpreted frame's pointer the place of its stack's top is.
const LAST_SP_SLOT: u64 = 16;
/// ZGC's first version has its colour above these bits of an address.
const ADDRESS_BITS: u64 = (1 << 42) - 1;

/// The shapes of one VM's continuations.
#[derive(Clone, Copy)]
pub struct Continuations {
    pub layout: ChunkLayout,
    chunk_class: u64,
    /// Where a chunk points back to its continuation.
    owner: u64,
    end: ChunkEnd,
    entry_method: u64,
}

/// The field that says where a chunk's frames end.
#[derive(Clone, Copy)]
enum ChunkEnd {
    /// The number of that word.
    Bottom(u64),
    /// In older releases, how many words of arguments follow it.
    Arguments(u64),
}

impl Continuations {
    /// None until the VM has loaded their classes, and if those have other fields than expected.
    pub fn read(heap: &JavaHeap, vm: &VmReader) -> Option<Self> {
        let known = (0..MAX_KNOWN_CLASSES)
            .filter_map(|index| vm.memory.word(vm.layout.method.object_class, 8 * index));
        let find = |name| known.clone().find(|&class| method::class_name(class, vm).as_deref() == Some(name));
        let (continuation, chunk_class) = (find(CONTINUATION)?, find(STACK_CHUNK)?);
        let (own, chunk) = (heap.fields(continuation, vm)?, heap.fields(chunk_class, vm)?);
        let short = |offset: Option<&u64>| u8::try_from(*offset?).ok();
        let layout = ChunkLayout {
            tail: short(own.get("tail"))?,
            mounted: short(own.get("mounted"))?,
            parent: short(chunk.get("parent"))?,
            sp: short(chunk.get("sp"))?,
            size: short(chunk.get("size"))?,
            // The lowest bits are flags.
            stack: (vm.layout.instance_bytes?.at(&vm.memory, chunk_class)? & !7).try_into().ok()?,
            ..heap.references(&vm.memory)?
        };
        let end = chunk
            .get("bottom")
            .copied()
            .map(ChunkEnd::Bottom)
            .or(chunk.get("argsize").copied().map(ChunkEnd::Arguments))?;
        let entry_method = method::find(continuation, ENTRY_METHOD, vm)?;
        Some(Self { layout, chunk_class, owner: *chunk.get(INJECTED)?, end, entry_method })
    }
}

/// Appends all frozen frames of the sampled virtual thread, or none.
#[cold]
pub(super) fn push_frozen(unwinder: &mut JvmUnwinder<'_>, frames: &mut Vec<FrameId>) -> Option<()> {
    let thawed = frames.len();
    let pushed = ChunkWalk(unwinder).push_all(frames);
    frames.truncate(if pushed.is_some() { frames.len() } else { thawed });
    pushed
}

struct ChunkWalk<'walk, 'sample>(&'walk mut JvmUnwinder<'sample>);

impl ChunkWalk<'_, '_> {
    fn push_all(&mut self, frames: &mut Vec<FrameId>) -> Option<()> {
        let (shapes, peeked) = (self.0.jvm.continuations?, self.0.sample.peeked);
        if self.is_freezing() {
            return None;
        }
        let continuation = self.word(peeked[peek::CONTINUATION_ENTRY], ENTRY_CONTINUATION)?;
        let (mut chunk, mut last) = (peeked[peek::TAIL], None);
        for _ in 0..MAX_CHUNKS {
            if chunk == 0 {
                break;
            }
            let (live, parent) = self.chunk(chunk, continuation, &shapes)?;
            last = self.push_chunk(live, frames)?.or(last);
            chunk = parent;
        }
        (chunk == 0 && self.0.methods_at(&last?)?.last()?.name() == FIRST_METHOD).then_some(())?;
        // Its frame is on the carrier's stack, but no return address leads there.
        let entry = self.0.method(shapes.entry_method)?;
        frames.push(entry.frame(Spot::Edge, &self.0.jvm.guards, &mut self.0.updates.borrow_mut()));
        Some(())
    }

    /// Whether the thawed frames may be in the heap too. The VM moves the thread's anchor before it copies them.
    fn is_freezing(&mut self) -> bool {
        let (peeked, registers) = (self.0.sample.peeked, self.0.sample.registers);
        let leaf = Cursor { registers, position: Position::Interrupted };
        peeked[peek::LAST_JAVA_SP] >= peeked[peek::CONTINUATION_ENTRY]
            || (self.0.jvm.code_cache.contains(registers.ip())
                && self.0.methods_at(&leaf).into_iter().flatten().any(|it| it.name() == YIELD_METHOD))
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.0.sample.stack.read(base.checked_add(offset)?).ok()
    }

    /// Where the frames of the chunk at `address` are, and its parent. None unless it is a chunk of `continuation`.
    fn chunk(&self, address: u64, continuation: u64, shapes: &Continuations) -> Option<(Range<u64>, u64)> {
        let (layout, header) = (&shapes.layout, [self.word(address, 0)?, self.word(address, 8)?]);
        let class = self.0.jvm.heap()?.class_in(header, &self.0.jvm.vm.memory)?;
        let owner = layout.address(self.word(address, shapes.owner)?);
        if is_forwarded(header[0])
            || class != shapes.chunk_class
            || (owner ^ continuation) & ADDRESS_BITS != 0
        {
            return None;
        }
        let number = |offset: u64| Some(self.word(address, offset)? & 0xffff_ffff);
        let end = match shapes.end {
            ChunkEnd::Bottom(offset) => number(offset)?,
            ChunkEnd::Arguments(offset) => number(layout.size.into())?.checked_sub(number(offset)?)?,
        };
        let word = |number: u64| address.checked_add(u64::from(layout.stack) + 8 * number);
        Some((
            word(number(layout.sp.into())?)?..word(end)?,
            layout.address(self.word(address, layout.parent.into())?),
        ))
    }

    /// Appends the frames in `live`, and gives the last, if there is any.
    fn push_chunk(&mut self, live: Range<u64>, frames: &mut Vec<FrameId>) -> Option<Option<Cursor>> {
        // An interpreted callee's locals extend its caller's frame, which without them begins at `unextended`.
        let (mut sp, mut unextended, mut last) = (live.start, live.start, None);
        while sp < live.end && frames.len() < MAX_FRAMES {
            let stack = &self.0.sample.stack;
            let relative = |base: u64, depth: u64| {
                Some(base.wrapping_add(stack.read(base.wrapping_sub(depth)).ok()?.wrapping_mul(8)))
            };
            let ip = stack
                .read(sp.wrapping_sub(8))
                .ok()
                .map(strip)
                .filter(|&ip| self.0.jvm.code_cache.contains(ip))?;
            let mut cursor = Cursor { registers: Registers::default(), position: Position::AfterCall };
            let (site, caller_sp);
            if matches!(self.0.site(ip, Position::AfterCall)?.frames, Frames::Interpreted) {
                let fp = relative(sp.wrapping_sub(16), 0)?;
                cursor.registers.return_with_frame_pointer(ip, relative(fp, LAST_SP_SLOT)?.min(sp), fp);
                let is_last = relative(fp, LOCALS_SLOT)?.saturating_add(8) >= live.end;
                (unextended, caller_sp) =
                    (relative(fp, SENDER_SP_SLOT)?, if is_last { live.end } else { fp.checked_add(16)? });
                site = self.0.site(ip, Position::AfterCall)?;
            } else {
                cursor.registers.return_to(ip, unextended);
                site = self.0.original_site(&cursor)?;
                unextended = unextended.checked_add(self.0.frame_bytes_at(ip)?)?;
                // Only arguments and their padding follow the last frame.
                caller_sp = if unextended.saturating_add(16) >= live.end { live.end } else { unextended };
            }
            self.0.push_frames(&site.frames, &cursor, frames);
            (sp, last) = (Some(caller_sp).filter(|&it| it > sp)?, Some(cursor));
        }
        Some(last)
    }
}
