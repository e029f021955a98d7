//! Pyroscope's messages have no place for missing time, so it goes into the reply's headers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::AppendHeaders;
use prometheus_client::registry::Registry;

use crate::api::rows::{MISSING_HEADER, cpus_header};
use crate::formats::describe_missing;
use crate::model::{
    Filter, Grouping, HistoryStatus, Listing, Missing, ProcessSummary, Profile, Query, QueryError, Recording,
    Series, Source, ThreadSummary, When,
};
use crate::sync::lock;

/// The time and the CPUs that an answer lacks.
type Gaps<'a> = (&'a Missing, &'a Arc<[u32]>);

fn of_listing<T>(listing: &Listing<T>) -> Gaps<'_> {
    (&listing.missing, &listing.cpus_left_out)
}

/// A source that remembers the most time that any of its answers lacked, and why.
pub(super) struct GapRecorder {
    source: Arc<dyn Source>,
    most: Mutex<(Duration, Option<String>)>,
    cpus_left_out: Mutex<Arc<[u32]>>,
}

impl GapRecorder {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, most: Mutex::default(), cpus_left_out: Mutex::default() }
    }

    pub fn headers(&self) -> AppendHeaders<Vec<(&'static str, String)>> {
        let (time, causes) = lock(&self.most).clone();
        let causes = causes.map(|causes| ("x-profile-missing", causes));
        let others = causes.into_iter().chain(cpus_header(&lock(&self.cpus_left_out)));
        AppendHeaders([(MISSING_HEADER, time.as_nanos().to_string())].into_iter().chain(others).collect())
    }

    fn note<T>(&self, answer: Result<T, QueryError>, lacks: fn(&T) -> Gaps<'_>) -> Result<T, QueryError> {
        let lack = match answer.as_ref().map(lacks) {
            Ok((missing, cpus)) => {
                *lock(&self.cpus_left_out) = Arc::clone(cpus);
                (missing.total(), describe_missing(missing))
            }
            Err(QueryError::Missing { sentence, time }) => (*time, Some(sentence.clone())),
            Err(_) => return answer,
        };
        let mut most = lock(&self.most);
        *most = lack.max(most.clone());
        answer
    }
}

impl Source for GapRecorder {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        self.note(self.source.profile(query, when), |profile| {
            (&profile.completeness.missing, &profile.completeness.cpus_left_out)
        })
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        self.source.record(query, frequency)
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.note(self.source.processes(filter, when), of_listing)
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.note(self.source.threads(filter, when), of_listing)
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.note(self.source.series(filter, when, grouping), of_listing)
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
