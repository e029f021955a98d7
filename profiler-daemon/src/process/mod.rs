//! Follows processes, their threads and their code, and unwinds each sample against them as they then were.

mod accounting;
mod asleep;
mod belonging;
mod board;
mod code_map;
mod cpu_limits;
mod goroutine;
mod hooking;
mod kernel_frames;
mod perf_map;
mod pruning;
mod python;
mod runtime_state;
mod sampling;
mod search;
mod state;
mod stored;
mod thread;
mod thread_calls;
mod timesheet;
mod tracker;
mod workers;

pub use hooking::NO_LIBJVM;
pub use search::{FileSearch, Findings, FoundFile};
pub use tracker::{Tracker, Usage};
