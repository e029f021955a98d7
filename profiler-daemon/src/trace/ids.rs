//! Frame ids, and how history hands them back.

use std::sync::{Arc, Mutex};

use crate::model::Stop;
use crate::sync::lock;

/// Stands for one frame until it is released and no stored stack has it any more. Beyond a stack's leaf, one
/// may stand for the labels that were published for its sample.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct FrameId(pub u32);

impl FrameId {
    /// The root frame of a stack that was cut. The lowest ids are these markers.
    pub fn marker(stop: Stop) -> Self {
        Self(stop as u32)
    }

    /// Why a stack with this root frame ends.
    pub fn stop(self) -> Stop {
        Stop::ALL.get(self.0 as usize).copied().unwrap_or(Stop::Root)
    }
}

/// The ids that history has no use for, on their way back to the unwinder.
#[derive(Clone, Default)]
pub struct SpareIds {
    free: Arc<Mutex<Vec<FrameId>>>,
    unused: Arc<Mutex<Option<UnusedFrames>>>,
}

impl SpareIds {
    /// Makes `ids`, which have been released, available again.
    pub fn give_back(&self, ids: Vec<FrameId>) {
        lock(&self.free).extend(ids);
    }

    /// Asks the unwinder to release `unused`.
    pub fn report(&self, unused: UnusedFrames) {
        *lock(&self.unused) = Some(unused);
    }

    pub(super) fn take_free(&self) -> Option<FrameId> {
        lock(&self.free).pop()
    }

    pub(super) fn take_unused(&self) -> Option<UnusedFrames> {
        lock(&self.unused).take()
    }
}

/// Whether each frame has lately been in no stored stack. The caches that have such a frame let go of it, so they
/// hold no more than history does, and a sample need not mark what it uses.
///
/// It may be out of date. That costs only the work of defining a frame again.
pub struct UnusedFrames(pub Vec<bool>);

impl UnusedFrames {
    /// Whether `id` is one of them.
    pub fn contains(&self, id: FrameId) -> bool {
        self.0.get(id.0 as usize) == Some(&true)
    }
}
