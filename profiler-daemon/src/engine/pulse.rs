//! Tells whether samples still reach history.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::time::Monotonic;

/// When history last took in a batch, which on an idle host is every 5 seconds. Clones share it.
#[derive(Clone)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn new() -> Self {
        Self(Arc::new(AtomicU64::new(Monotonic::now().0)))
    }

    pub fn beat(&self) {
        self.0.store(Monotonic::now().0, Relaxed);
    }

    /// The time since the last beat.
    pub fn silence(&self) -> Duration {
        Monotonic::now() - Monotonic(self.0.load(Relaxed))
    }
}
