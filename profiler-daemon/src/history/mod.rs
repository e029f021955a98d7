//! Keeps recent samples in memory, and builds profiles from them.

mod builder;
mod frames;
mod live;
mod query;
mod stacks;
mod store;
mod tally;
mod timeline;

pub use live::LiveId;
pub use store::{History, Limits};
