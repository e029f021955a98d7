//! Empties the kernel's buffers, at the right moments and in time order.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use profiler_common::lost;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::ring::Decoder;
use super::scope::CgroupIds;
use super::sideband::Sideband;
use super::{Clocks, Event, perf};
use crate::sync::lock;
use crate::time::Monotonic;

/// Samples gather for at most this long, so that the daemon wakes once for many.
const LONGEST_DELAY: Duration = Duration::from_millis(16);
/// The least time between two drains.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);
/// The longest sleep, and how often the list of CPUs is checked.
const TICK: Duration = Duration::from_secs(1);

/// What one drain found.
#[derive(Debug, Default)]
pub struct Drained {
    /// The events, in time order.
    pub events: Vec<Event>,
    /// Every event up to this time has now been reported.
    pub until: Monotonic,
    /// Samples for which the ring had no room at all.
    pub lost_samples: u64,
    /// Lost records of mappings, forks and exits.
    pub lost_events: u64,
    /// A time in which records of mappings may have been lost.
    pub blind: Option<Range<Monotonic>>,
}

/// Cuts a [`Drain::wait`] short.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    /// Ends the present wait, or else the next.
    pub fn wake(&self) {
        // It fails only if the counter is full, and then the wait ends anyway.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// The reading end of the BPF ring and of perf's buffers.
pub struct Drain {
    /// Dropping the last hold on it detaches the programs.
    _programs: Arc<Mutex<Ebpf>>,
    logger: EbpfLogger<&'static dyn log::Log>,
    ring: RingBuf<MapData>,
    ring_bytes: u64,
    decoder: Decoder,
    sidebands: HashMap<u32, Sideband>,
    lost: PerCpuArray<MapData, u64>,
    lost_before: [u64; lost::COUNT as usize],
    clocks: Arc<Mutex<Clocks>>,
    cpus: Vec<u32>,
    cpus_checked: Monotonic,
    /// Set once all else is ready for the scope's first event.
    pub(super) cgroups: Option<CgroupIds>,
    waker: Waker,
    /// Events that were read, but are later than something that may not have been.
    held: Vec<Event>,
    until: Monotonic,
    delay: Duration,
}

impl Drain {
    pub(super) fn new(
        programs: Arc<Mutex<Ebpf>>,
        logger: EbpfLogger<&'static dyn log::Log>,
        (ring, ring_bytes): (RingBuf<MapData>, u64),
        lost: PerCpuArray<MapData, u64>,
        clocks: Arc<Mutex<Clocks>>,
        cpus: Vec<u32>,
    ) -> io::Result<Self> {
        let mut drain = Self {
            _programs: programs,
            logger,
            ring,
            ring_bytes,
            decoder: Decoder::default(),
            sidebands: HashMap::new(),
            lost,
            lost_before: Default::default(),
            clocks,
            cpus,
            cpus_checked: Monotonic::now(),
            waker: Waker(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)),
            cgroups: None,
            held: Vec::new(),
            until: Monotonic::now(),
            delay: SHORTEST_DELAY,
        };
        drain.open_sidebands()?;
        Ok(drain)
    }

    /// A handle for other threads.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Sleeps until it is time to drain: at once for a new mapping, a little after the first sample.
    pub fn wait(&self) {
        let mut urgent: Vec<BorrowedFd<'_>> = self.sidebands.values().map(AsFd::as_fd).collect();
        urgent.push(self.waker.0.as_fd());
        let mut is_urgent = false;
        if self.held.is_empty() {
            let all = [&urgent[..], &[self.ring.as_fd()]].concat();
            match first_readable(&all, TICK) {
                Some(index) => is_urgent = index < urgent.len(),
                None => return,
            }
        }
        if !is_urgent {
            first_readable(&urgent, self.delay);
        }
        std::thread::sleep((self.until + SHORTEST_DELAY) - Monotonic::now());
        let _ = rustix::io::read(&self.waker.0, &mut [0; 8]);
    }

    /// Reads all that is pending.
    pub fn drain(&mut self) -> Drained {
        // The records that explain a sample were written before it was taken. So whatever is older than
        // this moment can be released once both kinds of buffer have been read.
        let began = Monotonic::now();
        let mut events = std::mem::take(&mut self.held);
        let (bytes, latest) = self.read_ring(&mut events);
        // A record that is still being written hides those behind it.
        let is_behind = first_readable(&[self.ring.as_fd()], Duration::ZERO).is_some();
        let until = if is_behind { latest.clamp(self.until, began) } else { began };
        let mut full_since = None;
        let mut lost_mappings: u64 =
            self.sidebands.values_mut().map(|buffer| buffer.drain(&mut events, &mut full_since)).sum();

        events.sort_by_key(|event| event.time);
        self.held = events.split_off(events.partition_point(|event| event.time <= until));
        self.adapt_delay(bytes, began - self.until);
        self.until = until;

        let is_tick = began - self.cpus_checked >= TICK;
        if is_tick {
            self.cpus_checked = began;
            self.logger.flush();
            // What was mapped on a CPU before it had its buffer is as good as lost.
            let new_cpus = self.follow_cpus();
            lost_mappings += new_cpus;
            full_since = if new_cpus > 0 { Some(Monotonic(0)) } else { full_since };
            self.cgroups.iter_mut().for_each(CgroupIds::refresh);
        }
        // Only a ring that was nearly full loses anything.
        let may_have_lost = is_tick || bytes > self.ring_bytes / 2;
        let [lost_samples, lost_events] =
            [lost::SAMPLES, lost::EVENTS].map(|index| if may_have_lost { self.newly_lost(index) } else { 0 });
        let blind = full_since.map(|since| since..Monotonic::now());
        Drained { events, until, lost_samples, lost_events: lost_events + lost_mappings, blind }
    }

    /// Returns the bytes read and the time of the last event.
    fn read_ring(&mut self, events: &mut Vec<Event>) -> (u64, Monotonic) {
        let (mut bytes, mut latest) = (0, Monotonic(0));
        while bytes < self.ring_bytes
            && let Some(record) = self.ring.next()
        {
            bytes += record.len() as u64;
            if let Some(event) = self.decoder.decode(&record) {
                latest = event.time;
                events.push(event);
            }
        }
        (bytes, latest)
    }

    /// Aims to find the ring an eighth full, well short of where samples are thinned.
    fn adapt_delay(&mut self, bytes: u64, elapsed: Duration) {
        let ideal = elapsed.mul_f64((self.ring_bytes as f64 / 8.0 / (bytes + 1) as f64).min(1e3));
        self.delay = ideal.min(self.delay * 2).clamp(SHORTEST_DELAY, LONGEST_DELAY);
    }

    fn newly_lost(&mut self, index: u32) -> u64 {
        let Ok(counters) = self.lost.get(&index, 0) else { return 0 };
        let total: u64 = counters.iter().sum();
        total.saturating_sub(std::mem::replace(&mut self.lost_before[index as usize], total))
    }

    /// Returns how many CPUs it has begun to watch.
    fn follow_cpus(&mut self) -> u64 {
        let Ok(cpus) = perf::online_cpus() else { return 0 };
        let stopped = lock(&self.clocks).close_stopped();
        if stopped.is_empty() && cpus == self.cpus {
            return 0;
        }
        self.cpus = cpus;
        self.sidebands.retain(|cpu, _| self.cpus.contains(cpu) && !stopped.contains(cpu));
        let watched = self.sidebands.len();
        if let Err(error) = self.open_sidebands().and_then(|()| lock(&self.clocks).set_cpus(&self.cpus)) {
            tracing::warn!("cannot sample a CPU that came online: {error}");
            // The next tick tries again.
            self.cpus.clear();
        }
        (self.sidebands.len() - watched) as u64
    }

    fn open_sidebands(&mut self) -> io::Result<()> {
        for &cpu in &self.cpus {
            if !self.sidebands.contains_key(&cpu) {
                self.sidebands.extend(Sideband::open(cpu)?.map(|buffer| (cpu, buffer)));
            }
        }
        Ok(())
    }
}

/// The index of the first descriptor that can be read within `timeout`.
fn first_readable(descriptors: &[BorrowedFd<'_>], timeout: Duration) -> Option<usize> {
    let mut polled: Vec<PollFd<'_>> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    poll(&mut polled, timeout.try_into().ok().as_ref()).ok()?;
    polled.iter().position(|fd| !fd.revents().is_empty())
}
