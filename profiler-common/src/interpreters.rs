//! The frames of an interpreter that keeps them off the native stack, so that a sample's copy lacks them.
//!
//! The BPF programs follow them with each sample, and the daemon does for a thread that is blocked. Both run
//! the runtime's [`FrameWalker`].

use crate::plain_data;

/// How many frames one [`FramePart`] holds.
pub const PART_LINKS: usize = 32;
/// The most frames that are captured. Each part takes a tail call, of which the kernel allows 32.
pub const MAX_LINKS: usize = 32 * PART_LINKS;

/// One frame, as its walker describes it.
pub type Link = [u64; 4];
/// Room for any walker's layout.
pub type LayoutWords = [u64; 5];

/// The values of [`FramePart::end`].
pub mod chain_end {
    /// Another part follows.
    pub const MORE: u32 = 0;
    /// The thread's first frame was reached.
    pub const WHOLE: u32 = 1;
    /// The chain is too long, or could not be read.
    pub const CUT: u32 = 2;
}

plain_data! {
    /// A value of the `INTERPRETERS` map, whose keys are pids.
    pub struct InterpreterHint {
        /// The [`FrameWalker::SLOT`] of the process's interpreter.
        pub slot: u32,
        /// The length of its latest chain, by which the cost of the next is guessed.
        pub depth: u32,
        /// Begins with its [`FrameWalker::Layout`].
        pub layout: LayoutWords,
    }

    /// Some of the frames of a sample with [`flag::INTERPRETED`](crate::flag::INTERPRETED), which they follow.
    pub struct FramePart {
        /// [`kind::FRAME_PART`](crate::kind::FRAME_PART), where a [`Header`](crate::Header) has its kind.
        pub kind: u32,
        /// The thread.
        pub tid: u32,
        /// The sample's time.
        pub time: u64,
        /// As [`FrameWalker::anchor`] gives it.
        pub anchor: u64,
        /// The walker's slot.
        pub slot: u64,
        /// How many of `links` are filled in.
        pub count: u32,
        /// One of [`chain_end`].
        pub end: u32,
        /// Leaf first.
        pub links: [Link; PART_LINKS],
    }
}

/// The memory of a process.
pub trait Peek {
    /// Puts `bytes` from `address` at the start of `words`. If they cannot be read, it puts zeros and gives false.
    ///
    /// The length is one byte, so that neither the compiler nor the verifier needs a bounds check.
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool;
}

/// A walk along one thread's frames, from the leaf.
///
/// # Safety
/// The walker, its layout and its link must be made of integers, since the BPF programs keep them in plain words.
pub unsafe trait FrameWalker {
    /// Its place in [`WALKERS`](crate::runtime::WALKERS).
    const SLOT: u32;
    /// What it must know of the interpreter's build. It fits in [`LayoutWords`].
    type Layout;
    /// One frame. It has the size of a [`Link`].
    type Link;

    /// Goes to the innermost frame of the thread whose control block is at `thread_pointer`.
    fn start(&mut self, layout: &Self::Layout, memory: &impl Peek, thread_pointer: u64);

    /// Describes the next frame in `link`. False if there is none.
    fn step(&mut self, memory: &impl Peek, link: &mut Self::Link) -> bool;

    /// How the chain ends if no more of it is read: one of [`chain_end`].
    fn end(&self) -> u32;

    /// A word of the thread's state that helps to place its frames among the native ones.
    fn anchor(&self) -> u64;
}

/// Adds `word` to the digest `stamp`. A stamp tells a code object from others that have had its address.
#[inline(always)]
pub fn mix(stamp: u64, word: u64) -> u64 {
    let product = (stamp ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}
