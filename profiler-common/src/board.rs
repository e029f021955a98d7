//! Labels that a process publishes for its samples. docs/kokkos.md describes the protocol.
//!
//! Unlike the rest of this crate, the board's layout is shared with other builds. A change needs a new
//! [`BOARD_MAGIC`], and the daemon has to go on reading the old one.

use crate::plain_data;

/// The ELF section that is a [`Board`].
pub const BOARD_SECTION: &str = "profiler_labels";
/// A board's first word, which states its version.
pub const BOARD_MAGIC: u64 = u64::from_le_bytes(*b"labels/1");
/// How many sheets a thread has to choose from.
pub const BUCKET_SHEETS: usize = 8;
/// The most text on a sheet.
pub const SHEET_TEXT_BYTES: usize = 1016;
/// A sheet is a [`Stamp`] and its text: each label as `KEY=VALUE` and a zero byte, outermost first.
pub const SHEET_BYTES: u64 = (size_of::<Stamp>() + SHEET_TEXT_BYTES) as u64;
/// A bit of an owner's word that is the publisher's own.
pub const OWNER_IS_BUSY: u64 = 1;
/// What the thread that lends sheet 0 adds to [`Board::lent`].
pub const LENDER: u64 = 1 << 32;

plain_data! {
    /// Where a process's labels are.
    pub struct Board {
        /// [`BOARD_MAGIC`].
        pub magic: u64,
        /// The sum of [`LENDER`] and the sheet's index, over all sheets that are lent to threads without one.
        /// As one word it needs no lock. It names a sheet only while there is exactly one.
        pub lent: u64,
        /// There are [`BUCKET_SHEETS`] times as many sheets.
        pub buckets: u64,
        /// The address of one word for each sheet: the thread pointer of its thread, or 0.
        pub owners: u64,
        /// The address of the sheets.
        pub sheets: u64,
    }

    /// The start of a sheet, which is written as one word.
    #[derive(Eq, PartialEq)]
    pub struct Stamp {
        /// How much of the text counts. That part is never written to.
        pub length: u32,
        /// It changes with each length.
        pub version: u32,
    }

    /// The labels of the sample of the same thread and time, which they go ahead of.
    pub struct LabelText {
        /// [`kind::LABELS`](crate::kind::LABELS), where a [`Header`](crate::Header) has its kind.
        pub kind: u32,
        /// The thread.
        pub tid: u32,
        /// The sample's time.
        pub time: u64,
        /// How much of `text` is filled in.
        pub length: u64,
        /// A copy of the sheet's.
        pub text: [u8; SHEET_TEXT_BYTES],
    }
}

/// The index of the first of the sheets that the thread with `thread_pointer` may own.
#[inline(always)]
pub fn first_sheet(thread_pointer: u64, buckets: u64) -> u64 {
    let hash = thread_pointer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (hash.wrapping_mul(buckets) >> 32) * BUCKET_SHEETS as u64
}

impl Board {
    /// The address of the owners' words that [`Board::sheet`] needs.
    #[inline(always)]
    pub fn bucket(&self, thread_pointer: u64) -> u64 {
        self.owners.wrapping_add(first_sheet(thread_pointer, self.buckets) * 8)
    }

    /// The address of the thread's own sheet; or else, if it `may_borrow`, of the one that is lent.
    #[inline(always)]
    pub fn sheet(&self, thread_pointer: u64, bucket: &[u64; BUCKET_SHEETS], may_borrow: bool) -> Option<u64> {
        let own = bucket.iter().position(|owner| owner & !OWNER_IS_BUSY == thread_pointer);
        let index = match own {
            Some(place) => first_sheet(thread_pointer, self.buckets) + place as u64,
            None if may_borrow && self.lent / LENDER == 1 => self.lent % LENDER,
            None => return None,
        };
        Some(self.sheets.wrapping_add(index.wrapping_mul(SHEET_BYTES)))
    }
}
