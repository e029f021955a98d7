//! An eBPF system profiler: stacks are copied in the kernel, then unwound, named and served here.
//!
//! `docs/architecture.md` shows how the modules fit together.

pub mod api;
pub mod formats;
pub mod model;

pub mod units;
pub mod unwind;
