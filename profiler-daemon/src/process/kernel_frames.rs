//! Frame ids for kernel addresses.

use hashbrown::HashMap;
use profiler_common::MAX_KERNEL_FRAMES;

use super::kernel_code::KernelCode;
use crate::model::{Frame, FrameKind};
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, UnusedFrames, UpdateBuffer};

const MAX_CACHED: usize = 1 << 16;

/// The kernel addresses that have been seen.
pub struct KernelFrames {
    ids: HashMap<u64, FrameId>,
    cut: FrameId,
    pub generated: KernelCode,
}

impl KernelFrames {
    pub fn new(updates: &mut UpdateBuffer) -> Self {
        let cut =
            updates.define(Location::Known(Frame::plain(FrameKind::Marker, "[kernel frames left out]")));
        Self { ids: HashMap::new(), cut, generated: KernelCode::new(updates) }
    }

    /// Appends the frames that were at `addresses` at `time`, leaf first.
    pub fn append(
        &mut self,
        addresses: &[u64],
        time: Monotonic,
        updates: &mut UpdateBuffer,
        frames: &mut Vec<FrameId>,
    ) {
        if self.ids.len() > MAX_CACHED {
            updates.release(self.ids.drain().map(|(_, id)| id));
        }
        frames.extend(addresses.iter().enumerate().map(|(depth, &address)| {
            // All but the leaf are return addresses, which may already be in the next function.
            let address = address.wrapping_sub(u64::from(depth > 0));
            let generated = self.generated.frame(address, time, updates);
            generated.unwrap_or_else(|| {
                *self.ids.entry(address).or_insert_with(|| updates.define(Location::Kernel(address)))
            })
        }));
        if addresses.len() == MAX_KERNEL_FRAMES {
            frames.push(self.cut);
        }
    }

    /// Releases the frames that are `unused`.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        updates.release(self.ids.extract_if(|_, id| unused.contains(*id)).map(|(_, id)| id));
        self.ids.shrink_to_fit();
        self.generated.forget_unused(unused, updates);
    }

    /// The marker for kernel frames that the kernel did not give.
    pub fn left_out(&self) -> FrameId {
        self.cut
    }
}
