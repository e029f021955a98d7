//! Reads unwind rules from `.eh_frame` and `.debug_frame`, one address at a time.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;

use super::arch::{CALLEE_SAVED, CFI_VENDOR, REGISTER_COUNT, Register};
use super::expression::{Formula, GeneralRule};
use super::rule::Rule;
use super::{Offsets, Saved};
use crate::address::ElfAddress;
use crate::elf::Image;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What CFI says about one address.
pub struct CfiEntry {
    /// The unwind rule there.
    pub rule: Rule,
    /// Where the function begins.
    pub function_start: u64,
    /// From where on the rule holds.
    pub row_start: u64,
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
        let section = eh_frame(image.section(".eh_frame")?);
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
            let index = index(&debug_frame(&bytes), &bases);
            (bytes, index)
        });
        search(&debug_frame(bytes), &bases, index, address)
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(CFI_VENDOR);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(CFI_VENDOR);
    section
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
    /// A corrupt file may give each of many functions a long program.
    const MAX_PROGRAM_BYTES: usize = 4 << 20;
    const FAILURE_BYTES: usize = 64;
    let Some(table) = HeaderTable::of(image) else { return };
    let (mut context, mut address, mut work) = (UnwindContext::new(), code.start, 0);
    let (mut listed, mut latest) = (table.listed_from(code.start).peekable(), None);
    while let Some((start, offset)) = listed.next().filter(|&(start, _)| start < code.end)
        && work < MAX_PROGRAM_BYTES
    {
        let cie = |section: &EhFrame<_>, bases: &_, offset: gimli::EhFrameOffset| match &latest {
            Some(cie @ gimli::CommonInformationEntry { .. }) if cie.offset() == offset.0 => Ok(cie.clone()),
            _ => section.cie_from_offset(bases, offset).inspect(|cie| latest = Some(cie.clone())),
        };
        let entry = table.section.fde_from_offset(&table.bases, offset.into(), cie);
        work += entry.as_ref().map_or(FAILURE_BYTES, |it| it.entry_len() + it.cie().entry_len());
        let Ok(entry) = entry else { continue };
        let Some(link) = ours(entry.cie().return_address_register()) else { continue };
        // A look-up finds the last entry that is listed before its address.
        let end = entry.end_address().min(listed.peek().map_or(code.end, |&(next, _)| next.min(code.end)));
        address = address.max(start);
        let mut rows = entry.rows(&table.section, &table.bases, &mut context).ok();
        while let Some(row) = rows.as_mut().and_then(|rows| rows.next_row().ok()?) {
            let part = row.start_address().max(address)..row.end_address().min(end);
            let is_listed = !part.is_empty() && !may_be_landing_pad(row, entry.initial_address());
            if let Some(offsets) = offsets(row, link).filter(|_| is_listed) {
                visit(part, entry.initial_address(), offsets);
            }
        }
        address = address.max(end);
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
        let section = eh_frame(bytes_from(address)?);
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
        self.offset_of(self.header.table()?.lookup(address, &self.bases).ok()?)
    }

    fn offset_of(&self, entry: gimli::Pointer) -> Option<usize> {
        Some(entry.direct().ok()?.checked_sub(self.header.eh_frame_ptr().direct().ok()?)? as usize)
    }

    /// The start and the offset of the entry with this `number` in the index.
    fn listed(&self, number: usize) -> Option<(u64, usize)> {
        let (start, entry) = self.header.table()?.iter(&self.bases).nth(number).ok()??;
        Some((start.direct().ok()?, self.offset_of(entry)?))
    }

    /// The index, from the entry that may have `address` on.
    fn listed_from(&self, address: u64) -> impl Iterator<Item = (u64, usize)> {
        let count = self.header.table().map_or(0, |it| Iterator::size_hint(&it.iter(&self.bases)).0);
        let (mut first, mut beyond) = (0, count);
        while beyond - first > 1 {
            let middle = first.midpoint(beyond);
            let is_before = self.listed(middle).is_some_and(|(start, _)| start <= address);
            *if is_before { &mut first } else { &mut beyond } = middle;
        }
        (first..count).map_while(|number| self.listed(number))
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
    let link = ours(fde.cie().return_address_register())?;
    // What the PLT has pushed for glibc's resolver is described only after the resolver's `bti`.
    if may_be_landing_pad(row, fde.initial_address())
        && let mut context = UnwindContext::new()
        && let Ok(next) = fde.unwind_info_for_address(section, bases, &mut context, row.end_address())
        && next.cfa() == row.cfa()
        && matches!(rule_of(next, link), Some(RegisterRule::Offset(0..)))
    {
        let rule = Rule::Cfi(offsets(next, link)?);
        return Some(CfiEntry {
            rule,
            function_start: fde.initial_address(),
            row_start: row.start_address(),
        });
    }
    let rule = match (rule_of(row, link), offsets(row, link)) {
        (Some(RegisterRule::Undefined), _) => Rule::Root,
        (None, _) if link == Register::IP => return None,
        (_, Some(offsets)) => Rule::Cfi(offsets),
        (_, None) => Rule::General(Arc::new(general(row, link, section)?)),
    };
    Some(CfiEntry { rule, function_start: fde.initial_address(), row_start: row.start_address() })
}

/// Whether `row` covers only the first instruction of a function of aarch64, which starts at `start`.
fn may_be_landing_pad(row: &UnwindTableRow<usize>, start: u64) -> bool {
    Register::LINK.is_some() && row.start_address() == start && row.end_address() == start.wrapping_add(4)
}

fn ours(register: gimli::Register) -> Option<Register> {
    (usize::from(register.0) < REGISTER_COUNT).then_some(Register(register.0 as u8))
}

fn rule_of(row: &UnwindTableRow<usize>, register: Register) -> Option<RegisterRule<usize>> {
    row.register(gimli::Register(register.0.into()))
}

/// The row in its common form, if it has one. `link` is the column of the return address.
fn offsets(row: &UnwindTableRow<usize>, link: Register) -> Option<Offsets> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let place_of = |register| match rule_of(row, register) {
        None | Some(RegisterRule::SameValue) => Some(Saved::Unchanged),
        Some(RegisterRule::Undefined) => Some(Saved::Lost),
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Saved::At),
        Some(_) => None,
    };
    let mut saved = [Saved::Unchanged; CALLEE_SAVED.len()];
    for (slot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
        *slot = place_of(register)?;
    }
    let offsets = Offsets { base: ours(register)?, offset: offset.try_into().ok()?, saved };
    let is_usual = link == Register::LINK.unwrap_or(Register::IP)
        && place_of(link).is_some_and(|it| it != Saved::Lost && it == offsets.return_address());
    (is_usual && rule_of(row, Register::SP).is_none()).then_some(offsets).and_then(around_return_address)
}

/// Raises a CFA that lies below the return address to just above it. glibc's resolver for aarch64 leaves out the 16
/// bytes that the PLT has pushed for it.
fn around_return_address(mut offsets: Offsets) -> Option<Offsets> {
    let Saved::At(slot @ 0..) = offsets.return_address() else { return Some(offsets) };
    let missing = slot.checked_add(8)?;
    offsets.offset = offsets.offset.checked_add(missing.into())?;
    for saved in &mut offsets.saved {
        if let Saved::At(offset) = saved {
            *offset = offset.checked_sub(missing)?;
        }
    }
    Some(offsets)
}

fn general<'a, S: UnwindSection<Bytes<'a>>>(
    row: &UnwindTableRow<usize>,
    link: Register,
    section: &S,
) -> Option<GeneralRule> {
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
    let kept = CALLEE_SAVED.into_iter().filter(|&register| Some(register) != Register::LINK);
    for register in kept.chain([Register::SP, Register::IP]) {
        let formula = match rule_of(row, if register == Register::IP { link } else { register }) {
            None | Some(RegisterRule::SameValue) if register == Register::IP => Formula::Register(link, 0),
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
