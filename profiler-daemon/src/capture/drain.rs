//! Empties the kernel's buffers, at the right moments and in time order.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use profiler_common::Patience;
use rustix::event::{PollFd, PollFlags, poll};

use super::alarm::{Alarm, Call, Waker};
use super::bpf_log::BpfLog;
use super::cpus::{CpuLists, Cpus};
use super::losses::{LossCounters, NewLosses};
use super::ring::Decoder;
use super::scope::CgroupIds;
use super::sideband::Sideband;
use super::timer::Timer;
use super::{Clocks, Event, EventKind};
use crate::model::Cause;
use crate::sync::lock;
use crate::time::{Monotonic, suspended};
use crate::trace::Loss;

/// The least time between two drains.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);
/// How often the list of CPUs is checked, unless the host is idle.
const TICK: Duration = Duration::from_secs(1);
/// Less than this between the two clocks is noise, and no suspension.
const SHORTEST_SUSPENSION: Duration = Duration::from_millis(100);
/// One drain takes this much from the ring, and the next follows at once. The copies then stay in the CPU's cache.
const BATCH_BYTES: usize = 192 << 10;
const USUAL_EVENTS: usize = 128;
/// A ring that was full has at least this much.
const FULL_BYTES: usize = 2 << 20;
/// After so many wake-ups the daemon drains and rests, so that a storm of forks cannot keep it awake.
const MAX_LOOKS: usize = 3;
/// The most records of mappings that are kept while nothing can be done with them.
const MAX_HELD: usize = 16_384;

/// What one drain found.
#[derive(Debug, Default)]
pub struct Drained {
    /// The events, in time order.
    pub events: Vec<Event>,
    /// Every event up to this time has now been reported.
    pub until: Monotonic,
    /// Samples that the kernel skipped, or for which the ring had no room. They may be later than `until`.
    pub losses: Vec<Loss>,
    /// Times in which nothing was sampled.
    pub gaps: Vec<(Range<Monotonic>, Cause)>,
    /// The CPUs that are online but not sampled, if those have changed.
    pub cpus_left_out: Option<Arc<[u32]>>,
    /// Lost records of mappings, forks and exits.
    pub lost_events: u64,
    /// A time in which records of mappings may have been lost.
    pub lost_mmaps: Option<Range<Monotonic>>,
}

/// The reading end of the BPF ring and of perf's buffers.
pub struct Drain {
    /// Dropping the last hold on it detaches the programs.
    _programs: Arc<Mutex<Ebpf>>,
    log: BpfLog,
    ring: RingBuf<MapData>,
    pub(super) decoder: Decoder,
    sidebands: HashMap<u32, Sideband>,
    lost: LossCounters,
    clocks: Arc<Mutex<Clocks>>,
    cpus: Cpus,
    cpu_lists: CpuLists,
    reported_left_out: Arc<[u32]>,
    /// The latest reading of [`suspended`].
    suspended: i64,
    cpus_checked: Monotonic,
    /// Set once all else is ready for the scope's first event.
    pub(super) cgroups: Option<CgroupIds>,
    alarm: Alarm,
    timer: Timer,
    /// Whether the BPF programs wake the daemon for the mappings that need it.
    are_mappings_watched: bool,
    /// Events that were read, but are later than something that may not have been.
    held: Vec<Event>,
    lost_mappings: u64,
    /// From when records of mappings may be missing, since the last drain.
    full_since: Option<Monotonic>,
    until: Monotonic,
    drained_at: Monotonic,
    /// Whether the last drain has left something in the ring.
    is_behind: bool,
    /// Whether that is because a batch was full.
    has_backlog: bool,
    /// The least patience in such batches since the last sleep, and their bytes.
    backlog_patience: Option<Patience>,
    backlog_bytes: usize,
}

impl Drain {
    pub(super) fn new(
        programs: Arc<Mutex<Ebpf>>,
        log: BpfLog,
        ring: RingBuf<MapData>,
        alarm: Alarm,
        lost: LossCounters,
        clocks: Arc<Mutex<Clocks>>,
        (cpu_lists, cpus): (CpuLists, Cpus),
    ) -> io::Result<Self> {
        alarm.watch(&ring, Call::Drain)?;
        Ok(Self {
            _programs: programs,
            log,
            ring,
            decoder: Decoder::default(),
            sidebands: HashMap::new(),
            lost,
            clocks,
            cpus,
            cpu_lists,
            reported_left_out: Arc::default(),
            suspended: suspended(),
            cpus_checked: Monotonic::now(),
            alarm,
            timer: Timer::new(Monotonic::now()),
            are_mappings_watched: false,
            cgroups: None,
            held: Vec::new(),
            until: Monotonic::now(),
            lost_mappings: 0,
            full_since: None,
            drained_at: Monotonic::now(),
            is_behind: false,
            has_backlog: false,
            backlog_patience: None,
            backlog_bytes: 0,
        })
    }

    /// Opens perf's buffers.
    pub(super) fn follow_mappings(&mut self, are_mappings_watched: bool) -> io::Result<()> {
        self.are_mappings_watched = are_mappings_watched;
        self.open_sidebands()
    }

    /// A handle for other threads.
    pub fn waker(&self) -> Waker {
        self.alarm.waker.clone()
    }

    /// Sleeps until a record cannot wait any longer, or until `deadline`. `patience` is the least among the processes
    /// of the last drain. True if a [`Waker`] has ended the sleep.
    pub fn wait(&mut self, deadline: Monotonic, patience: Option<Patience>) -> bool {
        let patience = patience.into_iter().chain(self.backlog_patience.take()).min();
        if self.has_backlog {
            self.backlog_patience = patience;
            return false;
        }
        let mut timer = self.timer.after(self.drained_at, patience);
        if self.is_behind || !self.decoder.unfinished.is_empty() {
            timer = Some(Patience::SHORTEST);
        }
        let end = self.alarm.arm(timer).map_or(deadline, |it| deadline.min(self.drained_at + it.duration()));
        let mut call = Call::Look;
        for _ in 0..MAX_LOOKS {
            // perf also reports each fork and exit, and cannot be told not to.
            if !self.are_mappings_watched
                && self.held.iter().any(|it| matches!(it.kind, EventKind::Mapped(..)))
            {
                break;
            }
            call = self.alarm.wait(end - Monotonic::now());
            if call != Call::Look {
                break;
            }
            self.read_sidebands();
        }
        std::thread::sleep((self.drained_at + SHORTEST_DELAY) - Monotonic::now());
        call == Call::Request
    }

    /// Whether the next drain follows at once, and what has been read without a pause is still little.
    pub fn is_continuing(&self) -> bool {
        self.backlog_bytes > 0
    }

    /// Empties only perf's buffers, which are small, for the next drain to report.
    pub fn hold_mappings(&mut self) {
        if self.held.len() < MAX_HELD {
            self.read_sidebands();
        }
    }

    /// Reads what is pending, up to one batch.
    pub fn drain(&mut self) -> Drained {
        // The records that explain a sample were written before it was taken. So whatever is older than
        // this moment can be released once both kinds of buffer have been read.
        self.alarm.disarm();
        let began = Monotonic::now();
        self.drained_at = began;
        let (mut bytes, mut latest) = self.read_ring();
        self.has_backlog = bytes >= BATCH_BYTES;
        // A record that is still being written hides those behind it. One that has only just come does not.
        self.is_behind = self.has_backlog || self.ring_has_more();
        if self.is_behind && !self.has_backlog {
            let (more, later) = self.read_ring();
            (bytes, latest) = (bytes + more, latest.max(later));
            self.has_backlog = more >= BATCH_BYTES;
            self.is_behind = self.has_backlog || self.ring_has_more();
        }
        let until = if self.is_behind { latest.clamp(self.until, began) } else { began };
        self.until = until;
        self.held.extend(self.decoder.unfinished.overdue(until));
        self.read_sidebands();

        self.held.sort_by_key(|event| event.time);
        let due = self.held.partition_point(|event| event.time <= until);
        let mut events: Vec<Event> = self.held.drain(..due).collect();
        self.held.shrink_to(USUAL_EVENTS);
        self.decoder.file_keys.join(&mut events, until);
        if events
            .iter()
            .any(|it| matches!(it.kind, EventKind::Exec(..) | EventKind::Exit { last_thread: true, .. }))
        {
            self.timer.note_change(began);
        }

        let suspension = self.suspension();
        let is_tick = began - self.cpus_checked >= TICK || suspension.is_some();
        if is_tick {
            self.cpus_checked = began;
            self.log.flush();
            self.decoder.buffers.trim();
            // What was mapped on a CPU before it had its buffer is as good as lost.
            let new_cpus = self.follow_cpus(suspension.is_some());
            self.lost_mappings += new_cpus;
            self.full_since = if new_cpus > 0 { Some(Monotonic(0)) } else { self.full_since };
            self.cgroups.iter_mut().for_each(CgroupIds::refresh);
            lock(&self.clocks).dither();
        }
        // Only a ring that was full loses anything.
        let was_full = self.backlog_bytes + bytes >= FULL_BYTES;
        self.backlog_bytes = if self.has_backlog && !was_full { self.backlog_bytes + bytes } else { 0 };
        let mut lost = if is_tick || was_full { self.lost.take(began) } else { NewLosses::default() };
        lost.samples.append(&mut self.decoder.skipped);
        let gaps = [(lost.outage, Cause::Lost), (suspension, Cause::NotRunning)];
        let cpus_left_out = (*self.reported_left_out != self.cpus.left_out).then(|| {
            self.reported_left_out = self.cpus.left_out.as_slice().into();
            Arc::clone(&self.reported_left_out)
        });
        Drained {
            events,
            until,
            losses: lost.samples,
            gaps: gaps.into_iter().filter_map(|(span, cause)| Some((span?, cause))).collect(),
            cpus_left_out,
            lost_events: lost.events + std::mem::take(&mut self.lost_mappings),
            lost_mmaps: self.full_since.take().map(|since| since..Monotonic::now()),
        }
    }

    /// The time for which the host has been suspended since the last call. Thawing ends the daemon's wait, so
    /// that time has only just ended.
    fn suspension(&mut self) -> Option<Range<Monotonic>> {
        let total = suspended();
        let length = Duration::from_nanos(u64::try_from(total - self.suspended).ok()?);
        self.suspended = total;
        (length >= SHORTEST_SUSPENSION).then(Monotonic::now).map(|now| now - length..now)
    }

    /// Returns the bytes read and the time of the last event.
    fn read_ring(&mut self) -> (usize, Monotonic) {
        let (mut bytes, mut latest) = (0, Monotonic(0));
        while bytes < BATCH_BYTES
            && let Some(record) = self.ring.next()
        {
            bytes += record.len();
            if let Some(event) = self.decoder.decode(&record) {
                latest = event.time;
                self.held.push(event);
            }
        }
        (bytes, latest)
    }

    fn read_sidebands(&mut self) {
        self.lost_mappings += self
            .sidebands
            .values_mut()
            .map(|buffer| buffer.drain(&mut self.held, &mut self.full_since))
            .sum::<u64>();
    }

    fn ring_has_more(&self) -> bool {
        // If it cannot be told, waiting for the next drain is the safe side.
        poll(&mut [PollFd::new(&self.ring, PollFlags::IN)], Some(&Default::default())) != Ok(0)
    }

    /// Returns how many CPUs it has begun to watch. A suspension takes all CPUs but one offline.
    fn follow_cpus(&mut self, was_suspended: bool) -> u64 {
        let Ok(cpus) = self.cpu_lists.read() else { return 0 };
        let stopped = if was_suspended { cpus.online().collect() } else { lock(&self.clocks).stopped() };
        if stopped.is_empty() && cpus == self.cpus {
            return 0;
        }
        lock(&self.clocks).close(&stopped);
        self.sidebands.retain(|cpu, _| cpus.online().any(|it| it == *cpu) && !stopped.contains(cpu));
        self.cpus = cpus;
        let watched = self.sidebands.len();
        if let Err(error) =
            self.open_sidebands().and_then(|()| lock(&self.clocks).set_cpus(&self.cpus.sampled))
        {
            tracing::warn!("cannot sample a CPU that came online: {error}");
            // Profiles say so, and the next tick tries again.
            let Cpus { sampled, left_out } = &mut self.cpus;
            left_out.extend(sampled.extract_if(.., |&mut cpu| !lock(&self.clocks).runs_on(cpu)));
            sampled.clear();
        }
        (self.sidebands.len() - watched) as u64
    }

    fn open_sidebands(&mut self) -> io::Result<()> {
        let count = self.cpus.online().count();
        for cpu in self.cpus.online() {
            if !self.sidebands.contains_key(&cpu)
                && let Some(buffer) = Sideband::open(cpu, count, self.are_mappings_watched)?
            {
                self.alarm
                    .watch(&buffer, if self.are_mappings_watched { Call::Drain } else { Call::Look })?;
                self.sidebands.insert(cpu, buffer);
            }
        }
        Ok(())
    }
}
