//! Keeps recent samples in memory, and builds profiles from them.

mod builder;
mod coverage;
mod creations;
mod entries;
mod explain;
mod frames;
mod lists;
mod live;
mod live_budget;
mod losses;
mod processes;
mod query;
mod retention;
mod room;
mod select;
mod series;
mod sieve;
mod stacks;
mod store;
mod tally;
mod threads;
mod throttling;
mod timeline;
mod waits;

pub use live::LiveId;
pub use retention::AFTER_EXTRA_SAMPLING;
pub use store::{History, Limits};
