//! Language runtimes, whose frames the native unwinder cannot read.
//!
//! Each has a folder: a layout for its binary, a state for each process, and if it generates code, an
//! implementation of [`unwind::Runtime`](crate::unwind::Runtime). All of them only read the target.

pub mod hotspot;
mod lease;
mod memory;
pub mod python;

pub use lease::{Lease, Leases};
pub use memory::{Memory, Record};
