//! The per-CPU clocks: one set at the daemon's rate, and one more for each other rate in use.
//!
//! Separate clocks keep the rates independent. History never sees a live request's samples, and each
//! request gets exactly the rate that it asked for.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{self, MapData};
use aya::programs::ProgramFd;
use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;
use profiler_common::Comm;

use super::perf;
use crate::model::{Filter, comm_bytes};

/// The tasks that one clock samples.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(transparent)]
pub struct Audience(profiler_common::Audience);

// SAFETY: it is plain data without padding.
unsafe impl aya::Pod for Audience {}

impl Audience {
    /// The narrowest audience that holds all that `filter` chooses.
    pub fn new(period: u64, filter: &Filter) -> Self {
        let mut key = profiler_common::Audience { period, pid: 0, tid: 0, comm: Comm::default() };
        match filter {
            Filter { tid: Some(tid), .. } => key.tid = tid.0,
            Filter { pid: Some(pid), .. } => key.pid = pid.0,
            Filter { comm: Some(comm), .. } => key.comm = comm_bytes(comm),
            _ => {}
        }
        Self(key)
    }
}

/// The running clocks.
pub struct Clocks {
    program: ProgramFd,
    pub(super) base_period: u64,
    cpus: Vec<u32>,
    /// The events of each period, by CPU.
    events: HashMap<u64, HashMap<u32, OwnedFd>>,
    /// What each CPU's clock of the base period had counted when it was last read.
    counts: HashMap<u32, u64>,
    audience_map: maps::HashMap<MapData, Audience, u32>,
    /// How many requests share each audience.
    audiences: HashMap<Audience, usize>,
}

impl Clocks {
    pub(super) fn start(
        program: ProgramFd,
        base_period: u64,
        cpus: Vec<u32>,
        audience_map: maps::HashMap<MapData, Audience, u32>,
    ) -> io::Result<Self> {
        let (events, counts, audiences) = Default::default();
        let mut clocks = Self { program, base_period, cpus, events, counts, audience_map, audiences };
        clocks.open(base_period)?;
        Ok(clocks)
    }

    /// The periods of the clocks that run for live requests.
    pub fn extra_periods(&self) -> impl Iterator<Item = u64> {
        self.events.keys().copied().filter(|&period| period != self.base_period)
    }

    /// Samples `audience` at its period until [`Clocks::remove`].
    pub fn add(&mut self, audience: Audience) -> io::Result<()> {
        *self.audiences.entry(audience).or_default() += 1;
        let listed = self.audience_map.insert(audience, 1, 0).map_err(io::Error::other);
        listed.and_then(|()| self.open(audience.0.period)).inspect_err(|_| self.remove(audience))
    }

    /// Undoes one [`Clocks::add`].
    pub fn remove(&mut self, audience: Audience) {
        let Some(users) = self.audiences.get_mut(&audience) else { return };
        *users -= 1;
        if *users == 0 {
            self.audiences.remove(&audience);
            // It fails only if the insertion did.
            let _ = self.audience_map.remove(&audience);
        }
        let period = audience.0.period;
        if period != self.base_period && self.audiences.keys().all(|other| other.0.period != period) {
            self.events.remove(&period);
        }
    }

    /// Closes the clocks of the CPUs that have counted nothing since the last call, and returns those CPUs.
    ///
    /// A CPU that goes offline, as all but one do in a suspension, loses its events for good. It may be back
    /// before the list of CPUs is read again, and then only the count tells.
    pub(super) fn close_stopped(&mut self) -> Vec<u32> {
        let mut stopped = self.cpus.clone();
        stopped.retain(|cpu| {
            let count = self.events.get(&self.base_period).and_then(|events| perf::count(events.get(cpu)?));
            count.is_none_or(|count| self.counts.insert(*cpu, count) == Some(count))
        });
        self.events.values_mut().for_each(|events| events.retain(|cpu, _| !stopped.contains(cpu)));
        stopped
    }

    /// Follows a change in which CPUs are online.
    pub(super) fn set_cpus(&mut self, cpus: &[u32]) -> io::Result<()> {
        self.cpus = cpus.to_vec();
        let periods: Vec<u64> = self.events.keys().copied().collect();
        periods.into_iter().try_for_each(|period| self.open(period))
    }

    fn open(&mut self, period: u64) -> io::Result<()> {
        let events = self.events.entry(period).or_default();
        events.retain(|cpu, _| self.cpus.contains(cpu));
        for &cpu in &self.cpus {
            if events.contains_key(&cpu) {
                continue;
            }
            let mut attributes = perf::software_event(PERF_COUNT_SW_CPU_CLOCK);
            attributes.sample_period = period;
            attributes.set_disabled(1);
            attributes.set_exclude_idle(1);
            if let Some(event) = perf::open_on_cpu(attributes, cpu)? {
                perf::start_with_program(&event, self.program.as_fd())?;
                events.insert(cpu, event);
            }
        }
        Ok(())
    }
}
