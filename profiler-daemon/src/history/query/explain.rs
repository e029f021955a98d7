//! Says why an answer is empty. It tells only of processes that the client may see.

use std::ops::Range;

use crate::history::select::Selection;
use crate::model::{Completeness, DataSource, Empty, Filter, Matcher, ProfileType, label};
use crate::time::{Monotonic, WallClock};
use crate::trace::{ProcessRecord, ProcessTable, ThreadRecord};

/// A query, and what lived in its time.
pub struct Explainer<'a> {
    pub processes: &'a ProcessTable,
    pub threads: &'a [&'a ThreadRecord],
    pub filter: &'a Filter,
    pub selection: &'a Selection,
    pub span: &'a Range<Monotonic>,
    /// For the times of these.
    pub clock: WallClock,
}

impl Explainer<'_> {
    /// Why a profile of `kind` with these `counts` has no samples.
    pub fn why_empty(&self, kind: &ProfileType, counts: &Completeness) -> Empty {
        let charged = counts.kernel_cpu;
        let unsampled = match () {
            () if counts.samples_lost > 0 => Empty::Lost,
            () if charged.is_zero() || counts.cpus_left_out.is_empty() => Empty::Idle(charged),
            () => Empty::CpusLeftOut(charged),
        };
        match kind.source {
            _ if counts.samples_outside > 0 => Empty::OutsideCode,
            _ if counts.samples_in_descendants > 0 => Empty::Descendants(counts.samples_in_descendants),
            // Processes that ended without a sample may be forgotten, but their count is not.
            DataSource::Clock if !charged.is_zero() => unsampled,
            source => self.mismatch().unwrap_or(match source {
                DataSource::Probe => Empty::NoThreads,
                DataSource::Clock => unsampled,
                _ if counts.samples_lost > 0 => Empty::Lost,
                DataSource::Scheduler(_) => Empty::NotInState,
                DataSource::Counter(_) => Empty::NoEvents(kind.unit.plural()),
            }),
        }
    }

    /// Why the filter chooses nothing that lived in the span. None if it does choose something.
    pub fn mismatch(&self) -> Option<Empty> {
        let Self { filter, selection, span, clock, .. } = *self;
        let visible = || self.processes.iter().filter(|it| selection.may_see(it.user) && it.lived_in(span));
        let threads = || {
            let lived = self.threads.iter().filter(|thread| thread.lived_in(span));
            let is_chosen = |process| selection.includes_process(process);
            lived.filter(move |it| self.processes.get(it.process).is_some_and(is_chosen))
        };
        if visible().any(|process| selection.includes_process(process)) {
            if !selection.is_about_threads() || threads().any(|thread| selection.includes_thread(thread)) {
                return None;
            }
            return Some(match (&filter.thread, filter.role) {
                (Some(glob), None) => Empty::no_match("thread", glob.as_str(), threads().map(|it| &*it.name)),
                (None, Some(role)) => Empty::no_match("role", role.name(), std::iter::empty()),
                _ => Empty::NoneMeetsAll,
            });
        }
        let chosen = selection.process.and_then(|key| self.processes.get(key));
        if let Some(process) = chosen.filter(|process| !process.lived_in(span)) {
            let ended_at = process.ended.map(|ended| clock.to_wall(ended));
            return Some(Empty::NotAlive { started_at: clock.to_wall(process.started), ended_at });
        }
        if visible().next().is_none() {
            return Some(Empty::NoProcess);
        }
        if let Some(comm) = selection.comm.as_ref().filter(|comm| visible().all(|it| it.comm != **comm)) {
            return Some(Empty::no_match("comm", comm, visible().map(|it| &*it.comm)));
        }
        let unmet = filter.labels.iter().find(|matcher| !visible().any(|it| matcher.matches(it.subject())));
        let (name, value) = match unmet {
            Some(Matcher::Is(name, value)) => (&**name, value),
            Some(Matcher::Container(value)) => (label::CONTAINER, value),
            _ => return Some(Empty::NoneMeetsAll),
        };
        Some(Empty::no_match(name, value, visible().filter_map(|it: &ProcessRecord| it.labels.get(name))))
    }
}
