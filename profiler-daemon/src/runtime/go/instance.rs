//! Tells BPF to copy both stacks of each thread of a Go program.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::runtime::go::GoLayout;
use profiler_common::{RED_ZONE, ThreadHints};

use super::binary::GoBuild;
use super::thread::GoStacks;
use crate::elf::Image;
use crate::model::Tid;
use crate::modules::MmapCall;
use crate::runtime::doctor::{Findings, Subject};
use crate::runtime::{Binary, Context, Instance, Memory, Verdict};
use crate::target::{Mapping, Volume, proc};
use crate::unwind::{TopSource, UserState};

/// What `image` holds.
pub fn examine(image: &Image) -> Verdict {
    super::GoTables::find(image).map_or(Verdict::Other, |binary| Verdict::Supported(Arc::new(binary.build)))
}

impl Binary for GoBuild {
    fn attach(self: Arc<Self>, _: &mut Context<'_>, image: &Image, mmap: &Rc<MmapCall>) -> Box<dyn Instance> {
        let bias = image.layout.bias(&mmap.mapping);
        let g_slot_at = self.layout.and_then(|it| it.g_slot_at).map(|it| bias.to_process(it).0);
        Box::new(Go { layout: self.layout.map(|it| it.offsets), g_slot_at, volume: image.volume })
    }

    fn diagnose(&self, _: &Subject<'_>, _: &Image, mapping: &Mapping, findings: &mut Findings) {
        let path = mapping.path.display();
        if self.has_inlining {
            findings.ok(format_args!(
                "{path} is built by Go {}; rules, names, lines and inlined frames come from its own tables",
                self.releases
            ));
        } else {
            findings.warn(format_args!(
                "{path} has Go's inline trees in an unknown place or form, so the time of inlined functions stays \
                 with the function that holds them: use a newer profiler-daemon"
            ));
        }
        if self.layout.is_none() {
            findings.warn(format_args!(
                "{path} has an unknown runtime, so its stacks end where they change between a \
                 goroutine and the system stack"
            ));
        }
    }
}

struct Go {
    layout: Option<GoLayout>,
    /// Where the loader has put a part of the layout that is still to be read.
    g_slot_at: Option<u64>,
    volume: Volume,
}

impl Go {
    fn layout(&mut self, cx: &mut Context<'_>) -> Option<GoLayout> {
        let layout = self.layout.as_mut()?;
        if let Some(address) = self.g_slot_at {
            // It is zero until the loader has written it.
            let is_near = |offset: &u64| *offset != 0 && i32::try_from(offset.cast_signed()).is_ok();
            let chosen = Memory::of(cx, self.volume)?.word(address, 0).filter(is_near)?;
            (layout.g_slot, self.g_slot_at) = (layout.g_slot.wrapping_add(chosen), None);
        }
        Some(*layout)
    }
}

impl Instance for Go {
    fn note_root(&mut self, cx: &mut Context<'_>, tid: Tid, user: &UserState) {
        // Nothing would remove the hints of a thread that has ended, and they would push out those of others.
        if !user.has_two_stacks
            && let Some(layout) = self.layout(cx)
            && proc::process_of(tid).is_some()
        {
            let (program, stack_layout) = (user.initial_sp, bytemuck::cast(layout));
            cx.shared.hints.set_thread(tid, ThreadHints { program, stack_layout, ..ThreadHints::zeroed() });
        }
    }

    /// Reads the goroutine's state and the stack that the thread is not on, and narrows `stack` to the one that it is.
    fn read_stopped(&mut self, cx: &mut Context<'_>, user: &mut UserState, stack: &mut Range<u64>) -> bool {
        let Some(layout) = self.layout(cx).filter(|_| !user.has_two_stacks) else { return false };
        let Some(memory) = cx.remote_memory() else { return false };
        let read = |address: u64| memory.value(address).unwrap_or(0);
        let Some(found) = GoStacks::find(&layout, user, read) else {
            return false;
        };
        (user.peeked, user.has_two_stacks) = (found.words, true);
        if let Some(other) = found.other {
            user.stack.read_from(&*memory, other.start.saturating_sub(RED_ZONE)..other.end);
        }
        if let Some(top) = found.top {
            (stack.end, user.top) = (top, TopSource::Given);
        }
        true
    }
}
