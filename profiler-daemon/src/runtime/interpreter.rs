//! What the runtimes share whose frames are captured in BPF, and then merged with the native ones.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use profiler_common::{FrameWalker, InterpreterHint, LayoutWords, MAX_LINKS, Peek, chain_end};

use super::{Memory, Shared};
use crate::address::{Bias, ElfAddress, ProcessAddress};
use crate::model::{Frame, FrameKind, Language, Stop};
use crate::modules::NativeFrame;
use crate::trace::{FrameGuard, FrameId};
use crate::unwind::{Attachment, Stack, UserState, Walk};

/// The hint that has the BPF programs run `W` with `layout`.
pub fn hint<W: FrameWalker<Layout: Pod>>(layout: &W::Layout) -> InterpreterHint {
    let mut words = LayoutWords::default();
    bytemuck::bytes_of_mut(&mut words)[..size_of::<W::Layout>()].copy_from_slice(bytemuck::bytes_of(layout));
    InterpreterHint { slot: W::SLOT, depth: 0, layout: words }
}

/// Runs `W` as the BPF programs do. The result is right only if the thread does not run meanwhile.
pub fn capture<W>(layout: &W::Layout, memory: &impl Peek, thread_pointer: u64) -> Attachment
where
    W: FrameWalker<Link: Pod> + Zeroable,
{
    let (mut walker, mut links, mut link) = (W::zeroed(), Vec::new(), W::Link::zeroed());
    walker.start(layout, memory, thread_pointer);
    while links.len() < MAX_LINKS && walker.step(memory, &mut link) {
        links.push(bytemuck::cast(link));
    }
    Attachment {
        slot: Some(W::SLOT),
        links,
        anchor: walker.anchor(),
        is_whole: walker.end() == chain_end::WHOLE,
    }
}

impl Peek for Memory {
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
        fill(words, bytes, &self.some_bytes(address, bytes.into()))
    }
}

/// Does what [`Peek::peek`] has to, given the memory from its address on.
pub fn fill(words: &mut [u64; 32], bytes: u8, source: &[u8]) -> bool {
    let destination = &mut bytemuck::cast_slice_mut::<u64, u8>(words)[..usize::from(bytes)];
    destination.fill(0);
    source.get(..destination.len()).map(|source| destination.copy_from_slice(source)).is_some()
}

/// What the native walk has found.
pub struct NativeStack<'a> {
    /// Leaf first.
    pub frames: &'a [NativeFrame],
    /// Whether they reach the root.
    pub is_whole: bool,
    /// The copy that they come from.
    pub copy: &'a Stack,
    /// The address of their thread's control block.
    pub thread_pointer: u64,
}

impl<'a> NativeStack<'a> {
    /// The `frames` of `walk`, which was through the stack of `user`.
    pub fn new(frames: &'a [NativeFrame], walk: Walk, user: &'a UserState) -> Self {
        Self {
            frames,
            is_whole: walk.stop == Stop::Root,
            copy: &user.stack,
            thread_pointer: user.thread_pointer,
        }
    }

    /// The indexes of the frames that are in `code`, which the loader has moved by `bias`.
    pub fn places_in(&self, code: &[Range<ElfAddress>], bias: Bias) -> Vec<usize> {
        let is_inside = |frame: &NativeFrame| {
            code.iter().any(|part| part.contains(&bias.to_elf(ProcessAddress(frame.ip))))
        };
        (0..self.frames.len()).filter(|&at| is_inside(&self.frames[at])).collect()
    }
}

/// A native frame that runs interpreted code.
#[derive(Debug, Eq, PartialEq)]
pub struct Host {
    /// Its index among the native frames.
    pub native: usize,
    /// How many of the native frames just before it are the evaluator's too.
    pub helpers: usize,
    /// The part of the chain that it runs.
    pub links: Range<usize>,
    /// Whether it runs callers of those too, which the chain lacks.
    pub has_gap: bool,
    /// Whether the native frames between it and the host before it are known to belong there.
    pub has_true_callees: bool,
}

impl Host {
    /// A host that runs `links`, and nothing else.
    pub fn new(native: usize, links: Range<usize>) -> Self {
        Self { native, helpers: 0, links, has_gap: false, has_true_callees: true }
    }

    /// A host whose interpreted frames are unknown.
    pub fn gap(native: usize) -> Self {
        Self { has_gap: true, ..Self::new(native, 0..0) }
    }
}

/// Frames that stand for no one function.
pub struct Markers {
    /// A function whose code was gone before it could be read.
    pub unknown: FrameGuard,
    interpreted_gap: FrameGuard,
    native_gap: FrameGuard,
}

impl Markers {
    /// The markers of `language`.
    pub fn new(language: &'static Language, shared: &mut Shared) -> Self {
        let (kind, title) = (FrameKind::Runtime(language), language.title);
        let mut define = |frame| shared.guards.define(frame, &mut shared.updates);
        Self {
            unknown: define(Frame {
                named: false,
                ..Frame::plain(kind, format!("[unknown {title} function]"))
            }),
            interpreted_gap: define(Frame::plain(FrameKind::Marker, format!("[{title} frames left out]"))),
            native_gap: define(Frame::plain(FrameKind::Marker, "[native frames left out]")),
        }
    }
}

/// Where an interpreter's frames go among the native ones.
pub struct Placement {
    /// Leaf first.
    pub hosts: Vec<Host>,
    /// The indexes of the native frames that are the evaluator's. Interpreted frames say all that those
    /// would.
    pub evaluators: Vec<usize>,
    /// How many links the chain has.
    pub links: usize,
    /// Whether the native frames beyond the last host may be its callees.
    pub is_tail_in_doubt: bool,
}

impl Placement {
    /// Merges the chain into `frames`, which include those of `native`. `append` symbolizes a part of the
    /// chain.
    pub fn merge(
        self,
        native: &NativeStack<'_>,
        markers: &Markers,
        mut append: impl FnMut(Range<usize>, &mut Vec<FrameId>),
        frames: &mut Vec<FrameId>,
    ) {
        let mut merged = Vec::with_capacity(frames.len() + self.links);
        let (mut copied, mut placed) = (0, 0_usize);
        for host in self.hosts {
            let index = native.frames[host.native].index;
            if host.has_true_callees {
                // In a crafted file, one frame may pass for both a host and the next one's helper.
                let end = native.frames[host.native - host.helpers].index.max(copied);
                merged.extend_from_slice(&frames[copied..end]);
            } else {
                merged.push(markers.native_gap.id());
            }
            let before = merged.len();
            placed = placed.max(host.links.end);
            append(host.links, &mut merged);
            let is_replaced =
                merged.len() > before && !host.has_gap && self.evaluators.binary_search(&host.native).is_ok();
            merged.extend(host.has_gap.then(|| markers.interpreted_gap.id()));
            copied = index + usize::from(is_replaced);
        }
        if !self.is_tail_in_doubt {
            merged.extend_from_slice(&frames[copied..]);
        }
        // The chain does not depend on the native stack, and so can go on where that was cut.
        if !native.is_whole && placed < self.links {
            merged.push(markers.native_gap.id());
            append(placed..self.links, &mut merged);
        }
        *frames = merged;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::runtime::LOADERS;
    use crate::target::NoHints;
    use crate::trace::{SpareIds, UpdateBuffer};

    #[test]
    fn host_that_is_also_the_next_ones_helper_is_replaced_once() {
        let updates = UpdateBuffer::new(SpareIds::default());
        let markers = Markers::new(
            LOADERS[0].language,
            &mut Shared::new(updates, Box::new(NoHints), Budget::unbounded()),
        );
        let native = [0, 1, 2, 3].map(|index| NativeFrame { index, ip: 0, sp: 0 });
        let native =
            NativeStack { frames: &native, is_whole: true, copy: &Stack::default(), thread_pointer: 0 };
        let hosts = vec![Host::new(1, 0..1), Host { helpers: 1, ..Host::new(2, 1..2) }];
        let placement = Placement { hosts, evaluators: vec![1, 2], links: 2, is_tail_in_doubt: false };
        let mut frames = [100, 101, 102, 103].map(FrameId).to_vec();
        let append =
            |links: Range<usize>, merged: &mut Vec<_>| merged.push(FrameId(200 + links.start as u32));
        placement.merge(&native, &markers, append, &mut frames);
        assert_eq!(frames, [100, 200, 201, 103].map(FrameId));
    }
}
