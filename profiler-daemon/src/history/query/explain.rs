//! Says why an answer is empty. It tells only of processes that the client may see.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::history::select::{Selection, lived_in};
use crate::history::store::Store;
use crate::model::{DataSource, Empty, Filter, Matcher, Profile, label};
use crate::time::{Monotonic, WallClock};
use crate::trace::ProcessRecord;

const MOST_NEAR_NAMES: usize = 5;
/// By Jaro and Winkler's measure, from 0 to 1.
const LEAST_SIMILARITY: f64 = 0.8;
/// A client's text is compared, and repeated, up to so many characters.
const LONGEST_VALUE: usize = 64;

/// A query, as it was resolved against a store.
pub struct Explainer<'a> {
    pub store: &'a Store,
    pub filter: &'a Filter,
    pub selection: &'a Selection,
    pub span: &'a Range<Monotonic>,
}

impl Explainer<'_> {
    /// Adds to `profile` what the chosen process's descendants have, and why it is empty if it is.
    pub fn annotate(&self, profile: &mut Profile) {
        let counts = &mut profile.completeness;
        counts.cpus_left_out = Arc::clone(&self.store.cpus_left_out);
        if profile.kind.source == DataSource::Clock {
            counts.samples_in_descendants = self.samples_in_descendants();
        }
        counts.empty = profile.samples.is_empty().then(|| match profile.kind.source {
            _ if counts.samples_outside > 0 => Empty::OutsideCode,
            _ if counts.samples_in_descendants > 0 => Empty::Descendants(counts.samples_in_descendants),
            // Processes that ended without a sample may be forgotten, but their count is not.
            DataSource::Clock if !counts.kernel_cpu.is_zero() => {
                self.unsampled(counts.kernel_cpu, counts.samples_lost)
            }
            source => self.mismatch().unwrap_or(match source {
                DataSource::Probe => Empty::NoThreads,
                DataSource::Clock => self.unsampled(counts.kernel_cpu, counts.samples_lost),
                _ if counts.samples_lost > 0 => Empty::Lost,
                DataSource::Scheduler(_) => Empty::NotInState,
                DataSource::Counter(_) => Empty::NoEvents(profile.kind.unit.plural()),
            }),
        });
    }

    /// Why there is no CPU time to list.
    pub fn why_no_time(&self) -> Empty {
        let Self { selection, span, .. } = *self;
        let aggregates = || self.store.timeline.overlapping(span).map(|bucket| &bucket.aggregate);
        let charged: Duration = aggregates().map(|aggregate| selection.kernel_cpu(aggregate)).sum();
        match self.samples_in_descendants() {
            0 => {
                let mismatch = charged.is_zero().then(|| self.mismatch()).flatten();
                mismatch.unwrap_or_else(|| {
                    self.unsampled(charged, aggregates().map(|aggregate| aggregate.lost).sum())
                })
            }
            samples => Empty::Descendants(samples),
        }
    }

    /// Why threads that the scheduler has `charged` so much have no sample, while so many were `lost`.
    fn unsampled(&self, charged: Duration, lost: u64) -> Empty {
        if lost > 0 {
            Empty::Lost
        } else if charged.is_zero() || self.store.cpus_left_out.is_empty() {
            Empty::Idle(charged)
        } else {
            Empty::CpusLeftOut(charged)
        }
    }

    fn samples_in_descendants(&self) -> u64 {
        let Self { filter, selection, span, .. } = *self;
        let Some(root) = selection.process.filter(|_| filter.pid.is_some() && filter.tid.is_none()) else {
            return 0;
        };
        let family = selection.widened_to(self.store.processes.family(root));
        let runs =
            self.store.timeline.overlapping(span).flat_map(|bucket| bucket.aggregate.entries.by_owner());
        let theirs = runs.filter(|(owner, _)| owner.process != root && family.includes(owner));
        theirs.flat_map(|(_, entries)| entries).map(|entry| u64::from(entry.count)).sum()
    }

    /// Why the filter chooses nothing that lived in the span. None if it does choose something.
    pub fn mismatch(&self) -> Option<Empty> {
        let Self { filter, selection, span, .. } = *self;
        let visible =
            || self.store.processes.iter().filter(|it| selection.may_see(it.user) && lived_in(it, span));
        let threads = || {
            let lived = self.store.threads.iter().filter(|thread| thread.lived_in(span));
            let is_chosen = |process| selection.includes_process(process);
            lived.filter(move |it| self.store.processes.get(it.record.process).is_some_and(is_chosen))
        };
        if visible().any(|process| selection.includes_process(process)) {
            let is_narrow = filter.thread.is_some() || filter.tid.is_some();
            if !is_narrow || threads().any(|thread| selection.includes_thread(&thread.record)) {
                return None;
            }
            return Some(match &filter.thread {
                Some(glob) => no_match("thread", glob.as_str(), threads().map(|it| &*it.record.name)),
                None => Empty::NoneMeetsAll,
            });
        }
        let chosen = selection.process.and_then(|key| self.store.processes.get(key));
        if let Some(process) = chosen.filter(|process| !lived_in(process, span)) {
            let clock = WallClock::now();
            let ended_at = process.ended.map(|ended| clock.to_wall(ended));
            return Some(Empty::NotAlive { started_at: clock.to_wall(process.started), ended_at });
        }
        if visible().next().is_none() {
            return Some(Empty::NoProcess);
        }
        if let Some(comm) = selection.comm.as_ref().filter(|comm| visible().all(|it| it.comm != **comm)) {
            return Some(no_match("comm", comm, visible().map(|it| &*it.comm)));
        }
        let unmet = filter.labels.iter().find(|matcher| !visible().any(|it| matcher.matches(it.subject())));
        let (name, value) = match unmet {
            Some(Matcher::Is(name, value)) => (&**name, value),
            Some(Matcher::Container(value)) => (label::CONTAINER, value),
            _ => return Some(Empty::NoneMeetsAll),
        };
        Some(no_match(name, value, visible().filter_map(|it: &ProcessRecord| it.labels.get(name))))
    }
}

fn no_match<'a>(name: &str, value: &str, known: impl Iterator<Item = &'a str>) -> Empty {
    let shortened = |text: &str| text.chars().take(LONGEST_VALUE).collect::<String>();
    let wanted = shortened(value.trim_matches('*')).to_lowercase();
    let similarity = |other: &str| {
        let other = shortened(other).to_lowercase();
        let least = if other.contains(&wanted) { LEAST_SIMILARITY } else { 0.0 };
        strsim::jaro_winkler(&wanted, &other).max(least)
    };
    let distinct: BTreeSet<&str> = known.collect();
    let mut near: Vec<_> = distinct.into_iter().map(|other| (similarity(other), other)).collect();
    near.retain(|(similarity, _)| *similarity >= LEAST_SIMILARITY);
    near.sort_by(|one, other| other.0.total_cmp(&one.0));
    let near = near.into_iter().take(MOST_NEAR_NAMES).map(|(_, other)| shortened(other).into()).collect();
    Empty::NoMatch { name: shortened(name), value: shortened(value), near }
}
