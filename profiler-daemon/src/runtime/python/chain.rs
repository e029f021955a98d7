//! A thread's Python frames at one moment.

use profiler_common::runtime::python::{NEXT_INTERPRETER, PythonLink};

use crate::unwind::Attachment;

/// The frames of one thread, not yet symbolized.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    /// Leaf first.
    pub links: Vec<PythonLink>,
    /// The thread's innermost `_PyCFrame`, if the release has them.
    pub cframe: u64,
    /// Where among `links` those of an outer interpreter begin, and its innermost `_PyCFrame`.
    pub outer: Option<(usize, u64)>,
    /// Whether `links` reach the thread's first frame.
    pub is_whole: bool,
}

impl From<&Attachment> for Chain {
    fn from(attachment: &Attachment) -> Self {
        let mut links: Vec<PythonLink> = bytemuck::cast_slice(&attachment.links).to_vec();
        let outer =
            links.iter().position(|it| it.code == NEXT_INTERPRETER).map(|at| (at, links.remove(at).address));
        Self { links, cframe: attachment.anchor, outer, is_whole: attachment.is_whole }
    }
}

#[cfg(test)]
mod tests {
    use profiler_common::runtime::python::{PythonHint, PythonLayout, PythonWalker};
    use profiler_common::{MAX_LINKS, Peek};

    use super::super::layout;
    use super::*;
    use crate::runtime::interpreter::{capture, fill};

    fn read(image: &FakeMemory, layout: PythonLayout, thread_pointer: u64) -> Chain {
        let hint = PythonHint { layout, ..bytemuck::Zeroable::zeroed() };
        (&capture::<PythonWalker>(&hint, image, thread_pointer)).into()
    }

    const THREAD: u64 = 0x1000;
    const STATE: u64 = 0x2000;
    const FRAME: u64 = 0x3000;

    /// Zeros but for some words.
    struct FakeMemory(Vec<u64>);

    impl Peek for FakeMemory {
        fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
            let all: &[u8] = bytemuck::cast_slice(&self.0);
            fill(words, bytes, all.get(address as usize..).unwrap_or_default())
        }
    }

    /// The length of the chain of a thread of 3.13 whose one frame has `caller`, and whether it is whole.
    fn walk(keys: &[(u64, u64)], caller: u64) -> (usize, bool) {
        let mut image = FakeMemory(vec![0; 0x1000]);
        for &(address, value) in
            [(STATE + 152, THREAD), (STATE + 72, FRAME), (FRAME + 8, caller)].iter().chain(keys)
        {
            image.0[address as usize / 8] = value;
        }
        let chain = read(&image, layout::of(13).unwrap(), THREAD);
        (chain.links.len(), chain.is_whole)
    }

    #[test]
    fn state_is_found_among_the_keys_of_either_c_library() {
        assert_eq!(
            walk(&[(THREAD + 0x318, 1 << 40), (THREAD + 0x328, FRAME), (THREAD + 0x338, STATE)], 0),
            (1, true)
        );
        assert_eq!(walk(&[(THREAD + 0x80, 0x4000), (0x4008, STATE)], 0), (1, true));
        assert_eq!(walk(&[(THREAD + 0x318, FRAME)], 0), (0, false));
    }

    #[test]
    fn cframe_that_has_no_frame_yet_is_passed_over() {
        const INNER: u64 = 0x4000;
        const OUTER: u64 = 0x4100;
        const OBJECT: u64 = 0x5000;
        let layout = layout::of(12).unwrap();
        let state = |offset: u8| STATE + u64::from(offset);
        for (leftover, cframe) in [(1 << 40, OUTER), (OBJECT, OUTER), (FRAME, INNER)] {
            let mut image = FakeMemory(vec![0; 0x1000]);
            let thread = [(THREAD + 0x318, STATE), (state(layout.state_thread), THREAD)];
            let cframes =
                [(state(layout.state_frame), INNER), (INNER, leftover), (INNER + 8, OUTER), (OUTER, FRAME)];
            for (address, value) in thread.into_iter().chain(cframes).chain([(OBJECT, 1 << 40)]) {
                image.0[address as usize / 8] = value;
            }
            let chain = read(&image, layout, THREAD);
            assert_eq!((chain.cframe, chain.links[0].address, chain.is_whole), (cframe, FRAME, true));
        }
    }

    #[test]
    fn entry_frame_that_has_no_caller_yet_gets_it_from_the_cframes() {
        const ENTRY: u64 = 0x5000;
        let (layout, mut image) = (layout::of(12).unwrap(), FakeMemory(vec![0; 0x1000]));
        let state = |offset: u8| STATE + u64::from(offset);
        let thread = [(THREAD + 0x318, STATE), (state(layout.state_thread), THREAD)];
        let cframes =
            [(state(layout.state_frame), 0x4000), (0x4000, ENTRY), (0x4008, 0x4100), (0x4100, FRAME)];
        for (address, value) in thread.into_iter().chain(cframes).chain([(ENTRY + 8, 1 << 40)]) {
            image.0[address as usize / 8] = value;
        }
        bytemuck::cast_slice_mut(&mut image.0)[ENTRY as usize + usize::from(layout.frame_mark)] =
            layout.entry_mark;
        let chain = read(&image, layout, THREAD);
        assert!(chain.is_whole && chain.links.iter().map(|link| link.address).eq([ENTRY, FRAME]));
    }

    #[test]
    fn chain_that_is_endless_or_leads_nowhere_is_cut() {
        assert_eq!(walk(&[(THREAD + 0x318, STATE)], FRAME), (MAX_LINKS, false));
        assert_eq!(walk(&[(THREAD + 0x318, STATE)], 1 << 40), (1, false));
    }
}
