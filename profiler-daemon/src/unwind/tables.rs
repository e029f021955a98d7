//! Works out the rule for an address: from CFI where there is some, or else from the instructions.

use std::cell::{OnceCell, RefCell};

use super::Position;
use super::arch::instructions::{Code, HeuristicRule, analyze, call_before};
use super::arch::{Rows, SIGNAL_RETURN, SIGNAL_RETURN_STEPS};
use super::cfi::Cfi;
use super::rule::Rule;
use crate::address::{ElfAddress, FileOffset};
use crate::elf::{Image, Layout};
use crate::model::Stop;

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
    /// The rule at `address` from `code` alone. None if it is meant as a return address and cannot be one.
    pub fn from_instructions(code: &Code<'_>, address: u64, position: Position) -> Option<Self> {
        Self::resolve(code, address, position, |_| None, || analyze(code, address, position))
    }

    fn resolve(
        code: &Code<'_>,
        address: u64,
        position: Position,
        cfi: impl FnOnce(u64) -> Option<super::cfi::CfiEntry>,
        heuristic: impl FnOnce() -> Option<HeuristicRule>,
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
            // `makecontext` and similar functions plant a function's first address as the return address.
            let starts_function = cfi(address).is_some_and(|entry| entry.function_start == address);
            return starts_function.then_some(Self { rule: Rule::FiberRoot, look_back: 0 });
        }
        let look_back = u64::from(is_return);
        let rule = match cfi(address.wrapping_sub(look_back)) {
            Some(entry) => entry.rule,
            None => match heuristic() {
                Some(HeuristicRule::Frame(offsets)) => Rule::Heuristic(offsets),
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
    /// The rule for a frame that is interrupted at `offset`, if it is known without reading the file.
    pub fn known_rule(&self, layout: &Layout, offset: FileOffset) -> Option<Rule> {
        self.rows.borrow().get(layout.address_of(offset)?.0).map(Rule::Cfi)
    }

    /// Forgets what [`UnwindTables::known_rule`] knows.
    pub fn forget_rows(&mut self) {
        self.rows = RefCell::default();
    }

    /// The rule at `offset` in `image`, which must be the same in every call. None if it is meant as a return
    /// address and cannot be one.
    pub fn site_rule(&self, image: &Image, offset: FileOffset, position: Position) -> Option<SiteRule> {
        let (layout, file) = (&image.layout, image.bytes());
        // A call may be the last instruction of its segment.
        let back = u64::from(matches!(position, Position::AfterCall));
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
        if position == Position::AfterCall {
            return SiteRule::resolve(
                &code,
                address,
                position,
                |address| self.cfi.find(image, address),
                heuristic,
            );
        }
        // An interrupted frame needs no entry but that of its own address.
        let entry = self.cfi.find(image, address);
        if let Some(entry) = &entry {
            self.rows.borrow_mut().learn(entry, &code);
            if let Some(rule) = self.known_rule(layout, offset) {
                return Some(SiteRule { rule, look_back: 0 });
            }
        }
        SiteRule::resolve(&code, address, position, |_| entry, heuristic)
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
