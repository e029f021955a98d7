//! What every front end asks for and gets back: one [`Query`] in, one [`Profile`] out.

mod comm;
mod completeness;
mod frame;
mod glob;
mod ids;
mod labels;
mod matcher;
mod pattern;
mod process;
mod profile;
mod query;
mod role;
mod series;
mod source;
mod state;
mod thinning;
mod thread;

pub use comm::{comm_bytes, comm_text};
pub use completeness::{Completeness, Stop};
pub use frame::{Binary, Frame, FrameKind, Function};
pub use glob::Glob;
pub use ids::{Pid, Tid, Uid};
pub use labels::{Labels, label};
pub use matcher::{Matcher, Subject};
pub use pattern::Pattern;
pub use process::ProcessSummary;
pub use profile::{Profile, Sample, Task, TimeRange};
pub use query::{Filter, Group, ProfileType, Query, QueryError, WAITS_NEED_SECONDS, When};
pub use role::Role;
pub use series::{Division, Point, Series};
pub use source::{Listing, Recording, Source};
pub use state::{State, Throttled};
pub use thinning::thin;
pub use thread::{Creator, ThreadSummary};
