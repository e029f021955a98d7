//! Time for which there is no data, which must never read as idle.

/// Why there is no data for some time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Cause {
    /// History has dropped it, for its age or for lack of memory.
    BeforeHistory,
    /// The daemon had not started, or the host was suspended.
    NotRunning,
    /// Its samples were lost.
    Lost,
}
