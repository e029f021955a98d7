//! The source, as far as the present client may see it.

use std::sync::Arc;

use anyhow::anyhow;
use prometheus_client::registry::Registry;

use super::VISIT;
use crate::api::error::ApiError;
use crate::model::{
    Filter, Grouping, HistoryStatus, Listing, ProcessSummary, Profile, Query, QueryError, Recording, Series,
    Source, ThreadSummary, Uid, When,
};

/// Keeps the source from whoever has not passed the guard.
#[derive(Clone)]
pub struct GuardedSource(Arc<dyn Source>);

impl GuardedSource {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self(source)
    }

    /// What the client of this request may see. Call it in the handler's own task: elsewhere it fails.
    pub(in crate::api) fn for_client(&self) -> Result<Arc<dyn Source>, ApiError> {
        Ok(match self.client()? {
            None => self.0.clone(),
            Some(user) => Arc::new(UserSource { source: self.0.clone(), user }),
        })
    }

    /// The user to whose processes the client of this request is confined, if it is. Call it likewise.
    pub(in crate::api) fn client(&self) -> Result<Option<Uid>, ApiError> {
        let user = VISIT.try_with(|visit| visit.confined_to);
        user.map_err(|_| ApiError::internal(anyhow!("profiles were asked for on behalf of no client")))
    }

    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.register_metrics(registry);
    }
}

/// A source that holds only one user's processes.
struct UserSource {
    source: Arc<dyn Source>,
    user: Uid,
}

impl UserSource {
    fn filter(&self, filter: &Filter) -> Filter {
        Filter { user: Some(self.user), ..filter.clone() }
    }

    fn query(&self, query: &Query) -> Query {
        Query { filter: self.filter(&query.filter), ..query.clone() }
    }
}

impl Source for UserSource {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        self.source.profile(&self.query(query), when)
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        self.source.record(&self.query(query), frequency)
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.source.processes(&self.filter(filter), when)
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.source.threads(&self.filter(filter), when)
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.source.series(&self.filter(filter), when, grouping)
    }

    fn history(&self) -> Result<HistoryStatus, QueryError> {
        self.source.history()
    }

    fn is_ready(&self) -> bool {
        self.source.is_ready()
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.source.register_metrics(registry);
    }
}
