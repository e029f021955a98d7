//! Sums stacks into a profile.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::Context;
use super::address_filter::AddressFilter;
use crate::budget::Budget;
use crate::model::{
    Completeness, DataSource, Filter, Frame, FrameKind, Group, Profile, ProfileType, Published, Query,
    Sample, Stop, TimeRange, disambiguate,
};
use crate::trace::{FrameId, Owner, StackId};

/// Stands for the creation stack of a thread that no hook saw being made.
pub const NO_CREATOR: &str = "[no creator seen]";

/// Stands for the kernel of a sample that is in none.
const NO_KERNEL: &str = "[no kernel]";

/// A profile in the making.
pub struct Builder<'a> {
    kind: &'static ProfileType,
    budget: &'a Budget,
    /// The count and the weight of each thread's stacks.
    sums: HashMap<(*const Owner, StackId), (&'a Owner, u64, u64)>,
    /// [`Builder::finish`] adds what the stacks tell.
    pub completeness: Completeness,
}

impl<'a> Builder<'a> {
    pub fn new(kind: &'static ProfileType, budget: &'a Budget) -> Self {
        Self { kind, budget, sums: HashMap::new(), completeness: Completeness::default() }
    }

    /// Adds `count` samples of one stack, which together have `weight`.
    pub fn add_stack(&mut self, owner: &'a Owner, stack: StackId, count: u64, weight: u64) {
        if self.sums.len() == self.sums.capacity() {
            self.completeness.samples_thinned_for_memory +=
                super::budget::before_growing(self.budget, self.kind, &mut self.sums);
        }
        let sum = self.sums.entry((std::ptr::from_ref(owner), stack)).or_insert((owner, 0, 0));
        sum.1 += count;
        sum.2 += weight;
    }

    pub fn finish(self, cx: &Context<'a>, query: &Query, range: TimeRange, period: u64) -> Profile {
        let Self { kind, sums, mut completeness, .. } = self;
        let mut list = FrameList::default();
        let mut sums: Vec<_> = sums.into_iter().collect();
        if let Some(code) = &query.range {
            let mut filter = AddressFilter::new(code, cx);
            let outside = sums.extract_if(.., |((_, stack), _)| !filter.keeps(*stack));
            completeness.samples_outside = outside.map(|(_, (_, count, _))| count).sum();
            completeness.ranges = filter.readings();
        }
        completeness.samples_thinned_for_memory += super::budget::fit(cx, kind, &mut sums);
        let mut samples = Vec::with_capacity(sums.len());
        sums.sort_unstable_by_key(|((_, stack), (owner, ..))| (owner.process, owner.task.tid, *stack));
        // Leaf first.
        let mut stack = Vec::new();

        for ((_, stack_id), (owner, count, weight)) in sums {
            stack.clear();
            let (mut stop, mut code, mut unnamed) = (Stop::Root, 0, 0);
            for id in cx.tree.frames(stack_id) {
                let Some(listed) = list.stored(id, cx) else { continue };
                if stack.is_empty() && listed.is_inlining_unknown {
                    completeness.samples_inlining_unknown += count;
                }
                stack.push(listed.index);
                code += u64::from(listed.is_code);
                unnamed += u64::from(listed.is_unnamed);
                stop = id.stop();
            }
            completeness.frames += code * count;
            completeness.frames_unnamed += unnamed * count;
            let labels = cx.tree.frames(stack_id).next().and_then(|id| cx.frames.labels(id));
            match query.group {
                _ if stack_id == StackId::EMPTY && kind.source == DataSource::Probe => {
                    stack.push(list.marker(NO_CREATOR));
                }
                None => {}
                Some(Group::Kernel) => list.push_kernel(labels, &mut stack),
                Some(Group::Thread) => stack.push(list.marker(&owner.task.thread)),
                Some(Group::Creator) => {
                    let is_visible = |(creator, _): &(Arc<Owner>, _)| {
                        query.filter.user.is_none_or(|it| it == creator.user)
                    };
                    match (cx.creation)(owner.thread).filter(is_visible) {
                        Some((_, frames)) => stack.extend(frames.iter().rev().map(|frame| list.named(frame))),
                        None => stack.push(list.marker(NO_CREATOR)),
                    }
                }
            }
            let stack = stack.iter().rev().copied().collect();
            if stop != Stop::Root {
                *completeness.stacks_cut.entry(stop).or_default() += count;
            }
            completeness.samples += count;
            let published = labels.cloned().unwrap_or_default();
            samples.push(Sample { task: Arc::clone(&owner.task), stack, count, weight, published });
        }
        let total: u64 = samples.iter().map(|sample| sample.weight).sum();
        if kind.source == DataSource::Clock {
            completeness.sampled_cpu = Duration::from_nanos(total);
        }
        let has_period = matches!(kind.source, DataSource::Clock | DataSource::Counter(_));
        let due = if has_period { total / period.max(1) } else { 0 };
        completeness.samples_thinned =
            due.saturating_sub(completeness.samples + completeness.samples_thinned_for_memory);
        // A name's detail would tell an ordinary user what others have run.
        let known = cx.known.iter().copied().take_while(|_| query.filter.user.is_none());
        let frames = disambiguate(&list.frames, known, query.filter == Filter::default());
        Profile { kind, range, period, frames, samples, completeness }
    }
}

/// A profile's frames, each listed once.
#[derive(Default)]
struct FrameList<'a> {
    frames: Vec<Arc<Frame>>,
    /// By frame id.
    stored: Vec<Option<Listed>>,
    markers: HashMap<&'a str, u32>,
    /// Those of creation stacks, by address.
    named: HashMap<*const Frame, u32>,
}

/// Where a frame is in the list, and what a profile's totals need of it.
#[derive(Clone, Copy)]
struct Listed {
    index: u32,
    is_code: bool,
    is_unnamed: bool,
    is_inlining_unknown: bool,
}

impl<'a> FrameList<'a> {
    #[inline]
    fn stored(&mut self, id: FrameId, cx: &Context<'_>) -> Option<Listed> {
        self.stored.get(id.0 as usize).copied().flatten().or_else(|| self.add(id, cx.frames.frame(id)?))
    }

    #[cold]
    fn add(&mut self, id: FrameId, frame: Arc<Frame>) -> Option<Listed> {
        let (slot, index) = (id.0 as usize, self.frames.len() as u32);
        self.stored.resize(self.stored.len().max(slot + 1), None);
        self.stored[slot] = Some(Listed {
            index,
            is_code: frame.kind != FrameKind::Marker,
            is_unnamed: !frame.named,
            is_inlining_unknown: frame.inlining_unknown,
        });
        self.frames.push(frame);
        self.stored[slot]
    }

    /// Adds the Kokkos kernel and regions among `labels` to `stack`, which is leaf first.
    fn push_kernel(&mut self, labels: Option<&'a Published>, stack: &mut Vec<u32>) {
        let inside_out = || labels.into_iter().flat_map(|labels| labels.iter().rev());
        if !inside_out().any(|(key, _)| key == Published::KERNEL) {
            stack.push(self.marker(NO_KERNEL));
        }
        let of_kokkos = inside_out().filter(|(key, _)| [Published::KERNEL, Published::REGION].contains(key));
        stack.extend(of_kokkos.map(|(_, name)| self.marker(name)));
    }

    fn named(&mut self, frame: &Arc<Frame>) -> u32 {
        *self.named.entry(Arc::as_ptr(frame)).or_insert_with(|| {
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
