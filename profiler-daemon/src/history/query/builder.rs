//! Sums stacks into a profile.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::Context;
use super::address_filter::AddressFilter;
use crate::budget::Budget;
use crate::model::{
    Completeness, DataSource, Filter, Frame, FrameKind, NO_CREATOR, Profile, ProfileType, Query, Sample,
    Stop, ThreadDetail, TimeRange, Uid, disambiguate,
};
use crate::trace::{FrameId, NamedStack, Owner, StackId};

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
        let (mut owners, mut users) = (HashMap::new(), HashSet::new());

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
            if stack_id == StackId::EMPTY && kind.source == DataSource::Probe {
                stack.push(list.no_creator());
            }
            if query.detail.roles || query.detail.creators {
                owners.insert(Arc::as_ptr(&owner.task), owner);
            }
            users.insert(owner.user);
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
        let in_stacks = list.frames.len();
        let creations: Vec<_> = owners.values().map(|it| list.creation(it, cx, query, &mut users)).collect();
        let mut frames = disambiguate(&list.frames, known, query.filter == Filter::default());
        let named: Vec<NamedStack> = list
            .creations
            .iter()
            .map(|stack| stack.iter().map(|&it| Arc::clone(&frames[it as usize])).collect())
            .collect();
        frames.truncate(in_stacks);
        let detail = |(owner, creation): (&&Owner, Option<usize>)| ThreadDetail {
            task: Arc::clone(&owner.task),
            role: (cx.role)(owner),
            creation: creation.map(|number| Arc::clone(&named[number])),
        };
        let threads = owners.values().zip(creations).map(detail).collect();
        let sole_user = users.iter().next().copied().filter(|_| users.len() == 1);
        Profile { frames, samples, completeness, threads, sole_user, ..Profile::empty(kind, range, period) }
    }
}

/// A profile's frames, each listed once.
#[derive(Default)]
struct FrameList {
    frames: Vec<Arc<Frame>>,
    /// By frame id.
    stored: Vec<Option<Listed>>,
    no_creator: Option<u32>,
    /// Those of creation stacks, by address.
    named: HashMap<*const Frame, u32>,
    /// The creation stacks, and the number of each by its address.
    creations: Vec<Vec<u32>>,
    creation_numbers: HashMap<*const Arc<Frame>, usize>,
}

/// Where a frame is in the list, and what a profile's totals need of it.
#[derive(Clone, Copy)]
struct Listed {
    index: u32,
    is_code: bool,
    is_unnamed: bool,
    is_inlining_unknown: bool,
}

impl FrameList {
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

    /// Lists the stack that made the thread of `owner`, if that is wanted and may be seen, and returns its number.
    fn creation(
        &mut self,
        owner: &Owner,
        cx: &Context<'_>,
        query: &Query,
        users: &mut HashSet<Uid>,
    ) -> Option<usize> {
        let (creator, stack) = query.detail.creators.then(|| (cx.creation)(owner.thread))??;
        if query.filter.user.is_some_and(|user| user != creator.user) {
            return None;
        }
        users.insert(creator.user);
        let number = *self.creation_numbers.entry(stack.as_ptr()).or_insert(self.creations.len());
        if number == self.creations.len() {
            let listed = stack.iter().map(|frame| self.named(frame)).collect();
            self.creations.push(listed);
        }
        Some(number)
    }

    fn named(&mut self, frame: &Arc<Frame>) -> u32 {
        *self.named.entry(Arc::as_ptr(frame)).or_insert_with(|| {
            self.frames.push(Arc::clone(frame));
            self.frames.len() as u32 - 1
        })
    }

    fn no_creator(&mut self) -> u32 {
        *self.no_creator.get_or_insert_with(|| {
            self.frames.push(Arc::new(Frame::plain(FrameKind::Marker, NO_CREATOR)));
            self.frames.len() as u32 - 1
        })
    }
}
