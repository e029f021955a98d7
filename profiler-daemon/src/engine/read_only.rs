//! Serves stored history, and samples nothing.

use prometheus_client::registry::Registry;

use super::queries::{Asked, Queries};
use super::range_resolver::RangeResolver;
use crate::budget::{self, Budget};
use crate::elf::DebugSources;
use crate::model::{
    Filter, Grouping, HistoryStatus, Listing, ProcessSummary, Profile, Query, QueryError, Recording, Series,
    Source, ThreadSummary, When,
};
use crate::store::{self, Archive};

/// A source that has only the past.
pub struct ReadOnly {
    archive: Archive,
    queries: Queries,
    budget: Budget,
}

impl ReadOnly {
    /// The source of what `archive` has, but for the pods of `excluded_namespaces`.
    pub fn new(
        archive: Archive,
        budget: &Budget,
        sources: DebugSources,
        excluded_namespaces: Vec<String>,
    ) -> Self {
        Self { archive, queries: Queries::new(budget, sources, excluded_namespaces), budget: budget.clone() }
    }

    fn asked(&self) -> Asked<'_> {
        Asked { archive: &self.archive, history: None, thread_pid: None }
    }
}

impl Source for ReadOnly {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        self.queries.profile(&self.asked(), query, RangeResolver::of(query).as_ref(), when)
    }

    fn record(&self, _: &Query, _: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        Err(QueryError::Invalid(
            "this daemon is --read-only, and samples nothing: ask for a time that /history lists, without `seconds`".into(),
        ))
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.queries.processes(&self.asked(), filter, when)
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.queries.threads(&self.asked(), filter, when)
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.queries.series(&self.asked(), filter, when, grouping)
    }

    fn history(&self) -> Result<HistoryStatus, QueryError> {
        Ok(self.archive.status(&self.archive.snapshot(None)))
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn register_metrics(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(store::Metrics(self.archive.clone())));
        registry.register_collector(Box::new(budget::Metrics(self.budget.clone())));
    }
}
