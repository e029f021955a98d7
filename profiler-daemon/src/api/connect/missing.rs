//! Pyroscope's messages have no place for missing time, so it goes into the reply's headers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::AppendHeaders;
use prometheus_client::registry::Registry;

use crate::api::rows::MISSING_HEADER;
use crate::formats::describe_missing;
use crate::model::{
    Division, Filter, Listing, Missing, ProcessSummary, Profile, Query, QueryError, Recording, Series,
    Source, ThreadSummary, When,
};
use crate::sync::lock;

/// A source that remembers the most time that any of its answers lacked, and why.
pub(super) struct Noting {
    source: Arc<dyn Source>,
    most: Mutex<(Duration, Option<String>)>,
}

impl Noting {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, most: Mutex::default() }
    }

    pub fn headers(&self) -> AppendHeaders<Vec<(&'static str, String)>> {
        let (time, causes) = lock(&self.most).clone();
        let causes = causes.map(|causes| ("x-profile-missing", causes));
        AppendHeaders([(MISSING_HEADER, time.as_nanos().to_string())].into_iter().chain(causes).collect())
    }

    fn note<T>(&self, answer: Result<T, QueryError>, missing: fn(&T) -> &Missing) -> Result<T, QueryError> {
        let lack = match answer.as_ref().map(missing) {
            Ok(missing) => (missing.total(), describe_missing(missing)),
            Err(QueryError::Missing { sentence, time }) => (*time, Some(sentence.clone())),
            Err(_) => return answer,
        };
        let mut most = lock(&self.most);
        *most = lack.max(most.clone());
        answer
    }
}

impl Source for Noting {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        self.note(self.source.profile(query, when), |profile| &profile.completeness.missing)
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        self.source.record(query, frequency)
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.note(self.source.processes(filter, when), |listing| &listing.missing)
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.note(self.source.threads(filter, when), |listing| &listing.missing)
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        division: &Division,
    ) -> Result<Listing<Series>, QueryError> {
        self.note(self.source.series(filter, when, division), |listing| &listing.missing)
    }

    fn is_sampling(&self) -> bool {
        self.source.is_sampling()
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.source.register_metrics(registry);
    }
}
