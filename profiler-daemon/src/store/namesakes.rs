//! Finds the functions that share their name with another. A profile tells those apart even if it has only one of them.

use super::dictionary::{Dictionary, FunctionRow, SCRIPT};
use crate::model::Frame;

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
