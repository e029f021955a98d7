//! A pool of buffers for the copies of stacks.
//!
//! The allocator would give a batch's memory back to the kernel, and the next batch would fault it in again.

use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Enough for the postponed samples and the longest stack, in buffers that are half full at worst.
const MAX_BYTES: usize = 4 << 20;
/// Enough for the usual batch at the default rate.
const KEPT_BYTES: usize = 768 << 10;

/// Empty buffers, whose sizes are powers of two. Clones share them.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Spare>>);

#[derive(Default)]
struct Spare {
    /// By the logarithm of their size.
    lists: [Vec<Vec<u8>>; 22],
    bytes: usize,
}

impl Buffers {
    /// An empty buffer with room for `bytes`.
    pub(super) fn take(&self, bytes: usize) -> Vec<u8> {
        let (mut spare, size) = (lock(&self.0), bytes.next_power_of_two());
        let found = spare.lists.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        found.inspect(|buffer| spare.bytes -= buffer.capacity()).unwrap_or_else(|| Vec::with_capacity(size))
    }

    pub(super) fn give_back(&self, mut buffer: Vec<u8>) {
        let spare = &mut *lock(&self.0);
        if let Some(list) =
            buffer.capacity().checked_ilog2().and_then(|class| spare.lists.get_mut(class as usize))
            && spare.bytes + buffer.capacity() <= MAX_BYTES
        {
            buffer.clear();
            spare.bytes += buffer.capacity();
            list.push(buffer);
        }
    }

    /// Frees the pooled buffers if they are many, so that a burst's memory does not stay.
    pub fn trim(&self) {
        let mut spare = lock(&self.0);
        if spare.bytes > KEPT_BYTES {
            *spare = Spare::default();
        }
    }
}
