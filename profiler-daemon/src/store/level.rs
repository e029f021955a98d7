//! How much detail a segment has.

/// A step on the way from every sample to little more than totals.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Level(pub u32);

impl Level {
    /// Everything, as it was recorded.
    pub const LOG: Self = Self(0);
    /// Every sample, without the brief processes that had none.
    pub const WHOLE: Self = Self(1);
    /// Every sample, without addresses and lines.
    pub const FUNCTIONS: Self = Self(2);
    /// The last with threads, and with a bucket for each minute.
    pub const THINNED: Self = Self(4);
    /// The least detail. Beyond it, time is dropped.
    pub const FLOOR: Self = Self(5);

    /// The width of a bucket.
    pub fn bucket_seconds(self) -> u64 {
        match self.0 {
            0 => 1,
            1 => 10,
            2..=4 => 60,
            _ => 600,
        }
    }

    /// How many samples one rare stack may stand for.
    pub fn thinning(self) -> u64 {
        match self.0 {
            0..=2 => 1,
            3 => 4,
            4 => 16,
            _ => 128,
        }
    }

    /// Whether frames have their addresses and lines.
    pub fn has_lines(self) -> bool {
        self <= Self::WHOLE
    }

    /// Whether samples have their threads, and brief threads are listed.
    pub fn has_threads(self) -> bool {
        self <= Self::THINNED
    }
}
