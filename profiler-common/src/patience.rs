//! How long records may wait in the ring, which decides when the daemon wakes.
//!
//! A wake-up costs more than a sample. But a file may be deleted before the daemon has opened it, and a process may
//! exit before its memory has been read. So the daemon says which processes and files can wait, and for how long.
//! Whatever it has said nothing about cannot.

use core::time::Duration;

use crate::plain_data;

/// The most files that the `KNOWN_FILES` map holds.
pub const MAX_KNOWN_FILES: u32 = 1024;

plain_data! {
    /// How long a record may wait, in steps of [`Patience::STEP`].
    #[derive(Default, Eq, Ord, PartialEq, PartialOrd)]
    pub struct Patience(pub u32);

    /// A value of the `PATIENCES` map, whose keys are pids. A fork inherits it.
    pub struct ProcessPatience {
        /// The [`Header::process_start`](crate::Header::process_start) that it holds for.
        pub process_start: u64,
        /// The [`Header::cgroups`](crate::Header::cgroups) that it holds for. Those of a process that has moved must be
        /// read while it lives.
        pub cgroups: u64,
        /// That of the process's records.
        pub patience: Patience,
        /// Keeps the size a multiple of 8.
        pub padding: u32,
    }

    /// One version of a file, under one name. It is the key of the `KNOWN_FILES` map, whose values are patiences.
    ///
    /// Only the BPF programs make these, since `stat` gives other numbers on overlayfs and btrfs.
    #[derive(Eq, Hash, PartialEq)]
    pub struct FileKey {
        /// The address of its directory entry.
        pub dentry: u64,
        /// Its inode's number.
        pub number: u64,
        /// The seconds of its `ctime`.
        pub changed_seconds: u64,
        /// The nanoseconds beyond them.
        pub changed_nanos: u32,
        /// It tells the inode from earlier ones with its number.
        pub generation: u32,
    }

    /// The one value of the `ALARM` map. Both sides change it atomically.
    pub struct AlarmState {
        /// A record whose patience is below this has to wake the daemon. It is 0 while the daemon is awake.
        pub wake_below: u64,
        /// A bit for each patience that a record has had since the last drain began.
        pub pending: u64,
    }
}

impl Patience {
    /// The unit.
    pub const STEP: Duration = Duration::from_millis(16);
    /// The daemon has to wake at once.
    pub const NONE: Self = Self(0);
    /// The least that lets samples gather.
    pub const SHORTEST: Self = Self(1);
    /// About a second.
    pub const LONGEST: Self = Self(u64::BITS - 1);

    /// The patience that is nearest to `time` from below, but at least [`Patience::SHORTEST`].
    pub fn within(time: Duration) -> Self {
        Self((time.as_millis() / Self::STEP.as_millis()).clamp(1, Self::LONGEST.0.into()) as u32)
    }

    /// How long it is.
    pub fn duration(self) -> Duration {
        Self::STEP * self.0
    }
}
