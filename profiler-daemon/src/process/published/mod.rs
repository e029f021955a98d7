//! The labels that a process publishes for its samples.

mod ids;
mod kokkos;
mod table;
mod workers;

pub use ids::LabelIds;
pub use table::{LabelTableReader, may_publish};
