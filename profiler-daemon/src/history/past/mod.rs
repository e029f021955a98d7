//! Answers queries from a snapshot of the store. All times here are dates: see [`Snapshot`].

mod chosen;
mod coverage;
mod lists;
mod plan;
mod question;
mod reader;
mod samples;
mod series;
mod threads;
mod usage;

use std::sync::Arc;

use self::question::Question;
use self::reader::Reader;
use crate::budget::Budget;
use crate::model::{
    DataSource, Filter, Frame, Grouping, Listing, Pid, ProcessSummary, Profile, Query, QueryError, Series,
    ThreadSummary, When,
};
use crate::store::Snapshot;
use crate::time::{Monotonic, WallClock};
use crate::trace::ProcessRecord;

/// History, to be read.
pub struct Past<'a> {
    /// What there is.
    pub snapshot: &'a Snapshot,
    /// What answers ask for room.
    pub budget: &'a Budget,
    /// Gives stored frames what has become known of them since.
    pub rename: &'a (dyn Fn(Vec<&mut Arc<Frame>>) + Sync),
    /// The Kubernetes namespaces that are excluded now. They may not have been when their samples were stored.
    pub excluded_namespaces: &'a [String],
    /// The process of the filter's thread, if that is alive.
    pub thread_pid: Option<Pid>,
}

impl Past<'_> {
    fn ask<T>(
        &self,
        filter: &Filter,
        when: When,
        answer: impl FnOnce(&Reader<'_>, &Question<'_>) -> Result<T, QueryError>,
    ) -> Result<T, QueryError> {
        let reader = Reader::new(self);
        answer(&reader, &Question::resolve(&reader, filter, when)?)
    }

    /// A profile.
    pub fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        query.kind.check_history().map_err(QueryError::Invalid)?;
        // A leak is as old as it is: living threads outlast the default span.
        let when = if query.kind.adds_up || when != When::Recent { when } else { When::ALL };
        self.ask(&query.filter, when, |reader, question| match query.kind.source {
            DataSource::Probe => threads::creations(reader, question, query),
            _ => samples::profile(reader, question, query),
        })
    }

    /// The processes that lived at some time in `when`, busiest first.
    pub fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.ask(filter, when, lists::processes)
    }

    /// The threads that lived at some time in `when`, oldest first.
    pub fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.ask(filter, when, threads::list)
    }

    /// CPU time over time, busiest series first.
    pub fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.ask(filter, when, |reader, question| series::series(reader, question, grouping))
    }

    /// The process that `filter` is about, with the times of `clock`, if it has ended.
    pub fn ended_process(&self, filter: &Filter, clock: WallClock) -> Option<ProcessRecord> {
        let record = self.ask(filter, When::ALL, |_, question| Ok(question.subject().cloned())).ok()??;
        let undated = |date: Monotonic| clock.to_monotonic(WallClock::DATES.to_wall(date));
        Some(ProcessRecord {
            started: undated(record.started),
            ended: Some(undated(record.ended?)),
            parent: None,
            ..record
        })
    }
}
