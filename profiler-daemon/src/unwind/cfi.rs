//! Reads unwind rules from `.eh_frame` and `.debug_frame`, one address at a time.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;

use super::arch::{CALLEE_SAVED, Offsets, REGISTER_COUNT, RETURN_ADDRESS_AT, Register, Saved};
use super::expression::{Formula, GeneralRule};
use super::rule::Rule;
use crate::address::ElfAddress;
use crate::elf::Image;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What CFI says about one address.
pub struct CfiEntry {
    /// The unwind rule there.
    pub rule: Rule,
    /// Where the function begins.
    pub function_start: u64,
}

/// The start address of each function and the offset of its entry, sorted.
type FdeIndex = Vec<(u64, usize)>;

/// What has been indexed of one image's CFI. Most files have an index of their own, and need none.
#[derive(Default)]
pub struct Cfi {
    eh_frame: OnceCell<FdeIndex>,
    debug_frame: OnceCell<(Vec<u8>, FdeIndex)>,
}

impl Cfi {
    /// What `image`, which must be the same in every call, says about `address`.
    pub fn find(&self, image: &Image, address: u64) -> Option<CfiEntry> {
        let from_eh_frame = match HeaderTable::of(image) {
            Some(table) => table.find(address),
            None => self.find_in_bare_eh_frame(image, address),
        };
        from_eh_frame.or_else(|| self.find_in_debug_frame(image, address))
    }

    /// The function around `address`, by its entry: its start, and an end that may be early.
    pub fn function(&self, image: &Image, address: u64) -> Option<Range<u64>> {
        let listed = function_around(image, ElfAddress(address)).map(|it| it.start.0..it.end.0);
        listed.or_else(|| Some(self.find(image, address)?.function_start..address.saturating_add(1)))
    }

    /// Static executables have no `.eh_frame_hdr`.
    fn find_in_bare_eh_frame(&self, image: &Image, address: u64) -> Option<CfiEntry> {
        let section = EhFrame::new(image.section(".eh_frame")?, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(image.layout.section(".eh_frame")?.address.0);
        search(&section, &bases, self.eh_frame.get_or_init(|| index(&section, &bases)), address)
    }

    fn find_in_debug_frame(&self, image: &Image, address: u64) -> Option<CfiEntry> {
        let bases = BaseAddresses::default();
        let (bytes, index) = self.debug_frame.get_or_init(|| {
            let mut files = std::iter::once(image).chain(image.debug.as_deref());
            let bytes =
                files.find_map(|file| file.layout.section_data(file.bytes(), ".debug_frame", &file.budget));
            let bytes = bytes.unwrap_or_default().into_owned();
            let index = index(&DebugFrame::new(&bytes, LittleEndian), &bases);
            (bytes, index)
        });
        search(&DebugFrame::new(bytes, LittleEndian), &bases, index, address)
    }
}

/// The addresses that share an entry of `.eh_frame` with `address`: a function, or one part of it.
pub fn function_around(image: &Image, address: ElfAddress) -> Option<Range<ElfAddress>> {
    let entry = HeaderTable::of(image)?.entry_near(address.0)?;
    let start = ElfAddress(entry.initial_address());
    Some(start..start.checked_add(entry.len())?).filter(|range| range.contains(&address))
}

/// Gives `visit` the rows of `.eh_frame` within `code` that have the common form, by address, each with the start of its
/// function. Some may be left out.
pub fn plain_rows(image: &Image, code: Range<u64>, mut visit: impl FnMut(Range<u64>, u64, Offsets)) {
    /// Functions begin on such a boundary as a rule, so that is where a gap is searched for its end.
    const ALIGNMENT: u64 = 16;
    /// A corrupt file may give each of many functions a long program.
    const MAX_PROGRAM_BYTES: usize = 4 << 20;
    let Some(table) = HeaderTable::of(image) else { return };
    let (mut context, mut address, mut work) = (UnwindContext::new(), code.start, 0);
    while address < code.end && work < MAX_PROGRAM_BYTES {
        let Some(entry) = table.entry_near(address).filter(|entry| entry.contains(address)) else {
            address = (address | (ALIGNMENT - 1)).saturating_add(1);
            continue;
        };
        work += entry.entry_len() + entry.cie().entry_len();
        let end = entry.end_address().min(code.end);
        let mut rows = entry.rows(&table.section, &table.bases, &mut context).ok();
        while let Some(row) = rows.as_mut().and_then(|rows| rows.next_row().ok()?) {
            let part = row.start_address().max(address)..row.end_address().min(end);
            if let Some(offsets) = offsets(row).filter(|_| !part.is_empty()) {
                visit(part, entry.initial_address(), offsets);
            }
        }
        address = end;
    }
}

/// `.eh_frame` with the linker's index, found through the program headers.
struct HeaderTable<'a> {
    header: gimli::ParsedEhFrameHdr<Bytes<'a>>,
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl<'a> HeaderTable<'a> {
    fn of(image: &'a Image) -> Option<Self> {
        let bytes_from = |address| image.bytes_from(ElfAddress(address));
        let address = image.layout.segment(PT_GNU_EH_FRAME)?.p_vaddr;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header = EhFrameHdr::new(bytes_from(address)?, LittleEndian).parse(&bases, 8).ok()?;
        header.table()?;
        let address = header.eh_frame_ptr().direct().ok()?;
        let section = EhFrame::new(bytes_from(address)?, LittleEndian);
        Some(Self { header, section, bases: bases.set_eh_frame(address) })
    }

    fn find(&self, address: u64) -> Option<CfiEntry> {
        evaluate(&self.section, &self.bases, self.offset_near(address)?, address)
    }

    fn entry_near(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        self.section
            .fde_from_offset(&self.bases, self.offset_near(address)?.into(), EhFrame::cie_from_offset)
            .ok()
    }

    fn offset_near(&self, address: u64) -> Option<usize> {
        let pointer = self.header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
        Some(pointer.checked_sub(self.header.eh_frame_ptr().direct().ok()?)? as usize)
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> FdeIndex {
    let mut index = FdeIndex::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the entries of discarded functions behind, at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
            && fde.len() != 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn search<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    index: &FdeIndex,
    address: u64,
) -> Option<CfiEntry> {
    let nearest = index.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
    evaluate(section, bases, index[nearest].1, address)
}

fn evaluate<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<CfiEntry> {
    let fde: FrameDescriptionEntry<Bytes<'a>> =
        section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    if !fde.contains(address) {
        return None;
    }
    let mut context = UnwindContext::new();
    let row = fde.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let rule = match row.register(gimli::X86_64::RA)? {
        RegisterRule::Undefined => Rule::Root,
        _ => match offsets(row) {
            Some(offsets) => Rule::Cfi(offsets),
            None => Rule::General(Arc::new(general(row, section)?)),
        },
    };
    Some(CfiEntry { rule, function_start: fde.initial_address() })
}

fn ours(register: gimli::Register) -> Option<Register> {
    (usize::from(register.0) < REGISTER_COUNT).then_some(Register(register.0 as u8))
}

fn rule_of(row: &UnwindTableRow<usize>, register: Register) -> Option<RegisterRule<usize>> {
    row.register(gimli::Register(register.0.into()))
}

/// The row in its common form, if it has one.
fn offsets(row: &UnwindTableRow<usize>) -> Option<Offsets> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    if rule_of(row, Register::IP) != Some(RegisterRule::Offset(RETURN_ADDRESS_AT))
        || rule_of(row, Register::SP).is_some()
    {
        return None;
    }
    let mut saved = [Saved::Unchanged; CALLEE_SAVED.len()];
    for (slot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
        *slot = match rule_of(row, register) {
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(RegisterRule::Undefined) => Saved::Lost,
            Some(RegisterRule::Offset(offset)) => Saved::At(offset.try_into().ok()?),
            Some(_) => return None,
        };
    }
    Some(Offsets { base: ours(register)?, offset: offset.try_into().ok()?, saved })
}

fn general<'a, S: UnwindSection<Bytes<'a>>>(row: &UnwindTableRow<usize>, section: &S) -> Option<GeneralRule> {
    /// Real expressions are a few bytes long.
    const MAX_EXPRESSION_BYTES: usize = 256;
    let expression = |expression: &UnwindExpression<usize>| {
        let bytes = expression.get(section).ok()?.0.slice();
        (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Formula::Expression(bytes.into()))
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Formula::Register(ours(*register)?, *offset),
        CfaRule::Expression(program) => expression(program)?,
    };
    let mut registers = Vec::new();
    for register in CALLEE_SAVED.into_iter().chain([Register::SP, Register::IP]) {
        let formula = match rule_of(row, register) {
            None | Some(RegisterRule::SameValue) => continue,
            Some(RegisterRule::Offset(offset)) => Formula::Load(Box::new(Formula::Cfa(offset))),
            Some(RegisterRule::ValOffset(offset)) => Formula::Cfa(offset),
            Some(RegisterRule::Register(other)) => {
                ours(other).map_or(Formula::Undefined, |other| Formula::Register(other, 0))
            }
            Some(RegisterRule::Expression(program)) => Formula::Load(Box::new(expression(&program)?)),
            Some(RegisterRule::ValExpression(program)) => expression(&program)?,
            Some(_) => Formula::Undefined,
        };
        registers.push((register, formula));
    }
    Some(GeneralRule { cfa, registers })
}
