//! A libjvm.so as one process has it loaded.

use std::ops::Range;
use std::sync::Arc;

use goblin::elf::program_header::{PF_X, ProgramHeader};

use super::Hook;
use super::arch::{branches_to, in_prologue};
use super::site::{AttachError, ProbePoint, ProbeSite};
use crate::address::{Bias, ElfAddress, ProcessAddress};
use crate::budget::Budget;
use crate::elf::{Image, Import, RelocationTable, defines_function, imports, plt_stubs};
use crate::model::Tid;
use crate::modules::Locator;
use crate::runtime::HOOKED_LIBRARY;
use crate::target::{LiveMemory, Mapping, RemoteMemory, proc};

/// Whether `mapping` is of a file called libjvm.so.
pub fn is_hooked_library(mapping: &Mapping) -> bool {
    mapping.file_name() == HOOKED_LIBRARY.as_bytes() && mapping.is_file()
}

/// Where `image` imports the hooked functions, in either table.
pub fn hooked_imports(image: &Image) -> Vec<Import<'static>> {
    let all = imports(image);
    let of =
        |symbol| all.iter().filter(move |it| it.symbol == symbol).map(move |it| Import { symbol, ..*it });
    Hook::ALL.map(Hook::symbol).into_iter().flat_map(of).collect()
}

/// An open libjvm.so, and its place in a process.
pub struct HookedLibrary {
    thread: Tid,
    mapping: Mapping,
    image: Arc<Image>,
    /// What the loader added to the file's addresses.
    bias: Bias,
    /// Where its code is in the process.
    pub code: Range<u64>,
    /// Its imports of the hooked functions.
    pub imports: Vec<Import<'static>>,
}

impl HookedLibrary {
    /// The library that the process of `thread` mapped as `mapping`, if it is still there.
    pub fn open(thread: Tid, mapping: &Mapping, budget: &Budget) -> Result<Self, AttachError> {
        let mapping = mappings(thread)?.into_iter().find(|now| now.is_same_load(mapping));
        let mapping =
            mapping.ok_or_else(|| AttachError::Transient(format!("{HOOKED_LIBRARY} is no longer mapped")))?;
        let image = open(thread, &mapping, budget)?;
        let segments = || image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0);
        let in_file = mapping.file_offset.0..mapping.offset_of(mapping.end).0;
        let no_code = || AttachError::Permanent(format!("{HOOKED_LIBRARY} is not loaded as a library"));
        segments()
            .find(|it| it.p_offset < in_file.end && in_file.start < it.p_offset.saturating_add(it.p_filesz))
            .ok_or_else(no_code)?;
        let bias = image.layout.bias(&mapping);
        let start_of = |segment: &ProgramHeader| bias.to_process(ElfAddress(segment.p_vaddr)).0;
        let start = segments().map(start_of).min().ok_or_else(no_code)?;
        let ends = segments().map(|it| start_of(it).saturating_add(it.p_memsz));
        let code = start..ends.fold(start, u64::max);
        Ok(Self { thread, mapping, imports: hooked_imports(&image), image: Arc::new(image), bias, code })
    }

    /// Where a probe sees all of the library's calls of `hook`.
    pub fn site(&self, hook: Hook) -> Result<ProbeSite, AttachError> {
        let in_table = |table| self.imports.iter().find(|it| it.symbol == hook.symbol() && it.table == table);
        // Calls through a slot of `.rela.dyn` are indirect, which the kernel does not emulate.
        if let Some(import) = in_table(RelocationTable::Dyn) {
            return self.follow(import, hook);
        }
        let import = in_table(RelocationTable::Plt)
            .ok_or_else(|| AttachError::Permanent(format!("{HOOKED_LIBRARY} does not import it")))?;
        self.callers(import.slot).map_or_else(|| self.follow(import, hook), Ok)
    }

    /// The branches to the stub of `slot`. Unlike the function, they cost other libraries nothing.
    fn callers(&self, slot: ElfAddress) -> Option<ProbeSite> {
        let branches =
            self.image.read(move |image| branches_to(image, plt_stubs::stub_of_slot(image, slot)?))??;
        let point = |address| {
            Some(ProbePoint {
                offset: self.image.layout.offset_of(address)?,
                address: self.bias.to_process(address),
            })
        };
        let points = branches.into_iter().map(point).collect::<Option<_>>()?;
        Some(ProbeSite {
            image: Arc::clone(&self.image),
            path: self.mapping.path.clone(),
            points,
            is_in_library: true,
        })
    }

    /// The function that the slot of `import` leads to in the living process.
    fn follow(&self, import: &Import<'_>, hook: Hook) -> Result<ProbeSite, AttachError> {
        let read = |memory: &dyn RemoteMemory| memory.value(self.bias.to_process(import.slot).0);
        let address: u64 = LiveMemory::open(self.thread).and_then(|it| read(&it)).unwrap_or(0);
        let unfilled = || AttachError::Transient("the loader has not filled its GOT slot yet".into());
        // A lazy slot leads back into the library's PLT.
        if address == 0 || self.code.contains(&address) {
            return Err(unfilled());
        }
        let address = ProcessAddress(address);
        let holds_it =
            |mapping: &Mapping| mapping.is_file() && (mapping.start..mapping.end).contains(&address);
        let mapping = mappings(self.thread)?.into_iter().find(holds_it).ok_or_else(unfilled)?;
        let image = open(self.thread, &mapping, &self.image.budget)?;
        let offset = mapping.offset_of(address);
        // The target can write to the slot. Only the file's symbols prove that this is the start of an
        // instruction.
        let is_function = |address| defines_function(&image, import.symbol, address);
        if !image.layout.address_of(offset).is_some_and(is_function) {
            let path = mapping.path.display();
            return Err(AttachError::Permanent(format!("its GOT slot leads to some other code, in {path}")));
        }
        let code = image.bytes().get(offset.0 as usize..).unwrap_or_default();
        let skipped = in_prologue(code, 0, hook).ok_or_else(|| {
            AttachError::Permanent(format!(
                "a probe in {} would leave a page in the process",
                mapping.path.display()
            ))
        })?;
        let points =
            vec![ProbePoint { offset: offset.wrapping_add(skipped), address: address.wrapping_add(skipped) }];
        Ok(ProbeSite { image: Arc::new(image), path: mapping.path, points, is_in_library: false })
    }
}

/// The executable mappings of the process of `thread`.
pub(super) fn mappings(thread: Tid) -> Result<Vec<Mapping>, AttachError> {
    Some(proc::executable_mappings(thread)).filter(|mappings| !mappings.is_empty()).ok_or_else(|| {
        AttachError::Transient(
            "the mappings cannot be read: the process ends, or CAP_SYS_PTRACE is missing".into(),
        )
    })
}

fn open(thread: Tid, mapping: &Mapping, budget: &Budget) -> Result<Image, AttachError> {
    let path = mapping.path.display();
    let image = Locator::new(Some(thread), None).image(mapping, None, budget).ok_or_else(|| {
        AttachError::Permanent(format!("{path} cannot be opened: grant the capabilities that `doctor` lists"))
    })?;
    // A breakpoint in code that an emulator runs would corrupt it.
    image
        .layout
        .foreign_code()
        .map_or(Ok(image), |code| Err(AttachError::Permanent(format!("{path} is {code}"))))
}
