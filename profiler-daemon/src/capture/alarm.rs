//! Lets the daemon sleep until there is something to drain.
//!
//! A wake-up costs more than a sample. So while samples come, a timer wakes the daemon once for many of
//! them, and the BPF programs wake it only if they pile up. When none come, it has them wake it for the next.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use aya::maps::{Array, MapData};
use rustix::event::{EventfdFlags, epoll, eventfd};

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

/// What a source's wake-up means.
#[derive(Clone, Copy)]
pub enum Call {
    /// It is time to drain.
    Drain,
    /// There is something to look at, which may be able to wait.
    Look,
}

/// All that can end a wait.
pub struct Alarm {
    epoll: OwnedFd,
    pub waker: Waker,
    asleep: Array<MapData, u32>,
    is_asleep: bool,
}

impl Alarm {
    pub fn new(asleep: Array<MapData, u32>) -> io::Result<Self> {
        let waker = Waker(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let alarm =
            Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, waker, asleep, is_asleep: false };
        alarm.watch(&alarm.waker.0, Call::Drain)?;
        Ok(alarm)
    }

    /// Ends a wait whenever the writer of `source` asks for that. Unread data alone does not.
    pub fn watch(&self, source: impl AsFd, call: Call) -> io::Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.epoll, source, epoll::EventData::new_u64(call as u64), flags)?)
    }

    /// Says whether every record in the ring has to wake the daemon, and returns whether it will.
    pub fn set_asleep(&mut self, is_asleep: bool) -> bool {
        if is_asleep != self.is_asleep && self.asleep.set(0, u32::from(is_asleep), 0).is_ok() {
            self.is_asleep = is_asleep;
        }
        self.is_asleep
    }

    /// Sleeps for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Call {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 256];
        let is_look = |event: &epoll::Event| {
            let data = event.data;
            data.u64() == Call::Look as u64
        };
        match epoll::wait(&self.epoll, &mut events, timeout.try_into().ok().as_ref()) {
            Ok((woken, _)) if !woken.is_empty() && woken.iter().all(is_look) => Call::Look,
            // A signal may end it early, which costs only a drain.
            _ => Call::Drain,
        }
    }
}
