//! An aggregate's entries, packed. On a busy host most are a single sample, and take four bytes.

use std::sync::Arc;

use crate::trace::{Owner, StackId};

/// Samples of one stack on one thread.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Entry {
    pub stack: StackId,
    pub count: u32,
    pub weight: u64,
}

/// Entries of one owner that follow each other: so many of `singles`, and so many of `sums`.
struct Run {
    owner: Arc<Owner>,
    singles: u32,
    sums: u32,
}

/// Entries in runs of one owner.
pub struct Entries {
    runs: Vec<Run>,
    /// The stacks of those that are one sample of `unit_weight`.
    singles: Vec<StackId>,
    unit_weight: u64,
    sums: Vec<Entry>,
}

impl Entries {
    /// An empty list, in which most samples will have `unit_weight`.
    pub fn new(unit_weight: u64) -> Self {
        Self { runs: Vec::new(), singles: Vec::new(), unit_weight, sums: Vec::new() }
    }

    pub fn push(&mut self, owner: &Arc<Owner>, entry: Entry) {
        let is_single = (entry.count, entry.weight) == (1, self.unit_weight);
        if is_single {
            self.singles.push(entry.stack)
        } else {
            self.sums.push(entry)
        }
        let (singles, sums) = (u32::from(is_single), u32::from(!is_single));
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.owner, owner)) {
            Some(run) => (run.singles, run.sums) = (run.singles + singles, run.sums + sums),
            None => self.runs.push(Run { owner: Arc::clone(owner), singles, sums }),
        }
    }

    /// Each run's owner and entries.
    pub fn by_owner(&self) -> impl Iterator<Item = (&Arc<Owner>, impl Iterator<Item = Entry>)> {
        let (mut singles, mut sums, weight) = (&self.singles[..], &self.sums[..], self.unit_weight);
        self.runs.iter().map_while(move |run| {
            let single = move |&stack| Entry { stack, count: 1, weight };
            let singles = singles.split_off(..run.singles as usize)?.iter().map(single);
            Some((&run.owner, singles.chain(sums.split_off(..run.sums as usize)?.iter().copied())))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Owner>, Entry)> {
        self.by_owner().flat_map(|(owner, run)| run.map(move |entry| (owner, entry)))
    }

    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.singles.iter().copied().chain(self.sums.iter().map(|entry| entry.stack))
    }

    pub fn len(&self) -> usize {
        self.singles.len() + self.sums.len()
    }

    /// Lets `change` work on them as one list, sorted by owner and stack. No spare memory is kept afterwards.
    pub fn rewrite(&mut self, change: impl FnOnce(&mut Vec<(&Arc<Owner>, Entry)>)) {
        let old = std::mem::replace(self, Self::new(self.unit_weight));
        let mut list = Vec::with_capacity(old.len());
        list.extend(old.iter());
        list.sort_unstable_by_key(|(owner, entry)| (Arc::as_ptr(owner), entry.stack));
        change(&mut list);
        list.into_iter().for_each(|(owner, entry)| self.push(owner, entry));
        self.runs.shrink_to_fit();
        self.singles.shrink_to_fit();
        self.sums.shrink_to_fit();
    }

    pub fn bytes(&self) -> usize {
        self.runs.capacity() * size_of::<Run>()
            + self.singles.capacity() * size_of::<StackId>()
            + self.sums.capacity() * size_of::<Entry>()
    }
}
