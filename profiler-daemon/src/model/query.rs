//! A request for a profile, whichever way it arrived.

use std::time::{Duration, SystemTime};

use super::{CodeRange, DataSource, Glob, Matcher, Pattern, Pid, ProfileType, Role, ThreadState, Tid, Uid};

/// What a profile must tell about each sample. A long range may otherwise have less.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Detail {
    /// Its own process, however brief.
    pub processes: bool,
    /// Its thread.
    pub threads: bool,
    /// That thread's role, in [`Profile::threads`](super::Profile::threads).
    pub roles: bool,
    /// The stack that made that thread, in the same place.
    pub creators: bool,
}

impl Detail {
    /// Enough for any grouping.
    pub const ALL: Self = Self { processes: true, threads: true, roles: true, creators: true };
}

/// Whose samples are wanted. A sample must meet every condition that is set.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Filter {
    /// One process: if several had this pid, the newest in range.
    pub pid: Option<Pid>,
    /// Any of several processes.
    pub among: Vec<Pid>,
    /// Any of these processes and their descendants, those that have ended too.
    pub trees: Vec<Pid>,
    /// One thread.
    pub tid: Option<Tid>,
    /// A process name. Only its first 15 bytes count, since the kernel keeps no more.
    pub comm: Option<String>,
    /// A pattern for the names of threads: their full names, where a runtime has such.
    pub thread: Option<Glob>,
    /// What a thread is for.
    pub role: Option<Role>,
    /// Conditions on labels.
    pub labels: Vec<Matcher>,
    /// Only what this user could ptrace. It comes from who asks, never from a parameter.
    pub user: Option<Uid>,
}

impl Filter {
    /// Passes on `answer`, unless it is void because the filter's regular expressions gave up on the way.
    pub fn validate<T>(&self, answer: T) -> Result<T, QueryError> {
        if self.labels.iter().filter_map(Matcher::pattern).any(Pattern::is_spent) {
            return Err(QueryError::Invalid(
                "the regular expressions take too much work: simplify them, or choose a shorter time".into(),
            ));
        }
        Ok(answer)
    }

    /// Whether it chooses all that its user may see.
    pub fn is_broad(&self) -> bool {
        *self == Self { user: self.user, ..Self::default() }
    }
}

/// A part of history.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum When {
    /// The last 30 seconds; if all the chosen processes have exited, their last 30 seconds.
    Recent,
    /// The part of history between two instants. A profile takes the buckets at the edges whole.
    Between {
        /// The start, or none for the start of history.
        from: Option<SystemTime>,
        /// The end, or none for now.
        until: Option<SystemTime>,
    },
    /// The same for a reply that cannot state its range: the buckets at the edges count by their overlap.
    Exactly {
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

    /// The start and the end, unless they depend on the chosen processes.
    pub fn bounds(self) -> Option<(Option<SystemTime>, Option<SystemTime>)> {
        match self {
            Self::Recent => None,
            Self::Between { from, until } | Self::Exactly { from, until } => Some((from, until)),
        }
    }
}

/// What to measure, and for whom.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Query {
    /// What to measure.
    pub kind: &'static ProfileType,
    /// Only the time in this state, which is one of the type's.
    pub state: Option<ThreadState>,
    /// For whom.
    pub filter: Filter,
    /// What it must tell about each sample.
    pub detail: Detail,
    /// The code in which each stack must have a frame.
    pub range: Option<CodeRange>,
}

impl Query {
    /// Whether it asks for the time that threads spend in `state`.
    pub fn counts(&self, state: ThreadState) -> bool {
        match self.kind.source {
            DataSource::Clock => state == ThreadState::Running,
            _ => self.kind.states().contains(&state) && self.state.is_none_or(|only| only == state),
        }
    }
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
    /// None of the time that was asked for has data.
    #[error("{sentence}")]
    Missing {
        /// Why, and what history covers.
        sentence: String,
        /// How much time was asked for.
        time: Duration,
    },
    /// The process or thread is not that of the filter's user.
    #[error("{0}")]
    Forbidden(String),
    /// Too much is being asked at once.
    #[error("{0}")]
    Busy(String),
    /// The daemon is not sampling.
    #[error("{0}")]
    Unavailable(String),
}

impl QueryError {
    /// The answer does not fit in what is left of the memory budget.
    pub fn no_memory() -> Self {
        Self::Busy("the daemon has too little memory left for that answer: ask for less, try later, or raise its --memory".into())
    }
}
