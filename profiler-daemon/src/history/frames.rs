//! The named frames, by id.

use std::sync::Arc;

use crate::model::{Frame, FrameKind, Published, Stop};
use crate::trace::{FrameId, SpareIds, UnusedFrames};

/// What an id stands for.
enum Meaning {
    Frame(Arc<Frame>),
    Labels(Box<Published>),
}

struct Slot {
    meaning: Meaning,
    /// Whether the unwinder has finished with it.
    released: bool,
    /// Whether a sweep has found it in a stack since the last report.
    was_used: bool,
}

/// Every frame that the unwinder or a stored stack has.
pub struct FrameTable {
    slots: Vec<Option<Slot>>,
    spare: SpareIds,
    pub count: usize,
    bytes: usize,
    /// The part of that which the unwinder has not released.
    cached_bytes: usize,
}

fn size(meaning: &Meaning) -> usize {
    let frame = match meaning {
        Meaning::Frame(frame) => frame,
        Meaning::Labels(labels) => return labels.bytes() + 48,
    };
    // Names are shared between frames, so each frame bears a part of them.
    let names: usize = frame.functions.iter().map(|function| function.name.len() / 2).sum();
    size_of::<Frame>() + size_of_val(&*frame.functions) + names + 48
}

impl FrameTable {
    /// A table with the markers in it. It hands ids back through `spare`.
    pub fn new(spare: SpareIds) -> Self {
        let mut table = Self { slots: Vec::new(), spare, count: 0, bytes: 0, cached_bytes: 0 };
        for stop in Stop::ALL {
            table.define(
                FrameId::marker(stop),
                Frame::plain(FrameKind::Marker, format!("[incomplete: {}]", stop.reason())),
            );
        }
        table
    }

    pub fn define(&mut self, id: FrameId, frame: Frame) {
        self.set(id, Meaning::Frame(frame.into()));
    }

    pub fn define_labels(&mut self, id: FrameId, labels: Published) {
        self.set(id, Meaning::Labels(labels.into()));
    }

    fn set(&mut self, id: FrameId, meaning: Meaning) {
        let index = id.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.count += 1;
        self.bytes += size(&meaning);
        self.cached_bytes += size(&meaning);
        self.slots[index] = Some(Slot { meaning, released: false, was_used: false });
    }

    pub fn release(&mut self, id: FrameId) {
        if let Some(Some(slot)) = self.slots.get_mut(id.0 as usize)
            && !slot.released
        {
            slot.released = true;
            self.cached_bytes -= size(&slot.meaning);
        }
    }

    pub fn get(&self, id: FrameId) -> Option<&Arc<Frame>> {
        if let Meaning::Frame(frame) = self.meaning(id)? { Some(frame) } else { None }
    }

    /// Every frame.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Frame>> + Clone {
        (0..self.slots.len() as u32).filter_map(|index| self.get(FrameId(index)))
    }

    /// The labels that `id` stands for, if it is no frame's.
    pub fn labels(&self, id: FrameId) -> Option<&Published> {
        if let Meaning::Labels(labels) = self.meaning(id)? { Some(labels) } else { None }
    }

    fn meaning(&self, id: FrameId) -> Option<&Meaning> {
        Some(&self.slots.get(id.0 as usize)?.as_ref()?.meaning)
    }

    /// Drops the released frames that are not among `used`.
    pub fn sweep(&mut self, used: impl Iterator<Item = FrameId>) {
        let mut is_used = vec![false; self.slots.len()];
        used.for_each(|id| is_used[id.0 as usize] = true);
        let mut freed = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(slot) = slot.take_if(|slot| slot.released && !is_used[index]) {
                self.bytes -= size(&slot.meaning);
                freed.push(FrameId(index as u32));
            } else if let Some(slot) = slot {
                slot.was_used |= is_used[index];
            }
        }
        self.count -= freed.len();
        self.spare.give_back(freed);
    }

    /// Tells the unwinder which frames no sweep has found in use since the last call.
    pub fn report_unused(&mut self) {
        let is_unused = |slot: &mut Slot| !std::mem::take(&mut slot.was_used);
        let unused = self.slots.iter_mut().map(|slot| slot.as_mut().is_some_and(is_unused));
        self.spare.report(UnusedFrames(unused.collect()));
    }

    /// The memory that the frames take, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The same for those that the unwinder still has.
    pub fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }
}
