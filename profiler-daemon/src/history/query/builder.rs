//! Sums aggregates into a profile.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::View;
use super::address_filter::AddressFilter;
use crate::budget::Budget;
use crate::history::select::Selection;
use crate::history::store::{Aggregate, StackId};
use crate::model::{
    Completeness, DataSource, Filter, Frame, FrameKind, Group, Profile, ProfileType, Published, Query,
    Sample, Stop, TimeRange, disambiguate,
};
use crate::trace::{FrameId, Owner};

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
    completeness: Completeness,
}

impl<'a> Builder<'a> {
    pub fn new(kind: &'static ProfileType, budget: &'a Budget) -> Self {
        Self { kind, budget, sums: HashMap::new(), completeness: Completeness::default() }
    }

    /// Adds what `selection` chooses of `aggregate`: of each owner's samples, the part that `share` says.
    pub fn add(&mut self, aggregate: &'a Aggregate, selection: &Selection, share: impl Fn(&Owner) -> f64) {
        for (owner, entries) in aggregate.entries.by_owner().filter(|(owner, _)| selection.includes(owner)) {
            let (share, mut carried) = (share(owner), 0.5);
            for entry in entries {
                // Rounding each count by itself would lose all that are 1.
                carried += f64::from(entry.count) * share;
                let weight = (entry.weight as f64 * share).round() as u64;
                if weight > 0 {
                    self.add_stack(owner, entry.stack, carried as u64, weight);
                    carried = carried.fract();
                }
            }
        }
        self.completeness.kernel_cpu += selection.kernel_cpu(aggregate);
        self.completeness.samples_lost += aggregate.lost;
        self.completeness.samples_thinned_for_memory += aggregate.thinned;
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

    pub fn finish(self, view: &View<'_>, query: &Query, range: TimeRange, period: u64) -> Profile {
        let Self { kind, sums, mut completeness, .. } = self;
        let mut list = FrameList::default();
        let mut sums: Vec<_> = sums.into_iter().collect();
        if let Some(code) = &query.range {
            let mut filter = AddressFilter::new(code, view);
            let outside = sums.extract_if(.., |((_, stack), _)| !filter.keeps(*stack));
            completeness.samples_outside = outside.map(|(_, (_, count, _))| count).sum();
            completeness.ranges = filter.readings();
        }
        completeness.samples_thinned_for_memory += super::budget::fit(view, kind, &mut sums);
        let mut samples = Vec::with_capacity(sums.len());
        sums.sort_unstable_by_key(|((_, stack), (owner, ..))| (owner.process, owner.task.tid, *stack));
        // Leaf first.
        let mut stack = Vec::new();

        for ((_, stack_id), (owner, count, weight)) in sums {
            stack.clear();
            let (mut stop, mut code, mut unnamed) = (Stop::Root, 0, 0);
            for id in view.frames(stack_id) {
                let Some(listed) = list.stored(id, view) else { continue };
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
            let labels = view.frames(stack_id).next().and_then(|id| view.store.frames.labels(id));
            match query.group {
                _ if stack_id == StackId::EMPTY && kind.source == DataSource::Probe => {
                    stack.push(list.marker(NO_CREATOR));
                }
                None => {}
                Some(Group::Kernel) => list.push_kernel(labels, &mut stack),
                Some(Group::Thread) => stack.push(list.marker(&owner.task.thread)),
                Some(Group::Creator) => {
                    match view.store.threads.creation_stack(owner.thread, query.filter.user) {
                        Some(creation) => stack.extend(
                            view.frames(creation).filter_map(|id| Some(list.stored(id, view)?.index)),
                        ),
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
        let known = view.store.frames.iter().take_while(|_| query.filter.user.is_none());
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
    fn stored(&mut self, id: FrameId, view: &View<'_>) -> Option<Listed> {
        self.stored.get(id.0 as usize).copied().flatten().or_else(|| self.add(id, view.store.frames.get(id)?))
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

    fn marker(&mut self, name: &'a str) -> u32 {
        *self.markers.entry(name).or_insert_with(|| {
            self.frames.push(Arc::new(Frame::plain(FrameKind::Marker, name)));
            self.frames.len() as u32 - 1
        })
    }
}
