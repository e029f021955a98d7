//! Why an answer has nothing in it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Pid;
use super::near::{near_names, shortened};

/// Why a profile has no samples, or a list no rows. Its names are a target's or a client's.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Empty {
    /// The chosen processes lived, and no sample found them running. The scheduler charged them so much.
    Idle(Duration),
    /// The same, but samples were lost, which may have been theirs.
    Lost,
    /// The scheduler charged them so much, and some CPUs are not sampled.
    CpusLeftOut(Duration),
    /// Nothing that lived in that time has `value` for `name`.
    NoMatch {
        /// The parameter or label.
        name: String,
        /// What was asked for.
        value: String,
        /// The nearest values that exist, best first.
        near: Vec<Arc<str>>,
    },
    /// Each condition is met by something, but nothing meets all.
    NoneMeetsAll,
    /// No process that the client may see lived in that time.
    NoProcess,
    /// The chosen process lived at another time.
    NotAlive {
        /// When it began.
        started_at: SystemTime,
        /// When it ended, if it has.
        ended_at: Option<SystemTime>,
    },
    /// The chosen process has none, and its descendants have so many.
    Descendants(u64),
    /// The recorded command ended, and left these running.
    Daemonized(Vec<(Pid, Arc<str>)>),
    /// No sample has a frame in the query's range of code.
    OutsideCode,
    /// No frame matches `focus`. These are the nearest names.
    NoFrame(Vec<Arc<str>>),
    /// `ignore` drops every stack that is left.
    AllIgnored,
    /// The file that it was read from has no samples.
    InFile,
    /// No chosen thread was in the state that was asked for.
    NotInState,
    /// A counter has no sample of the chosen threads. This is what its events are called.
    NoEvents(&'static str),
    /// No thread was created.
    NoThreads,
}

impl Empty {
    /// Nothing has `value` for `name`, but some things have the `known` values.
    pub fn no_match<'a>(name: &str, value: &str, known: impl Iterator<Item = &'a str>) -> Self {
        Self::NoMatch { name: shortened(name), value: shortened(value), near: near_names(value, known) }
    }
}
