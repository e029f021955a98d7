//! Finds the functions that share their name with another. A profile tells those apart even if it has only one of them.

use std::sync::Arc;

use hashbrown::HashMap;

use super::dictionary::{Dictionary, FunctionRow, SCRIPT};
use crate::model::Frame;

/// A host that builds programs has another `main` every moment.
const MOST_NAMESAKES: usize = 8192;

/// A frame for each function that has a namesake in some segment. Clones are cheap.
#[derive(Clone, Default)]
pub struct KnownNamesakes {
    /// Each with the `sequence` of the newest such segment.
    frames: Arc<HashMap<Arc<Frame>, u64>>,
    /// None has a lower one.
    oldest: u64,
}

impl KnownNamesakes {
    /// The frames, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Frame>> {
        self.frames.keys()
    }

    /// Adds those of the segment with this `sequence`. If there are too many, those of older segments give way.
    pub(super) fn add(&mut self, mut found: Vec<Frame>, sequence: u64) {
        if found.is_empty() {
            return;
        }
        let frames = Arc::make_mut(&mut self.frames);
        found.retain(|frame| frames.get_mut(frame).map(|newest| *newest = sequence.max(*newest)).is_none());
        if let Some(excess) = (frames.len() + found.len()).checked_sub(MOST_NAMESAKES + 1) {
            let mut sequences: Vec<u64> = frames.values().copied().collect();
            sequences.sort_unstable();
            self.forget_before(
                sequences.get(excess).map_or(sequence, |last| sequence.min(last.saturating_add(1))),
            );
        }
        let frames = Arc::make_mut(&mut self.frames);
        for frame in found {
            if frames.len() < MOST_NAMESAKES {
                frames.insert(Arc::new(frame), sequence);
            }
        }
        self.oldest = self.oldest.min(sequence);
    }

    /// Forgets those that only segments before this `sequence` had.
    pub(super) fn forget_before(&mut self, sequence: u64) {
        if sequence > self.oldest {
            Arc::make_mut(&mut self.frames).retain(|_, newest| *newest >= sequence);
            self.oldest = sequence;
        }
    }
}

/// Follows one dictionary as it grows.
#[derive(Default)]
pub struct NamesakeFinder {
    /// By name: the first function that has it, plus 1.
    first_uses: Vec<u32>,
    /// How many functions have been looked at.
    seen: usize,
}

impl NamesakeFinder {
    /// A frame for each function that has turned out to have a namesake since the last call. Some may come twice.
    pub fn find(&mut self, dictionary: &Dictionary) -> Vec<Frame> {
        let (rows, mut found) = (dictionary.function_rows(), Vec::new());
        self.first_uses.resize(dictionary.name_count(), 0);
        // Two builds at one path count as one program.
        let identity = |row: &FunctionRow| FunctionRow { binary: dictionary.path_of(row), ..*row };
        // Scripts are told apart within each profile.
        for (number, row) in (1..).zip(rows).skip(self.seen).filter(|(_, row)| row.linkage != SCRIPT) {
            match &mut self.first_uses[row.name as usize] {
                first @ 0 => *first = number,
                &mut first if identity(&rows[first as usize - 1]) != identity(row) => {
                    found.extend([&rows[first as usize - 1], row]);
                }
                _ => {}
            }
        }
        self.seen = rows.len();
        if found.is_empty() {
            return Vec::new();
        }
        let mut reader = dictionary.reader();
        found.into_iter().map(|row| reader.lone_function(row)).collect()
    }
}
