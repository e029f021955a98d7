//! Sums tallies into a profile.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::frames::FrameTable;
use super::query::Selection;
use super::stacks::{StackId, StackTree};
use super::tally::Tally;
use crate::model::{Completeness, Frame, FrameKind, Profile, ProfileType, Sample, Stop, TimeRange};
use crate::trace::{FrameId, Owner};

/// A profile in the making.
#[derive(Default)]
pub struct Builder<'a> {
    /// The count and the nanoseconds of each thread's stacks.
    sums: HashMap<(*const Owner, StackId), (&'a Owner, u64, u64)>,
    completeness: Completeness,
}

impl<'a> Builder<'a> {
    /// Adds what `selection` chooses of `tally`.
    pub fn add(&mut self, tally: &'a Tally, selection: &Selection) {
        for entry in tally.entries.iter().filter(|entry| selection.includes(&entry.owner)) {
            let sum =
                self.sums.entry((Arc::as_ptr(&entry.owner), entry.stack)).or_insert((&entry.owner, 0, 0));
            sum.1 += u64::from(entry.count);
            sum.2 += entry.nanos;
        }
        let chosen = tally.kernel_cpu.iter().filter(|(owner, _)| selection.includes(owner));
        self.completeness.kernel_cpu += Duration::from_nanos(chosen.map(|(_, nanos)| nanos).sum());
        self.completeness.samples_lost += tally.lost;
    }

    pub fn finish(
        self,
        stacks: &StackTree,
        table: &FrameTable,
        kind: ProfileType,
        range: TimeRange,
        period: u64,
    ) -> Profile {
        let Self { sums, mut completeness } = self;
        let mut frames: Vec<Arc<Frame>> = Vec::new();
        let mut indices: HashMap<FrameId, u32> = HashMap::new();
        let mut samples = Vec::with_capacity(sums.len());
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by_key(|((_, stack), (owner, ..))| (owner.process, owner.task.tid, *stack));

        for ((_, stack_id), (owner, count, nanos)) in sums {
            let (mut stack, mut stop) = (Vec::new(), Stop::Root);
            for (id, frame) in stacks.frames(stack_id).filter_map(|id| Some((id, table.get(id)?))) {
                stack.push(*indices.entry(id).or_insert_with(|| {
                    frames.push(Arc::clone(frame));
                    frames.len() as u32 - 1
                }));
                completeness.frames += if frame.kind == FrameKind::Marker { 0 } else { count };
                completeness.frames_unnamed += if frame.named { 0 } else { count };
                stop = id.stop();
            }
            stack.reverse();
            if stop != Stop::Root {
                *completeness.stacks_cut.entry(stop).or_default() += count;
            }
            completeness.samples += count;
            completeness.sampled_cpu += Duration::from_nanos(nanos);
            samples.push(Sample { task: Arc::clone(&owner.task), stack, count, nanos });
        }
        Profile { kind, range, period: Duration::from_nanos(period), frames, samples, completeness }
    }
}
