//! Language runtimes, whose frames the native unwinder cannot read.
//!
//! Each has a folder with what it needs of these: a layout for its binary, a state for each process, and an
//! implementation of [`unwind::Runtime`](crate::unwind::Runtime). All of them only read the target.

pub mod go;
pub mod hotspot;
pub mod jit;
pub mod kokkos;
mod memory;
pub mod python;
mod static_data;

pub use memory::{Memory, Record};
