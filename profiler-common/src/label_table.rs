//! The label table, in which a process publishes labels for its samples. docs/reference/custom-labels.md
//! describes the protocol.
//!
//! Unlike the rest of this crate, the table's layout is shared with other builds. A change needs a new
//! [`LABEL_TABLE_MAGIC`], and the daemon has to go on reading the old one.

use crate::plain_data;

/// The ELF section that is a [`LabelTable`].
pub const LABEL_TABLE_SECTION: &str = "profiler_labels";
/// A label table's first word, which states its version.
pub const LABEL_TABLE_MAGIC: u64 = u64::from_le_bytes(*b"labels/1");
/// How many slots a thread has to choose from.
pub const BUCKET_SLOTS: usize = 8;
/// The most text in a slot.
pub const SLOT_TEXT_BYTES: usize = 1016;
/// A slot is a [`SlotHeader`] and its text: each label as `KEY=VALUE` and a zero byte, outermost first.
pub const SLOT_BYTES: u64 = (size_of::<SlotHeader>() + SLOT_TEXT_BYTES) as u64;
/// A bit of an owner's word that is for the publisher's own use. Readers ignore it.
pub const OWNER_IS_BUSY: u64 = 1;
/// What a thread adds to [`LabelTable::fallback`], with its slot's index, to offer that slot as the fallback.
pub const FALLBACK_OFFER: u64 = 1 << 32;

plain_data! {
    /// Where a process's labels are.
    pub struct LabelTable {
        /// [`LABEL_TABLE_MAGIC`].
        pub magic: u64,
        /// The slot for threads without their own: the sum of [`FALLBACK_OFFER`] and the index, over all
        /// slots on offer. As one word it needs no lock. It names a slot only while exactly one is on offer.
        pub fallback: u64,
        /// The number of slots, divided by [`BUCKET_SLOTS`].
        pub buckets: u64,
        /// The address of one word for each slot: the thread pointer of its owner, or 0.
        pub owners: u64,
        /// The address of the slots.
        pub slots: u64,
    }

    /// The start of a slot, which is written as one word.
    #[derive(Eq, PartialEq)]
    pub struct SlotHeader {
        /// How much of the text is valid. The publisher never writes to that part.
        pub length: u32,
        /// Changes with each store of `length`.
        pub version: u32,
    }

    /// A record with the labels of the sample of the same thread and time. It precedes that sample.
    pub struct LabelText {
        /// [`kind::LABELS`](crate::kind::LABELS), where a [`Header`](crate::Header) has its kind.
        pub kind: u32,
        /// The thread.
        pub tid: u32,
        /// The sample's time.
        pub time: u64,
        /// How much of `text` is filled in.
        pub length: u64,
        /// A copy of the slot's text.
        pub text: [u8; SLOT_TEXT_BYTES],
    }
}

/// The index of the first of the slots that the thread with `thread_pointer` may own.
#[inline(always)]
pub fn first_slot(thread_pointer: u64, buckets: u64) -> u64 {
    let hash = thread_pointer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (hash.wrapping_mul(buckets) >> 32) * BUCKET_SLOTS as u64
}

impl LabelTable {
    /// The address of the owners' words that [`LabelTable::slot`] needs.
    #[inline(always)]
    pub fn bucket(&self, thread_pointer: u64) -> u64 {
        self.owners.wrapping_add(first_slot(thread_pointer, self.buckets) * 8)
    }

    /// The address of the thread's own slot; or else, with `use_fallback`, of the fallback slot.
    #[inline(always)]
    pub fn slot(&self, thread_pointer: u64, bucket: &[u64; BUCKET_SLOTS], use_fallback: bool) -> Option<u64> {
        let own = bucket.iter().position(|owner| owner & !OWNER_IS_BUSY == thread_pointer);
        let index = match own {
            Some(place) => first_slot(thread_pointer, self.buckets) + place as u64,
            None if use_fallback && self.fallback / FALLBACK_OFFER == 1 => self.fallback % FALLBACK_OFFER,
            None => return None,
        };
        Some(self.slots.wrapping_add(index.wrapping_mul(SLOT_BYTES)))
    }
}
