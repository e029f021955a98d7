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
use profiler_common::{Comm, Settings};

use super::dither::Dither;
use super::perf;
use crate::model::{Filter, Uid, comm_bytes};
use crate::time::Monotonic;

/// The tasks that one clock samples.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(transparent)]
pub struct Audience(profiler_common::Audience);

// SAFETY: it is plain data without padding.
unsafe impl aya::Pod for Audience {}

impl Audience {
    /// The narrowest audience that holds all that `filter` chooses.
    pub fn new(period: u64, filter: &Filter) -> Self {
        let user = filter.user.unwrap_or(Uid::ROOT).0.into();
        let mut key = profiler_common::Audience { period, pid: 0, tid: 0, comm: Comm::default(), user };
        match filter {
            Filter { tid: Some(tid), .. } => key.tid = tid.0,
            Filter { pid: Some(pid), .. } => key.pid = pid.0,
            Filter { comm: Some(comm), .. } => key.comm = comm_bytes(comm),
            _ => {}
        }
        Self(key)
    }

    /// The period of its clock.
    pub fn period(self) -> u64 {
        self.0.period
    }

    /// The ordinary user who has asked for it, if it is confined to the tasks of one.
    pub fn user(self) -> Option<Uid> {
        Some(Uid(self.0.user as u32)).filter(|&user| user != Uid::ROOT)
    }
}

/// One clock on one CPU.
struct Timer {
    event: OwnedFd,
    dither: Dither,
}

/// The running clocks.
pub struct Clocks {
    program: ProgramFd,
    base_period: u64,
    /// See [`Settings::clock_tag`].
    tag: u64,
    cpus: Vec<u32>,
    /// The timers of each period, by CPU.
    events: HashMap<u64, HashMap<u32, Timer>>,
    /// What each CPU's clock of the base period had counted when it was last read.
    counts: HashMap<u32, u64>,
    audience_map: maps::HashMap<MapData, Audience, u32>,
    /// How many requests share each audience.
    audiences: HashMap<Audience, usize>,
    random: fastrand::Rng,
}

impl Clocks {
    pub(super) fn start(
        program: ProgramFd,
        &Settings { base_period, clock_tag: tag, .. }: &Settings,
        cpus: Vec<u32>,
        audience_map: maps::HashMap<MapData, Audience, u32>,
    ) -> io::Result<Self> {
        let (events, counts, audiences, random) = Default::default();
        let mut clocks =
            Self { program, base_period, tag, cpus, events, counts, audience_map, audiences, random };
        clocks.open(base_period)?;
        Ok(clocks)
    }

    /// Whom the clocks of live requests sample.
    pub fn audiences(&self) -> impl Iterator<Item = Audience> {
        self.audiences.keys().copied()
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

    /// Gives each timer its next period, if that is due.
    pub(super) fn dither(&mut self) {
        for timer in self.events.values_mut().flat_map(HashMap::values_mut) {
            if let Some(period) = timer.dither.advance(Monotonic::now(), &mut self.random) {
                // It fails only for a period that is out of range.
                let _ = perf::set_period(&timer.event, period);
            }
        }
    }

    /// The CPUs whose clocks have counted nothing since the last call.
    ///
    /// A CPU that goes offline loses its events for good. It may be back before the list of CPUs is read again,
    /// and then only the count tells.
    pub(super) fn stopped(&mut self) -> Vec<u32> {
        let mut stopped = self.cpus.clone();
        stopped.retain(|cpu| {
            let timer = self.events.get(&self.base_period).and_then(|timers| timers.get(cpu));
            let count = timer.and_then(|timer| perf::count(&timer.event));
            count.is_none_or(|count| self.counts.insert(*cpu, count) == Some(count))
        });
        stopped
    }

    /// Whether every clock has a timer on `cpu`.
    pub(super) fn runs_on(&self, cpu: u32) -> bool {
        self.events.values().all(|timers| timers.contains_key(&cpu))
    }

    /// Closes the clocks of `cpus`, until [`Clocks::set_cpus`].
    pub(super) fn close(&mut self, cpus: &[u32]) {
        self.events.values_mut().for_each(|events| events.retain(|cpu, _| !cpus.contains(cpu)));
    }

    /// Follows a change in which CPUs are sampled.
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
            let dither = Dither::new(period, Monotonic::now(), &mut self.random);
            attributes.sample_period = dither.period();
            // The kernel ignores these two for a clock, and the BPF programs read them.
            (attributes.config1, attributes.config2) = (period, self.tag);
            attributes.set_disabled(1);
            attributes.set_exclude_idle(1);
            if let Some(event) = perf::open_on_cpu(attributes, cpu)? {
                perf::start_with_program(&event, self.program.as_fd())?;
                events.insert(cpu, Timer { event, dither });
            }
        }
        Ok(())
    }
}
