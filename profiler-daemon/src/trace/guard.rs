//! Frame ids that are released when the cache entry that holds them is dropped.

use std::cell::RefCell;
use std::rc::Rc;

use super::{FrameId, Location, UpdateBuffer};
use crate::model::Frame;

/// Hands out guards, and collects the ids of those that were dropped. Clones share them.
#[derive(Clone, Default)]
pub struct FrameGuards(Rc<RefCell<Vec<FrameId>>>);

impl FrameGuards {
    /// An id for `frame`, valid for as long as the guard lives.
    pub fn define(&self, frame: Frame, updates: &mut UpdateBuffer) -> FrameGuard {
        FrameGuard { id: updates.define(Location::Known(frame)), dropped: self.clone() }
    }

    /// Releases the ids of dropped guards. Call it between samples: the one being unwound may have some.
    pub fn release_dropped(&self, updates: &mut UpdateBuffer) {
        if !self.0.borrow().is_empty() {
            updates.release(self.0.take());
        }
    }
}

/// Keeps one frame id in use.
pub struct FrameGuard {
    id: FrameId,
    dropped: FrameGuards,
}

impl FrameGuard {
    /// The id.
    pub fn id(&self) -> FrameId {
        self.id
    }
}

impl Drop for FrameGuard {
    fn drop(&mut self) {
        self.dropped.0.borrow_mut().push(self.id);
    }
}
