//! Profiles of where threads are made. Each thread is one sample, which belongs to its creator.

use std::ops::Range;

use super::History;
use super::builder::Builder;
use super::select::Selection;
use super::stacks::StackId;
use crate::model::{Profile, Query, TimeRange};
use crate::time::Monotonic;
use crate::trace::Owner;

impl History {
    /// The time, the creator and the stack of each thread that `selection` made in `span`; with `alive`,
    /// of those that still live.
    pub(super) fn creations<'a>(
        &'a self,
        selection: &'a Selection,
        span: Range<Monotonic>,
        alive: bool,
    ) -> impl Iterator<Item = (Monotonic, &'a Owner, StackId)> {
        self.threads.iter().filter_map(move |thread| {
            let ((creator, stack), record) = (thread.creation.as_ref()?, &thread.record);
            let is_wanted = span.contains(&record.started) && !(alive && record.ended.is_some());
            (is_wanted && selection.includes(creator)).then_some((record.started, &**creator, *stack))
        })
    }

    /// The same as a profile, which says that it covers `range`.
    pub(super) fn creation_profile<'a>(
        &'a self,
        creations: impl Iterator<Item = (Monotonic, &'a Owner, StackId)>,
        query: &Query,
        range: TimeRange,
    ) -> Profile {
        let mut builder = Builder::default();
        creations.for_each(|(_, creator, stack)| builder.add_stack(creator, stack, 1, 1));
        builder.finish(self, query, range, 1)
    }
}
