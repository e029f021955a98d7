//! Copies a file's DWARF sections to a small ELF file in memory, which is all that the worker gets to see.
//!
//! Given the file itself, blazesym would inflate whatever it found, keep every page that it read, wait for
//! the file's server, and open whatever its links name in the daemon's mounts: a FIFO, say, or a device.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};

use goblin::elf::header::ET_DYN;
use goblin::elf::section_header::{SHT_NOTE, SHT_PROGBITS, SHT_STRTAB};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::budget::{Budget, Hold, Part};
use crate::elf::{Contents, Image};

const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];
/// The build id of every supplement's copy. That of the original has been checked.
const ID: &[u8; 20] = b"copy of a supplement";
const LINK_SECTION: &str = ".gnu_debugaltlink";
const HEADER_BYTES: u16 = 64;

/// The DWARF of one file.
pub struct DwarfCopy {
    pub main: File,
    pub supplement: Option<File>,
    pub held: Hold,
}

/// Those of a `.dwo` or `.dwp` file.
pub(super) const SPLIT_SECTIONS: [&str; 11] = [
    ".debug_abbrev.dwo",
    ".debug_cu_index",
    ".debug_info.dwo",
    ".debug_rnglists.dwo",
    ".debug_str.dwo",
    ".debug_str_offsets.dwo",
    // These are not read, but gimli gives no unit of a package without its part of each.
    ".debug_line.dwo",
    ".debug_loc.dwo",
    ".debug_loclists.dwo",
    ".debug_macinfo.dwo",
    ".debug_macro.dwo",
];

fn sections(file: &Image) -> impl Iterator<Item = (&'static str, Contents<'_>)> {
    let is_split =
        file.layout.section(".debug_info").is_none() && file.layout.section(".debug_info.dwo").is_some();
    let names = if is_split { &SPLIT_SECTIONS[..] } else { &SECTIONS[..] };
    names.iter().filter_map(|&name| Some((name, file.layout.contents(file.bytes(), name)?)))
}

impl DwarfCopy {
    /// The most memory that making it takes. Some is for headers, and for what is parsed first.
    pub fn bytes_for(file: &Image) -> usize {
        let all = || sections(file).chain(file.supplement.iter().flat_map(|it| sections(it)));
        let working = all().map(|(_, it)| it.working_bytes()).max().unwrap_or(0);
        let copied = all().map(|(_, it)| it.length).sum::<usize>() + working;
        copied + copied / 8 + (64 << 10)
    }

    /// The DWARF of `file`, unless that is corrupt, or has grown beyond `limit` bytes.
    pub fn new(file: &Image, limit: usize) -> io::Result<Self> {
        let note = [&[4, 0, 0, 0, 20, 0, 0, 0, 3, 0, 0, 0][..], b"GNU\0", ID].concat();
        let note = (".note.gnu.build-id", Contents::plain(&note));
        let supplement = file
            .supplement
            .as_deref()
            .map(|it| write(sections(it).chain([note]), limit, &file.budget))
            .transpose()?;
        let link = supplement.as_ref().map(|_| link_to(0));
        let link = link.as_deref().map(|link| (LINK_SECTION, Contents::plain(link)));
        let length = |file: &File| file.metadata().map(|it| it.len() as usize);
        let taken = supplement.as_ref().map_or(Ok(0), length)?;
        let main = write(sections(file).chain(link), limit.saturating_sub(taken), &file.budget)?;
        Ok(Self { held: file.budget.hold(Part::Copies, taken + length(&main)?), main, supplement })
    }
}

/// Points the copy `main` at the copy `supplement`, by the number that its descriptor has in this process.
pub fn link(main: &Image, supplement: &Image) -> io::Result<()> {
    let section = main.layout.section(LINK_SECTION).ok_or(io::ErrorKind::InvalidData)?;
    rustix::io::pwrite(main, &link_to(supplement.as_fd().as_raw_fd()), section.range.start as u64)?;
    Ok(())
}

/// A link is relative to the copy's own path, which is in `/proc/self/fd` too. Slashes give it a fixed length.
fn link_to(descriptor: RawFd) -> Vec<u8> {
    [format!(".{descriptor:/>12}\0").as_bytes(), ID].concat()
}

fn write<'a>(
    sections: impl Iterator<Item = (&'static str, Contents<'a>)>,
    limit: usize,
    budget: &Budget,
) -> io::Result<File> {
    let mut file = File::from(memfd_create("dwarf", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(&[0; HEADER_BYTES as usize])?;
    let (mut headers, mut names) = (vec![0; HEADER_BYTES.into()], b"\0.shstrtab\0".to_vec());
    for (name, contents) in sections {
        let start = align(&mut file)?;
        if start as usize + contents.length > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        contents.write_to(&mut file, budget)?;
        let kind = if name.starts_with(".note") { SHT_NOTE } else { SHT_PROGBITS };
        headers.extend(section_header(names.len(), kind, start, contents.length));
        names.extend(name.bytes().chain([0]));
    }
    headers.extend(section_header(1, SHT_STRTAB, file.stream_position()?, names.len()));
    file.write_all(&names)?;
    let table = align(&mut file)?;
    file.write_all(&headers)?;
    file.rewind()?;
    file.write_all(&file_header(table, headers.len() as u16 / HEADER_BYTES))?;
    // Its size has been counted, so the worker may not change that.
    fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

fn align(file: &mut impl Seek) -> io::Result<u64> {
    let aligned = file.stream_position()?.next_multiple_of(8);
    file.seek(io::SeekFrom::Start(aligned))
}

/// An `Elf64_Ehdr` without segments, whose last section holds the names.
fn file_header(table: u64, count: u16) -> Vec<u8> {
    let kind = [ET_DYN, crate::elf::Architecture::HOST.machine, 1, 0].map(u16::to_le_bytes);
    let sizes = [0, 0, HEADER_BYTES, 56, 0, HEADER_BYTES, count, count - 1].map(u16::to_le_bytes);
    let offsets = [0, 0, table].map(u64::to_le_bytes);
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        kind.as_flattened(),
        offsets.as_flattened(),
        sizes.as_flattened(),
    ]
    .concat()
}

/// An `Elf64_Shdr`.
fn section_header(name: usize, kind: u32, start: u64, length: usize) -> impl Iterator<Item = u8> {
    let words = [name as u64 | u64::from(kind) << 32, 0, 0, start, length as u64, 0, 4, 0];
    words.into_iter().flat_map(u64::to_le_bytes)
}
