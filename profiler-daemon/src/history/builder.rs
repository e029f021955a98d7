//! Sums tallies into a profile.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::History;
use super::select::Selection;
use super::stacks::StackId;
use super::tally::Tally;
use crate::model::{
    Completeness, Frame, FrameKind, Group, Profile, ProfileType, Query, Sample, Stop, TimeRange,
};
use crate::trace::{FrameId, Owner};

/// Stands for the creation stack of a thread that no hook saw being made.
const NO_CREATOR: &str = "[no creator seen]";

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
        for entry in tally.by_owner().filter(|(owner, _)| selection.includes(owner)).flat_map(|(_, run)| run)
        {
            self.add_stack(&entry.owner, entry.stack, entry.count.into(), entry.nanos);
        }
        let chosen = tally.kernel_cpu.iter().filter(|(owner, _)| selection.includes(owner));
        self.completeness.kernel_cpu += Duration::from_nanos(chosen.map(|(_, nanos)| nanos).sum());
        self.completeness.samples_lost += tally.lost;
    }

    /// Adds `count` samples of one stack, which together weigh `nanos`.
    pub fn add_stack(&mut self, owner: &'a Owner, stack: StackId, count: u64, nanos: u64) {
        let sum = self.sums.entry((std::ptr::from_ref(owner), stack)).or_insert((owner, 0, 0));
        sum.1 += count;
        sum.2 += nanos;
    }

    pub fn finish(self, history: &History, query: &Query, range: TimeRange, period: u64) -> Profile {
        let Self { sums, mut completeness } = self;
        let mut list = FrameList::default();
        let mut samples = Vec::with_capacity(sums.len());
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by_key(|((_, stack), (owner, ..))| (owner.process, owner.task.tid, *stack));
        let frames_of =
            |stack| history.stacks.frames(stack).filter_map(|id| Some((id, history.frames.get(id)?)));

        for ((_, stack_id), (owner, count, nanos)) in sums {
            let (mut stack, mut stop) = (Vec::new(), Stop::Root);
            for (id, frame) in frames_of(stack_id) {
                stack.push(list.stored(id, frame));
                completeness.frames += if frame.kind == FrameKind::Marker { 0 } else { count };
                completeness.frames_unnamed += if frame.named { 0 } else { count };
                stop = id.stop();
            }
            match query.group {
                None => {}
                Some(Group::Thread) => stack.push(list.marker(&owner.task.thread)),
                Some(Group::Creator) => match history.threads.creation_stack(owner.thread, query.filter.user)
                {
                    Some(creation) => stack.extend(frames_of(creation).map(|(id, it)| list.stored(id, it))),
                    None => stack.push(list.marker(NO_CREATOR)),
                },
            }
            stack.reverse();
            if stop != Stop::Root {
                *completeness.stacks_cut.entry(stop).or_default() += count;
            }
            completeness.samples += count;
            if query.kind == ProfileType::Cpu {
                completeness.sampled_cpu += Duration::from_nanos(nanos);
            }
            samples.push(Sample { task: Arc::clone(&owner.task), stack, count, nanos });
        }
        let period = Duration::from_nanos(period);
        Profile { kind: query.kind, range, period, frames: list.frames, samples, completeness }
    }
}

/// A profile's frames, each listed once.
#[derive(Default)]
struct FrameList<'a> {
    frames: Vec<Arc<Frame>>,
    stored: HashMap<FrameId, u32>,
    markers: HashMap<&'a str, u32>,
}

impl<'a> FrameList<'a> {
    fn stored(&mut self, id: FrameId, frame: &Arc<Frame>) -> u32 {
        *self.stored.entry(id).or_insert_with(|| {
            self.frames.push(Arc::clone(frame));
            self.frames.len() as u32 - 1
        })
    }

    fn marker(&mut self, name: &'a str) -> u32 {
        *self.markers.entry(name).or_insert_with(|| {
            self.frames.push(Arc::new(Frame::plain(FrameKind::Marker, name)));
            self.frames.len() as u32 - 1
        })
    }
}
