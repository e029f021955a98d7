//! Follows a thread's stack of CRuby control frames.
//!
//! The constants are the same in every release from 3.1 to 4.0. Those that are `usize` count words.

use crate::{FrameWalker, Peek, chain_end, mix, plain_data};

/// The first word of every object.
pub mod object {
    /// The bits that give its type.
    pub const TYPE: u64 = 0x1f;
    /// A class.
    pub const CLASS: u64 = 0x02;
    /// A module.
    pub const MODULE: u64 = 0x03;
    /// A string.
    pub const STRING: u64 = 0x05;
    /// An array.
    pub const ARRAY: u64 = 0x07;
    /// A symbol that is on the heap.
    pub const SYMBOL: u64 = 0x14;
    /// What compaction leaves behind, until all references are updated. Its third word is the new address.
    pub const MOVED: u64 = 0x1e;
    /// The bits that give the type of one of the VM's own objects.
    pub const INTERNAL_TYPE: u64 = 0xf01f;
    /// The special variables of a frame. Its second word is what the frame had in its place.
    pub const SPECIAL_VARIABLES: u64 = 0x201a;
    /// A method entry.
    pub const METHOD_ENTRY: u64 = 0x601a;
    /// An instruction sequence.
    pub const ISEQ: u64 = 0x701a;
    /// Set in a string whose bytes are elsewhere, and in an array whose elements are not.
    pub const STORAGE: u64 = 1 << 13;
    /// Both are set in a string whose bytes are a literal of C.
    pub const STATIC_BYTES: u64 = STORAGE | 1 << 30;
}

/// The flags of a control frame, which its environment holds.
pub mod frame {
    /// The bits that give its type.
    pub const TYPE: u32 = 0x7fff_0001;
    /// A method.
    pub const METHOD: u32 = 0x1111_0001;
    /// The top level of a file.
    pub const TOP: u32 = 0x4444_0001;
    /// A method written in C.
    pub const C_METHOD: u32 = 0x5555_0001;
    /// A block written in C.
    pub const C_BLOCK: u32 = 0x6666_0001;
    /// One that runs nothing, such as the first of each thread.
    pub const DUMMY: u32 = 0x7999_0001;
    /// Its environment is not inside another.
    pub const LOCAL: u32 = 0x02;
    /// `vm_exec` was called for it, and returns when it does.
    pub const FINISH: u32 = 0x20;
    /// Ours: it has been in compiled code, which stores its position only before a call.
    pub const COMPILED: u32 = 1 << 31;
}

/// `rb_execution_context_t`.
pub mod context {
    /// The VM's stack. Control frames grow down from its end.
    pub const STACK: usize = 0;
    /// Its length in words.
    pub const STACK_WORDS: usize = 1;
    /// The innermost control frame.
    pub const FRAME: usize = 2;
    /// The innermost target of a `longjmp`, which is on the native stack.
    pub const TAG: usize = 3;
}

/// `rb_iseq_constant_body`. Compaction does not move it.
pub mod body {
    /// Where an instruction sequence points to it.
    pub const IN_ISEQ: usize = 2;
    /// Its high half is the length of the instructions in words.
    pub const SIZE: usize = 0;
    /// The instructions.
    pub const INSTRUCTIONS: usize = 1;
    /// The path, or an array that begins with it.
    pub const PATH: usize = 8;
    /// `sort`, for a block in that method too.
    pub const BASE_LABEL: usize = 9;
    /// `block in sort`.
    pub const LABEL: usize = 10;
    /// The first line. Where its source begins and ends follows.
    pub const FIRST_LINE: usize = 11;
}

/// `rb_method_entry_t` and its `rb_method_definition_t`.
pub mod method {
    /// An entry's definition.
    pub const DEFINITION: usize = 2;
    /// Its class or module.
    pub const OWNER: usize = 4;
    /// A definition's instruction sequence, if it has one.
    pub const ISEQ: usize = 1;
    /// The id of the name that it was defined with.
    pub const NAME: usize = 4;
    /// A number that no other definition in the process has had.
    pub const SERIAL: usize = 5;
}

// In a control frame.
const FRAME_PC: usize = 0;
const FRAME_ISEQ: usize = 2;
const FRAME_ENVIRONMENT: usize = 4;

/// Where glibc and musl point to a thread's table of TLS blocks, from its thread pointer.
const TLS_TABLE: u64 = 8;
/// How deep in other blocks a block may be, and still be known to belong to its method.
const MAX_NESTING: usize = 8;
/// How much of the end of a string counts towards a stamp.
const TAIL_BYTES: u64 = 32;
/// Below this are only constants such as `nil`. Reading there would cost a page fault.
const FIRST_ADDRESS: u64 = 4096;

plain_data! {
    /// What differs between builds and processes.
    #[derive(Default)]
    pub struct RubyLayout {
        /// The address of a word that the loader has filled in to find `ruby_current_ec` by, or 0.
        pub tls_word: u64,
        /// The rest of that variable's offset. It wraps around.
        pub tls_offset: u64,
        /// If the word is an index into the table of TLS blocks, the size of its entries. 0 if the word is an offset from
        /// the thread pointer.
        pub tls_entry_bytes: u32,
        /// The size of a control frame. Its last word is where compiled code returns to.
        pub frame_bytes: u16,
        /// 1 if a short string has its length among its flags, as in 3.1.
        pub has_length_in_flags: u16,
    }

    /// One frame.
    #[derive(Default)]
    pub struct RubyLink {
        /// Where the [`body`] of its instruction sequence is, or 0.
        pub body: u64,
        /// Where its method entry is, or 0.
        pub method: u64,
        /// Tells those two from others that have had their addresses. 0 if they could not be read.
        pub stamp: u64,
        /// How many words of its instructions are before the next one.
        pub position: u32,
        /// Of [`frame`].
        pub flags: u32,
    }
}

impl RubyLayout {
    /// The address and the length of the bytes of the string at `address`, which begins with `words`.
    #[inline(always)]
    pub fn string_bytes(&self, address: u64, words: &[u64; 32]) -> (u64, u64) {
        if words[0] & object::STORAGE != 0 {
            (words[3], words[2])
        } else if self.has_length_in_flags != 0 {
            (address.wrapping_add(16), words[0] >> 14 & 0x1f)
        } else {
            (address.wrapping_add(24), words[2])
        }
    }
}

/// The address of the elements of the array at `address`, which begins with `words`.
#[inline(always)]
pub fn array_elements(address: u64, words: &[u64; 32]) -> u64 {
    if words[0] & object::STORAGE != 0 { address.wrapping_add(16) } else { words[4] }
}

/// Reads the first five words of the object at `address`, and gives the address that it has now. If there is
/// none, the first word is 0.
#[inline(always)]
pub fn load_object(memory: &impl Peek, address: u64, words: &mut [u64; 32]) -> u64 {
    words[0] = 0;
    if address < FIRST_ADDRESS || !memory.peek(address, 40, words) || words[0] & object::TYPE != object::MOVED
    {
        return address;
    }
    let moved = words[2];
    memory.peek(moved, 40, words);
    moved
}

/// A walk along one thread's frames. Zeros are a valid value.
#[repr(C)]
#[cfg_attr(feature = "user", derive(bytemuck::Zeroable))]
pub struct RubyWalker {
    /// The interpreter's layout.
    pub layout: RubyLayout,
    next: u64,
    stack_end: u64,
    tag: u64,
    has_failed: u64,
    words: [u64; 32],
}

// SAFETY: all three are made of integers.
unsafe impl FrameWalker for RubyWalker {
    const SLOT: u32 = 1;
    type Layout = RubyLayout;
    type Link = RubyLink;

    #[inline(never)]
    fn start(&mut self, layout: &RubyLayout, memory: &impl Peek, thread_pointer: u64) {
        self.layout = *layout;
        (self.next, self.stack_end, self.tag, self.has_failed) = (0, 0, 0, 1);
        let variable = self.context_variable(memory, thread_pointer);
        if !memory.peek(variable, 8, &mut self.words) {
            return;
        }
        // A thread that is not Ruby's has no context, and one that is starting has no stack.
        if self.words[0] != 0 {
            if !memory.peek(self.words[0], 32, &mut self.words) {
                return;
            }
            let stack_bytes = self.words[context::STACK_WORDS].wrapping_mul(8);
            self.stack_end = self.words[context::STACK].wrapping_add(stack_bytes);
            (self.next, self.tag) = (self.words[context::FRAME], self.words[context::TAG]);
        }
        self.has_failed = 0;
    }

    #[inline(never)]
    fn step(&mut self, memory: &impl Peek, link: &mut RubyLink) -> bool {
        if self.next >= self.stack_end || self.has_failed != 0 {
            return false;
        }
        let frame_bytes = self.layout.frame_bytes as u8;
        self.has_failed = 1;
        if !memory.peek(self.next, frame_bytes, &mut self.words) {
            return false;
        }
        let (pc, iseq) = (self.words[FRAME_PC], self.words[FRAME_ISEQ]);
        let is_compiled = self.words[usize::from(frame_bytes.wrapping_sub(8) / 8)] != 0;
        *link = RubyLink { flags: if is_compiled { frame::COMPILED } else { 0 }, ..RubyLink::default() };
        self.load_environment(memory, self.words[FRAME_ENVIRONMENT]);
        link.flags |= self.words[2] as u32;
        let kind = link.flags & frame::TYPE;
        if kind & 1 == 0 || kind < frame::METHOD {
            return false;
        }
        (self.next, self.has_failed) = (self.next.wrapping_add(frame_bytes.into()), 0);
        if kind == frame::TOP && pc == 0 {
            // A C extension is initialised below such a frame, without `vm_exec`.
            link.flags = frame::DUMMY;
        } else if kind != frame::DUMMY && kind != frame::C_BLOCK {
            self.describe(memory, link, iseq, pc);
        }
        true
    }

    fn end(&self) -> u32 {
        if self.has_failed != 0 || self.next > self.stack_end {
            chain_end::CUT
        } else if self.next == self.stack_end {
            chain_end::WHOLE
        } else {
            chain_end::MORE
        }
    }

    /// The context's [`context::TAG`].
    fn anchor(&self) -> u64 {
        self.tag
    }
}

impl RubyWalker {
    /// The address of `ruby_current_ec`. A thread keeps it whether or not it holds the global lock.
    #[inline(always)]
    fn context_variable(&mut self, memory: &impl Peek, thread_pointer: u64) -> u64 {
        self.words[0] = 0;
        if self.layout.tls_word != 0 {
            memory.peek(self.layout.tls_word, 8, &mut self.words);
        }
        let word = self.words[0];
        let mut base = thread_pointer.wrapping_add(word);
        if self.layout.tls_entry_bytes != 0 {
            memory.peek(thread_pointer.wrapping_add(TLS_TABLE), 8, &mut self.words);
            let entry = self.words[0].wrapping_add(word.wrapping_mul(self.layout.tls_entry_bytes.into()));
            memory.peek(entry, 8, &mut self.words);
            base = self.words[0];
        }
        base.wrapping_add(self.layout.tls_offset)
    }

    /// Reads the three words that end at `environment`: its method, the environment around it, and its flags.
    #[inline(always)]
    fn load_environment(&mut self, memory: &impl Peek, environment: u64) {
        memory.peek(environment.wrapping_sub(16), 24, &mut self.words);
    }

    /// Fills in the rest of `link`, whose environment was read last.
    #[inline(always)]
    fn describe(&mut self, memory: &impl Peek, link: &mut RubyLink, iseq: u64, pc: u64) {
        link.method = self.find_method(memory);
        if link.flags & frame::TYPE != frame::C_METHOD {
            load_object(memory, iseq, &mut self.words);
            if self.words[0] & object::INTERNAL_TYPE != object::ISEQ {
                return;
            }
            link.body = self.words[body::IN_ISEQ];
        }
        self.stamp(memory, link, pc);
    }

    /// The method entry of the outermost environment around the one that was read last, or 0.
    #[inline(never)]
    fn find_method(&mut self, memory: &impl Peek) -> u64 {
        // An environment that has just moved to the heap has a pointer in place of its flags, which are odd.
        let kind = |words: &[u64; 32]| words[2] as u32 & (frame::LOCAL | 1);
        for _ in 0..MAX_NESTING {
            if kind(&self.words) != 1 {
                break;
            }
            self.load_environment(memory, self.words[1] & !3);
        }
        if kind(&self.words) != frame::LOCAL | 1 {
            return 0;
        }
        let mut entry = load_object(memory, self.words[0], &mut self.words);
        if self.words[0] & object::INTERNAL_TYPE == object::SPECIAL_VARIABLES {
            entry = load_object(memory, self.words[1], &mut self.words);
        }
        if self.words[0] & object::INTERNAL_TYPE == object::METHOD_ENTRY { entry } else { 0 }
    }

    /// Sets the stamp of `link` from its body and its method, and its position from `pc`. Freed objects soon give
    /// their addresses to others, and compaction moves them, so only what they hold counts.
    #[inline(always)]
    pub fn stamp(&mut self, memory: &impl Peek, link: &mut RubyLink, pc: u64) {
        link.stamp = 0;
        if link.method != 0 {
            load_object(memory, link.method, &mut self.words);
            if self.words[0] & object::INTERNAL_TYPE != object::METHOD_ENTRY
                || !memory.peek(self.words[method::DEFINITION], 48, &mut self.words)
            {
                return;
            }
            link.stamp = mix(mix(0, self.words[method::SERIAL]), self.words[method::NAME]) | 1;
        }
        if link.body == 0 {
            return;
        }
        let mut stamp = core::mem::take(&mut link.stamp);
        if !memory.peek(link.body, 8 * (body::FIRST_LINE as u8 + 4), &mut self.words) {
            return;
        }
        link.position = (pc.wrapping_sub(self.words[body::INSTRUCTIONS]) / 8).min(u32::MAX.into()) as u32;
        stamp = mix(mix(stamp, self.words[body::SIZE]), self.words[body::INSTRUCTIONS]);
        for word in body::FIRST_LINE..body::FIRST_LINE + 4 {
            stamp = mix(stamp, self.words[word]);
        }
        let path = self.words[body::PATH];
        stamp = mix(stamp, self.digest(memory, self.words[body::LABEL]));
        link.stamp = mix(stamp, self.digest(memory, path)) | 1;
    }

    /// Of the length and the end of the string at `address`, or of the first in the array there.
    #[inline(never)]
    fn digest(&mut self, memory: &impl Peek, address: u64) -> u64 {
        let mut address = load_object(memory, address, &mut self.words);
        if self.words[0] & object::TYPE == object::ARRAY {
            memory.peek(array_elements(address, &self.words), 8, &mut self.words);
            address = load_object(memory, self.words[0], &mut self.words);
        }
        if self.words[0] & object::TYPE != object::STRING {
            return 0;
        }
        let (bytes, length) = self.layout.string_bytes(address, &self.words);
        // They never change. And their page belongs to a file, so that it may be absent, as it is after a fork.
        if self.words[0] & object::STATIC_BYTES == object::STATIC_BYTES {
            return mix(mix(0, length), bytes);
        }
        let tail = length.min(TAIL_BYTES);
        (self.words[0], self.words[1], self.words[2], self.words[3]) = (0, 0, 0, 0);
        memory.peek(bytes.wrapping_add(length - tail), tail as u8, &mut self.words);
        mix(mix(mix(mix(mix(0, length), self.words[0]), self.words[1]), self.words[2]), self.words[3])
    }
}
