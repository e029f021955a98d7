//! Keeps what live requests collect within an allowance of its own, so that none costs history.

use super::History;
use super::live::Live;
use super::stacks::StackId;
use super::tally::Tally;
use crate::memory::Shed;
use crate::trace::{FrameId, ThreadKey};

/// A tally is not thinned below so many entries.
const FEWEST_ENTRIES: usize = 16;

impl History {
    /// The memory that live requests have collected, roughly.
    pub fn live_bytes(&self) -> usize {
        self.live_tally_bytes() + self.stacks.live.allocated_bytes()
    }

    fn live_tally_bytes(&self) -> usize {
        let tallies: usize = self.live.values().flat_map(Live::tallies).map(Tally::bytes).sum();
        tallies + self.waiting.capacity() * size_of::<(ThreadKey, StackId)>()
    }

    /// Whether a request has more sampled than history does: at another rate, or waits.
    pub(super) fn has_extra_sampling(&self) -> bool {
        self.live.values().any(|live| live.period != self.period || live.query.kind.has_waits())
    }

    /// Lets live requests hold `bytes` together. Beyond that the largest are thinned.
    pub fn allow_live(&mut self, bytes: usize) {
        self.live_allowance = bytes;
        self.fit_live();
    }

    /// The id of a stack that only live requests have.
    pub(super) fn intern_live(&mut self, frames: &[FrameId]) -> StackId {
        if self.stacks.live.bytes() > self.live_allowance.max(self.live_floor) {
            self.fit_live();
        }
        self.stacks.live.intern(frames)
    }

    pub(super) fn fit_live(&mut self) {
        let used = |history: &Self| history.live_tally_bytes() + history.stacks.live.bytes();
        if used(self) <= self.live_allowance.max(self.live_floor) {
            return;
        }
        self.sweep_live_stacks();
        while used(self) > self.live_allowance / 3 * 2 && self.halve_largest_tallies() {
            Shed::Reply.count();
            self.sweep_live_stacks();
        }
        // What cannot be thinned must not make every sample try again.
        self.live_floor = if used(self) > self.live_allowance / 3 * 2 { used(self) * 3 / 2 } else { 0 };
    }

    /// False if that gains nothing.
    fn halve_largest_tallies(&mut self) -> bool {
        let size = |tally: &Tally| tally.entries.len().max(tally.kernel_cpu.len());
        let largest = self.live.values().flat_map(Live::tallies).map(size).max().unwrap_or(0);
        let keep = (largest / 2).max(FEWEST_ENTRIES);
        let tallies = self.live.values_mut().flat_map(Live::tallies_mut);
        tallies.filter(|tally| size(tally) > keep).for_each(|tally| tally.thin(keep));
        self.live.values().flat_map(Live::tallies).map(size).max().is_some_and(|now| now < largest)
    }

    pub(super) fn sweep_live_stacks(&mut self) {
        // The record that ends a thread's last wait may have been lost.
        self.waiting.retain(|&thread, _| self.threads.contains(thread));
        let sampled = self.live.values().flat_map(Live::tallies).flat_map(|tally| tally.entries.stacks());
        self.stacks.live.sweep(sampled.chain(self.waiting.values().copied()));
    }
}
