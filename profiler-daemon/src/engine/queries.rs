//! Answers queries of the past within the memory budget, for a daemon that samples and for one that only reads.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::range_resolver::RangeResolver;
use crate::budget::Budget;
use crate::elf::DebugSources;
use crate::history::{History, Past};
use crate::model::{
    Empty, Filter, Frame, Grouping, Listing, Pid, ProcessSummary, Profile, Query, QueryError, Series,
    ThreadSummary, When,
};
use crate::store::{Archive, Snapshot};
use crate::symbols::{Isolation, LateNames};
use crate::sync::lock;
use crate::time::Monotonic;

/// A query that has had its turn for this long may hang on the disk, and no longer holds up the next.
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct Queries {
    budget: Budget,
    late_names: LateNames,
    excluded_namespaces: Vec<String>,
    /// When the present turn began. Queries take turns, since each sizes its answer by the memory that is free.
    turn: Mutex<Option<Monotonic>>,
    turn_ended: Condvar,
}

/// Where one query finds history. A snapshot keeps the segments that are dropped meanwhile in memory, so a query takes
/// none until it has done waiting.
pub struct Asked<'a> {
    pub archive: &'a Archive,
    /// What records into it, unless it is only read.
    pub history: Option<&'a Mutex<History>>,
    /// The process of the filter's thread, if that is alive.
    pub thread_pid: Option<Pid>,
}

impl Asked<'_> {
    /// History as it is now.
    pub fn snapshot(&self) -> Result<Snapshot, QueryError> {
        match self.history {
            Some(history) => lock(history).snapshot().ok_or_else(super::no_history),
            None => Ok(self.archive.snapshot(None)),
        }
    }
}

struct Turn<'a>(&'a Queries, Monotonic);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.turn).take_if(|began| *began == self.1);
        self.0.turn_ended.notify_one();
    }
}

impl Queries {
    pub fn new(budget: &Budget, sources: DebugSources, excluded_namespaces: Vec<String>) -> Self {
        Self {
            late_names: LateNames::new(sources, Isolation::Worker, budget),
            budget: budget.clone(),
            excluded_namespaces,
            turn: Mutex::default(),
            turn_ended: Condvar::new(),
        }
    }

    /// Gives the frames that live requests hold what debug files have brought since they were sampled.
    pub fn rename_present_frames(&self, history: &Mutex<History>) {
        let binaries = lock(history).binaries_without_dwarf();
        let binaries = self.late_names.with_files(binaries);
        if binaries.is_empty() {
            return;
        }
        let is_due =
            |it: &Frame| it.lacks_dwarf && it.binary.as_ref().is_some_and(|it| binaries.contains(it));
        let old = lock(history).find_frames(is_due);
        let mut new: Vec<_> = old.iter().map(|(_, frame)| Arc::clone(frame)).collect();
        self.late_names.rename(&mut new);
        let mut history = lock(history);
        for ((id, old), new) in old.iter().zip(new).filter(|((_, old), new)| old != new) {
            history.rename_frame(*id, old, Arc::unwrap_or_clone(new));
        }
    }

    fn take_turn(&self) -> Turn<'_> {
        let mut turn = lock(&self.turn);
        while let Some(left) =
            turn.map(|began| began + LONGEST_TURN - Monotonic::now()).filter(|left| !left.is_zero())
        {
            turn = self.turn_ended.wait_timeout(turn, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        Turn(self, *turn.insert(Monotonic::now()))
    }

    /// What `answer` makes of the past, at a moment when no other large answer is being built.
    pub fn ask<T>(
        &self,
        asked: &Asked<'_>,
        answer: impl FnOnce(&Past<'_>) -> Result<T, QueryError>,
    ) -> Result<T, QueryError> {
        let _turn = self.budget.replies().in_turn(|| self.take_turn());
        let reading = asked.archive.snapshot(None).reading_bytes();
        let _before_merge = self.budget.begin_query(reading.saturating_add(self.budget.plan().profile()));
        let _room = self.budget.wait_for_room(reading);
        let (budget, excluded_namespaces) = (&self.budget, &self.excluded_namespaces[..]);
        answer(&Past {
            snapshot: &asked.snapshot()?,
            budget,
            rename: &|frames| self.late_names.rename(frames),
            excluded_namespaces,
            thread_pid: asked.thread_pid,
        })
    }

    /// `resolver` is that of the query's range of code.
    pub fn profile(
        &self,
        asked: &Asked<'_>,
        query: &Query,
        resolver: Option<&RangeResolver>,
        when: When,
    ) -> Result<Profile, QueryError> {
        let narrowed = Query { range: resolver.map(|it| it.range.clone()), ..query.clone() };
        let profile = query.filter.validate(self.ask(asked, |past| past.profile(&narrowed, when))?)?;
        super::validate_range(resolver, profile)
    }

    pub fn processes(
        &self,
        asked: &Asked<'_>,
        filter: &Filter,
        when: When,
    ) -> Result<Listing<ProcessSummary>, QueryError> {
        let listing = filter.validate(self.ask(asked, |past| past.processes(filter, when))?)?;
        self.with_room(listing, |process| 600 + 150 * process.labels.iter().count())
    }

    pub fn threads(
        &self,
        asked: &Asked<'_>,
        filter: &Filter,
        when: When,
    ) -> Result<Listing<ThreadSummary>, QueryError> {
        // A row may have a role that only its creation stack proves.
        let of_any_role = Filter { role: None, ..filter.clone() };
        let mut listing = filter.validate(self.ask(asked, |past| past.threads(&of_any_role, when))?)?;
        if let Some(role) = filter.role.filter(|_| !listing.rows.is_empty()) {
            listing.rows.retain(|thread| thread.role == role);
            listing.empty =
                listing.rows.is_empty().then(|| Empty::no_match("role", role.name(), [].into_iter()));
        }
        self.with_room(listing, |thread| {
            let frames = thread.creator.iter().flat_map(|creator| creator.stack.iter());
            800 + frames.flat_map(|frame| &*frame.functions).map(|it| 48 + 3 * it.name.len()).sum::<usize>()
        })
    }

    pub fn series(
        &self,
        asked: &Asked<'_>,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        let listing = filter.validate(self.ask(asked, |past| past.series(filter, when, grouping))?)?;
        self.with_room(listing, |series| 1000 + 150 * series.points.len())
    }

    /// `listing`, if there is memory to write it out, which takes `bytes` for each row.
    fn with_room<T>(
        &self,
        listing: Listing<T>,
        bytes: impl Fn(&T) -> usize,
    ) -> Result<Listing<T>, QueryError> {
        self.budget.replies().reserve(listing.rows.iter().map(bytes).sum())?;
        Ok(listing)
    }
}
