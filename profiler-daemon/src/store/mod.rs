//! Keeps history as immutable segments, in memory or in a folder. `docs/reference/history-format.md` has the format.
//!
//! A [`Log`] is the segment that is still growing. The [`Archive`] lists all segments. Its writer puts them on disk,
//! and its compactor merges old ones and drops their detail, as [`ageing`] decides. A query reads a [`Snapshot`].

mod ageing;
mod archive;
mod block;
mod compactor;
mod dictionary;
mod draft;
mod folder;
#[cfg(test)]
pub(crate) mod fuzz;
mod index;
mod keeper;
mod level;
mod log;
mod namesakes;
mod rewrite;
mod roster;
mod segment;
mod sizes;
mod snapshot;
mod stacks;
mod status;
mod summary;
mod summary_writer;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod thinning;
mod writer;

pub use self::archive::{Archive, Limits};
pub use self::block::{Block, Outline};
pub use self::dictionary::{Dictionary, Import, Meaning};
pub use self::folder::{Access, OpenError};
pub use self::keeper::Keeper;
pub use self::level::Level;
pub use self::log::{Log, Run};
pub use self::namesakes::KnownNamesakes;
pub use self::roster::Roster;
pub use self::segment::{Segment, is_damage};
pub use self::snapshot::{Dated, Snapshot};
pub use self::stacks::{StackSet, StoredStacks, Totals, Weighted};
pub use self::status::Metrics;
pub use self::summary::{Cell, StoredStack, Summary, merge_threads, without_process};
pub use self::thinning::{thin_at_random, thin_in_balance};
