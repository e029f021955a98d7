//! How much of the truth a profile holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Empty, FrameKind, Lived, Missing, RangeReading, Throttled};

/// Why a stack ends where it does.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Stop {
    /// The stack is whole.
    Root,
    /// Neither the file's tables nor its instructions tell where the caller is.
    NoRule,
    /// The stack goes on past the part that was copied.
    CopyEnded,
    /// A page of the stack was not in memory.
    PageMissing,
    /// The next frame failed a check, and would have been wrong.
    BadFrame,
    /// The code is in no known mapping, or its file could not be read.
    NoFile,
    /// The thread was not running 64-bit code.
    Unsupported,
    /// The daemon was behind, so the sample came without its stack, or without the records of its code.
    Overload,
    /// The code is in a file of another architecture.
    Foreign,
}

impl Stop {
    /// Every reason.
    pub const ALL: [Self; 9] = [
        Self::Root,
        Self::NoRule,
        Self::CopyEnded,
        Self::PageMissing,
        Self::BadFrame,
        Self::NoFile,
        Self::Unsupported,
        Self::Overload,
        Self::Foreign,
    ];

    /// The words in the marker frame, in reports and in the metric's label.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::NoRule => "no unwind rule",
            Self::CopyEnded => "stack copy ended",
            Self::PageMissing => "stack page missing",
            Self::BadFrame => "bad frame",
            Self::NoFile => "code unreadable",
            Self::Unsupported => "32-bit code",
            Self::Overload => "overload",
            Self::Foreign => "other architecture",
        }
    }
}

/// What a profile lacks, and the kernel's own count to check it against.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Completeness {
    /// Samples in the profile.
    pub samples: u64,
    /// Samples that left no trace but this count. Nobody knows whose they were, so it is the daemon's.
    /// Here and in the next, each event of a counter is a sample that was due.
    pub samples_lost: u64,
    /// Samples that were skipped to lower the rate under load. Those in the profile carry their time.
    pub samples_thinned: u64,
    /// Samples that were left out for lack of memory. Those in the profile carry their time too.
    pub samples_thinned_for_memory: u64,
    /// Samples that count under a similar stack of their process, since history is old or its range is long.
    pub samples_merged: u64,
    /// The weight that was moved at a time in that merging, as a mean by weight.
    pub merged_at_once: u64,
    /// Samples whose leaf is a compiled method that may have been running one of its inlined callees.
    pub samples_inlining_unknown: u64,
    /// Samples whose stack does not reach its root, by reason. [`Stop::Root`] is never a key.
    pub stacks_cut: BTreeMap<Stop, u64>,
    /// Frames of code, summed over all samples.
    pub frames: u64,
    /// Those among them that have no name.
    pub frames_unnamed: u64,
    /// The CPU time that the samples stand for.
    pub sampled_cpu: Duration,
    /// The CPU time that the kernel's scheduler charged to the same threads.
    pub kernel_cpu: Duration,
    /// In a wall-clock or off-CPU profile, the time in each of [`ThreadState::ALL`](super::ThreadState::ALL).
    pub states: [Duration; 3],
    /// In such a profile, the time of the chosen threads that was not measured, and is in no state.
    pub untimed: Duration,
    /// How much CPU limits held back the cgroups of the chosen processes.
    pub throttled: Throttled,
    /// How the query's range of code was read, in each file that has its path.
    pub ranges: Vec<RangeReading>,
    /// Samples that were left out, since they have no frame there.
    pub samples_outside: u64,
    /// Samples that a filter has left out of the finished profile.
    pub samples_filtered: u64,
    /// The weight of those among them that were left out for their frames. Shares in tables are of the whole with this.
    pub weight_filtered: u64,
    /// The kinds of frame that a filter has left out.
    pub kinds_hidden: Vec<FrameKind>,
    /// For how long any chosen process lived in the time that has data.
    pub lived: Lived,
    /// If the profile is from a file: what that says of it, as headings and their figures. It stands for the counts here.
    pub comments: Option<Vec<(String, String)>>,
    /// Samples of the chosen process's descendants, which the profile does not have.
    pub samples_in_descendants: u64,
    /// The CPUs that are not sampled.
    pub cpus_left_out: Arc<[u32]>,
    /// The part of the time that was asked for which has no data.
    pub missing: Missing,
    /// Why the profile has no samples, if it has none.
    pub empty: Option<Empty>,
}
