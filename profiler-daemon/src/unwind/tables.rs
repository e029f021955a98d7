//! Works out the rule for an address: from CFI where there is some, or else from the instructions.

use std::cell::{OnceCell, RefCell};

use super::arch::instructions::{analyze, analyze_with, call_before, is_planted};
use super::arch::{CODE_MARGIN, IS_CFI_EXACT, SIGNAL_RETURN, SIGNAL_RETURN_STEPS, outruns_cfi};
use super::cfi::{Cfi, CfiEntry};
use super::rows::Rows;
use super::rule::Rule;
use super::{Code, Convention, HeuristicRule, Position};
use crate::address::{ElfAddress, FileOffset};
use crate::elf::Image;
use crate::model::Stop;
use crate::time::Monotonic;

/// The unwind rule at one address.
#[derive(Clone, Debug)]
pub struct SiteRule {
    /// How to get to the caller of a frame that is there.
    pub rule: Rule,
    /// How far before the address the frame's own instruction is. A return address belongs to the next
    /// instruction, which after a call that never returns is the next function's.
    pub look_back: u64,
}

impl SiteRule {
    /// The rule at `address` from generated `code` alone. None if it is meant as a return address and cannot be one.
    pub fn from_instructions(code: &Code<'_>, address: u64, position: Position) -> Option<Self> {
        let heuristic = || analyze_with(Convention::Any, code, address, position);
        Self::resolve(code, address, position, |_| None, heuristic, || &[])
    }

    fn resolve<'a>(
        code: &Code<'a>,
        address: u64,
        position: Position,
        cfi: impl FnOnce(u64) -> Option<CfiEntry>,
        heuristic: impl FnOnce() -> Option<HeuristicRule>,
        function_starts: impl FnOnce() -> &'a [u64],
    ) -> Option<Self> {
        let is_return = matches!(position, Position::AfterCall);
        let steps = if is_return { &SIGNAL_RETURN_STEPS[..1] } else { &SIGNAL_RETURN_STEPS[..] };
        let bytes_at = |address: u64| code.bytes.get(address.checked_sub(code.address)? as usize..);
        let is_trampoline = |step: &&u64| {
            bytes_at(address.wrapping_sub(**step)).is_some_and(|bytes| bytes.starts_with(&SIGNAL_RETURN))
        };
        if let Some(&step) = steps.iter().find(is_trampoline) {
            return Some(Self { rule: Rule::Signal, look_back: step });
        }
        if is_return && call_before(code.bytes, code.address, address).is_none() {
            // `makecontext` and similar functions plant a return address.
            let is_root = match cfi(address) {
                Some(entry) => entry.function_start == address || is_planted(code, address),
                None => is_planted(&Code { function_starts: function_starts(), ..*code }, address),
            };
            return is_root.then_some(Self { rule: Rule::FiberRoot, look_back: 0 });
        }
        let look_back = u64::from(is_return);
        let is_in_step = |entry: &CfiEntry| match &entry.rule {
            Rule::Cfi(offsets) => is_return || !outruns_cfi(code, entry.row_start, address, offsets),
            _ => true,
        };
        let rule = match cfi(address.wrapping_sub(look_back)).filter(is_in_step) {
            Some(entry) => entry.rule,
            None => match heuristic() {
                Some(HeuristicRule::Frame(offsets)) => Rule::Heuristic(offsets),
                Some(HeuristicRule::Unusual(rule)) => Rule::Unusual(rule),
                Some(HeuristicRule::Root) => Rule::Root,
                None => Rule::Unknown(Stop::NoRule),
            },
        };
        Some(Self { rule, look_back })
    }
}

/// The indexes of one image, each built when it is first needed.
#[derive(Default)]
pub struct UnwindTables {
    cfi: Cfi,
    rows: RefCell<Rows>,
    function_starts: OnceCell<Vec<u64>>,
}

impl UnwindTables {
    /// Like [`UnwindTables::site_rule`], if the rule is in the table. That takes no page of the file's mapping.
    pub fn listed_rule(&self, image: &Image, offset: FileOffset, position: Position) -> Option<SiteRule> {
        let (back, first) = (u64::from(position == Position::AfterCall), offset.wrapping_sub(CODE_MARGIN));
        let [start, last] =
            [first, offset.wrapping_add(CODE_MARGIN - 1)].map(|it| image.layout.address_of(it));
        let start = start.filter(|start| start.checked_add(2 * CODE_MARGIN - 1) == last && last.is_some())?.0;
        let offsets = self.rows.borrow().get(start + CODE_MARGIN - back)?;
        // A signal's trampoline may have the CFI of a function without a frame.
        if IS_CFI_EXACT && position == Position::Interrupted && !offsets.is_frameless() {
            return Some(SiteRule { rule: Rule::Cfi(offsets), look_back: 0 });
        }
        let mut bytes = [0; 2 * CODE_MARGIN as usize];
        image.copy_at(first, &mut bytes)?;
        let code = Code::bare(&bytes, start);
        let entry = |_| Some(CfiEntry { rule: Rule::Cfi(offsets), function_start: u64::MAX, row_start: 0 });
        SiteRule::resolve(&code, start + CODE_MARGIN, position, entry, || None, || &[])
            .filter(|it| matches!(it.rule, Rule::Cfi(_)))
    }

    /// Drops the parts of the table that have not been used since the last call.
    pub fn forget_unused_rows(&mut self) {
        self.rows.get_mut().forget_unused();
    }

    /// The rule at `offset` in `image`, which must be the same in every call. None if it is meant as a return
    /// address and cannot be one.
    pub fn site_rule(&self, image: &Image, offset: FileOffset, position: Position) -> Option<SiteRule> {
        let (layout, file) = (&image.layout, image.bytes());
        // A call may be the last instruction of its segment.
        let back = u64::from(matches!(position, Position::AfterCall));
        if !layout.is_native() {
            let stop = if layout.is_64_bit() { Stop::Foreign } else { Stop::Unsupported };
            return (back == 0).then_some(SiteRule { rule: Rule::Unknown(stop), look_back: 0 });
        }
        let inside = layout.address_of(offset.wrapping_sub(back));
        let Some((inside, (start, bytes))) =
            inside.and_then(|at| Some((at, layout.segment_around(file, at)?)))
        else {
            return (back == 0).then_some(SiteRule { rule: Rule::Unknown(Stop::NoRule), look_back: 0 });
        };
        let address = inside.checked_add(back)?.0;
        let data = |address| layout.bytes_from(file, ElfAddress(address));
        let code = Code { bytes, address: start.0, function_starts: &[], data: &data };
        let heuristic =
            || analyze(&Code { function_starts: self.function_starts(image), ..code }, address, position);
        let mut rows = self.rows.borrow_mut();
        if rows.note_miss(inside.0, Monotonic::now()) {
            rows.add(image, inside.0);
        }
        let cfi = |address| self.cfi.find(image, address);
        SiteRule::resolve(&code, address, position, cfi, heuristic, || self.function_starts(image))
    }

    fn function_starts(&self, image: &Image) -> &[u64] {
        self.function_starts.get_or_init(|| {
            let files = std::iter::once(image).chain(image.debug.as_deref());
            let mut starts: Vec<u64> =
                files.flat_map(|file| file.layout.function_addresses(file.bytes(), &file.budget)).collect();
            starts.extend(Some(image.layout.entry).filter(|&entry| entry != 0));
            starts.sort_unstable();
            starts.dedup();
            starts
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::budget::Budget;
    use crate::model::Tid;
    use crate::target::proc;

    #[test]
    fn table_has_the_rules_that_the_file_gives_at_every_address_of_the_c_library() {
        let mappings = proc::executable_mappings(Tid(std::process::id()));
        let libc = mappings.iter().find(|it| it.path.ends_with("libc.so.6")).unwrap();
        let image = Image::new(File::open(&libc.path).unwrap(), &Budget::unbounded()).unwrap();
        let (tables, code) =
            (UnwindTables::default(), libc.file_offset.0..libc.file_offset.0 + libc.length());
        for offset in code.clone().step_by(128 << 10).chain([code.end - 1]) {
            tables
                .rows
                .borrow_mut()
                .add(&image, image.layout.address_of(FileOffset(offset)).map_or(0, |it| it.0));
        }
        let mut listed = [0, 0];
        for offset in code.map(FileOffset) {
            for (count, position) in listed.iter_mut().zip([Position::Interrupted, Position::AfterCall]) {
                let Some(found) = tables.listed_rule(&image, offset, position) else { continue };
                let given = tables.site_rule(&image, offset, position).unwrap();
                let are_equal = matches!((&found.rule, &given.rule), (Rule::Cfi(a), Rule::Cfi(b)) if a == b);
                assert!(
                    are_equal && found.look_back == given.look_back,
                    "{offset:?}: {found:?}, not {given:?}"
                );
                *count += 1;
            }
        }
        assert!(listed[0] > libc.length() * 9 / 10 && listed[1] > 5000, "{listed:?}");
    }
}
