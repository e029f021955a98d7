//! Lets the daemon sleep until there is something to drain that cannot wait.

use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use aya::maps::{Array, IterableMap, MapData};
use memmap2::{MmapOptions, MmapRaw};
use profiler_common::{AlarmState, Patience};
use rustix::event::{EventfdFlags, epoll, eventfd};

type StateMap = Array<MapData, [u64; size_of::<AlarmState>() / 8]>;

/// Cuts a [`Drain::wait`](super::Drain::wait) short.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    /// Ends the present wait, or else the next.
    pub fn wake(&self) {
        // It fails only if the 64-bit counter is full.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// What a source's wake-up means, from the weakest on.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Call {
    /// There is something to look at, which may be able to wait.
    Look,
    /// It is time to drain.
    Drain,
    /// A [`Waker`] has asked for a drain.
    Request,
}

/// All that can end a wait.
pub struct Alarm {
    epoll: OwnedFd,
    pub waker: Waker,
    /// The [`AlarmState`] that the BPF programs share.
    state: MmapRaw,
    /// Programs that are loaded later name it by its descriptor.
    _map: StateMap,
}

impl Alarm {
    pub fn new(map: StateMap) -> io::Result<Self> {
        let waker = Waker(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let state =
            MmapOptions::new().len(size_of::<AlarmState>()).map_raw(map.map().fd().as_fd().as_raw_fd())?;
        let alarm = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, waker, state, _map: map };
        alarm.watch(&alarm.waker.0, Call::Request)?;
        Ok(alarm)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it is the offset of a word within the mapping, which the programs too change only as a whole.
        unsafe { AtomicU64::from_ptr(self.state.as_mut_ptr().add(offset).cast()) }
    }

    /// Ends a wait whenever the writer of `source` asks for that. Unread data alone does not.
    pub fn watch(&self, source: impl AsFd, call: Call) -> io::Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.epoll, source, epoll::EventData::new_u64(call as u64), flags)?)
    }

    /// Has the BPF programs wake the daemon for each record that cannot wait for `timer`, or without one, for any.
    /// Returns the timer that is needed, given the records that have come since [`Alarm::disarm`].
    pub fn arm(&self, timer: Option<Patience>) -> Option<Patience> {
        let wake_below = self.word(offset_of!(AlarmState, wake_below));
        let steps = timer.map_or(u64::BITS, |it| it.0);
        wake_below.store(steps.into(), SeqCst);
        let least = self.word(offset_of!(AlarmState, pending)).load(SeqCst).trailing_zeros();
        wake_below.fetch_min(least.into(), SeqCst);
        if least < steps { Some(Patience(least)) } else { timer }
    }

    /// Says that the daemon is awake, and about to read all records so far.
    pub fn disarm(&self) {
        self.word(offset_of!(AlarmState, wake_below)).store(0, SeqCst);
        self.word(offset_of!(AlarmState, pending)).store(0, SeqCst);
    }

    /// Sleeps for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Call {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 256];
        let call_of = |event: &epoll::Event| {
            let data = event.data;
            [Call::Look, Call::Drain, Call::Request].into_iter().find(|&call| call as u64 == data.u64())
        };
        let woken = epoll::wait(&self.epoll, &mut events, timeout.try_into().ok().as_ref());
        // A signal may end it early, which costs only a drain.
        woken.ok().and_then(|(woken, _)| woken.iter().filter_map(call_of).max()).unwrap_or(Call::Drain)
    }
}
