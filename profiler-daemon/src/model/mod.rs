//! What every front end asks for and gets back: one [`Query`] in, one [`Profile`] out.

mod comm;
mod completeness;
mod frame;
mod glob;
mod ids;
mod process;
mod profile;
mod query;
mod role;
mod source;
mod thread;

pub use comm::{comm_bytes, comm_text};
pub use completeness::{Completeness, Stop};
pub use frame::{Binary, Frame, FrameKind, Function};
pub use glob::Glob;
pub use ids::{Pid, Tid, Uid};
pub use process::ProcessSummary;
pub use profile::{Profile, Sample, Task, TimeRange};
pub use query::{Filter, Group, ProfileType, Query, QueryError, When};
pub use role::Role;
pub use source::{Listing, Recording, Source};
pub use thread::{Creator, ThreadSummary};
