//! What a sample has of a thread in user mode.

use profiler_common::{Link, PEEKS};

use super::{Registers, Stack};

/// A thread's state in user mode.
#[derive(Clone, Debug, Default)]
pub struct UserState {
    /// Its registers.
    pub registers: Registers,
    /// The system call that it is in, if any.
    pub system_call: Option<u64>,
    /// The copy of its stack.
    pub stack: Stack,
    /// How the end of that copy was chosen.
    pub top: TopSource,
    /// Whether the ring had no room for the copy, or for a part of it.
    pub lacked_room: bool,
    /// The stack pointer that the program began with.
    pub initial_sp: u64,
    /// The address of the thread's control block.
    pub thread_pointer: u64,
    /// The words that the thread's runtime asked for, or zeros.
    pub peeked: [u64; PEEKS],
    /// Whether it switches between two stacks. `peeked` is then as [`profiler_common::saved`] says.
    pub has_two_stacks: bool,
    /// The frames of its interpreter, if they were looked for.
    pub attachment: Option<Attachment>,
    /// The text of the labels that its process has published for it.
    pub labels: Option<Box<[u8]>>,
    /// Whether it runs 32-bit code.
    pub compat: bool,
}

/// Where the top of a stack's copy comes from.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum TopSource {
    /// From the kernel or the runtime, or nowhere.
    #[default]
    Given,
    /// It is the thread pointer, which static TLS may put far above the true top.
    Guessed,
    /// The daemon stored it, after a walk that reached the root.
    Learned,
}

/// Frames that were captured with a sample. Only their runtime can read them.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    /// The slot of the walker that captured them. None if no part has arrived.
    pub slot: Option<u32>,
    /// Leaf first.
    pub links: Vec<Link>,
    /// The value of [`FrameWalker::anchor`](profiler_common::FrameWalker::anchor), which helps to merge them
    /// with the native frames.
    pub anchor: u64,
    /// Whether `links` reach the thread's first frame.
    pub is_whole: bool,
}
