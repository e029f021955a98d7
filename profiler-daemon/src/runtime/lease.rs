//! Frame ids that are released when the cache entry that holds them is dropped.

use std::cell::RefCell;
use std::rc::Rc;

use crate::model::Frame;
use crate::trace::{FrameId, Location, Outbox};

/// Hands out leases, and collects the ids of those that have ended. Clones share them.
#[derive(Clone, Default)]
pub struct Leases(Rc<RefCell<Vec<FrameId>>>);

impl Leases {
    /// An id for `frame`, valid for as long as the lease lives.
    pub fn lease(&self, frame: Frame, outbox: &mut Outbox) -> Lease {
        Lease { id: outbox.define(Location::Known(frame)), ended: self.clone() }
    }

    /// Releases the ids of ended leases. Call it between samples: the one being unwound may have some.
    pub fn release_ended(&self, outbox: &mut Outbox) {
        if !self.0.borrow().is_empty() {
            outbox.release(self.0.take());
        }
    }
}

/// A hold on one frame id.
pub struct Lease {
    id: FrameId,
    ended: Leases,
}

impl Lease {
    /// The id.
    pub fn id(&self) -> FrameId {
        self.id
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ended.0.borrow_mut().push(self.id);
    }
}
