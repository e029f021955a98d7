//! Follows a thread's chain of CPython frames.
//!
//! Offsets and lengths are single bytes, so that neither the compiler nor the verifier needs a bounds check.

use crate::{FrameWalker, Peek, Pthread, chain_end, mix, plain_data};

/// How many blocks of [`KEYS`] glibc has. musl has fewer keys.
pub const KEY_BLOCKS: u8 = 32;
/// glibc keeps the values of pthread keys in blocks of this many, each after a sequence number.
const KEYS: u64 = 32;
/// Where a thread state has the next one of its interpreter, and that interpreter.
const STATE_NEXT: u8 = 8;
const STATE_INTERPRETER: u8 = 16;
/// How many interpreters and thread states are looked at, in a process that has subinterpreters.
const MAX_STATES: u32 = 96;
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
        /// The bit at which a `str` has the width of its characters, from its [`PythonLayout::text_state`].
        pub text_width_bit: u8,
        /// By how much the header of every object is longer than usual, as it is in a free-threaded build.
        pub longer_header: u8,
        /// Which copy of its code's instructions a frame runs, or 0 if threads have none of their own.
        pub frame_copy: u8,
    }

    /// What a walk has to know of one process.
    pub struct PythonHint {
        /// The address of `_PyRuntime.interpreters.head`, or 0.
        pub interpreters: u64,
        /// Where an interpreter has the next, which is older.
        pub interpreter_next: u16,
        /// Where it has its first thread state.
        pub interpreter_states: u16,
        /// The block of pthread keys that has the interpreter's.
        pub key_block: u8,
        /// The structures of its release.
        pub layout: PythonLayout,
    }

    /// One frame.
    #[derive(Default)]
    pub struct PythonLink {
        /// Where it is.
        pub address: u64,
        /// Where its code object is, or [`NEXT_INTERPRETER`].
        pub code: u64,
        /// Tells that object from others that have had its address. 0 if it could not be read.
        pub stamp: u64,
        /// The low half of the word at [`PythonLayout::frame_position`].
        pub position: u32,
        /// The byte at [`PythonLayout::frame_mark`].
        pub mark: u32,
    }
}

/// Marks the link that parts the frames of two interpreters. Its address is the outer one's innermost `_PyCFrame`.
pub const NEXT_INTERPRETER: u64 = 1;

impl PythonLayout {
    /// Where a `str` and a `bytes` have their length. Their hash follows it.
    #[inline(always)]
    pub fn length(&self) -> u8 {
        self.longer_header.wrapping_add(16)
    }

    /// Where a `str` has the bits that give its form, and where the contents of a `bytes` begin.
    #[inline(always)]
    pub fn text_state(&self) -> u8 {
        self.longer_header.wrapping_add(32)
    }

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
    /// The thread's state in the interpreter that has called into the present one, or 0.
    outer: u64,
    thread: Pthread,
    /// Where the search of all interpreters has come to.
    search: [u64; 2],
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
    type Layout = PythonHint;
    type Link = PythonLink;

    #[inline(never)]
    fn start(&mut self, hint: &PythonHint, memory: &impl Peek, thread_pointer: u64) {
        self.layout = hint.layout;
        (self.cframe, self.next, self.beyond_entry, self.outer, self.has_failed) = (0, 0, 0, 0, 1);
        let mut state = self.find_state(memory, hint.key_block, thread_pointer);
        if state != 0 && hint.interpreters != 0 {
            state = self.choose_interpreter(memory, hint, state);
        }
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
            if self.outer == 0 || self.has_failed != 0 {
                return false;
            }
            let state = core::mem::take(&mut self.outer);
            (link.address, self.next) = self.innermost(memory, state);
            (link.code, link.stamp, link.position, link.mark) = (NEXT_INTERPRETER, 0, 0, 0);
            return true;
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
            if self.layout.frame_copy != 0 {
                self.leave_copy(memory, link);
            }
            link.stamp = self.stamp(memory, link.code);
        } else if self.beyond_entry != 0 {
            self.next = core::mem::take(&mut self.beyond_entry);
        }
        true
    }

    fn end(&self) -> u32 {
        match (self.next, self.outer, self.has_failed) {
            (0, 0, 0) => chain_end::WHOLE,
            (0, _, 1..) => chain_end::CUT,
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
    #[inline(never)]
    pub fn find_state(&mut self, memory: &impl Peek, key_block: u8, thread_pointer: u64) -> u64 {
        self.thread.find(memory, &mut self.words, thread_pointer);
        let block = u64::from(key_block);
        let (mut slot, stride) = match self.thread.musl_values {
            _ if self.thread.id == 0 => return 0,
            0 if block == 0 => (self.thread.glibc_values.wrapping_add(8), 16),
            0 => {
                memory.peek(self.thread.glibc_blocks.wrapping_add(8 * block), 8, &mut self.words);
                if self.words[0] == 0 {
                    return 0;
                }
                (self.words[0].wrapping_add(8), 16)
            }
            values => (values.wrapping_add(8 * KEYS * block), 8),
        };
        for _ in 0..KEYS {
            if !self.load_word(memory, slot, 0) {
                break;
            }
            // Reading address zero would cost a page fault.
            let value = self.words[0];
            if value != 0
                && self.load_word(memory, value, self.layout.state_thread)
                && self.words[0] == self.thread.id
            {
                return value;
            }
            slot = slot.wrapping_add(stride);
        }
        0
    }

    /// A thread has a state in each interpreter that it uses, and only one is under its key: the first that it got until
    /// 3.11, and then the one that runs. Gives the innermost that has frames, and notes the one that has called it.
    #[inline(never)]
    fn choose_interpreter(&mut self, memory: &impl Peek, hint: &PythonHint, own: u64) -> u64 {
        self.load_word(memory, hint.interpreters, 0);
        self.search = [self.words[0], 0];
        self.load_word(memory, self.search[0].wrapping_add(hint.interpreter_next.into()), 0);
        if self.words[0] == 0 {
            return own;
        }
        for _ in 0..MAX_STATES {
            if !self.search_on(memory, hint, own) {
                break;
            }
        }
        let other = self.outer;
        if other == 0 || self.layout.entry_mark != 0 {
            return own;
        }
        self.outer = 0;
        if self.innermost(memory, own).1 == 0 {
            return other;
        }
        // The main interpreter is the oldest. Between two others, nothing tells which has called which.
        self.load_word(memory, own, STATE_INTERPRETER);
        self.load_word(memory, self.words[0].wrapping_add(hint.interpreter_next.into()), 0);
        if self.words[0] != 0 {
            return own;
        }
        self.outer = own;
        other
    }

    /// Looks at one more interpreter or state. False at the end, or if it has put another of the thread's in `outer`.
    #[inline(never)]
    fn search_on(&mut self, memory: &impl Peek, hint: &PythonHint, own: u64) -> bool {
        let [interpreter, state] = self.search;
        if state == 0 {
            if interpreter == 0 {
                return false;
            }
            self.load_word(memory, interpreter.wrapping_add(hint.interpreter_states.into()), 0);
            self.search[1] = self.words[0];
            self.load_word(memory, interpreter.wrapping_add(hint.interpreter_next.into()), 0);
            self.search[0] = self.words[0];
            return true;
        }
        memory.peek(state, self.layout.state_thread.wrapping_add(8), &mut self.words);
        self.search[1] = self.field(STATE_NEXT);
        if state != own
            && self.field(self.layout.state_thread) == self.thread.id
            && self.innermost(memory, state).1 != 0
        {
            self.outer = state;
            return false;
        }
        true
    }

    /// The innermost `_PyCFrame` of `state`, if the release has them, and its innermost frame.
    #[inline(always)]
    fn innermost(&mut self, memory: &impl Peek, state: u64) -> (u64, u64) {
        self.load_word(memory, state, self.layout.state_frame);
        let first = self.words[0];
        if self.layout.cframe_bytes == 0 {
            return (0, first);
        }
        self.load_word(memory, first, self.layout.cframe_bytes.wrapping_sub(8));
        (first, self.words[0])
    }

    /// Moves the position of `link`, whose frame was read last, from its thread's copy of the instructions to the
    /// code object's own. The list of copies is just before those, and begins with its length.
    #[inline(always)]
    fn leave_copy(&mut self, memory: &impl Peek, link: &mut PythonLink) {
        let copy = self.field(self.layout.frame_copy) & 0xffff_ffff;
        if copy != 0 {
            self.load_word(memory, link.code, self.layout.code_instructions.wrapping_sub(8));
            self.load_word(memory, self.words[0].wrapping_add(8 * copy), 8);
            let own = link.code.wrapping_add(self.layout.code_instructions.into());
            link.position = link.position.wrapping_add(own.wrapping_sub(self.words[0]) as u32);
        }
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
        self.mix_text(memory, stamp, lines, self.layout.text_state()) | 1
    }

    /// Adds the length, the hash and the end of a `str` or `bytes`. Most have never been hashed.
    #[inline(always)]
    fn mix_text(&mut self, memory: &impl Peek, stamp: u64, object: u64, data: u8) -> u64 {
        memory.peek(object.wrapping_add(self.layout.length().into()), 16, &mut self.words);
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
