//! Keeps the daemon within `--memory`.
//!
//! The command line makes one [`Budget`], and passes it to everything that takes memory. Use is measured, not
//! added up. Whatever is large asks first, with a [`Reservation`]; whatever grows bit by bit is cut back by the
//! engine's governor.

mod allocator;
mod handle;
mod ledger;
mod mapped;
mod metrics;
mod plan;
mod program;
mod reply;
mod turns;
mod usage;

pub use allocator::{Allocator, configure_allocator, heap_growth, trim_heap};
pub use handle::Budget;
pub use ledger::{Burst, EvictionLevel, Hold, Part, Reservation, Shed};
pub use metrics::Metrics;
pub use plan::Plan;
pub use program::release_program_pages;
pub use reply::Replies;
pub use usage::{ChildUsage, Usage};

/// A mebibyte.
pub const MIB: usize = 1 << 20;
