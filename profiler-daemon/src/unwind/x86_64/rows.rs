//! Remembers the rows of CFI in which samples have been taken.
//!
//! A large program keeps being interrupted at addresses that were never seen, but some of them share a row
//! with one that was. Their rules then need no page of the file.

use std::collections::BTreeMap;
use std::ops::Range;

use super::instructions::Code;
use super::{Register, SIGNAL_RETURN};
use crate::unwind::arch::Offsets;
use crate::unwind::cfi::CfiEntry;
use crate::unwind::rule::Rule;

/// Beyond this, all are forgotten.
const MAX_ROWS: usize = 8192;
/// A longer row without a frame is not searched for a signal's trampoline, and so not remembered.
const MAX_SEARCHED_BYTES: u64 = 4096;

/// The end and the rule of each row, by its start.
#[derive(Default)]
pub struct Rows(BTreeMap<u64, (u64, Offsets)>);

impl Rows {
    /// The rule for a frame that is interrupted at `address`, if that is known.
    pub fn get(&self, address: u64) -> Option<Offsets> {
        let (_, &(end, offsets)) = self.0.range(..=address).next_back()?;
        (address < end).then_some(offsets)
    }

    /// Remembers the row of `entry`, as far as its rule is sure to hold for an interrupted frame.
    pub fn learn(&mut self, entry: &CfiEntry, code: &Code<'_>) {
        let (Rule::Cfi(offsets), Range { mut start, end }) = (&entry.rule, entry.row.clone()) else {
            return;
        };
        // A signal's trampoline may have the CFI of a function without a frame. Its system call returns to the
        // address behind it, which may be the first of any function.
        if (offsets.base, offsets.offset) != (Register::SP, 8) {
            start = start.max(entry.function_start.saturating_add(1));
        } else if may_touch_trampoline(start..end, code) {
            return;
        }
        if self.0.len() >= MAX_ROWS {
            self.0.clear();
        }
        if start < end {
            self.0.insert(start, (end, *offsets));
        }
    }
}

fn may_touch_trampoline(row: Range<u64>, code: &Code<'_>) -> bool {
    let margin = SIGNAL_RETURN.len() as u64;
    let [start, end] = [row.start.saturating_sub(margin), row.end.saturating_add(margin)]
        .map(|address| (address.saturating_sub(code.address) as usize).min(code.bytes.len()));
    row.end.wrapping_sub(row.start) > MAX_SEARCHED_BYTES
        || code.bytes[start..end].windows(SIGNAL_RETURN.len()).any(|bytes| bytes == SIGNAL_RETURN)
}

#[cfg(test)]
mod tests {
    use super::super::Saved;
    use super::*;

    /// The addresses that are known after `row` of a function at its start, in code with a trampoline at 0x110.
    fn known(row: Range<u64>, offset: i32) -> Vec<u64> {
        let mut bytes = [0x90; 0x40];
        bytes[0x10..0x19].copy_from_slice(&SIGNAL_RETURN);
        let code = Code { bytes: &bytes, address: 0x100, function_starts: &[], data: &|_| None };
        let rule = Rule::Cfi(Offsets { base: Register::SP, offset, saved: [Saved::Unchanged; 6] });
        let mut rows = Rows::default();
        rows.learn(&CfiEntry { rule, function_start: row.start, row }, &code);
        (0xf0..0x150).filter(|&address| rows.get(address).is_some()).collect()
    }

    #[test]
    fn row_is_known_to_its_ends_but_never_at_a_trampoline() {
        assert_eq!(known(0x11a..0x11d, 8), [0x11a, 0x11b, 0x11c]);
        assert_eq!(known(0x119..0x11c, 16), [0x11a, 0x11b]);
        for row in [0x110..0x119, 0x119..0x11c, 0x100..0x111] {
            assert_eq!(known(row, 8), [0; 0]);
        }
    }
}
