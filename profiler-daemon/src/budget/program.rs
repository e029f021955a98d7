//! Releases the program's own pages. Many were needed only at the start, or for one request.

use std::ops::Range;

use libc::{AT_PHDR, AT_PHNUM, Elf64_Phdr, PF_W, PT_LOAD, PT_PHDR};

use crate::address::page_size;

/// The addresses of the program's code and constants.
fn read_only_segments() -> impl Iterator<Item = Range<u64>> {
    // SAFETY: the kernel passes the address and the number of the program's headers, which stay mapped.
    let (table, segments) = unsafe {
        let table = libc::getauxval(AT_PHDR);
        (table, std::slice::from_raw_parts(table as *const Elf64_Phdr, libc::getauxval(AT_PHNUM) as usize))
    };
    // GNU ld leaves that entry out of a static program, whose headers follow the file's at its start.
    let linked_at = segments.iter().find(|segment| segment.p_type == PT_PHDR).map(|segment| segment.p_vaddr);
    let first = segments.iter().find(|segment| segment.p_type == PT_LOAD && segment.p_offset == 0);
    let linked_at = linked_at.or(first.map(|segment| segment.p_vaddr + table % page_size() as u64));
    let read_only =
        segments.iter().filter(|segment| segment.p_type == PT_LOAD && segment.p_flags & PF_W == 0);
    read_only.filter_map(move |segment| {
        let start = table - linked_at? + segment.p_vaddr;
        Some(start..start + segment.p_memsz)
    })
}

/// Unmaps the program's code and constants. What is needed comes back from the kernel's cache.
pub fn release_program_pages() {
    let page = page_size() as u64;
    for segment in read_only_segments() {
        let (start, end) = (segment.start.next_multiple_of(page), segment.end / page * page);
        // SAFETY: these are whole pages of a segment that is never written, so they read the same afterwards.
        unsafe { libc::madvise(start as *mut _, end.saturating_sub(start) as usize, libc::MADV_DONTNEED) };
    }
}
