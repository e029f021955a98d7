//! Finds the file whose code a process has copied to other memory at the same addresses, to get huge pages for it.
//!
//! The kernel reports such memory as it does a JIT's. The file is one that it has replaced or that is next to it, and
//! counts only if the bytes are equal. They are compared when code first runs there, since the copy is then complete.

use std::cell::OnceCell;
use std::ops::Range;

use goblin::elf::program_header::PF_X;

use super::{AddressRange, Locator, MmapCall, Modules};
use crate::address::{FileOffset, ProcessAddress, page_size};
use crate::elf::Image;
use crate::target::Mapping;
use crate::time::Monotonic;

/// This many pieces are compared. One may differ, for a breakpoint or a patch.
const PIECES: u64 = 8;
const PIECE_BYTES: u64 = 64;
/// A real file has one executable segment, and at most two segments on one page.
const MAX_GUESSES: usize = 4;

/// What is known about memory that may hold a file's code.
pub struct MovedText {
    /// Mappings of any part of the files that it may be from.
    pub suspects: Vec<Mapping>,
    found: OnceCell<Option<AddressRange>>,
}

/// A mapping that would put a file's code in place, and pieces of that code by address.
type Guess = (Mapping, Vec<(u64, Vec<u8>)>);

impl MovedText {
    pub fn new(suspects: Vec<Mapping>) -> Box<Self> {
        Box::new(Self { suspects, found: OnceCell::new() })
    }

    /// The part of `copy` that has a file's code, as if that file were mapped there. `read` gives its bytes.
    #[cold]
    pub fn original(
        &self,
        copy: &Mapping,
        read: impl Fn(u64, usize) -> Vec<u8>,
        modules: &mut Modules,
        locator: &Locator,
        now: Monotonic,
    ) -> Option<&AddressRange> {
        let is_in_place = |(_, pieces): &Guess| {
            let equal = pieces.iter().filter(|(address, bytes)| read(*address, bytes.len()) == *bytes);
            equal.count() as u64 + 1 >= PIECES
        };
        let mut check = |suspect: &Mapping| {
            let module = modules.open(&MmapCall::new(suspect.clone(), None), locator, now)?;
            let (suspect, place) = (suspect.clone(), copy.start.0..copy.end.0);
            let guesses = module.image()?.read(move |image| guesses(image, &suspect, &place))?;
            let mmap = MmapCall::new(guesses.into_iter().find(is_in_place)?.0, None);
            mmap.bind_to(module, now);
            Some(AddressRange { start: mmap.mapping.start, end: mmap.mapping.end, mmap })
        };
        // Through a thread that has ended, nothing can be read.
        if self.found.get().is_none() && locator.has_lost_its_thread() {
            return None;
        }
        self.found.get_or_init(|| self.suspects.iter().find_map(&mut check)).as_ref()
    }
}

/// How the code of `image`, of which some part is mapped as `suspect`, may lie in `place`.
fn guesses(image: &Image, suspect: &Mapping, place: &Range<u64>) -> Vec<Guess> {
    let (layout, offset, page) = (&image.layout, suspect.file_offset.0, page_size() as u64);
    let own = layout
        .loads()
        .filter(|it| (it.p_offset / page * page..it.p_offset.saturating_add(it.p_filesz)).contains(&offset));
    let biases = own.map(|it| suspect.address_of(FileOffset(it.p_offset)).0.wrapping_sub(it.p_vaddr));
    let segments =
        biases.flat_map(|bias| layout.loads().filter(|it| it.p_flags & PF_X != 0).map(move |it| (bias, it)));
    let guesses = segments.take(MAX_GUESSES).filter_map(|(bias, segment)| {
        let first = bias.wrapping_add(segment.p_vaddr);
        let (start, end) = (first.max(place.start), first.checked_add(segment.p_filesz)?.min(place.end));
        let stride = end.checked_sub(start)?.checked_sub(PIECE_BYTES)? / (PIECES - 1);
        let file_offset = FileOffset(segment.p_offset).checked_add(start - first)?;
        let piece = |into: u64| {
            let bytes = image
                .bytes()
                .get(file_offset.checked_add(into)?.0 as usize..)?
                .get(..PIECE_BYTES as usize)?;
            Some((start + into, bytes.to_vec()))
        };
        let pieces = (0..PIECES).map(|number| piece(number * stride)).collect::<Option<_>>()?;
        let (start, end) = (ProcessAddress(start), ProcessAddress(end));
        Some((Mapping { start, end, file_offset, ..suspect.clone() }, pieces))
    });
    guesses.collect()
}
