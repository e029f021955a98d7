//! The unwind rules, names and lines of one Go binary.

use std::collections::HashSet;
use std::sync::Arc;

use profiler_common::runtime::go::GoLayout;

use super::arch;
use super::module_data;
use super::pclntab::{FuncInfo, Pclntab, PclntabFormat, SourceLine, TableAddresses};
use super::stack_pointer::Pointer;
use crate::address::{ElfAddress, FileOffset};
use crate::elf::Image;
use crate::model::{self, Definition, Stop};
use crate::modules::{CodeTables, TableSite};
use crate::unwind::arch::SIGNAL_RETURN;
use crate::unwind::arch::instructions::call_before;
use crate::unwind::rule::Rule;
use crate::unwind::{Code, Offsets, Position, SiteRule, Switch};

/// How a Go binary was built.
#[derive(Clone, Copy, Debug)]
pub struct GoBuild {
    /// The releases whose form its tables have.
    pub releases: &'static str,
    /// Without it, a stack cannot be followed from the system stack to the goroutine's.
    pub layout: Option<BuildLayout>,
    /// Whether its inline trees were found.
    pub has_inlining: bool,
}

/// The offsets in a binary's runtime.
#[derive(Clone, Copy, Debug)]
pub struct BuildLayout {
    pub offsets: GoLayout,
    /// In a library, and in a program that can load plugins, the loader chooses `g_slot` and writes it here.
    pub g_slot_at: Option<ElfAddress>,
}

/// The tables of a Go binary. Each method must get the image that they were found in.
pub struct GoTables {
    /// How the binary was built.
    pub build: GoBuild,
    addresses: TableAddresses,
    texts: HashSet<Arc<str>>,
}

impl GoTables {
    /// None unless `image` has tables in a known form.
    pub fn find(image: &Image) -> Option<Self> {
        let addresses = module_data::may_be_go(image).then(|| module_data::locate(image))??;
        let tables = Pclntab::new(image, addresses)?;
        // A wrapper for the other calling convention has the same name.
        let function = |name: &str, writes_sp: bool| {
            let mut functions = tables.first_functions();
            let entry = functions.find(|it| it.writes_sp == writes_sp && it.name == name.as_bytes())?.entry;
            Some(Code::bare(image.bytes_from(ElfAddress(entry))?, entry))
        };
        let releases = if tables.format == PclntabFormat::Go118 { "1.18 or 1.19" } else { "1.20 or later" };
        let build = GoBuild {
            releases,
            layout: arch::layout(function),
            has_inlining: addresses.function_data.is_some(),
        };
        Some(Self { build, addresses, texts: HashSet::new() })
    }

    fn share(&mut self, bytes: &[u8]) -> Arc<str> {
        let text = String::from_utf8_lossy(bytes);
        self.texts.get(&*text).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = text.into();
            self.texts.insert(Arc::clone(&shared));
            shared
        })
    }
}

impl CodeTables for GoTables {
    fn site(&mut self, image: &Image, offset: FileOffset, position: Position) -> Option<TableSite> {
        let tables = Pclntab::new(image, self.addresses)?;
        let back = u64::from(position == Position::AfterCall);
        let address = image.layout.address_of(offset.wrapping_sub(back))?.checked_add(back)?.0;
        let code_from = |address| image.bytes_from(ElfAddress(address)).unwrap_or_default();
        let look_back = if code_from(address).starts_with(&SIGNAL_RETURN) { 0 } else { back };

        let inside = address - look_back;
        let function = tables.function_at(inside)?;
        let (frame_size, code) = (tables.frame_size(&function, inside)?, code_from(function.entry));
        let rule = if code.starts_with(&SIGNAL_RETURN) {
            Rule::Signal
        } else if function.is_top && function.name != b"runtime.sigtramp" {
            // A new goroutine is given a return address in `goexit` that follows no call.
            Rule::Switch { switch: Switch::Top, frame_bytes: 0 }
        } else if back == 1 && call_before(code, function.entry, address).is_none() {
            return None;
        } else if let Ok(frame_bytes) =
            u32::try_from(i64::from(frame_size) + i64::from(Offsets::AT_ENTRY.offset))
        {
            match switch(&tables, &function, code, address) {
                Some(switch) => Rule::Switch { switch, frame_bytes },
                None => {
                    let code = Code::bare(code, function.entry);
                    let frame_size = |address| tables.frame_size(&function, address);
                    arch::rule(&function, frame_bytes.try_into().ok()?, &code, address, position, frame_size)
                }
            }
        } else {
            Rule::Unknown(Stop::NoRule)
        };
        let lines = tables.lines(&function, inside);
        let inlining_unknown = lines.is_none();
        // The tables' line is the innermost function's, so without that there is none.
        let lines = lines
            .unwrap_or_else(|| vec![SourceLine { name: function.name, file: None, number: 0, first: 0 }]);
        let functions = lines.into_iter().map(|line| model::Function {
            name: self.share(line.name),
            file: line.file.map(|file| self.share(file)),
            line: line.number,
            definition: Definition::at_line(line.first),
        });
        Some(TableSite {
            site_rule: SiteRule { rule, look_back },
            functions: functions.collect(),
            inlining_unknown,
        })
    }

    fn forget_unused_names(&mut self) {
        self.texts.retain(|text| Arc::strong_count(text) > 1);
    }

    fn is_complete(&self) -> bool {
        self.build.has_inlining
    }
}

/// What is special about `function` at `address`. Names stand for functions, since their ids change with
/// the release.
fn switch(tables: &Pclntab<'_>, function: &FuncInfo<'_>, code: &[u8], address: u64) -> Option<Switch> {
    let name = function.name.strip_prefix(b"runtime.").unwrap_or_default();
    if !function.writes_sp {
        return match name {
            b"asyncPreempt" | b"sigpanic" | b"sigpanic0" | b"debugCallV2" => Some(Switch::Injected),
            b"clone" if arch::IS_CLONE_PLAIN => Some(Switch::Spawn),
            b"schedule" | b"goschedImpl" | b"preemptPark" => Some(Switch::Scheduler),
            _ => None,
        };
    }
    let frame_size = |address| tables.frame_size(function, address);
    let Some(state) = arch::state_at(code, function.entry, address, frame_size) else {
        return Some(Switch::Lost);
    };
    Some(match (state.pointer, name) {
        (Pointer::Own, b"clone") => Switch::Spawn,
        (Pointer::Own, _) => return None,
        (Pointer::Foreign, b"systemstack" | b"asmcgocall") => Switch::ToTask,
        (Pointer::Foreign, b"morestack") => Switch::Growth,
        (Pointer::Foreign, b"cgocallback") => Switch::ToSystem,
        (Pointer::Foreign, b"mcall" | b"clone") => Switch::Top,
        _ => state.slot.map(Switch::Slot).or(state.copy.map(Switch::Register)).unwrap_or(Switch::Lost),
    })
}
