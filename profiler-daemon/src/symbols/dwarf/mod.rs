//! Finds lines and inlined functions in DWARF, which a worker process parses.
//!
//! A parser of untrusted files may crash, loop or allocate without end, and only a process can be stopped
//! safely. The daemon copies a file's DWARF sections to memory (`copy`), and `supervisor` sends the copy and
//! batches of addresses (`protocol`) over a `connection`. At its other end, `worker` enters a `sandbox` and runs
//! the `parser`, for which `units`, `entries` and `split` read what blazesym does not.
//! `backoff` keeps failures from becoming a loop of restarts.

mod backoff;
mod connection;
pub mod copy;
mod entries;
#[cfg(test)]
pub mod fuzz;
mod parser;
mod protocol;
mod sandbox;
mod split;
mod supervisor;
mod units;
mod worker;

pub use connection::Fault;
pub use protocol::{DwarfFunction, Lookup, MAX_LOOKUPS};
pub use supervisor::{Dwarf, Failure, Isolation, Supervisor};
pub use worker::run_if_asked as run_dwarf_worker_if_asked;
