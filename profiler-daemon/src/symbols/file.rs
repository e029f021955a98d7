//! Names addresses in one ELF file, with as much of its symbols and DWARF as there is room for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;

use super::dwarf::extract::{self, Extract};
use super::dwarf::{Described, Dwarf, Failure, Fault, Lookup, MAX_LOOKUPS};
use super::index::Key;
use super::shelf::Shelf;
use super::tables::Tables;
use super::{Texts, linkage};
use crate::address::{ElfAddress, FileOffset};
use crate::elf::Image;
use crate::memory::{Hold, Part, Shed, heap_growth};
use crate::model::{Binary, Function};
use crate::time::Monotonic;
use crate::unwind::Cfi;

/// How soon what did not fit is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Beyond this, the names that are remembered of one file are forgotten.
const MAX_REMEMBERED: usize = 3584;

const DWARF_TOO_LARGE: &str =
    "its debug information does not fit in memory, so it has no lines or inlined frames";

/// Something that is loaded when it is needed.
enum Source<T> {
    /// It is not to be tried before this time.
    Unloaded(Monotonic),
    Loaded(T),
    Absent,
}

impl<T> Source<T> {
    fn is_due(&self) -> bool {
        matches!(self, Self::Unloaded(time) if *time <= Monotonic::now())
    }

    fn get(&mut self) -> Option<&mut T> {
        if let Self::Loaded(source) = self { Some(source) } else { None }
    }

    fn after(wait: Duration) -> Self {
        Self::Unloaded(Monotonic::now() + wait)
    }
}

/// The sources of names for one file. They do not keep it open.
pub struct FileNames {
    /// The image that was last used.
    image: Weak<Image>,
    /// Whether the file is closed between its uses.
    pub is_closed_early: bool,
    tables: Source<Arc<Tables>>,
    dwarf: Source<Dwarf>,
    /// Functions without debug information. Another address in one takes no page of the file.
    remembered: HashMap<[Option<Key>; 2], Arc<[Function]>>,
    cfi: Option<Cfi>,
    cfi_held: Hold,
    pub last_used: Monotonic,
    /// The CPU time that loading took, and would take again.
    pub load_time: Duration,
}

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl FileNames {
    /// Its DWARF is not loaded before `dwarf_due`.
    pub fn new(image: &Arc<Image>, dwarf_due: Monotonic) -> Self {
        Self {
            image: Arc::downgrade(image),
            is_closed_early: image.is_closed_early,
            tables: Source::after(Duration::ZERO),
            dwarf: extract::source(image).map_or(Source::Absent, |_| Source::Unloaded(dwarf_due)),
            remembered: HashMap::new(),
            cfi: None,
            cfi_held: Hold::new(Part::Symbols, 0),
            last_used: Monotonic::now(),
            load_time: Duration::ZERO,
        }
    }

    /// The functions at the first of `offsets` and at some that follow it, each outermost first. `others` are all
    /// other files, which may have to make room.
    pub fn functions(
        &mut self,
        image: &Arc<Image>,
        offsets: &[u64],
        binary: &Arc<Binary>,
        others: &mut Shelf,
        texts: &mut Texts,
    ) -> Vec<Option<Arc<[Function]>>> {
        self.image = Arc::downgrade(image);
        let addresses =
            offsets.iter().map_while(|&offset| Some(image.layout.address_of(FileOffset(offset))?.0));
        let addresses: Vec<u64> = addresses.take(MAX_LOOKUPS).collect();
        if addresses.is_empty() {
            return vec![None];
        }
        let unnamed = || vec![None; addresses.len()];
        if self.load(image, binary, others).is_none() {
            return unnamed();
        }
        let Some(tables) = self.tables.get().cloned() else {
            addresses.iter().for_each(|_| Shed::Symbols.count());
            others.unnamed += addresses.len() as u64;
            return unnamed();
        };
        let lookup = |&address| Lookup { address, function_start: tables.start(address) };
        let described =
            self.describe(image, &addresses.iter().map(lookup).collect::<Vec<_>>(), binary, others);
        self.last_used = Monotonic::now();
        // A demangler that panics on a corrupt name costs only that frame's name.
        let combine = |(described, &address)| {
            catch_unwind(AssertUnwindSafe(|| self.combine(image, address, described, texts))).ok()?
        };
        described.into_iter().zip(&addresses).map(combine).collect()
    }

    /// The functions at `address`, from the symbol tables and from what debug information has `described`.
    fn combine(
        &mut self,
        image: &Arc<Image>,
        address: u64,
        described: Vec<Described>,
        texts: &mut Texts,
    ) -> Option<Arc<[Function]>> {
        let tables = Arc::clone(self.tables.get()?);
        let key = tables.key(address);
        if let Some(functions) = key.filter(|_| described.is_empty()).and_then(|it| self.remembered.get(&it))
        {
            return Some(Arc::clone(functions));
        }
        let (mut described, name, local, is_stub) = image.read(move |image| {
            let is_true = described.first().is_some_and(|it| agrees(it, &tables, image, address));
            let described = if is_true { described } else { Vec::new() };
            let known = described.first().map(|it| it.name.as_str()).filter(|name| !name.is_empty());
            let (name, is_stub) = match tables.name(image, address, known) {
                Some(symbol) => (symbol, false),
                None => (tables.stub_name(image, address)?, true),
            };
            Some((described.into_iter(), name, tables.local(image, address), is_stub))
        })??;
        if is_stub {
            return Some(Arc::new([Function {
                name: texts.share(&name),
                file: None,
                line: 0,
                definition: None,
            }]));
        }
        let mut outermost = described.next();
        let key = key.filter(|_| outermost.is_none());
        let definition =
            linkage::outlined(&name, local, outermost.as_mut().and_then(|it| it.first_file.take()));
        let mut functions =
            vec![texts.function(Described { name, ..outermost.unwrap_or_default() }, definition)];
        for inlined in described.filter(|it| !it.name.is_empty()) {
            let definition = linkage::inlined(&inlined.name, inlined.file.as_deref());
            functions.push(texts.function(inlined, definition));
        }
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        let functions: Arc<[Function]> = functions.into();
        self.remembered.extend(key.map(|key| (key, Arc::clone(&functions))));
        Some(functions)
    }

    /// The offset at which the function around `offset` begins, by its unwind information.
    pub fn function_start(&mut self, image: &Arc<Image>, offset: u64) -> Option<u64> {
        let (address, cfi) =
            (image.layout.address_of(FileOffset(offset))?.0, self.cfi.take().unwrap_or_default());
        let held = std::mem::replace(&mut self.cfi_held, Hold::new(Part::Symbols, 0)).bytes();
        let ((start, growth), cfi) = image
            .read(move |image| (heap_growth(|| cfi.find(image, address).map(|it| it.function_start)), cfi))?;
        self.cfi = Some(cfi);
        self.cfi_held.set(held.saturating_add_signed(growth));
        Some(image.layout.offset_of(ElfAddress(start?))?.0)
    }

    /// Loads what is due. None if the file cannot be read now.
    fn load(&mut self, image: &Arc<Image>, binary: &Arc<Binary>, others: &mut Shelf) -> Option<()> {
        if self.tables.is_due() || self.dwarf.is_due() {
            let began = cpu_time();
            self.load_tables(image, binary, others)?;
            self.load_dwarf(image, binary, others)?;
            self.load_time = self.load_time.max(cpu_time() - began);
        }
        Some(())
    }

    fn load_tables(&mut self, image: &Arc<Image>, binary: &Arc<Binary>, others: &mut Shelf) -> Option<()> {
        if self.tables.is_due() {
            let mut tables = image.read(Tables::new)?;
            // Any file's symbols matter more than another's lines.
            if tables.is_none() && others.shrink_to(0) {
                tables = image.read(Tables::new)?;
            }
            self.tables = tables.map(Arc::new).map_or(Source::after(RETRY_AFTER), Source::Loaded);
            if self.tables.get().is_none() {
                others.report(binary, "its symbols do not fit in memory, so its frames show offsets");
            }
        }
        Some(())
    }

    fn load_dwarf(&mut self, image: &Arc<Image>, binary: &Arc<Binary>, others: &mut Shelf) -> Option<()> {
        if !self.dwarf.is_due() || self.tables.get().is_none() {
            return Some(());
        }
        let copied = image.read(|image| extract::source(image).map_or(0, Extract::bytes_for))?;
        // The rest is for headers, and for what is parsed first.
        let needed = copied + copied / 8 + (64 << 10);
        let Some(promise) = others.make_room(needed) else {
            self.dwarf = Source::after(RETRY_AFTER);
            others.report(binary, DWARF_TOO_LARGE);
            return Some(());
        };
        let extract = image.read(move |image| {
            let _promise = promise;
            Extract::new(extract::source(image)?, needed).ok()
        })?;
        self.dwarf =
            extract.map_or(Source::Absent, |it| Source::Loaded(others.worker.add(image.fingerprint(), it)));
        Some(())
    }

    /// What debug information says of the first of `lookups` and of some that follow it.
    fn describe(
        &mut self,
        image: &Image,
        lookups: &[Lookup],
        binary: &Arc<Binary>,
        others: &mut Shelf,
    ) -> Vec<Vec<Described>> {
        match self.dwarf.get().map(|dwarf| dwarf.describe(lookups, others.allowance())) {
            Some(Ok(described)) => return described,
            Some(Err(Failure::Corrupt)) => self.dwarf = Source::Absent,
            Some(Err(Failure::Worker(fault))) => {
                let retry_at = others.worker.retry_at(&image.fingerprint());
                if retry_at > Monotonic::now() {
                    self.dwarf = Source::Unloaded(retry_at);
                } else {
                    others.unnamed += lookups.len() as u64;
                }
                if fault == Fault::OutOfMemory {
                    others.report(binary, DWARF_TOO_LARGE);
                } else {
                    others.report_fault(binary, fault);
                }
            }
            Some(Err(Failure::NoWorker)) | None => {}
        }
        if !matches!(self.dwarf, Source::Absent) {
            lookups.iter().for_each(|_| Shed::DebugInformation.count());
        }
        vec![Vec::new(); lookups.len()]
    }

    /// What its DWARF takes, and its tables.
    pub fn bytes(&self) -> (usize, usize) {
        let dwarf = if let Source::Loaded(dwarf) = &self.dwarf { dwarf.bytes() } else { 0 };
        (
            dwarf,
            if let Source::Loaded(tables) = &self.tables { tables.bytes() } else { 0 }
                + self.cfi_held.bytes(),
        )
    }

    /// Drops its DWARF, or else its tables, and loads no DWARF for the time `rest`.
    pub fn unload(&mut self, rest: Duration) {
        if self.dwarf.get().is_some() {
            self.dwarf = Source::after(rest);
            return;
        }
        self.cfi = None;
        self.cfi_held.set(0);
        if self.tables.get().is_some() {
            (self.tables, self.remembered) = (Source::after(Duration::ZERO), HashMap::new());
        }
    }

    /// Whether nobody has its file open.
    pub fn is_closed(&self) -> bool {
        self.image.strong_count() == 0
    }
}

/// Whether the symbols bear out that `function` is at `address`. The linker leaves the descriptions of the
/// functions that it drops behind, at address 0, from where a long one reaches over real code.
fn agrees(function: &Described, tables: &Tables, image: &Image, address: u64) -> bool {
    match (function.start, tables.start(address)) {
        (Some(0), _) => false,
        (described, Some(start)) => {
            described == Some(start) || tables.confirms(image, address, &function.name)
        }
        (_, None) => true,
    }
}
