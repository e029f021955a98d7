//! Judges the rules for a whole binary, by its CFI or by each other.

use std::path::Path;

use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, RegisterRule, UnwindSection};
use goblin::elf::Elf;
use goblin::elf::program_header::PT_LOAD;
use profiler_daemon::unwind::arch::instructions::analyze;
use profiler_daemon::unwind::arch::{CALLEE_SAVED, CFI_VENDOR, Register};
use profiler_daemon::unwind::{Code, Formula, HeuristicRule, Offsets, Position, Saved};

use crate::arch::{fits_other_base, has_plain_return, is_consistent, sites};

/// A place to analyze.
#[derive(Clone, Copy)]
pub struct Site {
    pub address: u64,
    pub position: Position,
}

/// What the CFI says at a site.
#[derive(Clone, Copy, Debug)]
struct Truth {
    rule: Offsets,
    /// The slots that the function saves registers in, sooner or later.
    slots: [Saved; CALLEE_SAVED.len()],
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sites: usize,
    pub wrong: Vec<String>,
    pub unanswered: Vec<String>,
    /// Answers that give up on the frame pointer.
    pub lost_fp: Vec<String>,
    /// Answers on another base register than the CFI's, which cannot be compared with it.
    pub other_base: usize,
}

impl Tally {
    pub fn assert_within(&self, what: &str, wrong_share: f64, unanswered_share: f64) {
        let most = |share: f64| (self.sites as f64 * share) as usize;
        assert!(self.sites > 200, "{what}: only {} sites", self.sites);
        assert!(self.wrong.len() <= most(wrong_share), "{what}: of {}: {:#?}", self.sites, self.wrong);
        let misses = self.unanswered.len() + self.lost_fp.len();
        assert!(
            misses <= most(unanswered_share),
            "{what}: {misses} of {}: {:?}",
            self.sites,
            self.unanswered
        );
    }
}

pub struct Binary {
    bytes: Vec<u8>,
}

impl Binary {
    pub fn read(path: impl AsRef<Path>) -> Self {
        Self { bytes: std::fs::read(path).expect("the binary is readable") }
    }

    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(&self.bytes).expect("the binary is an ELF file")
    }

    pub fn section(&self, name: &str) -> (u64, &[u8]) {
        let elf = self.elf();
        let header = elf.section_headers.iter().find(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name));
        let header = header.unwrap_or_else(|| panic!("the binary has no {name}"));
        (header.sh_addr, &self.bytes[header.file_range().expect("the section has contents")])
    }

    pub fn with_code<T>(&self, symbols: bool, work: impl FnOnce(&Code<'_>) -> T) -> T {
        let elf = self.elf();
        let segments: Vec<_> = elf.program_headers.iter().filter(|it| it.p_type == PT_LOAD).collect();
        let text = segments.iter().find(|it| it.is_executable()).expect("the binary has code");
        let functions = elf.syms.iter().chain(&elf.dynsyms).filter(|it| symbols && it.is_function());
        let mut starts: Vec<u64> = functions.map(|it| it.st_value).collect();
        starts.sort_unstable();
        let data = |address: u64| {
            let segment = segments.iter().find(|it| it.vm_range().contains(&(address as usize)))?;
            self.bytes[segment.file_range()].get((address - segment.p_vaddr) as usize..)
        };
        let bytes = &self.bytes[text.file_range()];
        work(&Code { bytes, address: text.p_vaddr, function_starts: &starts, data: &data })
    }

    /// Every site for which the CFI has a plain rule.
    fn truths(&self) -> Vec<(Site, Truth)> {
        let (address, bytes) = self.section(".eh_frame");
        let (mut frames, bases) =
            (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
        frames.set_vendor(CFI_VENDOR);
        let (text_address, text) = self.section(".text");
        let mut context = gimli::UnwindContext::new();
        let mut truths = Vec::new();
        let mut entries = frames.entries(&bases);
        while let Some(entry) = entries.next().expect("the CFI is valid") {
            let CieOrFde::Fde(partial) = entry else { continue };
            let function = partial.parse(EhFrame::cie_from_offset).expect("the CFI is valid");
            let start = function.initial_address().wrapping_sub(text_address) as usize;
            let Some(body) = text.get(start..).and_then(|it| it.get(..function.len() as usize)) else {
                continue;
            };
            // Only the exception tables lead to landing pads, and code that has those has CFI too.
            if function.lsda().is_some() && std::env::var_os("LANDING_PADS").is_none() {
                continue;
            }
            let mut rows = Vec::new();
            let mut table = function.rows(&frames, &bases, &mut context).expect("the CFI is valid");
            while let Ok(Some(row)) = table.next_row() {
                rows.push((row.start_address()..row.end_address(), plain_rule(row)));
            }
            let slots = std::array::from_fn(|index| {
                let mut saved = rows.iter().filter_map(|row| Some(row.1?.saved[index]));
                saved.find(|saved| matches!(saved, Saved::At(_))).unwrap_or(Saved::Unchanged)
            });
            for (_, site) in sites(body, function.initial_address()) {
                let inside = site.address - u64::from(site.position == Position::AfterCall);
                let rule = rows.iter().find(|row| row.0.contains(&inside)).and_then(|row| row.1);
                truths.extend(rule.map(|rule| (site, Truth { rule, slots })));
            }
        }
        truths
    }

    /// Compares every `stride`th site with the CFI.
    pub fn compare(&self, symbols: bool, stride: usize) -> Tally {
        let mut tally = Tally::default();
        self.with_code(symbols, |code| {
            for (Site { address, position }, truth) in self.truths().into_iter().step_by(stride) {
                tally.sites += 1;
                match analyze(code, address, position) {
                    None => tally.unanswered.push(format!("{address:x} {position:?}")),
                    Some(HeuristicRule::Frame(rule)) if agrees(&rule, &truth) => {
                        tally.lost_fp.extend(
                            (rule.frame_pointer() == Saved::Lost)
                                .then(|| format!("{address:x} {position:?}")),
                        );
                        tally.other_base += usize::from(rule.base != truth.rule.base);
                    }
                    Some(found) => {
                        tally.wrong.push(format!("{address:x} {position:?} {found:?} {:?}", truth.rule))
                    }
                }
            }
        });
        tally
    }

    /// Checks code without CFI against itself: rules must differ as the instruction between them says.
    pub fn survey(&self, symbols: bool, section: &str, stride: usize) -> Tally {
        let (address, text) = self.section(section);
        let mut tally = Tally::default();
        self.with_code(symbols, |code| {
            for (instruction, Site { address, position }) in sites(text, address).step_by(stride) {
                tally.sites += 1;
                let place = format!("{address:x} {position:?}");
                match analyze(code, address, position) {
                    None => tally.unanswered.push(place),
                    Some(HeuristicRule::Root) => {}
                    Some(HeuristicRule::Frame(rule)) if rule.frame_pointer() == Saved::Lost => {
                        tally.lost_fp.push(place)
                    }
                    Some(HeuristicRule::Frame(rule)) if is_consistent(code, &instruction, &rule) => {}
                    // Offsets cannot describe such a frame.
                    Some(HeuristicRule::Unusual(rule))
                        if matches!(rule.cfa, Formula::Register(_, 0x8000..)) => {}
                    Some(found) => tally.wrong.push(format!("{place} {found:?}")),
                }
            }
        });
        tally
    }
}

fn plain_rule(row: &gimli::UnwindTableRow<usize>) -> Option<Offsets> {
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
    let mut saved = [Saved::Unchanged; CALLEE_SAVED.len()];
    for (slot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
        *slot = match row.register(gimli::Register(register.0.into())) {
            Some(RegisterRule::Offset(offset)) => Saved::At(offset.try_into().ok()?),
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(_) => Saved::Lost,
        };
    }
    let rule = Offsets { base: Register(register.0 as u8), offset: offset as i32, saved };
    has_plain_return(row).then_some(rule)
}

/// Whether both may be right. Between a push and the first write, and after a pop, a register's value is in
/// two places; and while a frame pointer is in force, the CFA can be had from two registers.
fn agrees(rule: &Offsets, truth: &Truth) -> bool {
    // Mostly, only a running program could tell the second kind; `other_base` counts these.
    let same_cfa = if rule.base == truth.rule.base {
        rule.offset == truth.rule.offset
    } else {
        fits_other_base(rule, &truth.rule)
    };
    let same_slot = |index: usize| match rule.saved[index] {
        Saved::At(_) => [truth.rule.saved[index], truth.slots[index]].contains(&rule.saved[index]),
        Saved::Unchanged => CALLEE_SAVED[index] != rule.base,
        Saved::Lost => true,
    };
    same_cfa && (0..CALLEE_SAVED.len()).all(same_slot)
}
