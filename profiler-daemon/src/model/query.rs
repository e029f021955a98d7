//! A request for a profile, whichever way it arrived.

use std::time::{Duration, SystemTime};

use super::{Pid, Tid};

/// What a profile measures.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum ProfileType {
    /// Time on a CPU.
    #[default]
    Cpu,
}

/// Whose samples are wanted. A sample must meet every condition that is set.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Filter {
    /// One process: if several had this pid, the newest in range.
    pub pid: Option<Pid>,
    /// One thread.
    pub tid: Option<Tid>,
    /// A process name. Only its first 15 bytes count, since the kernel keeps no more.
    pub comm: Option<String>,
}

/// A part of history.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum When {
    /// The last 30 seconds; if all the chosen processes have exited, their last 30 seconds.
    Recent,
    /// The part of history between two instants.
    Between {
        /// The start, or none for the start of history.
        from: Option<SystemTime>,
        /// The end, or none for now.
        until: Option<SystemTime>,
    },
}

impl When {
    /// How far [`When::Recent`] reaches back.
    pub const RECENT: Duration = Duration::from_secs(30);
    /// All that is kept.
    pub const ALL: Self = Self::Between { from: None, until: None };
}

/// What to measure, and for whom.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Query {
    /// What to measure.
    pub kind: ProfileType,
    /// For whom.
    pub filter: Filter,
}

/// Why a query has no answer. Each text is one sentence for the user, with the remedy.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum QueryError {
    /// A parameter is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The process or thread is neither alive nor in history.
    #[error("{0}")]
    NotFound(String),
    /// Too much is being asked at once.
    #[error("{0}")]
    Busy(String),
    /// The daemon is not sampling.
    #[error("{0}")]
    Unavailable(String),
}
