//! The updates that wait in the unwinder.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::loss_times::LossTimes;
use super::{FrameId, Location, Owner, SpareIds, UnusedFrames, Update};
use crate::elf::Image;
use crate::model::{Published, Stop};
use crate::time::Monotonic;

const MAX_HELD_FILES: usize = 12;
/// The next batch is likely to be as long as the last, unless that was a burst.
const MAX_RESERVED: usize = 3500;

/// Collects updates, and hands out frame ids.
pub struct UpdateBuffer {
    updates: Vec<Update>,
    /// The files that the updates hold.
    files: Vec<Weak<Image>>,
    holds_new_file: bool,
    /// The frames in the samples that wait.
    frames: usize,
    next_id: u32,
    spare: SpareIds,
    losses: LossTimes,
}

impl UpdateBuffer {
    /// An empty buffer that reuses the ids that come back through `spare`.
    pub fn new(spare: SpareIds) -> Self {
        Self {
            updates: Vec::new(),
            files: Vec::new(),
            holds_new_file: false,
            frames: 0,
            next_id: Stop::ALL.len() as u32,
            spare,
            losses: LossTimes::default(),
        }
    }

    fn free_id(&mut self) -> FrameId {
        self.spare.take_free().unwrap_or_else(|| {
            self.next_id += 1;
            FrameId(self.next_id - 1)
        })
    }

    /// An id for `labels`, valid until it is released.
    pub fn define_labels(&mut self, labels: Published) -> FrameId {
        let id = self.free_id();
        self.updates.push(Update::Labels(id, labels));
        id
    }

    /// An id for the frame at `location`, valid until it is released.
    pub fn define(&mut self, location: Location) -> FrameId {
        let id = self.free_id();
        if let Location::File { image, .. } = &location
            && self.files.len() <= MAX_HELD_FILES
            && !self.files.iter().any(|held| held.as_ptr() == Arc::as_ptr(image))
        {
            self.files.push(Arc::downgrade(image));
            self.holds_new_file |= !image.is_settled();
        }
        self.updates.push(Update::Define(id, location));
        id
    }

    /// Says that `ids` will not be used again.
    pub fn release(&mut self, ids: impl IntoIterator<Item = FrameId>) {
        self.updates.extend(ids.into_iter().map(Update::Release));
    }

    /// The frames that history has reported as unused, if it has done so since the last call.
    pub fn take_unused(&mut self) -> Option<UnusedFrames> {
        self.spare.take_unused()
    }

    /// Adds an update.
    pub fn push(&mut self, update: Update) {
        match &update {
            Update::Lost(loss) => self.losses.note(loss),
            Update::Sample(trace) => self.frames += trace.frames.len(),
            _ => {}
        }
        self.updates.push(update);
    }

    /// Adds `nanos` that the scheduler has charged to `owner` within `span`, each part at its likeliest time.
    pub fn push_kernel_cpu(&mut self, span: Range<Monotonic>, owner: &Arc<Owner>, nanos: u64) {
        let book = |time, part| self.updates.push(Update::KernelCpu(time, Arc::clone(owner), part));
        self.losses.spread(span, nanos, book);
    }

    /// Whether `limit` updates wait, or they hold many files, which count against the limit on descriptors,
    /// or one that may be about to be overwritten or unmounted.
    pub fn is_urgent(&self, limit: usize) -> bool {
        self.holds_new_file || self.files.len() > MAX_HELD_FILES || self.updates.len() >= limit
    }

    /// How many frames the samples that wait have.
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// The updates that wait.
    pub fn pending(&self) -> &[Update] {
        &self.updates
    }

    /// Goes on in the memory of `used`, which is resident, unless that is small or updates wait.
    pub fn reuse(&mut self, mut used: Vec<Update>) {
        if self.updates.is_empty() && used.capacity() >= self.updates.capacity() {
            used.clear();
            used.shrink_to(MAX_RESERVED);
            self.updates = used;
        }
    }

    /// Removes and returns all updates.
    pub fn take(&mut self) -> Vec<Update> {
        self.files.clear();
        (self.holds_new_file, self.frames) = (false, 0);
        let next = Vec::with_capacity(self.updates.len().min(MAX_RESERVED));
        std::mem::replace(&mut self.updates, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marker_ids_name_their_reason() {
        for stop in Stop::ALL {
            assert_eq!(FrameId::marker(stop).stop(), stop);
        }
        let first = UpdateBuffer::new(SpareIds::default()).define(Location::Kernel(1));
        assert!(Stop::ALL.iter().all(|&stop| FrameId::marker(stop) != first));
    }
}
