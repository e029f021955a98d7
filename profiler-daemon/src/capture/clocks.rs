//! The per-CPU clocks: one set at the daemon's rate, and one more for each other rate or counter in use.
//!
//! Separate clocks keep the rates independent. History never sees a live request's samples, and each
//! request gets exactly the rate that it asked for.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{self, MapData};
use aya::programs::ProgramFd;
use profiler_common::{COUNTER_SLOTS, Comm, Settings};

use super::dither::Dither;
use super::perf;
use crate::model::{Filter, Uid, comm_bytes};
use crate::time::Monotonic;
use crate::trace::Trigger;

/// The tasks that one trigger samples.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(transparent)]
pub struct TargetFilter(profiler_common::TargetFilter);

// SAFETY: it is plain data without padding.
unsafe impl aya::Pod for TargetFilter {}

impl TargetFilter {
    /// The narrowest target filter that holds all that `filter` chooses.
    pub fn new(trigger: Trigger, filter: &Filter) -> Self {
        let user = filter.user.unwrap_or(Uid::ROOT).0.into();
        let mut key = profiler_common::TargetFilter {
            trigger: trigger.into(),
            pid: 0,
            tid: 0,
            comm: Comm::default(),
            user,
        };
        match filter {
            Filter { tid: Some(tid), .. } => key.tid = tid.0,
            Filter { pid: Some(pid), .. } => key.pid = pid.0,
            Filter { comm: Some(comm), .. } => key.comm = comm_bytes(comm),
            _ => {}
        }
        Self(key)
    }

    /// What samples it.
    pub fn trigger(self) -> Trigger {
        self.0.trigger.into()
    }

    /// The ordinary user who has asked for it, if it is confined to the tasks of one.
    pub fn user(self) -> Option<Uid> {
        Some(Uid(self.0.user as u32)).filter(|&user| user != Uid::ROOT)
    }
}

/// One trigger on one CPU.
struct PerfEvent {
    fd: OwnedFd,
    /// Only a clock has one.
    dither: Option<Dither>,
}

/// One trigger on all CPUs.
struct EventSet {
    /// A clock's is [`Settings::clock_tag`], and a counter's is its slot.
    config2: u64,
    by_cpu: HashMap<u32, PerfEvent>,
}

/// The running clocks and counters.
pub struct Clocks {
    program: ProgramFd,
    /// History's clock.
    base: Trigger,
    /// See [`Settings::clock_tag`].
    tag: u64,
    cpus: Vec<u32>,
    events: HashMap<Trigger, EventSet>,
    /// What each CPU's clock of the base period had counted when it was last read.
    counts: HashMap<u32, u64>,
    filter_map: maps::HashMap<MapData, TargetFilter, u32>,
    /// How many requests share each target filter.
    target_filters: HashMap<TargetFilter, usize>,
    random: fastrand::Rng,
}

impl Clocks {
    pub(super) fn start(
        program: ProgramFd,
        &Settings { base_period, clock_tag: tag, .. }: &Settings,
        cpus: Vec<u32>,
        filter_map: maps::HashMap<MapData, TargetFilter, u32>,
    ) -> io::Result<Self> {
        let (events, counts, target_filters, random) = Default::default();
        let base = Trigger::Clock { period: base_period };
        let mut clocks =
            Self { program, base, tag, cpus, events, counts, filter_map, target_filters, random };
        clocks.open(base)?;
        Ok(clocks)
    }

    /// Which tasks the triggers of live requests sample.
    pub fn target_filters(&self) -> impl Iterator<Item = TargetFilter> {
        self.target_filters.keys().copied()
    }

    /// Samples `target_filter` with its trigger until [`Clocks::remove`].
    pub fn add(&mut self, target_filter: TargetFilter) -> io::Result<()> {
        *self.target_filters.entry(target_filter).or_default() += 1;
        let listed = self.filter_map.insert(target_filter, 1, 0).map_err(io::Error::other);
        listed.and_then(|()| self.open(target_filter.trigger())).inspect_err(|_| self.remove(target_filter))
    }

    /// Undoes one [`Clocks::add`].
    pub fn remove(&mut self, target_filter: TargetFilter) {
        let Some(users) = self.target_filters.get_mut(&target_filter) else { return };
        *users -= 1;
        if *users == 0 {
            self.target_filters.remove(&target_filter);
            // It fails only if the insertion did.
            let _ = self.filter_map.remove(&target_filter);
        }
        let trigger = target_filter.trigger();
        if trigger != self.base && self.target_filters.keys().all(|other| other.trigger() != trigger) {
            self.events.remove(&trigger);
        }
    }

    /// Gives each clock its next period, if that is due.
    pub(super) fn dither(&mut self) {
        for PerfEvent { fd, dither } in self.events.values_mut().flat_map(|set| set.by_cpu.values_mut()) {
            if let Some(period) =
                dither.as_mut().and_then(|it| it.advance(Monotonic::now(), &mut self.random))
            {
                // It fails only for a period that is out of range.
                let _ = perf::set_period(fd, period);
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
            let event = self.events.get(&self.base).and_then(|set| set.by_cpu.get(cpu));
            let count = event.and_then(|event| perf::count(&event.fd));
            count.is_none_or(|count| self.counts.insert(*cpu, count) == Some(count))
        });
        stopped
    }

    /// Whether every trigger has an event on `cpu`.
    pub(super) fn runs_on(&self, cpu: u32) -> bool {
        self.events.values().all(|set| set.by_cpu.contains_key(&cpu))
    }

    /// Closes the clocks of `cpus`, until [`Clocks::set_cpus`].
    pub(super) fn close(&mut self, cpus: &[u32]) {
        self.events.values_mut().for_each(|set| set.by_cpu.retain(|cpu, _| !cpus.contains(cpu)));
    }

    /// Follows a change in which CPUs are sampled.
    pub(super) fn set_cpus(&mut self, cpus: &[u32]) -> io::Result<()> {
        self.cpus = cpus.to_vec();
        let triggers: Vec<Trigger> = self.events.keys().copied().collect();
        triggers.into_iter().try_for_each(|trigger| self.open(trigger))
    }

    /// The `config2` of the events of `trigger`.
    fn config2(&self, trigger: Trigger) -> io::Result<u64> {
        let is_free = |slot: &u64| self.events.values().all(|set| set.config2 != *slot);
        match (self.events.get(&trigger), trigger) {
            (Some(set), _) => Ok(set.config2),
            (None, Trigger::Clock { .. }) => Ok(self.tag),
            (None, Trigger::Counter { .. }) => (0..COUNTER_SLOTS.into())
                .find(is_free)
                .ok_or_else(|| io::Error::other("too many counters are open")),
        }
    }

    fn open(&mut self, trigger: Trigger) -> io::Result<()> {
        let (raw, config2) = (profiler_common::Trigger::from(trigger), self.config2(trigger)?);
        let events =
            &mut self.events.entry(trigger).or_insert(EventSet { config2, by_cpu: HashMap::new() }).by_cpu;
        events.retain(|cpu, _| self.cpus.contains(cpu));
        for &cpu in &self.cpus {
            if events.contains_key(&cpu) {
                continue;
            }
            let mut attributes = perf::software_event(raw.counter);
            let dither =
                raw.is_clock().then(|| Dither::new(raw.period.into(), Monotonic::now(), &mut self.random));
            // The program sees each event of a counter, and chooses among them. The kernel never throttles that.
            attributes.sample_period = dither.as_ref().map_or(1, Dither::period);
            // The kernel ignores these two for a software event, and the BPF programs read them.
            (attributes.config1, attributes.config2) = (bytemuck::cast(raw), config2);
            attributes.set_disabled(1);
            attributes.set_exclude_idle(1);
            if let Some(fd) = perf::open_on_cpu(attributes, cpu)? {
                perf::start_with_program(&fd, self.program.as_fd())?;
                events.insert(cpu, PerfEvent { fd, dither });
            }
        }
        Ok(())
    }
}
