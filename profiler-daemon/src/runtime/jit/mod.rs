//! Any JIT compiler that lists its code in a perf map, `/tmp/perf-PID.map`.
//!
//! The map gives names, and the native unwinder reads the instructions. V8's code does not keep the C calling
//! convention that this rests on, so it has a walker of its own.

mod file;
mod follower;
mod names;
mod reopen;
mod shape;
mod table;
mod v8;

pub use file::{Absence, MapFile};
pub use follower::Follower;
pub use table::Table;
pub use v8::Walker;
