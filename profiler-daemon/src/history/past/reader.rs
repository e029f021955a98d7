//! Reads blocks for one query, and notes the time that it cannot read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::Past;
use crate::budget::MIB;
use crate::history::select::ALL_TIME;
use crate::model::{Cause, Labels, label};
use crate::store::{Block, Dated, Dictionary, Snapshot, Summary, is_damage};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessKey};

/// A query looks at the same few blocks to resolve its filter, and to answer.
const CACHED_SUMMARIES: usize = 3;
/// With less free memory than this, it holds one block at a time.
const ROOM_FOR_BLOCKS: usize = 20 * MIB;

/// A block, or a segment's overview.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub dated: &'a Dated,
    pub block: &'a Block,
}

impl<'a> Place<'a> {
    pub fn overview_of(dated: &'a Dated) -> Option<Self> {
        dated.segment.overview.as_ref().map(|block| Self { dated, block })
    }

    pub fn is_overview(&self) -> bool {
        Self::overview_of(self.dated).is_some_and(|overview| overview.is(self))
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.block, other.block)
    }

    pub fn summary(&self) -> io::Result<Summary> {
        self.dated.segment.summary(self.block, self.dated.shift)
    }

    /// All its data lies in this time.
    pub fn extent(&self) -> Range<Monotonic> {
        self.dated.date(&self.block.extent)
    }

    /// The part of that which its segment accounts for.
    pub fn span(&self) -> Range<Monotonic> {
        let (extent, span) = (self.extent(), self.dated.span());
        extent.start.max(span.start)..extent.end.min(span.end)
    }
}

fn touch(one: &Range<Monotonic>, other: &Range<Monotonic>) -> bool {
    one.start <= other.end && other.start <= one.end
}

pub struct Reader<'a> {
    pub past: &'a Past<'a>,
    pub snapshot: &'a Snapshot,
    /// The memory that was free when the query began.
    pub room: usize,
    summaries: RefCell<VecDeque<(*const Block, Rc<Summary>)>>,
    /// The times that this query has found no data for, beyond the snapshot's outages.
    pub unusable: RefCell<Vec<(Range<Monotonic>, Cause)>>,
    /// Until then, blocks can stand in for an overview that cannot be read.
    pub has_plan: Cell<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(past: &'a Past<'a>) -> Self {
        Self {
            past,
            snapshot: past.snapshot,
            room: past.budget.replies().available(),
            summaries: RefCell::default(),
            unusable: RefCell::default(),
            has_plan: Cell::new(false),
        }
    }

    /// Whether it may hold several blocks at once.
    pub fn has_room(&self) -> bool {
        self.room >= ROOM_FOR_BLOCKS
    }

    /// The segments that have anything within the age limit, oldest first.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &'a Dated> + use<'a> {
        let start = self.snapshot.span.start;
        self.snapshot.segments.iter().filter(move |dated| dated.span().end >= start)
    }

    /// The blocks of `dated` that overlap `span`. If they cannot be listed, all its time is unusable.
    pub fn blocks_of(
        &self,
        dated: &'a Dated,
        span: &Range<Monotonic>,
    ) -> impl DoubleEndedIterator<Item = Place<'a>> + use<'a> {
        let (extent, span) = (dated.segment.outline.extent.as_ref(), span.clone());
        let list =
            |_| self.snapshot.blocks(dated).inspect_err(|error| self.fail(dated, dated.span(), error)).ok();
        let blocks = extent.filter(|extent| touch(&dated.date(extent), &span)).and_then(list);
        let places = blocks.unwrap_or_default().iter().map(move |block| Place { dated, block });
        places.filter(move |place| touch(&place.extent(), &span))
    }

    /// The `overview` of `dated`, or without one, its blocks that overlap `span`.
    pub fn overview_or_blocks(
        &self,
        overview: Option<Place<'a>>,
        dated: &'a Dated,
        span: &Range<Monotonic>,
    ) -> Vec<Place<'a>> {
        overview.map_or_else(|| self.blocks_of(dated, span).collect(), |it| vec![it])
    }

    /// The block that has the present.
    pub fn newest(&self) -> Option<Place<'a>> {
        self.segments().rev().find_map(|dated| self.blocks_of(dated, &ALL_TIME).next_back())
    }

    pub fn is_newest(&self, place: &Place<'_>) -> bool {
        self.newest().is_some_and(|newest| newest.is(place))
    }

    /// Whether what has these `labels` must not be shown to anyone.
    pub fn is_excluded(&self, labels: &Labels) -> bool {
        self.past.excluded_namespaces.iter().any(|name| labels.get(label::NAMESPACE) == Some(name))
    }

    /// The same for the samples of `owner`, which may be from before the labels of its process were known.
    pub fn is_owner_excluded(&self, owner: &Owner, summary: &Summary) -> bool {
        let is_unlisted =
            || owner.process != ProcessKey::NONE && summary.processes.get(owner.process).is_none();
        !self.past.excluded_namespaces.is_empty() && (self.is_excluded(&owner.task.labels) || is_unlisted())
    }

    /// Notes that the data of `dated` for `span` could not be read.
    pub fn fail(&self, dated: &Dated, span: Range<Monotonic>, error: &io::Error) {
        let span = span.start.max(dated.span().start)..span.end.min(dated.span().end);
        if is_damage(error) {
            dated.segment.note_damage(dated.undate(&span));
        }
        self.unusable.borrow_mut().push((span, Cause::Unreadable));
    }

    fn read<T>(&self, place: &Place<'_>, read: impl FnOnce() -> io::Result<T>) -> Option<T> {
        let fail = |error: &io::Error| {
            (self.has_plan.get() || !place.is_overview()).then(|| self.fail(place.dated, place.span(), error))
        };
        self.snapshot.read(&place.dated.segment, read).inspect_err(|error| _ = fail(error)).ok()
    }

    pub fn summary(&self, place: Place<'_>) -> Option<Rc<Summary>> {
        self.cached(&place).or_else(|| {
            self.make_room_for_summary();
            let summary = self.read(&place, || place.summary())?;
            Some(self.keep_summary(&place, summary))
        })
    }

    pub fn cached(&self, place: &Place<'_>) -> Option<Rc<Summary>> {
        let cache = self.summaries.borrow();
        cache.iter().find(|(known, _)| std::ptr::eq(*known, place.block)).map(|(_, it)| Rc::clone(it))
    }

    /// Call it before one more is read.
    pub fn make_room_for_summary(&self) {
        self.summaries.borrow_mut().truncate(if self.has_room() { CACHED_SUMMARIES - 1 } else { 0 });
    }

    /// Caches the `summary` that has been read from `place`, without what is excluded.
    pub fn keep_summary(&self, place: &Place<'_>, mut summary: Summary) -> Rc<Summary> {
        if !self.past.excluded_namespaces.is_empty() {
            summary.processes.retain(|record| !self.is_excluded(&record.labels));
            summary.threads.retain(|_, thread| summary.processes.get(thread.record.process).is_some());
        }
        let summary = Rc::new(summary);
        self.summaries.borrow_mut().push_front((place.block, Rc::clone(&summary)));
        summary
    }

    /// Whether the block has a process or thread with this `id`.
    pub fn mentions(&self, place: &Place<'_>, id: u32) -> bool {
        self.cached(place).is_some()
            || self.read(place, || place.dated.segment.mentions(place.block, id)) == Some(true)
    }

    /// The frames of `dated`. If they cannot be read, all its time is unusable.
    pub fn dictionary(&self, dated: &Dated) -> Option<Dictionary> {
        let dictionary = self.snapshot.read(&dated.segment, || dated.segment.dictionary());
        dictionary.inspect_err(|error| self.fail(dated, dated.span(), error)).ok()
    }
}
