//! The named frames, by id.

use std::sync::Arc;

use crate::model::{Frame, FrameKind, Stop};
use crate::trace::{FrameId, FreeIds};

struct Slot {
    frame: Arc<Frame>,
    /// Whether the unwinder has finished with it.
    released: bool,
}

/// Every frame that the unwinder or a stored stack has.
pub struct FrameTable {
    slots: Vec<Option<Slot>>,
    free: FreeIds,
    bytes: usize,
    /// The part of that which the unwinder has not released.
    cached_bytes: usize,
}

fn size(frame: &Frame) -> usize {
    // Names are shared between frames, so each frame bears a part of them.
    let names: usize = frame.functions.iter().map(|function| function.name.len() / 2).sum();
    size_of::<Frame>() + size_of_val(&*frame.functions) + names + 48
}

impl FrameTable {
    /// A table with the markers in it. It hands ids back through `free`.
    pub fn new(free: FreeIds) -> Self {
        let mut table = Self { slots: Vec::new(), free, bytes: 0, cached_bytes: 0 };
        for stop in Stop::ALL {
            table.define(
                FrameId::marker(stop),
                Frame::plain(FrameKind::Marker, format!("[incomplete: {}]", stop.reason())),
            );
        }
        table
    }

    pub fn define(&mut self, id: FrameId, frame: Frame) {
        let index = id.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.bytes += size(&frame);
        self.cached_bytes += size(&frame);
        self.slots[index] = Some(Slot { frame: Arc::new(frame), released: false });
    }

    pub fn release(&mut self, id: FrameId) {
        if let Some(Some(slot)) = self.slots.get_mut(id.0 as usize)
            && !slot.released
        {
            slot.released = true;
            self.cached_bytes -= size(&slot.frame);
        }
    }

    pub fn get(&self, id: FrameId) -> Option<&Arc<Frame>> {
        Some(&self.slots.get(id.0 as usize)?.as_ref()?.frame)
    }

    /// Drops the released frames that are not among `used`.
    pub fn sweep(&mut self, used: impl Iterator<Item = FrameId>) {
        let mut is_used = vec![false; self.slots.len()];
        used.for_each(|id| is_used[id.0 as usize] = true);
        let mut freed = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(slot) = slot.take_if(|slot| slot.released && !is_used[index]) {
                self.bytes -= size(&slot.frame);
                freed.push(FrameId(index as u32));
            }
        }
        self.free.give_back(freed);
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
