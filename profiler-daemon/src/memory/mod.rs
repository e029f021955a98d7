//! Keeps the whole process within `--memory`. docs/memory.md has the rules.
//!
//! Use is measured, not added up. Whatever is large asks first, with a [`Promise`]; whatever grows bit by
//! bit is cut back by the engine's governor. Memory belongs to the process, so the state here is global.

mod allocator;
mod ledger;
mod metrics;
mod plan;
mod program;
pub mod reply;
mod usage;

pub use allocator::{Allocator, configure_allocator, heap_growth, trim_heap};
pub use ledger::{
    Burst, Hold, Part, Promise, Relief, Shed, headroom, is_exhausted, is_room_wanted, promised,
    set_exhausted, symbol_bytes,
};
pub use metrics::Metrics;
pub use plan::{Plan, plan, set_limit};
pub use program::release_program_pages;
pub use usage::{ChildUsage, Usage, mapped_bytes, measure_kernel, set_living_threads};

/// A mebibyte.
pub const MIB: usize = 1 << 20;
