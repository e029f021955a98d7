//! What crosses the kernel boundary for HotSpot's threads.

use crate::{plain_data, uncolour};

/// The indexes in a sample's `peeked`.
pub mod peek {
    /// The stack pointer in the thread's `JavaFrameAnchor`.
    pub const LAST_JAVA_SP: usize = 0;
    /// The address in it.
    pub const LAST_JAVA_PC: usize = 1;
    /// The frame pointer in it.
    pub const LAST_JAVA_FP: usize = 2;
    /// Its innermost `ContinuationEntry`, if it carries a virtual thread.
    pub const CONTINUATION_ENTRY: usize = 3;
    /// The newest `StackChunk` of that continuation, which the BPF programs find by themselves.
    pub const TAIL: usize = 4;
}

/// Where a `ContinuationEntry` has its `Continuation`: after an empty member for the platform, and its parent.
pub const ENTRY_CONTINUATION: u64 = 16;
/// The most chunks of one continuation that are copied.
pub const MAX_CHUNKS: usize = 8;

/// The values of [`ChunkLayout::encoding`].
pub mod encoding {
    /// A reference is an address.
    pub const PLAIN: u8 = 1;
    /// It has 32 bits, and is shifted and added to a base.
    pub const COMPRESSED: u8 = 2;
    /// It has generational ZGC's colour in its low bits.
    pub const COLOURED: u8 = 3;
}

plain_data! {
    /// The way from a continuation to its frozen frames. Offsets are in bytes.
    #[derive(Default, Eq, PartialEq)]
    pub struct ChunkLayout {
        /// What compressed references count from.
        pub base: u64,
        /// How far they are shifted.
        pub shift: u8,
        /// One of [`encoding`], or 0 if there are no virtual threads.
        pub encoding: u8,
        /// `Continuation.tail`
        pub tail: u8,
        /// `Continuation.mounted`
        pub mounted: u8,
        /// `StackChunk.parent`
        pub parent: u8,
        /// `StackChunk.sp`: the word at which its frames begin.
        pub sp: u8,
        /// `StackChunk.size`, in words.
        pub size: u8,
        /// A chunk's first word of stack.
        pub stack: u8,
        /// It fills [`ThreadHints::stack_layout`](crate::ThreadHints::stack_layout).
        pub unused: u64,
    }
}

impl ChunkLayout {
    /// The address in the reference with which `word` begins, or 0.
    #[inline(always)]
    pub fn address(&self, word: u64) -> u64 {
        match self.encoding {
            encoding::COMPRESSED if word as u32 == 0 => 0,
            encoding::COMPRESSED => self.base.wrapping_add(u64::from(word as u32) << (self.shift & 7)),
            encoding::COLOURED => uncolour(word),
            _ => word,
        }
    }
}

/// Whether the object with this mark word has been copied elsewhere, or is being.
#[inline(always)]
pub fn is_forwarded(mark: u64) -> bool {
    mark & 3 == 3
}
