//! Answers requests with blazesym. This is what runs in the worker.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use super::copy;
use super::protocol::{
    DwarfFunction, Lookup, MAX_DEPTH, MAX_FRAME_BYTES, MAX_NAME_BYTES, MAX_PATH_BYTES, Reply, ReplySize,
    Request, WantedUnit, cut,
};
use super::split::SplitUnits;
use super::units::{self, Units};
use crate::budget::{Budget, heap_growth, trim_heap};
use crate::elf::Image;
use crate::symbols::demangle::is_mangled;

/// After a file that took this much is closed, the heap's free pages go back to the kernel.
const TRIM_AFTER_BYTES: usize = 128 << 10;
/// How the names of files that only C++ has end.
const CPP_ENDINGS: [&str; 10] = [".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx", ".tcc", ".cu"];

/// The open files, by the daemon's numbers for them.
pub struct Parser {
    budget: Budget,
    files: HashMap<u64, ParsedFile>,
}

/// The debug information of one file, parsed as far as it has been needed.
struct ParsedFile {
    symbolizer: Symbolizer,
    source: Source<'static>,
    units: Option<Units>,
    split: SplitUnits,
    main: Image,
    supplement: Option<Image>,
    heap_bytes: usize,
}

impl Parser {
    pub fn new(budget: Budget) -> Self {
        Self { budget, files: HashMap::new() }
    }

    /// The encoded reply to `request`, which came with `descriptors`.
    pub fn answer(&mut self, request: &Request, descriptors: Vec<OwnedFd>) -> Vec<u8> {
        if request.lookups.is_empty() {
            if self.files.remove(&request.file).is_some_and(|file| file.heap_bytes > TRIM_AFTER_BYTES) {
                trim_heap();
            }
            return Reply::default().encode();
        }
        // A panic on a corrupt file need not cost the other files what has been parsed of them.
        let reply = catch_unwind(AssertUnwindSafe(|| self.look_up(request, descriptors)))
            .unwrap_or_else(|_| Err(anyhow!("the parser panicked")));
        let failure = |error| Reply { error: Some(cut(&format!("{error:#}"), 512)), ..Reply::default() };
        reply.unwrap_or_else(failure).encode()
    }

    fn look_up(&mut self, request: &Request, descriptors: Vec<OwnedFd>) -> Result<Reply> {
        let (opening, offered) =
            if request.is_offer { (Vec::new(), descriptors) } else { (descriptors, Vec::new()) };
        if !opening.is_empty() {
            self.files.insert(request.file, ParsedFile::open(opening, &self.budget)?);
        }
        let file = self.files.get_mut(&request.file).context("the file is not open")?;
        let (mut reply, mut size) = (Reply::default(), ReplySize::default());
        for copy in offered.into_iter().filter_map(|it| Image::new(File::from(it), &self.budget)) {
            reply.growth += heap_growth(|| file.split.offer(&copy)).1.max(0) as u64;
        }
        for lookup in &request.lookups {
            let may_ask = !(request.is_refusal && reply.frames.is_empty());
            let (functions, growth) = heap_growth(|| file.describe(lookup, may_ask));
            let functions = match functions? {
                Ok(functions) => functions,
                Err(wanted) => {
                    reply.growth += growth.max(0) as u64;
                    reply.wanted = Some(wanted).filter(|_| reply.frames.is_empty());
                    break;
                }
            };
            // The functions are freed with the reply.
            let texts =
                functions.iter().flat_map(|it| [Some(&it.name), it.file.as_ref(), it.first_file.as_ref()]);
            let answer = functions.capacity() * size_of::<DwarfFunction>()
                + texts.flatten().map(String::capacity).sum::<usize>();
            reply.growth += (growth - answer.cast_signed()).max(0) as u64;
            size.add(&functions);
            reply.frames.push(functions);
            // The daemon can make room before it asks for the rest.
            if size.is_full() || reply.growth > request.allowance / 8 {
                break;
            }
        }
        file.heap_bytes += reply.growth as usize;
        Ok(reply)
    }
}

impl ParsedFile {
    fn open(descriptors: Vec<OwnedFd>, budget: &Budget) -> Result<Self> {
        let mut images =
            descriptors.into_iter().map(|it| Image::new(File::from(it), budget).context("not ELF"));
        let (main, supplement) = (images.next().context("no file")??, images.next().transpose()?);
        if let Some(supplement) = &supplement {
            copy::link(&main, supplement)?;
        }
        // Debug files are found by `elf`, in the target's mounts, so blazesym is given no folder to search.
        let no_folders = Some(std::iter::empty::<&str>());
        let builder = Symbolizer::builder().set_debug_dirs(no_folders).enable_auto_reload(false);
        let symbolizer = builder.enable_demangling(false).build();
        let source = Source::Elf(Elf { debug_syms: true, ..Elf::new(main.handle_path()) });
        Ok(Self {
            symbolizer,
            source,
            units: None,
            split: SplitUnits::default(),
            main,
            supplement,
            heap_bytes: 0,
        })
    }

    /// The functions at an address, outermost first. If it `may_ask`, it may want a split unit first.
    fn describe(&mut self, lookup: &Lookup, may_ask: bool) -> Result<Result<Vec<DwarfFunction>, WantedUnit>> {
        let mut functions = self.by_blazesym(lookup)?;
        let (may_be_split, lacks_names) =
            (functions.is_empty() && self.main.section(".debug_addr").is_some(), lacks_names(&functions));
        if let Some(dwarf) =
            (may_be_split || lacks_names).then(|| units::load(&self.main, self.supplement.as_ref())).flatten()
        {
            let units = self.units.get_or_insert_with(|| Units::new(&dwarf));
            if lacks_names {
                let names =
                    units.names(&dwarf, lookup.address).filter(|names| names.len() == functions.len());
                for (function, name) in functions.iter_mut().zip(names.unwrap_or_default()).skip(1) {
                    function.name = cut(&name, MAX_NAME_BYTES);
                }
            } else if let Some(skeleton) = units.at(&dwarf, lookup.address) {
                match self.split.describe(&dwarf, &skeleton, lookup, may_ask) {
                    Ok(described) => functions = described,
                    wanted => return Ok(wanted),
                }
            }
        }
        let mut bytes = 0;
        functions.retain(|function| {
            bytes += function.bytes();
            bytes <= MAX_FRAME_BYTES
        });
        Ok(Ok(functions))
    }

    fn by_blazesym(&self, &Lookup { address, function_start }: &Lookup) -> Result<Vec<DwarfFunction>> {
        let Some(symbol) = symbol_at(&self.symbolizer, &self.source, address)? else { return Ok(Vec::new()) };
        let first =
            function_start.map(|start| symbol_at(&self.symbolizer, &self.source, start)).transpose()?;
        let mut functions = vec![DwarfFunction {
            start: symbol.size.map(|_| symbol.addr),
            first_file: first.flatten().and_then(|first| first.code_info.as_deref().map(path)),
            ..described(&symbol.name, symbol.code_info.as_deref())
        }];
        let inlined = symbol.inlined.iter().take(MAX_DEPTH - 1);
        functions.extend(inlined.map(|it| described(&it.name, it.code_info.as_ref())));
        Ok(functions)
    }
}

/// Whether an inlined one of `functions` has its name in a supplement, or may have a namespace or class.
fn lacks_names(functions: &[DwarfFunction]) -> bool {
    let is_cpp = |it: &DwarfFunction| {
        it.name.starts_with("_Z")
            || it.file.as_ref().is_some_and(|file| CPP_ENDINGS.iter().any(|end| file.ends_with(end)))
    };
    let has_cpp = functions.iter().any(is_cpp);
    functions.iter().skip(1).any(|it| it.name.is_empty() || (has_cpp && !is_mangled(&it.name)))
}

fn symbol_at<'a>(symbolizer: &'a Symbolizer, source: &Source<'_>, address: u64) -> Result<Option<Sym<'a>>> {
    // blazesym lets a function without a size claim all the code up to the next one. One that DWARF
    // has in several ranges has no size either, but then no address of its own.
    let is_claimed = |symbol: &Sym<'_>| symbol.size.is_none() && symbol.offset != 0 && symbol.addr != 0;
    Ok(symbolizer
        .symbolize_single(source, Input::VirtOffset(address))?
        .into_sym()
        .filter(|it| !is_claimed(it)))
}

fn path(source: &CodeInfo<'_>) -> String {
    cut(&source.to_path().to_string_lossy(), MAX_PATH_BYTES)
}

fn described(name: &str, source: Option<&CodeInfo<'_>>) -> DwarfFunction {
    DwarfFunction {
        name: cut(name, MAX_NAME_BYTES),
        file: source.map(path),
        line: source.and_then(|source| source.line).unwrap_or(0),
        ..DwarfFunction::default()
    }
}
