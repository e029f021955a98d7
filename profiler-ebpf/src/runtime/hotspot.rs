//! Sends the frames that a virtual thread has left frozen in the heap. They change at its next yield.

use profiler_common::runtime::hotspot::{ChunkLayout, ENTRY_CONTINUATION, MAX_CHUNKS, is_forwarded, peek};
use profiler_common::{PAGE, SampleFacts};

use crate::sample::{forget, send_page, sixteenths_full_with};
use crate::stack::read_user;

/// The most pages that one sample sends, for all its chunks.
const MAX_PAGES: usize = 32;

/// Where the copying has come to.
struct Progress {
    /// The chunk whose frames are next, or 0.
    chunk: u64,
    chunks: u64,
    /// The next page, and the end of the present chunk's frames.
    page: u64,
    end: u64,
}

/// Sends the pages with the header and the frames of each chunk, ahead of the sample. The daemon checks them.
#[inline(never)]
pub fn send_frozen(facts: &mut SampleFacts, layout: &[u64; 3]) {
    // SAFETY: it is three words.
    let layout: &ChunkLayout = unsafe { &*core::ptr::from_ref(layout).cast() };
    let entry = facts.peeked[peek::CONTINUATION_ENTRY];
    if entry == 0 || layout.encoding == 0 || sixteenths_full_with(facts) >= 8 {
        return;
    }
    let continuation = read_user(entry.wrapping_add(ENTRY_CONTINUATION));
    if is_forwarded(read_user(continuation)) || field(continuation, layout.mounted) & 0xff == 0 {
        return;
    }
    let mut progress =
        Progress { chunk: layout.address(field(continuation, layout.tail)), chunks: 0, page: 0, end: 0 };
    facts.peeked[peek::TAIL] = progress.chunk;
    for _ in 0..MAX_PAGES {
        forget(&mut progress);
        if !send_next(facts, layout, &mut progress) {
            break;
        }
    }
}

#[inline(always)]
fn field(object: u64, offset: u8) -> u64 {
    read_user(object.wrapping_add(offset.into()))
}

/// Sends one page. False if there is no more.
#[inline(never)]
fn send_next(facts: &SampleFacts, layout: &ChunkLayout, progress: &mut Progress) -> bool {
    let mut page = progress.page;
    progress.page = page.wrapping_add(PAGE);
    if page >= progress.end {
        let chunk = progress.chunk;
        if chunk == 0 || progress.chunks >= MAX_CHUNKS as u64 {
            return false;
        }
        let stack = chunk.wrapping_add(layout.stack.into());
        let word = |offset| stack.wrapping_add(8 * (field(chunk, offset) & 0xffff_ffff));
        // A frame's address and frame pointer are just below it. The header may reach into a second page.
        let (frames, header) = (word(layout.sp).wrapping_sub(16), chunk & !(PAGE - 1));
        let is_header_split = stack.wrapping_sub(header) > PAGE;
        page = header;
        progress.page = if is_header_split { 0 } else { frames & !(PAGE - 1) }.max(header.wrapping_add(PAGE));
        (progress.end, progress.chunk) = (word(layout.size), layout.address(field(chunk, layout.parent)));
        progress.chunks += 1;
    }
    send_page(facts, page)
}
