//! Follows a thread's chain of CPython frames.
//!
//! Offsets and lengths are single bytes, so that neither the compiler nor the verifier needs a bounds check.

use crate::{FrameWalker, Peek, chain_end, mix, plain_data};

/// Where a `str` and a `bytes` have their length. Their hash follows it.
pub const PYTHON_LENGTH: u8 = 16;
/// Where the contents of a `bytes` begin.
pub const PYTHON_BYTES_DATA: u8 = 32;

/// glibc keeps the values of this many keys in the control block itself.
const KEYS: u64 = 32;
/// The first of them, each after a sequence number.
const GLIBC_VALUES: u64 = 0x318;
/// musl has the address of its values here, and glibc has zero.
const MUSL_VALUES: u64 = 0x80;
/// How much of the end of a text counts towards a stamp.
const TAIL_BYTES: u8 = 24;

plain_data! {
    /// Byte offsets in the structures of one release of CPython.
    pub struct PythonLayout {
        /// The `pthread_t` in a thread state.
        pub state_thread: u8,
        /// Its innermost frame, or else its innermost `_PyCFrame`.
        pub state_frame: u8,
        /// Where the innermost frame ends in a `_PyCFrame`, or 0 if the state points to that frame itself.
        pub cframe_bytes: u8,
        /// A frame's caller.
        pub frame_previous: u8,
        /// Its code object.
        pub frame_code: u8,
        /// Its instruction: an index until 3.10, then a pointer.
        pub frame_position: u8,
        /// The byte that tells where native code entered the interpreter, or 0 if it does for every frame.
        pub frame_mark: u8,
        /// From this mark up, a frame has no code and only stands for such an entry. 0 if there are none.
        pub entry_mark: u8,
        /// A code object's first line.
        pub code_first_line: u8,
        /// Its serial number, or the first line again.
        pub code_serial: u8,
        /// Its file.
        pub code_file: u8,
        /// Its name.
        pub code_name: u8,
        /// Its table of lines, which is the last of these fields.
        pub code_lines: u8,
        /// Its instructions, or 0 if they are elsewhere.
        pub code_instructions: u8,
        /// The characters of an ASCII `str`.
        pub ascii_data: u8,
        /// The characters of any other `str`.
        pub unicode_data: u8,
    }

    /// One frame.
    #[derive(Default)]
    pub struct PythonLink {
        /// Where it is.
        pub address: u64,
        /// Where its code object is.
        pub code: u64,
        /// Tells that object from others that have had its address. 0 if it could not be read.
        pub stamp: u64,
        /// The low half of the word at [`PythonLayout::frame_position`].
        pub position: u32,
        /// The byte at [`PythonLayout::frame_mark`].
        pub mark: u32,
    }
}

impl PythonLayout {
    /// Whether a frame with `mark` has no code.
    pub fn is_entry_frame(&self, mark: u32) -> bool {
        self.entry_mark != 0 && mark >= u32::from(self.entry_mark)
    }
}

/// A walk along one thread's frames. Zeros are a valid value.
#[repr(C)]
#[cfg_attr(feature = "user", derive(bytemuck::Zeroable))]
pub struct PythonWalker {
    /// The interpreter's layout.
    pub layout: PythonLayout,
    cframe: u64,
    next: u64,
    /// The caller of the first entry frame, as the `_PyCFrame` before has it; or 0.
    beyond_entry: u64,
    has_failed: u64,
    words: [u64; 32],
}

// SAFETY: all three are made of integers.
unsafe impl FrameWalker for PythonWalker {
    const SLOT: u32 = 0;
    type Layout = PythonLayout;
    type Link = PythonLink;

    #[inline(never)]
    fn start(&mut self, layout: &PythonLayout, memory: &impl Peek, thread_pointer: u64) {
        self.layout = *layout;
        (self.cframe, self.next, self.beyond_entry, self.has_failed) = (0, 0, 0, 1);
        let state = self.find_state(memory, thread_pointer);
        if state == 0 || !self.load_word(memory, state, self.layout.state_frame) {
            return;
        }
        if self.layout.cframe_bytes != 0 {
            self.cframe = self.words[0];
            self.skip_unfinished_cframe(memory);
            if !self.load_word(memory, self.cframe, self.layout.cframe_bytes.wrapping_sub(8)) {
                return;
            }
        }
        (self.next, self.has_failed) = (self.words[0], 0);
    }

    #[inline(never)]
    fn step(&mut self, memory: &impl Peek, link: &mut PythonLink) -> bool {
        if self.next == 0 {
            return false;
        }
        link.address = self.next;
        let bytes = (self.layout.frame_position.max(self.layout.frame_mark) | 7).wrapping_add(1);
        if !memory.peek(self.next, bytes, &mut self.words) {
            (self.next, self.has_failed) = (0, 1);
            return false;
        }
        self.next = self.field(self.layout.frame_previous);
        // Since 3.14, a reference has flags in its lowest bits.
        link.code = self.field(self.layout.frame_code) & !7;
        link.position = self.field(self.layout.frame_position) as u32;
        link.mark = self.field(self.layout.frame_mark) as u32 & 0xff;
        link.stamp = 0;
        if !self.layout.is_entry_frame(link.mark) {
            link.stamp = self.stamp(memory, link.code);
        } else if self.beyond_entry != 0 {
            self.next = core::mem::take(&mut self.beyond_entry);
        }
        true
    }

    fn end(&self) -> u32 {
        match (self.next, self.has_failed) {
            (0, 0) => chain_end::WHOLE,
            (0, _) => chain_end::CUT,
            _ => chain_end::MORE,
        }
    }

    /// The thread's innermost `_PyCFrame`, if the release has them.
    fn anchor(&self) -> u64 {
        self.cframe
    }
}

impl PythonWalker {
    /// The evaluator links its `_PyCFrame` in before it stores the frame there, and until then the one before
    /// counts. Its entry frame gets its caller later still.
    #[inline(always)]
    fn skip_unfinished_cframe(&mut self, memory: &impl Peek) {
        memory.peek(
            self.cframe.wrapping_add(self.layout.cframe_bytes.wrapping_sub(8).into()),
            16,
            &mut self.words,
        );
        let (frame, previous) = (self.words[0], self.words[1]);
        if previous != 0
            && !(self.load_word(memory, frame, self.layout.frame_code)
                && self.load_word(memory, self.words[0], 0))
        {
            self.cframe = previous;
        } else if previous != 0 && self.load_word(memory, previous, self.layout.cframe_bytes.wrapping_sub(8))
        {
            self.beyond_entry = self.words[0];
        }
    }

    /// Each thread keeps its state under a pthread key, whether or not it holds the GIL. Which key that is
    /// shows in the state, which names its thread.
    #[inline(always)]
    fn find_state(&mut self, memory: &impl Peek, thread_pointer: u64) -> u64 {
        memory.peek(thread_pointer.wrapping_add(MUSL_VALUES), 8, &mut self.words);
        let (mut slot, stride) = match self.words[0] {
            0 => (thread_pointer.wrapping_add(GLIBC_VALUES), 16),
            values => (values, 8),
        };
        for _ in 0..KEYS {
            if !self.load_word(memory, slot, 0) {
                break;
            }
            // Reading address zero would cost a page fault.
            let value = self.words[0];
            if value != 0
                && self.load_word(memory, value, self.layout.state_thread)
                && self.words[0] == thread_pointer
            {
                return value;
            }
            slot = slot.wrapping_add(stride);
        }
        0
    }

    /// A digest of the code object at `code`, or 0. Python's allocator gives the addresses of a freed object and
    /// of its strings to the very next ones, so their contents have to count.
    #[inline(always)]
    pub fn stamp(&mut self, memory: &impl Peek, code: u64) -> u64 {
        if !memory.peek(code, self.layout.code_lines.wrapping_add(8), &mut self.words) {
            return 0;
        }
        let (name, file) = (self.field(self.layout.code_name), self.field(self.layout.code_file));
        let lines = self.field(self.layout.code_lines);
        let first_line = self.field(self.layout.code_first_line) & 0xffff_ffff;
        let mut stamp = mix(0, self.field(self.layout.code_serial) << 32 | first_line);
        stamp = self.mix_text(memory, stamp, name, self.layout.ascii_data);
        stamp = self.mix_text(memory, stamp, file, self.layout.ascii_data);
        self.mix_text(memory, stamp, lines, PYTHON_BYTES_DATA) | 1
    }

    /// Adds the length, the hash and the end of a `str` or `bytes`. Most have never been hashed.
    #[inline(always)]
    fn mix_text(&mut self, memory: &impl Peek, stamp: u64, object: u64, data: u8) -> u64 {
        memory.peek(object.wrapping_add(PYTHON_LENGTH.into()), 16, &mut self.words);
        let (length, hash) = (self.words[0], self.words[1]);
        let end = object.wrapping_add(data.into()).wrapping_add(length);
        let stamp = mix(stamp, length ^ hash);
        memory.peek(end.wrapping_sub(TAIL_BYTES.into()), TAIL_BYTES, &mut self.words);
        mix(mix(mix(stamp, self.words[0]), self.words[1]), self.words[2])
    }

    #[inline(always)]
    fn load_word(&mut self, memory: &impl Peek, base: u64, offset: u8) -> bool {
        memory.peek(base.wrapping_add(offset.into()), 8, &mut self.words)
    }

    /// What was last read, from `offset` to the end of its word.
    #[inline(always)]
    fn field(&self, offset: u8) -> u64 {
        self.words[usize::from(offset / 8)] >> (offset % 8 * 8)
    }
}
