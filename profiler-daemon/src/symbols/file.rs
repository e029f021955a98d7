//! Names addresses in one ELF file, with as much of its symbols and DWARF as there is room for.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::Texts;
use super::demangle::demangle;
use super::dwarf::{Described, Dwarf, Failure};
use super::extract::{self, Extract};
use super::index::Key;
use super::shelf::Shelf;
use super::tables::Tables;
use crate::elf::Image;
use crate::memory::Shed;
use crate::model::{Binary, Function};
use crate::time::Monotonic;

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

/// The sources of names for one image.
pub struct FileNames {
    image: Arc<Image>,
    tables: Source<Arc<Tables>>,
    dwarf: Source<Box<Dwarf>>,
    /// The names of functions without debug information. Another address in one takes no page of the file.
    remembered: HashMap<[Option<Key>; 2], Arc<str>>,
    pub last_used: Monotonic,
    /// The CPU time that loading took, and would take again.
    pub load_time: Duration,
}

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl FileNames {
    pub fn new(image: Arc<Image>) -> Self {
        let dwarf = extract::source(&image).map_or(Source::Absent, |_| Source::after(Duration::ZERO));
        let (tables, remembered) = (Source::after(Duration::ZERO), HashMap::new());
        Self { image, tables, dwarf, remembered, last_used: Monotonic::now(), load_time: Duration::ZERO }
    }

    /// The functions at `offset`, outermost first. `others` are all other files, which may have to make room.
    pub fn functions(
        &mut self,
        offset: u64,
        binary: &Arc<Binary>,
        others: &mut Shelf,
        texts: &mut Texts,
    ) -> Option<Box<[Function]>> {
        let address = self.image.layout.address_of(offset)?;
        if self.tables.is_due() || self.dwarf.is_due() {
            let began = cpu_time();
            self.load_tables(binary, others)?;
            self.load_dwarf(binary, others)?;
            self.load_time = self.load_time.max(cpu_time() - began);
        }
        let Some(tables) = self.tables.get().cloned() else {
            Shed::Symbols.count();
            others.unnamed += 1;
            return None;
        };
        let mut described = self.describe(address, binary, others).into_iter();
        self.last_used = Monotonic::now();

        let key = tables.key(address).filter(|_| described.len() == 0);
        if let Some(name) = key.and_then(|key| self.remembered.get(&key)) {
            return Some(Box::new([Function { name: Arc::clone(name), file: None, line: 0 }]));
        }
        let outermost = described.next().unwrap_or_default();
        let known = Some(outermost.name.clone()).filter(|name| !name.is_empty());
        let (name, is_stub) =
            self.image.read(move |image| match tables.name(image, address, known.as_deref()) {
                Some(symbol) => Some((symbol, false)),
                None => Some((tables.stub_name(image, address)?, true)),
            })??;
        if is_stub {
            return Some(Box::new([Function { name: texts.share(&name), file: None, line: 0 }]));
        }
        let all =
            [Described { name, ..outermost }].into_iter().chain(described.filter(|it| !it.name.is_empty()));
        let functions = all.map(|Described { name, file, line }| Function {
            name: texts.share(&demangle(&name)),
            file: file.map(|file| texts.share(&file)),
            line,
        });
        let functions: Box<[Function]> = functions.collect();
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.extend(key.zip(functions.first().map(|function| Arc::clone(&function.name))));
        Some(functions)
    }

    /// None if the file cannot be read now.
    fn load_tables(&mut self, binary: &Arc<Binary>, others: &mut Shelf) -> Option<()> {
        if self.tables.is_due() {
            let mut tables = self.image.read(Tables::new)?;
            // Any file's symbols matter more than another's lines.
            if tables.is_none() && others.shrink_to(0) {
                tables = self.image.read(Tables::new)?;
            }
            self.tables = tables.map(Arc::new).map_or(Source::after(RETRY_AFTER), Source::Loaded);
            if self.tables.get().is_none() {
                others.report(binary, "its symbols do not fit in memory, so its frames show offsets");
            }
        }
        Some(())
    }

    fn load_dwarf(&mut self, binary: &Arc<Binary>, others: &mut Shelf) -> Option<()> {
        if !self.dwarf.is_due() || self.tables.get().is_none() {
            return Some(());
        }
        let copied = self.image.read(|image| extract::source(image).map_or(0, Extract::bytes_for))?;
        // The rest is for headers, and for what is parsed first.
        let needed = copied + copied / 8 + (64 << 10);
        let Some(promise) = others.make_room(needed) else {
            self.give_up_dwarf(RETRY_AFTER, binary, others);
            return Some(());
        };
        let extract = self.image.read(move |image| {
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
        (dwarf, if let Source::Loaded(tables) = &self.tables { tables.bytes() } else { 0 })
    }

    /// Drops its DWARF, or else its tables, and loads no DWARF for the time `rest`.
    pub fn unload(&mut self, rest: Duration) {
        if self.dwarf.get().is_some() {
            self.dwarf = Source::after(rest);
        } else if self.tables.get().is_some() {
            (self.tables, self.remembered) = (Source::after(Duration::ZERO), HashMap::new());
        }
    }

    /// Whether nobody else has the image any more.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.image) == 1
    }
}
