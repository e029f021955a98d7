//! Chooses whose off-CPU time is measured, takes thread snapshots, and unwinds the stacks of waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::accumulator::Accumulator;
use super::sampling::{Moment, Sampler};
use super::state::Process;
use super::table::ProcessTable;
use crate::capture::{MAX_TIMED_THREADS, OffCpuEvent, OffCpuTracer, Origin, ThreadSnapshot};
use crate::model::{Pid, Tid};
use crate::runtime::Shared;
use crate::time::Monotonic;
use crate::trace::{OffCpuUpdate, Update};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// Snapshots and the stacks that they find take at most one part in this many of the time.
const PART_OF_TIME: u32 = 10;
const FULL_SNAPSHOT_EVERY: Duration = Duration::from_secs(1);

/// The daemon's side of off-CPU profiling.
#[derive(Default)]
pub struct OffCpu {
    tracer: Option<Arc<OffCpuTracer>>,
    accumulator: Accumulator,
    /// When the latest snapshot began, and the latest full one.
    snapshot_at: Monotonic,
    full_snapshot_at: Monotonic,
    /// The time that the latest snapshot has taken so far.
    work: Duration,
    /// Whether that snapshot's records are still in the ring. They go stale within milliseconds.
    is_fresh: bool,
    has_warned: bool,
}

impl OffCpu {
    /// Off-CPU time is measured whenever `tracer` is on.
    pub fn new(tracer: Option<Arc<OffCpuTracer>>) -> Self {
        Self { tracer, ..Self::default() }
    }

    fn active_tracer(&self) -> Option<Arc<OffCpuTracer>> {
        self.tracer.as_ref().filter(|tracer| tracer.is_on()).cloned()
    }

    fn next_snapshot(&self) -> Monotonic {
        self.snapshot_at + (self.work * PART_OF_TIME).clamp(SHORTEST_INTERVAL, FULL_SNAPSHOT_EVERY)
    }

    fn warn(&mut self, trouble: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{trouble}");
        }
    }

    /// When [`OffCpu::tend`] needs the next batch.
    pub fn due(&self) -> Monotonic {
        match self.active_tracer() {
            Some(_) if self.is_fresh => Monotonic(0),
            Some(_) => self.next_snapshot(),
            None => Monotonic::NEVER,
        }
    }

    /// Takes a snapshot if one is due, or if `is_awaited`: a new request has none of its own yet.
    pub fn tend(&mut self, is_awaited: bool, table: &mut ProcessTable, shared: &mut Shared) {
        let Some(tracer) = self.active_tracer() else {
            // Without this reset, the pause until the next request would count as an interval between
            // snapshots.
            if self.snapshot_at != Monotonic(0) || !self.accumulator.is_empty() {
                *self = Self::new(self.tracer.take());
                shared.updates.push(Update::OffCpu(OffCpuUpdate::Stopped));
            }
            return;
        };
        let now = Monotonic::now();
        self.is_fresh = is_awaited || now >= self.next_snapshot();
        if !self.is_fresh {
            return;
        }
        let mut snapshot = ThreadSnapshot::Quick;
        if now - self.full_snapshot_at >= FULL_SNAPSHOT_EVERY {
            (snapshot, self.full_snapshot_at) = (ThreadSnapshot::Full, now);
            table.look_for_residents(shared);
        }
        let mut threads = 0;
        tracer.watch(|filters| {
            let is_wanted =
                |it: &&Process| !it.has_ended() && filters.iter().any(|filter| it.is_chosen_by(filter));
            let chosen = table
                .processes
                .values()
                .map(Box::as_ref)
                .filter(is_wanted)
                .inspect(|it| threads += it.threads.count());
            chosen.map(Process::pid).collect::<HashSet<Pid>>()
        });
        if threads > MAX_TIMED_THREADS as usize {
            self.warn(format_args!(
                "off-CPU time may be missing for some of {threads} threads: choose at most {MAX_TIMED_THREADS}"
            ));
        }
        if let Err(error) = tracer.snapshot(snapshot) {
            self.warn(format_args!("{error:#}"));
        }
        let is_first = self.snapshot_at == Monotonic(0);
        self.accumulator.note_interval(if is_first { SHORTEST_INTERVAL } else { now - self.snapshot_at });
        (self.snapshot_at, self.work) = (now, Monotonic::now() - now);
    }

    /// Forgets the waits of threads that are gone, and whose last reading was lost.
    pub fn tidy(&mut self, table: &ProcessTable) {
        if !self.accumulator.is_empty() {
            let known: HashSet<Tid> = table.processes.values().flat_map(|it| it.threads.ids()).collect();
            self.accumulator.follow_only(|tid| known.contains(&tid));
        }
    }

    /// Applies news of thread `tid` of process `pid`.
    pub fn apply(
        &mut self,
        pid: Pid,
        tid: Tid,
        origin: &Origin,
        event: OffCpuEvent,
        table: &mut ProcessTable,
        sampler: &mut Sampler,
    ) {
        let Some(tracer) = self.active_tracer() else { return };
        // Only at a switch can the programs tell that a process is in the scope.
        if !matches!(event, OffCpuEvent::SwitchOut(_)) && !table.knows(pid, origin) {
            return;
        }
        table.admit(pid, tid, origin, &mut sampler.shared);
        table.identify_program(pid, &mut sampler.shared);
        let at = Moment { tid, time: table.now, parent: table.parent_thread(pid) };
        let Some(process) = table.shown(pid) else { return };
        let (mut sample, since, sleeper) = match event {
            OffCpuEvent::TimesReading(reading) => {
                process.identify_if_pending(tid, &mut sampler.shared);
                let update = self.accumulator.enter(&reading, process.threads.owner(tid, &process.summary));
                return sampler.shared.updates.push(Update::OffCpu(update));
            }
            OffCpuEvent::SwitchOut(sample) => (sample, at.time, None),
            OffCpuEvent::WaitingThread { mut sample, stack, index, since } => {
                let began = Monotonic::now();
                if let Some(user) = &mut sample.user {
                    sampler.read_stopped(process, at, stack, user);
                }
                let is_true = since != Monotonic(0) && tracer.still_waits(index, since);
                self.work += Monotonic::now() - began;
                if !is_true {
                    return;
                }
                (sample, since, Some(index))
            }
        };
        tracer.trim(&mut sample.kernel_frames);
        let mut frames = sampler.unwind(process, at, &sample);
        if let Some(index) = sleeper
            && sample.user.as_mut().is_some_and(|user| sampler.read_stopped_again(process, at, user))
            && tracer.still_waits(index, since)
        {
            frames = sampler.unwind(process, at, &sample);
        }
        sampler.add_labels(&sample, &mut frames);
        let updates = &mut sampler.shared.updates;
        process.threads.publish(tid, &process.summary, updates);
        self.accumulator.follow(tid, since);
        updates.push(Update::OffCpu(OffCpuUpdate::Stack(process.threads.entry(tid).key, frames)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{Tracker, TrackerParts};

    #[test]
    fn request_that_leaves_no_times_behind_is_forgotten_too() {
        let mut tracker = Tracker::new(TrackerParts::default());
        tracker.off_cpu.snapshot_at = Monotonic::now();
        tracker.tend_off_cpu(false);
        assert_eq!(tracker.off_cpu.snapshot_at, Monotonic(0));
    }
}
