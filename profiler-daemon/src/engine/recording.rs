//! A live request's share of the engine.

use std::sync::Arc;

use super::narrowing::Narrowing;
use super::{Inner, period_of, thread_home, vouch_for_range};
use crate::budget::{Budget, Burst, MIB, Shed, trim_heap};
use crate::capture::{Audience, Census, admit_rate};
use crate::history::LiveId;
use crate::model::{DataSource, Filter, Profile, Query, QueryError, Recording, State};
use crate::sync::lock;
use crate::time::Monotonic;
use crate::trace::Trigger;

/// A collection in history, and the clock or counter that feeds it if it has its own.
pub struct LiveRecording {
    engine: Arc<Inner>,
    filter: Filter,
    narrowing: Option<Narrowing>,
    id: LiveId,
    _clock: Option<Clock>,
    timing: Option<Timing>,
}

/// A hold on an extra clock, or on a counter.
struct Clock(Arc<Inner>, Audience);

/// A hold on the timing of waits.
struct Timing(Arc<Inner>, Filter);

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
                period != period_of(settings.frequency) && query.counts(State::Running),
            ),
        };
        let clock = is_extra.then(|| Clock::start(&engine, trigger, &query.filter)).transpose()?;
        let timing = query.kind.has_waits().then(|| Timing::start(&engine, &query.filter)).transpose()?;
        // This settles the scheduler's count, so that no earlier time is charged to the recording, and starts
        // the threads' clocks.
        let mut narrowing = Narrowing::of(query);
        engine.flush_for(&query.filter, narrowing.as_mut(), Monotonic::now())?;
        let id = lock(&engine.history).begin_live(query, trigger, thread_home(&query.filter))?;
        engine.metrics.live_requests.inc();
        let recording = Self { engine, filter: query.filter.clone(), narrowing, id, _clock: clock, timing };
        recording.narrowing.as_ref().map(Narrowing::check_start).transpose()?;
        recording.timing.as_ref().map(Timing::read_clocks).transpose()?;
        Ok(recording)
    }
}

impl Clock {
    fn start(engine: &Arc<Inner>, trigger: Trigger, filter: &Filter) -> Result<Self, QueryError> {
        let mut clocks = lock(&engine.clocks);
        let audience = Audience::new(trigger, filter);
        admit_rate(audience, &clocks.audiences().collect::<Vec<_>>())?;
        clocks.add(audience).map_err(|error| {
            QueryError::Busy(format!("cannot open another perf event ({error}): try later"))
        })?;
        Ok(Self(Arc::clone(engine), audience))
    }
}

/// Leave to load the programs that time waits.
fn room_for_timing(budget: &Budget) -> Result<Burst, QueryError> {
    let needed = budget.plan().timing;
    budget.wait_for_burst(needed).ok_or_else(|| {
        budget.shed(Shed::Reply);
        QueryError::Busy(format!(
            "the daemon needs {} MiB to spare to begin timing waits: try later, or raise its --memory",
            needed.div_ceil(MIB)
        ))
    })
}

impl Timing {
    fn start(engine: &Arc<Inner>, filter: &Filter) -> Result<Self, QueryError> {
        // Of requests that come together, only the first needs room.
        let _turn = lock(&engine.timing_turn);
        let budget = &engine.settings.budget;
        let _burst = (!engine.switches.is_on()).then(|| room_for_timing(budget)).transpose()?;
        engine.switches.add(filter).map_err(|error| QueryError::Unavailable(format!("{error:#}")))?;
        // Or the governor would cut history for the pages that the BTF has left free.
        trim_heap();
        budget.measure_kernel();
        Ok(Self(Arc::clone(engine), filter.clone()))
    }

    /// Has every thread's time up to now reported, and returns when that was done.
    fn read_clocks(&self) -> Result<Monotonic, QueryError> {
        self.0
            .switches
            .census(Census::Full)
            .map_err(|error| QueryError::Unavailable(format!("{error:#}")))?;
        Ok(Monotonic::now())
    }
}

impl Recording for LiveRecording {
    fn take(&mut self) -> Result<Profile, QueryError> {
        let cut = lock(&self.engine.history).cut_live(self.id);
        let read = self.timing.as_ref().map(Timing::read_clocks).transpose()?;
        self.engine.flush_for(&self.filter, self.narrowing.as_mut(), read.unwrap_or(Monotonic(cut.0 - 1)))?;
        let mut history = lock(&self.engine.history);
        self.narrowing.iter().for_each(|it| history.narrow_live(self.id, &it.range));
        let profile = history.take_live(self.id);
        drop(history);
        let profile = profile
            .ok_or_else(|| QueryError::Unavailable("the recording has ended: start another".into()))?;
        vouch_for_range(self.narrowing.as_ref(), profile)
    }

    fn samples(&self) -> u64 {
        lock(&self.engine.history).live_samples(self.id)
    }
}

impl Drop for LiveRecording {
    fn drop(&mut self) {
        lock(&self.engine.history).end_live(self.id);
        self.engine.metrics.live_requests.dec();
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        lock(&self.0.clocks).remove(self.1);
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.0.switches.remove(&self.1);
        if !self.0.switches.is_on() {
            self.0.settings.budget.measure_kernel();
        }
    }
}
