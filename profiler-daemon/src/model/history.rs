//! How far history reaches.

use std::time::{Duration, SystemTime};

use super::{Gap, TimeRange};

/// What keeps history from reaching further back.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum HistoryLimit {
    /// Its age.
    Age,
    /// The size of its folder.
    Disk,
    /// Its part of the memory.
    Memory,
}

impl HistoryLimit {
    /// Every limit.
    pub const ALL: [Self; 3] = [Self::Age, Self::Disk, Self::Memory];

    /// The name of the flag that sets it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Age => "history",
            Self::Disk => "disk",
            Self::Memory => "memory",
        }
    }
}

/// What history covers. It names no process.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct HistoryStatus {
    /// The time that it covers.
    pub range: TimeRange,
    /// From then on it has every sample, with its thread, addresses and lines.
    pub lines_from: SystemTime,
    /// The times within the range that have no samples at all, oldest first.
    pub gaps: Vec<Gap>,
    /// What its segments take: on disk, or without a folder, in memory.
    pub bytes: u64,
    /// Whether it has a folder.
    pub is_on_disk: bool,
    /// Whether nothing is being added to it.
    pub is_read_only: bool,
    /// `--history`.
    pub age_limit: Duration,
    /// `--disk`, or 0 without a folder.
    pub disk_limit: u64,
    /// None while it has dropped no time.
    pub limit: Option<HistoryLimit>,
    /// How many files are known to be corrupt or cut short.
    pub damaged_files: u64,
    /// Why its folder is not being written, if it is not.
    pub trouble: Option<String>,
}
