//! Profiles of where threads are made. Each thread is one sample, which belongs to its creator.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::builder::Builder;
use super::{Context, new_stack_set};
use crate::budget::Budget;
use crate::history::select::Selection;
use crate::model::{Frame, NO_CREATOR, Profile, ProfileType, Query, Role, TimeRange};
use crate::time::Monotonic;
use crate::trace::{FrameId, Owner, ProcessKey, ProcessTable, StackId, Thread, ThreadKey};

/// Whether `selection` made `thread` in `span`, and it still lives if `kind` asks for that.
pub fn counts<Stack>(
    thread: &Thread<Stack>,
    processes: &ProcessTable,
    selection: &Selection,
    span: &Range<Monotonic>,
    kind: &ProfileType,
) -> bool {
    let (record, alive) = (&thread.record, !kind.adds_up);
    let is_chosen = || match &thread.creation {
        Some((creator, _)) => selection.includes(creator),
        // Threads that have ended are kept in full only for processes with hooks.
        None => {
            (alive || thread.has_hooks)
                && !selection.is_about_threads()
                && processes.get(record.process).is_some_and(|process| {
                    record.tid != process.pid.main_thread() && selection.includes_process(process)
                })
        }
    };
    span.contains(&record.started) && !(alive && record.ended.is_some()) && is_chosen()
}

/// The profile of `threads`, which says that it covers `range`.
pub fn profile<'a>(
    threads: impl Iterator<Item = &'a Thread>,
    processes: &ProcessTable,
    known: &[&Arc<Frame>],
    budget: &Budget,
    query: &Query,
    range: TimeRange,
) -> Profile {
    let threads: HashMap<ThreadKey, &Thread> = threads.map(|thread| (thread.record.key, thread)).collect();
    let (mut set, mut stacks) = (new_stack_set(), HashMap::new());
    let mut orphans: HashMap<ProcessKey, (Owner, u64)> = HashMap::new();
    let mut made: HashMap<(&Owner, StackId), u64> = HashMap::new();
    for thread in threads.values() {
        if let Some((creator, frames)) = &thread.creation {
            let stack = *stacks.entry(frames.as_ptr()).or_insert_with(|| {
                let ids: Vec<_> =
                    frames.iter().map(|it| FrameId(set.dictionary.intern(it, it.file_offset))).collect();
                set.tree.intern(&ids)
            });
            *made.entry((creator, stack)).or_default() += 1;
        } else if let Some(process) = processes.get(thread.record.process) {
            orphans.entry(process.key).or_insert_with(|| (Owner::of_process(process, NO_CREATOR), 0)).1 += 1;
        }
    }
    let frames = &set.dictionary.reader().all();
    let cx = Context {
        tree: &set.tree,
        frames,
        known,
        // A request for the roles of creators is refused.
        role: &|_| Role::default(),
        creation: &|key| threads.get(&key)?.creation.clone(),
        budget,
    };
    let mut builder = Builder::new(query.kind, budget);
    made.into_iter().for_each(|((creator, stack), count)| builder.add_stack(creator, stack, count, count));
    orphans.values().for_each(|(creator, count)| builder.add_stack(creator, StackId::EMPTY, *count, *count));
    builder.finish(&cx, query, range, 1)
}
