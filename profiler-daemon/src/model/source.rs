//! What the front ends need from the sampling engine. Every call may block for a moment.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Empty, Filter, Grouping, HistoryStatus, Missing, ProcessSummary, Profile, Query, QueryError, Series,
    ThreadSummary, TimeRange, When,
};

/// A list of processes or threads.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Listing<T> {
    /// The time that it really covers.
    pub range: TimeRange,
    /// Its members.
    pub rows: Vec<T>,
    /// The part of the time that was asked for which has no data.
    pub missing: Missing,
    /// Why it has no members, if it has none.
    pub empty: Option<Empty>,
    /// The CPUs that are not sampled.
    pub cpus_left_out: Arc<[u32]>,
    /// If there were too many processes to list all: the CPU time of those that are left out.
    pub unlisted: Option<Duration>,
}

/// Answers queries.
pub trait Source: Send + Sync + 'static {
    /// A profile from history.
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError>;

    /// Starts to collect a profile from now on, at `frequency` hertz or else at the daemon's own rate.
    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError>;

    /// The processes that lived at some time in `when`, busiest first.
    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError>;

    /// The threads that lived at some time in `when`, oldest first.
    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError>;

    /// CPU time over time, busiest series first.
    fn series(&self, filter: &Filter, when: When, grouping: &Grouping)
    -> Result<Listing<Series>, QueryError>;

    /// How far history reaches.
    fn history(&self) -> Result<HistoryStatus, QueryError>;

    /// Whether it answers as it should. If it samples, those samples reach history.
    fn is_ready(&self) -> bool;

    /// Adds the engine's metrics to `registry`.
    fn register_metrics(&self, registry: &mut prometheus_client::registry::Registry);
}

/// A profile that is being collected. Dropping it stops the collection, and does not block.
pub trait Recording: Send + Sync {
    /// What was collected since the start or the previous call. Successive profiles leave no gap.
    fn take(&mut self) -> Result<Profile, QueryError>;

    /// How many samples the next profile holds so far.
    fn samples(&self) -> u64;
}
