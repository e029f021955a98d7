//! Runs the BPF programs, and turns what they and perf report into one stream of events in time order.

mod alarm;
mod attachments;
mod clocks;
mod cpus;
mod dither;
mod drain;
mod event;
mod hints;
mod interrupts;
mod losses;
mod perf;
mod probes;
mod programs;
mod rates;
mod ring;
mod scope;
mod sideband;
mod switches;
mod waits;
mod walkers;

pub use alarm::Waker;
pub use clocks::{Audience, Clocks};
pub use drain::{Drain, Drained};
pub use event::{CreateCall, Event, EventKind, Origin, RawSample};
pub use hints::HintMaps;
pub use probes::{Probe, Probes};
pub use programs::{Capture, ring_bytes};
pub use rates::admit_rate;
pub use scope::Scope;
pub use switches::{Census, MAX_TIMED_THREADS, Switches};
pub use waits::WaitEvent;
