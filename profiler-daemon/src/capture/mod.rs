//! Runs the BPF programs, and turns what they and perf report into one stream of events in time order.

mod alarm;
mod attachments;
mod bpf_log;
mod clocks;
mod cpus;
mod dither;
mod drain;
mod event;
mod file_keys;
mod hints;
mod interrupts;
mod losses;
mod mapping_watch;
mod off_cpu_event;
mod off_cpu_tracer;
mod perf;
mod probes;
mod programs;
mod rates;
mod return_probes;
mod ring;
mod scope;
mod sideband;
mod timer;
mod walkers;

pub use alarm::Waker;
pub use clocks::{Clocks, TargetFilter};
pub use drain::{Drain, Drained};
pub use event::{CreateCall, Event, EventKind, Invocation, Origin, RawSample};
pub use hints::HintMaps;
pub use off_cpu_event::OffCpuEvent;
pub use off_cpu_tracer::{MAX_TIMED_THREADS, OffCpuTracer, ThreadSnapshot};
pub use probes::{Probe, Probes};
pub use programs::{Capture, ring_bytes};
pub use rates::admit_rate;
pub use scope::Scope;
