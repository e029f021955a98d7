//! Where things are in an ELF file.

use std::borrow::Cow;
use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::{PF_X, PT_LOAD, PT_NOTE};
use goblin::elf::section_header::{SHF_COMPRESSED, SHT_NOBITS};
use goblin::elf::sym::{STT_FUNC, STT_GNU_IFUNC};
use goblin::elf::{Elf, ProgramHeader, SectionHeader, Symtab};

use super::{Architecture, Contents};
use crate::address::{Bias, ElfAddress, FileOffset};
use crate::budget::{Budget, MIB};
use crate::model::CodeSegment;
use crate::target::Mapping;

/// Linkers write a few dozen segments and sections. Beyond this many, the middle ones are left out.
const MAX_HEADERS: usize = 256;
const NT_GNU_BUILD_ID: u32 = 3;
const MAX_BUILD_ID_BYTES: usize = 64;
const MAX_SECTION_NAME_BYTES: usize = 64;

/// A section whose bytes are all in the file.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its name.
    pub name: Box<str>,
    /// Its address, if it is loaded.
    pub address: ElfAddress,
    /// Its bytes in the file.
    pub range: Range<usize>,
    /// The size of its entries, if it is a table.
    pub entry_bytes: u64,
    compression: Compression,
}

#[derive(Clone, Copy, Debug)]
enum Compression {
    None,
    Standard,
    /// That of a section whose name begins with `.zdebug`. It is listed as `.debug`.
    Gnu,
}

/// The headers of an ELF file. Addresses are those that the file was linked at.
#[derive(Debug)]
pub struct Layout {
    /// The address of the entry point.
    pub entry: u64,
    /// The GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// None for 32-bit code, and for any other than that of the two.
    pub architecture: Option<&'static Architecture>,
    pub(super) context: Ctx,
    segments: Vec<ProgramHeader>,
    sections: Vec<Section>,
}

impl Layout {
    /// None if the file has no valid ELF header or program headers. Sections that are corrupt are left
    /// out, since running a file and unwinding it need none.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header = Elf::parse_header(bytes).ok()?;
        let context = Ctx::new(header.container().ok()?, Endian::Little);
        let segments =
            ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), context).ok()?;
        // A count of 0 stands for one that is stated elsewhere, and may be in the millions.
        let headers = (header.e_shnum != 0).then(|| {
            SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), context).ok()
        });
        let sections = name_sections(bytes, &headers.flatten().unwrap_or_default(), header.e_shstrndx.into());
        let (segments, sections) = (without_middle(segments), without_middle(sections));
        let is_usual = context.is_big() && header.endianness().is_ok_and(|it| it.is_little());
        let architecture = Architecture::of(header.e_machine).filter(|_| is_usual);
        let mut layout =
            Self { entry: header.e_entry, build_id: Vec::new(), architecture, context, segments, sections };

        let by_section = layout.section(".note.gnu.build-id").map(|section| (section.range.clone(), 4));
        let notes = layout.segments.iter().filter(|segment| segment.p_type == PT_NOTE);
        let by_segment =
            notes.filter_map(|note| Some((within(bytes, note.p_offset, note.p_filesz)?, note.p_align)));
        let id = by_section
            .into_iter()
            .chain(by_segment)
            .find_map(|(range, align)| build_id(&bytes[range], align));
        layout.build_id = id.unwrap_or_default().to_vec();
        Some(layout)
    }

    /// Whether the file holds 64-bit code.
    pub fn is_64_bit(&self) -> bool {
        self.context.container == Container::Big
    }

    /// Whether its code is of this program's own architecture. No other is unwound or probed.
    pub fn is_native(&self) -> bool {
        self.architecture.is_some_and(|it| it.machine == Architecture::HOST.machine)
    }

    /// What its code is, unless that is native.
    pub fn foreign_code(&self) -> Option<String> {
        (!self.is_native()).then(|| match self.architecture {
            Some(other) => format!("code for {}", other.name),
            None if self.is_64_bit() => "code for another architecture".into(),
            None => "32-bit code".into(),
        })
    }

    /// The first section called `name`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| &*section.name == name)
    }

    /// The first segment of type `kind`.
    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    /// The segments that are loaded.
    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }

    /// The address of the code at `offset` in the file. The two differ by an amount that each linker
    /// chooses for each segment.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddress> {
        let holds = |segment: &&ProgramHeader| {
            offset.checked_sub(segment.p_offset).is_some_and(|into| into < segment.p_filesz)
        };
        let segment = self.loads().filter(holds).max_by_key(|segment| segment.p_flags & PF_X)?;
        ElfAddress(segment.p_vaddr).checked_add(offset - segment.p_offset)
    }

    /// The start of its code, down to that segment's alignment. None if one place does not serve for all its code.
    pub fn code_segment(&self) -> Option<CodeSegment> {
        let mut segments = self.loads().filter(|it| it.p_flags & PF_X != 0);
        let (first, shift) = (segments.next()?, |it: &ProgramHeader| it.p_vaddr.wrapping_sub(it.p_offset));
        let slack = first.p_vaddr.checked_rem(first.p_align).unwrap_or(0).min(first.p_offset);
        let code = CodeSegment { address: first.p_vaddr - slack, offset: first.p_offset - slack };
        segments.all(|it| shift(it) == shift(first)).then_some(code)
    }

    /// Makes the offsets of a debug file those of its binary, whose code is at `code`. Its own segments are empty.
    pub fn stand_in_for(&mut self, code: CodeSegment) {
        let (p_vaddr, p_offset, p_filesz) = (code.address, code.offset, u32::MAX.into());
        self.segments = vec![ProgramHeader {
            p_type: PT_LOAD,
            p_flags: PF_X,
            p_vaddr,
            p_offset,
            p_filesz,
            ..ProgramHeader::default()
        }];
    }

    /// The offset in the file of `address`.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let segment = self.load_at(address)?;
        FileOffset(segment.p_offset).checked_add(address.0 - segment.p_vaddr)
    }

    /// What the loader has added to the file's addresses, given that it has mapped some code as `mapping`.
    pub fn bias(&self, mapping: &Mapping) -> Bias {
        let is_mapped = |it: &&ProgramHeader| {
            it.p_flags & PF_X != 0 && mapping.file_offset.0 < it.p_offset.saturating_add(it.p_filesz)
        };
        let (address, offset) = self.loads().find(is_mapped).map_or((0, 0), |it| (it.p_vaddr, it.p_offset));
        Bias::between(ElfAddress(address), mapping.address_of(FileOffset(offset)))
    }

    fn load_at(&self, ElfAddress(address): ElfAddress) -> Option<&ProgramHeader> {
        self.loads()
            .find(|segment| address.checked_sub(segment.p_vaddr).is_some_and(|into| into < segment.p_filesz))
    }

    /// The address and the bytes of the segment that holds `address`, as far as the file has them.
    pub fn segment_around<'a>(&self, bytes: &'a [u8], address: ElfAddress) -> Option<(ElfAddress, &'a [u8])> {
        let segment = self.load_at(address)?;
        let rest = bytes.get(segment.p_offset as usize..)?;
        Some((ElfAddress(segment.p_vaddr), rest.get(..segment.p_filesz as usize).unwrap_or(rest)))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from<'a>(&self, bytes: &'a [u8], address: ElfAddress) -> Option<&'a [u8]> {
        let (start, segment) = self.segment_around(bytes, address)?;
        segment.get(address.bytes_since(start) as usize..)
    }

    /// The contents of the section called `name`.
    pub fn contents<'a>(&self, bytes: &'a [u8], name: &str) -> Option<Contents<'a>> {
        let section = self.section(name)?;
        let stored = bytes.get(section.range.clone())?;
        match section.compression {
            Compression::None => Some(Contents::plain(stored)),
            Compression::Standard => Contents::compressed(stored, self.context),
            Compression::Gnu => Contents::gnu_compressed(stored),
        }
    }

    /// A copy of the section called `name`, inflated if need be. None if there is no room for it.
    pub fn section_data<'a>(&self, bytes: &'a [u8], name: &str, budget: &Budget) -> Option<Cow<'a, [u8]>> {
        let contents = self.contents(bytes, name).filter(|it| it.length <= budget.plan().symbols_share)?;
        // The caller makes an index of it too.
        let _reservation = budget.reserve(contents.length * 2 + contents.working_bytes())?;
        // The length is only a claim.
        let mut copy = Vec::with_capacity(contents.length.min(MIB));
        contents.write_to(&mut copy, budget).ok()?;
        copy.shrink_to_fit();
        Some(copy.into())
    }

    /// The addresses of the functions in both symbol tables, in no order. A table is left out if there is
    /// no room for them.
    pub fn function_addresses(&self, bytes: &[u8], budget: &Budget) -> Vec<u64> {
        let symbol_bytes = goblin::elf::Sym::size(self.context.container);
        let mut addresses = Vec::new();
        for range in [".symtab", ".dynsym"].into_iter().filter_map(|name| Some(&self.section(name)?.range)) {
            let count = range.len() / symbol_bytes;
            // The caller makes a copy.
            let _reservation = match budget.reserve(count * 16) {
                Some(reservation) if count * 8 <= budget.plan().symbols_share => reservation,
                _ => continue,
            };
            let Ok(table) = Symtab::parse(bytes, range.start, count, self.context) else { continue };
            let functions = super::functions::with_page_limit(table.iter(), budget).filter(|symbol| {
                [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_type()) && symbol.st_value != 0
            });
            addresses.extend(functions.map(|symbol| symbol.st_value));
        }
        addresses
    }
}

fn without_middle<T>(mut headers: Vec<T>) -> Vec<T> {
    if headers.len() > MAX_HEADERS {
        headers.drain(MAX_HEADERS / 2..headers.len() - MAX_HEADERS / 2);
    }
    headers.shrink_to_fit();
    headers
}

fn within(bytes: &[u8], offset: u64, length: u64) -> Option<Range<usize>> {
    let end = offset.checked_add(length).filter(|&end| end <= bytes.len() as u64)?;
    Some(offset as usize..end as usize)
}

fn name_sections(bytes: &[u8], headers: &[SectionHeader], names: usize) -> Vec<Section> {
    let range = |header: &SectionHeader| within(bytes, header.sh_offset, header.sh_size);
    let names = headers.get(names).and_then(range).unwrap_or_default();
    let named = headers.iter().filter(|header| header.sh_type != SHT_NOBITS).filter_map(|header| {
        let rest = bytes[names.clone()].get(header.sh_name..)?;
        let name = rest[..rest.len().min(MAX_SECTION_NAME_BYTES)].split(|&byte| byte == 0).next()?;
        let name = std::str::from_utf8(name).ok()?;
        let (name, compression) = match name.strip_prefix(".zdebug") {
            Some(rest) => (format!(".debug{rest}").into(), Compression::Gnu),
            None if header.sh_flags & u64::from(SHF_COMPRESSED) != 0 => (name.into(), Compression::Standard),
            None => (name.into(), Compression::None),
        };
        let (address, entry_bytes) = (ElfAddress(header.sh_addr), header.sh_entsize);
        Some(Section { name, address, range: range(header)?, entry_bytes, compression })
    });
    named.collect()
}

fn build_id(mut notes: &[u8], align: u64) -> Option<&[u8]> {
    let align = if align == 8 { 8 } else { 4 };
    loop {
        let word = |index: usize| Some(u32::from_le_bytes(*notes.get(index * 4..)?.first_chunk()?));
        let (name_bytes, value_bytes) = (word(0)? as usize, word(1)? as usize);
        let value = (12 + name_bytes).next_multiple_of(align);
        if word(2)? == NT_GNU_BUILD_ID && notes.get(12..12 + name_bytes)? == b"GNU\0" {
            return notes.get(value..value + value_bytes).filter(|id| id.len() <= MAX_BUILD_ID_BYTES);
        }
        notes = notes.get((value + value_bytes).next_multiple_of(align)..)?;
    }
}
