//! Symbolizes addresses in one ELF file, with as much of its symbols and DWARF as there is room for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;

use super::cache::SymbolCache;
use super::dwarf::copy::DwarfCopy;
use super::dwarf::{Dwarf, DwarfFunction, Failure, Fault, Lookup, MAX_LOOKUPS};
use super::index::Key;
use super::symbol::Symbol;
use super::symtab::SymbolIndexes;
use super::unnamed::UnnamedFunctions;
use super::{Interner, linkage};
use crate::address::FileOffset;
use crate::budget::Shed;
use crate::elf::Image;
use crate::model::{Binary, Function};
use crate::time::Monotonic;

/// How soon what did not fit is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Beyond this, a file's cached functions are dropped.
const MAX_CACHED_FUNCTIONS: usize = 7168;
/// The resident pages of a file are counted after this many look-ups in it.
const LIMIT_PAGES_EVERY: usize = 8;

const DWARF_TOO_LARGE: &str =
    "its debug information does not fit in memory, so it has no lines or inlined frames";

/// Something that is loaded when it is needed.
enum LoadState<T> {
    /// It is not to be tried before this time.
    Unloaded(Monotonic),
    Loaded(T),
    Absent,
}

impl<T> LoadState<T> {
    fn is_due(&self) -> bool {
        matches!(self, Self::Unloaded(time) if *time <= Monotonic::now())
    }

    fn get(&mut self) -> Option<&mut T> {
        if let Self::Loaded(value) = self { Some(value) } else { None }
    }

    fn after(wait: Duration) -> Self {
        Self::Unloaded(Monotonic::now() + wait)
    }
}

/// The symbols and debug information of one file. They do not keep it open.
pub struct FileSymbols {
    /// The image that was last used.
    image: Weak<Image>,
    /// Whether the file is closed between its uses.
    pub is_closed_early: bool,
    indexes: LoadState<Arc<SymbolIndexes>>,
    dwarf: LoadState<Dwarf>,
    /// Whether the worker's last failure on it was one that need not happen again.
    has_failed_by_chance: bool,
    /// Functions without debug information. Another address in one takes no page of the file.
    cached_functions: HashMap<[Option<Key>; 2], Arc<[Function]>>,
    pub unnamed: UnnamedFunctions,
    pub last_used: Monotonic,
    /// The CPU time that loading took, and would take again.
    pub load_time: Duration,
    /// How often its DWARF has been dropped.
    unloads: u32,
}

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl FileSymbols {
    /// Its DWARF is not loaded before `dwarf_due`.
    pub fn new(image: &Arc<Image>, dwarf_due: Monotonic) -> Self {
        Self {
            image: Arc::downgrade(image),
            is_closed_early: image.is_closed_early,
            indexes: LoadState::after(Duration::ZERO),
            dwarf: image.dwarf_file().map_or(LoadState::Absent, |_| LoadState::Unloaded(dwarf_due)),
            has_failed_by_chance: false,
            cached_functions: HashMap::new(),
            unnamed: UnnamedFunctions::new(&image.budget),
            last_used: Monotonic::now(),
            load_time: Duration::ZERO,
            unloads: 0,
        }
    }

    /// The functions at the first of `offsets` and at some that follow it, each outermost first. `cache` has all
    /// other files, which may be evicted.
    pub fn functions(
        &mut self,
        image: &Arc<Image>,
        offsets: &[u64],
        binary: &Arc<Binary>,
        cache: &mut SymbolCache,
        interner: &mut Interner,
    ) -> Vec<Option<Arc<[Function]>>> {
        self.image = Arc::downgrade(image);
        let addresses =
            offsets.iter().map_while(|&offset| Some(image.layout.address_of(FileOffset(offset))?.0));
        let addresses: Vec<u64> = addresses.take(MAX_LOOKUPS).collect();
        if addresses.is_empty() {
            return vec![None];
        }
        let unnamed = || vec![None; addresses.len()];
        if self.load(image, binary, cache).is_none() {
            return unnamed();
        }
        let Some(indexes) = self.indexes.get().cloned() else {
            addresses.iter().for_each(|_| image.budget.shed(Shed::Symbols));
            cache.frames_to_retry += addresses.len() as u64;
            return unnamed();
        };
        let described = self.describe(image, &addresses, &indexes, binary, cache);
        self.last_used = Monotonic::now();
        let (mut found, mut misses) = (Vec::with_capacity(described.len()), Vec::new());
        for (described, &address) in described.into_iter().zip(&addresses) {
            let key = indexes.key(address);
            let cached = key.filter(|_| described.is_empty()).and_then(|key| self.cached_functions.get(&key));
            if cached.is_none() {
                misses.push((found.len(), key, address, described));
            }
            found.push(cached.cloned());
        }
        if misses.is_empty() {
            return found;
        }
        // A parser or a demangler that panics on a corrupt name costs only that frame's name.
        let symbols = image.read(move |image| {
            let tables = indexes.tables(image);
            let look_up = |(place, key, address, described)| {
                let symbol = catch_unwind(AssertUnwindSafe(|| {
                    Symbol::at(address, described, &indexes, &tables, image)
                }));
                Some((place, key, symbol.ok()??))
            };
            with_page_limit(misses, image).filter_map(look_up).collect::<Vec<_>>()
        });
        for (place, key, symbol) in symbols.into_iter().flatten() {
            found[place] = catch_unwind(AssertUnwindSafe(|| self.combine(key, symbol, interner))).ok();
        }
        found
    }

    /// The functions of `symbol`, whose address has `key`.
    fn combine(
        &mut self,
        key: Option<[Option<Key>; 2]>,
        Symbol { name, local, is_stub, described }: Symbol,
        interner: &mut Interner,
    ) -> Arc<[Function]> {
        let mut described = described.into_iter();
        if is_stub {
            return Arc::new([Function {
                name: interner.intern(&name),
                file: None,
                line: 0,
                definition: None,
            }]);
        }
        let mut outermost = described.next();
        let key = key.filter(|_| outermost.is_none());
        let linkage = linkage::outlined(&name, local, outermost.as_mut().and_then(|it| it.first_file.take()));
        let mut functions =
            vec![interner.function(DwarfFunction { name, ..outermost.unwrap_or_default() }, linkage)];
        for inlined in described.filter(|it| !it.name.is_empty()) {
            let linkage = linkage::inlined(&inlined.name, inlined.file.as_deref());
            functions.push(interner.function(inlined, linkage));
        }
        if self.cached_functions.len() >= MAX_CACHED_FUNCTIONS {
            self.cached_functions.clear();
        }
        let functions: Arc<[Function]> = functions.into();
        self.cached_functions.extend(key.map(|key| (key, Arc::clone(&functions))));
        functions
    }

    /// Loads what is due. None if the file cannot be read now.
    fn load(&mut self, image: &Arc<Image>, binary: &Arc<Binary>, cache: &mut SymbolCache) -> Option<()> {
        if self.indexes.is_due() || self.dwarf.is_due() {
            let began = cpu_time();
            self.load_indexes(image, binary, cache)?;
            self.load_dwarf(image, binary, cache)?;
            self.load_time = self.load_time.max(cpu_time() - began);
        }
        Some(())
    }

    fn load_indexes(
        &mut self,
        image: &Arc<Image>,
        binary: &Arc<Binary>,
        cache: &mut SymbolCache,
    ) -> Option<()> {
        if self.indexes.is_due() {
            let mut indexes = image.read(SymbolIndexes::new)?;
            // Any file's symbols matter more than another's lines.
            if indexes.is_none() && cache.shrink_to(0) {
                indexes = image.read(SymbolIndexes::new)?;
            }
            self.indexes = indexes.map(Arc::new).map_or(LoadState::after(RETRY_AFTER), LoadState::Loaded);
            if self.indexes.get().is_none() {
                cache.report(binary, "its symbols do not fit in memory, so its frames show offsets");
            }
        }
        Some(())
    }

    fn load_dwarf(
        &mut self,
        image: &Arc<Image>,
        binary: &Arc<Binary>,
        cache: &mut SymbolCache,
    ) -> Option<()> {
        if !self.dwarf.is_due() || self.indexes.get().is_none() {
            return Some(());
        }
        let needed = image.read(|image| image.dwarf_file().map_or(0, DwarfCopy::bytes_for))?;
        let Some(reservation) = cache.make_room(needed) else {
            self.dwarf = LoadState::after(RETRY_AFTER);
            cache.report(binary, DWARF_TOO_LARGE);
            return Some(());
        };
        let copy = image.read(move |image| {
            let _reservation = reservation;
            DwarfCopy::new(image.dwarf_file()?, needed).ok()
        })?;
        self.dwarf =
            copy.map_or(LoadState::Absent, |it| LoadState::Loaded(cache.worker.add(image.fingerprint(), it)));
        Some(())
    }

    /// What debug information says of the first of `addresses` and of some that follow it.
    fn describe(
        &mut self,
        image: &Image,
        addresses: &[u64],
        indexes: &SymbolIndexes,
        binary: &Arc<Binary>,
        cache: &mut SymbolCache,
    ) -> Vec<Vec<DwarfFunction>> {
        let lookups =
            addresses.iter().map(|&address| Lookup { address, function_start: indexes.start(address) });
        let outcome = self
            .dwarf
            .get()
            .map(|dwarf| dwarf.describe(&lookups.collect::<Vec<_>>(), cache.allowance(), image));
        let (now, retry_at) = (Monotonic::now(), || cache.worker.retry_at(&image.fingerprint()));
        match outcome {
            Some(Ok(described)) => return described,
            Some(Err(Failure::Corrupt)) => self.dwarf = LoadState::Absent,
            Some(Err(Failure::Worker(fault))) => {
                let retry_at = retry_at();
                if retry_at > now {
                    self.dwarf = LoadState::Unloaded(retry_at);
                }
                self.has_failed_by_chance = fault != Fault::OutOfMemory;
                if self.has_failed_by_chance {
                    cache.retry.note_loss(now, retry_at);
                    cache.report_fault(binary, fault);
                } else {
                    cache.report(binary, DWARF_TOO_LARGE);
                }
            }
            Some(Err(Failure::NoWorker)) => cache.retry.note_loss(now, now),
            None if self.has_failed_by_chance && retry_at() > now => {
                let retry_at = retry_at();
                cache.retry.note_loss(now, retry_at);
            }
            None => {}
        }
        if !matches!(self.dwarf, LoadState::Absent) {
            addresses.iter().for_each(|_| image.budget.shed(Shed::DebugInformation));
        }
        vec![Vec::new(); addresses.len()]
    }

    /// What its DWARF takes, and its indexes.
    pub fn bytes(&self) -> (usize, usize) {
        let dwarf = if let LoadState::Loaded(dwarf) = &self.dwarf { dwarf.bytes() } else { 0 };
        (
            dwarf,
            if let LoadState::Loaded(indexes) = &self.indexes { indexes.bytes() } else { 0 }
                + self.unnamed.bytes(),
        )
    }

    /// The time that dropping it is likely to cost. One that was needed again before counts for more.
    pub fn reload_time(&self) -> Duration {
        let parsing =
            if let LoadState::Loaded(dwarf) = &self.dwarf { dwarf.parse_time() } else { Duration::ZERO };
        (self.load_time + parsing.min(self.load_time)) * 4_u32.pow(self.unloads.min(2))
    }

    /// See [`Dwarf::forget_parsed`].
    pub fn forget_parsed(&mut self) {
        self.dwarf.get().into_iter().for_each(Dwarf::forget_parsed);
    }

    /// Drops its DWARF, or else its indexes, and loads no DWARF for the time `rest`.
    pub fn unload(&mut self, rest: Duration) {
        if self.dwarf.get().is_some() {
            (self.dwarf, self.unloads) = (LoadState::after(rest), self.unloads.saturating_add(1));
            return;
        }
        self.unnamed.forget();
        if self.indexes.get().is_some() {
            (self.indexes, self.cached_functions) = (LoadState::after(Duration::ZERO), HashMap::new());
        }
    }

    /// Whether nobody has its file open.
    pub fn is_closed(&self) -> bool {
        self.image.strong_count() == 0
    }
}

/// Releases the resident pages of `image` from time to time, while `items` are looked up in it.
pub(super) fn with_page_limit<T>(
    items: impl IntoIterator<Item = T>,
    image: &Image,
) -> impl Iterator<Item = T> {
    items.into_iter().zip(1_usize..).map(|(item, number)| {
        if number.is_multiple_of(LIMIT_PAGES_EVERY) {
            image.budget.limit_pages();
        }
        item
    })
}
