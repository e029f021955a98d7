//! Names addresses in one ELF file, with as much of its symbols and DWARF as there is room for.

use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;

use super::dwarf::{Described, Dwarf, Failure};
use super::extract::{self, Extract};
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
/// The same once it has been loaded in vain.
const RETRY_PARSING_AFTER: Duration = Duration::from_mins(10);
/// Beyond this, the names that are remembered of one file are forgotten.
const MAX_REMEMBERED: usize = 3584;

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
    dwarf: Source<Box<Dwarf>>,
    /// Functions without debug information. Another address in one takes no page of the file.
    remembered: HashMap<[Option<Key>; 2], Function>,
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
    pub fn new(image: &Arc<Image>) -> Self {
        Self {
            image: Arc::downgrade(image),
            is_closed_early: image.is_closed_early,
            tables: Source::after(Duration::ZERO),
            dwarf: extract::source(image).map_or(Source::Absent, |_| Source::after(Duration::ZERO)),
            remembered: HashMap::new(),
            cfi: None,
            cfi_held: Hold::new(Part::Symbols, 0),
            last_used: Monotonic::now(),
            load_time: Duration::ZERO,
        }
    }

    /// The functions at `offset`, outermost first. `others` are all other files, which may have to make room.
    pub fn functions(
        &mut self,
        image: &Arc<Image>,
        offset: u64,
        binary: &Arc<Binary>,
        others: &mut Shelf,
        texts: &mut Texts,
    ) -> Option<Arc<[Function]>> {
        self.image = Arc::downgrade(image);
        let address = image.layout.address_of(FileOffset(offset))?.0;
        if self.tables.is_due() || self.dwarf.is_due() {
            let began = cpu_time();
            self.load_tables(image, binary, others)?;
            self.load_dwarf(image, binary, others)?;
            self.load_time = self.load_time.max(cpu_time() - began);
        }
        let Some(tables) = self.tables.get().cloned() else {
            Shed::Symbols.count();
            others.unnamed += 1;
            return None;
        };
        let described = self.describe(address, binary, others);
        self.last_used = Monotonic::now();
        let (key, start) = (tables.key(address), tables.start(address));
        if let Some(function) = key.filter(|_| described.is_empty()).and_then(|it| self.remembered.get(&it)) {
            return Some(Arc::new([function.clone()]));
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
        let outermost = described.next();
        let key = key.filter(|_| outermost.is_none());
        let first_file = || {
            let start = outermost.as_ref().and(start)?;
            self.describe(start, binary, others).into_iter().next()?.file
        };
        let definition = linkage::outlined(&name, local, first_file);
        let mut functions =
            vec![texts.function(Described { name, ..outermost.unwrap_or_default() }, definition)];
        for inlined in described.filter(|it| !it.name.is_empty()) {
            let definition = linkage::inlined(&inlined.name, inlined.file.as_deref());
            functions.push(texts.function(inlined, definition));
        }
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.extend(key.zip(functions.first().cloned()));
        Some(functions.into())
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

    /// None if the file cannot be read now.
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
            self.give_up_dwarf(RETRY_AFTER, binary, others);
            return Some(());
        };
        let extract = image.read(move |image| {
            let _promise = promise;
            Extract::new(extract::source(image)?, needed).ok()
        })?;
        self.dwarf = extract.map_or(Source::Absent, |it| Source::Loaded(Box::new(Dwarf::new(it))));
        Some(())
    }

    fn describe(&mut self, address: u64, binary: &Arc<Binary>, others: &mut Shelf) -> Vec<Described> {
        match self.dwarf.get().map(|dwarf| dwarf.describe(address, others.allowance())) {
            Some(Ok(described)) => return described,
            Some(Err(Failure::Corrupt)) => self.dwarf = Source::Absent,
            Some(Err(Failure::TooLarge)) => self.give_up_dwarf(RETRY_PARSING_AFTER, binary, others),
            None => {}
        }
        if matches!(self.dwarf, Source::Unloaded(_)) {
            Shed::DebugInformation.count();
        }
        Vec::new()
    }

    fn give_up_dwarf(&mut self, wait: Duration, binary: &Arc<Binary>, others: &mut Shelf) {
        self.dwarf = Source::after(wait);
        others.report(
            binary,
            "its debug information does not fit in memory, so it has no lines or inlined frames",
        );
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
