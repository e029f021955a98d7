//! Profiles of where threads are made. Each thread is one sample, which belongs to its creator.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::View;
use super::builder::{Builder, NO_CREATOR};
use crate::history::select::Selection;
use crate::history::store::{StackId, Store, Thread};
use crate::model::{Profile, Query, Task, Tid, TimeRange};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessKey};

/// The threads that `selection` made in `span`; with `alive`, those that still live.
pub fn find<'a>(
    store: &'a Store,
    selection: &'a Selection,
    span: Range<Monotonic>,
    alive: bool,
) -> impl Iterator<Item = &'a Thread> {
    store.threads.iter().filter(move |thread| {
        let record = &thread.record;
        let is_chosen = || match &thread.creation {
            Some((creator, _)) => selection.includes(creator),
            // Threads that have ended are kept in full only for JVMs.
            None => {
                (alive || thread.has_hooks)
                    && !selection.is_about_threads()
                    && store.processes.get(record.process).is_some_and(|process| {
                        record.tid != process.pid.main_thread() && selection.includes_process(process)
                    })
            }
        };
        span.contains(&record.started) && !(alive && record.ended.is_some()) && is_chosen()
    })
}

/// The same as a profile, which says that it covers `range`.
pub fn profile<'a>(
    view: &View<'a>,
    threads: impl Iterator<Item = &'a Thread>,
    query: &Query,
    range: TimeRange,
) -> Profile {
    let (seen, unseen): (Vec<_>, Vec<_>) = threads.partition(|thread| thread.creation.is_some());
    let mut orphans: HashMap<ProcessKey, (Option<Owner>, u64)> = HashMap::new();
    for thread in unseen {
        orphans.entry(thread.record.process).or_insert_with(|| (unknown_creator(view.store, thread), 0)).1 +=
            1;
    }
    let mut builder = Builder::new(query.kind, &view.store.budget);
    for (creator, stack) in seen.iter().filter_map(|thread| thread.creation.as_ref()) {
        builder.add_stack(creator, *stack, 1, 1);
    }
    for (creator, count) in orphans.values() {
        creator.iter().for_each(|creator| builder.add_stack(creator, StackId::EMPTY, *count, *count));
    }
    builder.finish(view, query, range, 1)
}

/// Stands for whoever made `thread`, which no hook saw.
fn unknown_creator(store: &Store, thread: &Thread) -> Option<Owner> {
    let process = store.processes.get(thread.record.process)?;
    let (comm, labels) = (Arc::clone(&process.comm), process.labels.clone());
    let task = Arc::new(Task {
        pid: process.pid,
        tid: Tid(0),
        comm,
        thread: NO_CREATOR.into(),
        labels,
        program: None,
    });
    Some(Owner { process: process.key, thread: thread.record.key, task, user: process.user })
}
