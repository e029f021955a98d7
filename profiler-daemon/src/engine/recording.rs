//! What a live request holds in the engine.

use std::sync::Arc;

use super::range_resolver::RangeResolver;
use super::{Inner, period_of, thread_pid, validate_range};
use crate::budget::{Budget, Burst, MIB, Shed, trim_heap};
use crate::capture::{TargetFilter, ThreadSnapshot, admit_rate};
use crate::history::LiveId;
use crate::model::{DataSource, Filter, Profile, Query, QueryError, Recording, ThreadState};
use crate::sync::lock;
use crate::time::{Monotonic, WallClock};
use crate::trace::Trigger;

/// A collection in history, and the clock or counter that feeds it if it has its own.
pub struct LiveRecording {
    engine: Arc<Inner>,
    filter: Filter,
    resolver: Option<RangeResolver>,
    id: LiveId,
    _trigger: Option<TriggerGuard>,
    off_cpu: Option<OffCpuGuard>,
}

/// Keeps an extra clock or a counter open.
struct TriggerGuard(Arc<Inner>, TargetFilter);

/// Keeps the off-CPU programs loaded.
struct OffCpuGuard(Arc<Inner>, Filter);

impl LiveRecording {
    pub fn start(engine: Arc<Inner>, query: &Query, frequency: Option<u32>) -> Result<Self, QueryError> {
        let settings = &engine.settings;
        let (frequency, highest) =
            (frequency.unwrap_or(settings.frequency), settings.max_frequency.max(settings.frequency));
        if !(1..=highest).contains(&frequency) {
            return Err(QueryError::Invalid(format!(
                "frequency must be from 1 to {highest} hertz; the daemon's --max-frequency sets that limit"
            )));
        }
        let period = period_of(frequency);
        let (trigger, is_extra) = match query.kind.source {
            DataSource::Counter(counter) => (Trigger::Counter { counter, period }, true),
            _ => (
                Trigger::Clock { period },
                period != period_of(settings.frequency) && query.counts(ThreadState::Running),
            ),
        };
        let guard = is_extra.then(|| TriggerGuard::start(&engine, trigger, &query.filter)).transpose()?;
        let off_cpu =
            query.kind.has_off_cpu().then(|| OffCpuGuard::start(&engine, &query.filter)).transpose()?;
        // This settles the scheduler's count, so that no earlier time is charged to the recording, and starts
        // the threads' clocks.
        let mut resolver = RangeResolver::of(query);
        engine.flush_for(&query.filter, resolver.as_mut(), Monotonic::now())?;
        let begin = || lock(&engine.history).begin_live(query, trigger, thread_pid(&query.filter));
        let id = begin().or_else(|error| recall(&engine, &query.filter, error).and_then(|()| begin()))?;
        engine.metrics.live_requests.inc();
        let recording = Self { engine, filter: query.filter.clone(), resolver, id, _trigger: guard, off_cpu };
        recording.resolver.as_ref().map(RangeResolver::check_start).transpose()?;
        recording.off_cpu.as_ref().map(OffCpuGuard::read_clocks).transpose()?;
        Ok(recording)
    }
}

/// Gives history's tables the process of `filter`, if it has ended and only the store has it. Otherwise `error` stands.
fn recall(engine: &Inner, filter: &Filter, error: QueryError) -> Result<(), QueryError> {
    let asked = matches!(error, QueryError::NotFound(_)).then(|| engine.asked(filter).ok()).flatten();
    let record = asked.and_then(|asked| {
        engine.queries.ask(&asked, |past| Ok(past.ended_process(filter, WallClock::now()))).ok()?
    });
    lock(&engine.history).recall(record.ok_or(error)?);
    Ok(())
}

impl TriggerGuard {
    fn start(engine: &Arc<Inner>, trigger: Trigger, filter: &Filter) -> Result<Self, QueryError> {
        let mut clocks = lock(&engine.clocks);
        let target_filter = TargetFilter::new(trigger, filter);
        admit_rate(target_filter, &clocks.target_filters().collect::<Vec<_>>())?;
        clocks.add(target_filter).map_err(|error| {
            QueryError::Busy(format!("cannot open another perf event ({error}): try later"))
        })?;
        Ok(Self(Arc::clone(engine), target_filter))
    }
}

/// Memory to load the off-CPU programs.
fn reserve_off_cpu_memory(budget: &Budget) -> Result<Burst, QueryError> {
    let needed = budget.plan().timing;
    budget.wait_for_burst(needed).ok_or_else(|| {
        budget.shed(Shed::Reply);
        QueryError::Busy(format!(
            "the daemon needs {} MiB of free memory to measure off-CPU time: try later, or raise its --memory",
            needed.div_ceil(MIB)
        ))
    })
}

impl OffCpuGuard {
    fn start(engine: &Arc<Inner>, filter: &Filter) -> Result<Self, QueryError> {
        // Of requests that come together, only the first needs room.
        let _turn = lock(&engine.timing_turn);
        let budget = &engine.settings.budget;
        let _burst = (!engine.off_cpu.is_on()).then(|| reserve_off_cpu_memory(budget)).transpose()?;
        engine.off_cpu.add(filter).map_err(|error| QueryError::Unavailable(format!("{error:#}")))?;
        // Or the governor would cut history for the pages that the BTF has left free.
        trim_heap();
        budget.measure_kernel();
        Ok(Self(Arc::clone(engine), filter.clone()))
    }

    /// Has every thread's time up to now reported, and returns when that was done.
    fn read_clocks(&self) -> Result<Monotonic, QueryError> {
        self.0
            .off_cpu
            .snapshot(ThreadSnapshot::Full)
            .map_err(|error| QueryError::Unavailable(format!("{error:#}")))?;
        Ok(Monotonic::now())
    }
}

impl Recording for LiveRecording {
    fn take(&mut self) -> Result<Profile, QueryError> {
        let cut = lock(&self.engine.history).cut_live(self.id);
        let read = self.off_cpu.as_ref().map(OffCpuGuard::read_clocks).transpose()?;
        self.engine.flush_for(&self.filter, self.resolver.as_mut(), read.unwrap_or(Monotonic(cut.0 - 1)))?;
        self.engine.settings.debug_sources.fetcher().inspect(|it| it.settle());
        self.engine.queries.rename_present_frames(&self.engine.history);
        let budget = &self.engine.settings.budget;
        let _before_merge = budget.begin_brief_query(budget.plan().profile());
        let mut history = lock(&self.engine.history);
        self.resolver.iter().for_each(|it| history.set_live_range(self.id, &it.range));
        let profile = history.take_live(self.id);
        drop(history);
        let profile = profile
            .ok_or_else(|| QueryError::Unavailable("the recording has ended: start another".into()))?;
        validate_range(self.resolver.as_ref(), profile)
    }

    fn samples(&self) -> u64 {
        // The next call then has the samples up to now.
        self.engine.waker.wake();
        lock(&self.engine.history).live_samples(self.id)
    }
}

impl Drop for LiveRecording {
    fn drop(&mut self) {
        lock(&self.engine.history).end_live(self.id);
        self.engine.metrics.live_requests.dec();
    }
}

impl Drop for TriggerGuard {
    fn drop(&mut self) {
        lock(&self.0.clocks).remove(self.1);
    }
}

impl Drop for OffCpuGuard {
    fn drop(&mut self) {
        self.0.off_cpu.remove(&self.1);
        if !self.0.off_cpu.is_on() {
            self.0.settings.budget.measure_kernel();
        }
    }
}
