//! The samples of one span of time, summed by thread and stack.

use std::sync::Arc;

use super::entries::{Entries, Entry};
use crate::model::thin;
use crate::trace::{Owner, StackId};

/// An [`Owner`] with its task and names.
const OWNER_BYTES: usize = 160;

/// Entries are appended as they come, and equal ones are merged now and then.
pub struct Aggregate {
    pub entries: Entries,
    /// The scheduler's count, in nanoseconds.
    pub kernel_cpu: Vec<(Arc<Owner>, u64)>,
    pub lost: u64,
    pub samples: u64,
    /// Those among them that were left out for lack of memory.
    pub thinned: u64,
    /// How many items were left by the last merge.
    merged: usize,
    owners: usize,
}

impl Aggregate {
    /// An empty aggregate, in which most samples will have `unit_weight`.
    pub fn new(unit_weight: u64) -> Self {
        let (kernel_cpu, lost, samples, thinned, merged, owners) = Default::default();
        Self { entries: Entries::new(unit_weight), kernel_cpu, lost, samples, thinned, merged, owners }
    }

    pub fn add_sample(&mut self, owner: &Arc<Owner>, stack: StackId, weight: u64) {
        self.samples += 1;
        self.entries.push(owner, Entry { stack, count: 1, weight });
        self.merge_if_grown();
    }

    pub fn add_kernel_cpu(&mut self, owner: &Arc<Owner>, nanos: u64) {
        match self.kernel_cpu.last_mut() {
            Some((last, sum)) if Arc::ptr_eq(last, owner) => *sum += nanos,
            _ => self.kernel_cpu.push((Arc::clone(owner), nanos)),
        }
        self.merge_if_grown();
    }

    /// Drops all that is not of an owner that `is_wanted`.
    pub fn retain(&mut self, is_wanted: impl Fn(&Owner) -> bool) {
        self.entries.rewrite(|list| list.retain(|(owner, _)| is_wanted(owner)));
        self.kernel_cpu.retain(|(owner, _)| is_wanted(owner));
    }

    /// Keeps about `keep` entries, which then carry the weight of all, and as many of the scheduler's counts.
    pub fn thin(&mut self, keep: usize) {
        self.repack(keep);
        let left: u64 = self.entries.iter().map(|(_, entry)| u64::from(entry.count)).sum();
        self.thinned = self.samples.saturating_sub(left);
    }

    fn items(&self) -> usize {
        self.entries.len() + self.kernel_cpu.len()
    }

    fn merge_if_grown(&mut self) {
        if self.items() > self.merged * 2 + 4096 {
            self.merge();
        }
    }

    /// Merges equal entries, and gives spare memory back.
    pub fn merge(&mut self) {
        if self.items() != self.merged {
            self.repack(usize::MAX);
        }
    }

    /// Merges equal items, and then thins them to about `keep`.
    fn repack(&mut self, keep: usize) {
        self.entries.rewrite(|list| {
            list.dedup_by(|(next_owner, next), (owner, kept)| {
                let is_same = Arc::ptr_eq(next_owner, owner) && next.stack == kept.stack;
                if is_same {
                    kept.count = kept.count.saturating_add(next.count);
                    kept.weight += next.weight;
                }
                is_same
            });
            thin(list, keep, |(_, entry)| &mut entry.weight);
        });
        self.kernel_cpu.sort_unstable_by_key(|(owner, _)| Arc::as_ptr(owner));
        self.kernel_cpu.dedup_by(|next, kept| {
            let is_same = Arc::ptr_eq(&next.0, &kept.0);
            kept.1 += if is_same { next.1 } else { 0 };
            is_same
        });
        thin(&mut self.kernel_cpu, keep, |(_, nanos)| nanos);
        self.kernel_cpu.shrink_to_fit();
        self.merged = self.items();
        // An owner that lives on is shared with other aggregates. One that only this has is counted here.
        self.owners = self.kernel_cpu.iter().filter(|(owner, _)| Arc::strong_count(owner) < 8).count();
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        self.entries.bytes()
            + self.kernel_cpu.capacity() * size_of::<(Arc<Owner>, u64)>()
            + self.owners * OWNER_BYTES
    }
}
