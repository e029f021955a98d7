//! Symbolizes kernel addresses from `/proc/kallsyms`.
//!
//! That list has no sizes, and goes stale when a module or a BPF program is loaded. So a symbol counts
//! only within the kernel's own text, within a module that is still where it was, or within a BPF program. The
//! unwinder knows which of those have been loaded or unloaded since the daemon began, and does not ask about them.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::demangle::is_clone;
use super::dwarf::DwarfFunction;
use super::{Interner, bpf_programs};
use crate::model::{Binary, Frame, FrameKind, Linkage};

const SYMBOLS: &str = "/proc/kallsyms";
/// The module that BPF programs are listed under.
const BPF: &str = "bpf";
const MAX_CACHED_FRAMES: usize = 1792;

/// Whether this process may see the kernel's addresses.
pub fn addresses_are_visible() -> bool {
    let lines =
        File::open(SYMBOLS).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines
        .filter_map(|line| parse_line(&line).map(|(address, ..)| address))
        .next()
        .is_some_and(|address| address != 0)
}

/// Where the functions lie that the kernel marks as the scheduler's. Empty if addresses are hidden.
pub fn scheduler_text() -> Range<u64> {
    let lines =
        File::open(SYMBOLS).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let mut marks =
        lines.filter(|line| line.ends_with(" __sched_text_start") || line.ends_with(" __sched_text_end"));
    let mut next = || marks.next().and_then(|line| Some(parse_line(&line)?.0)).unwrap_or(0);
    next()..next()
}

/// The kernel's symbols, read when first needed.
#[derive(Default)]
pub struct KernelSymbols {
    table: Option<Kallsyms>,
}

impl KernelSymbols {
    pub fn frame(&mut self, address: u64, interner: &mut Interner) -> Frame {
        let table = self.table.get_or_insert_with(|| Kallsyms::read(loaded_modules()));
        if !table.text.contains(&address) && !table.text.is_empty() {
            let modules = loaded_modules();
            if modules != table.modules {
                *table = Kallsyms::read(modules);
            }
            if table.programs.is_none() && table.number(address).is_none() {
                table.programs = Some(bpf_programs::loaded_code());
            }
        }
        let binary = Some(Arc::clone(&table.binary));
        let number = table.number(address).map(|(number, ..)| number);
        if let Some(frame) = number.and_then(|number| table.frames.get(&number)) {
            return frame.clone();
        }
        let frame = match table.symbol(address) {
            Some((place, name)) => {
                // The list names no files, so a static function is known by its place in it.
                let linkage = (!is_clone(&name)).then(|| Linkage::Static(place.into()));
                let function = interner.function(
                    DwarfFunction { name: name.as_str().into(), ..DwarfFunction::default() },
                    linkage,
                );
                Frame { binary, functions: [function].into(), ..Frame::plain(FrameKind::Kernel, "") }
            }
            // An offset would give the kernel's layout away.
            None => Frame {
                binary,
                named: false,
                ..Frame::plain(FrameKind::Kernel, interner.intern("[unnamed]"))
            },
        };
        if table.frames.len() >= MAX_CACHED_FRAMES {
            table.frames.clear();
        }
        table.frames.extend(number.map(|number| (number, frame.clone())));
        frame
    }
}

struct Kallsyms {
    /// Those of the functions, sorted.
    addresses: Vec<u64>,
    names: Names,
    text: Range<u64>,
    modules: Vec<(String, Range<u64>)>,
    /// The code of BPF programs, once that has been needed.
    programs: Option<Vec<Range<u64>>>,
    binary: Arc<Binary>,
    /// By the number of their function. All addresses in one have the same.
    frames: HashMap<usize, Frame>,
}

impl Kallsyms {
    fn read(modules: Vec<(String, Range<u64>)>) -> Self {
        let lines = File::open(SYMBOLS)
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        Self::parse(lines, modules)
    }

    fn parse(lines: impl Iterator<Item = String>, modules: Vec<(String, Range<u64>)>) -> Self {
        let (mut symbols, mut names, mut text) = (Vec::new(), String::new(), 0..0);
        for line in lines {
            match parse_line(&line) {
                Some((address, "_stext", _)) => text.start = address,
                Some((address, "_etext", _)) => text.end = address,
                // Each of these is the padding before a function.
                Some((_, name, _)) if name.starts_with("__pfx_") => {}
                Some((address, name, module))
                    if module.is_none_or(|it| it == BPF || modules.iter().any(|(known, _)| known == it)) =>
                {
                    let start = names.len() as u32;
                    names.push_str(name);
                    symbols.push((address, start..names.len() as u32));
                }
                _ => {}
            }
        }
        // Of several names for one address, section marks such as `__irqentry_text_start` lose.
        let is_mark = |name: &Range<u32>| names[name.start as usize..name.end as usize].contains("_text_");
        symbols.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| is_mark(&a.1).cmp(&is_mark(&b.1))));
        symbols.dedup_by_key(|symbol| symbol.0);
        let in_order = symbols.iter().map(|(_, name)| &names[name.start as usize..name.end as usize]);
        let names = Names::new(&in_order.collect::<Vec<_>>()).unwrap_or_default();
        let addresses = symbols.iter().map(|symbol| symbol.0).collect();
        let binary = Arc::new(Binary::new("[kernel]", ""));
        Self { addresses, names, text, modules, programs: None, binary, frames: HashMap::new() }
    }

    /// The place and the name of the function at `address`. The place does not depend on other modules.
    fn symbol(&self, address: u64) -> Option<(String, String)> {
        let (number, module, index) = self.number(address)?;
        Some((format!("{module} symbol {index}").trim_start().to_owned(), self.names.get(number)?))
    }

    /// The number of the function at `address`, its module, and its index among that module's.
    fn number(&self, address: u64) -> Option<(usize, &str, usize)> {
        let modules = self.modules.iter().map(|(name, range)| (name.as_str(), range));
        let programs = self.programs.iter().flatten().map(|range| (BPF, range));
        let (module, area) = std::iter::once(("", &self.text))
            .chain(modules)
            .chain(programs)
            .find(|it| it.1.contains(&address))?;
        let first = self.addresses.partition_point(|&start| start < area.start);
        let index = self.addresses[first..].partition_point(|&start| start <= address).checked_sub(1)?;
        Some((first + index, module, index))
    }
}

/// A list of names, compressed in pages. A kernel has megabytes of them, and few are ever sampled.
#[derive(Default)]
struct Names {
    /// Each has its names as lines, and their length.
    pages: Vec<(Box<[u8]>, usize)>,
    /// A new one would run `cpuid`, which traps in a virtual machine.
    decompressor: RefCell<zstd::bulk::Decompressor<'static>>,
}

impl Names {
    const IN_A_PAGE: usize = 128;

    fn new(names: &[&str]) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        let lines = names.chunks(Self::IN_A_PAGE).map(|page| page.join("\n"));
        let pages = lines.map(|lines| Ok((compressor.compress(lines.as_bytes())?[..].into(), lines.len())));
        Ok(Self { pages: pages.collect::<io::Result<_>>()?, ..Self::default() })
    }

    fn get(&self, index: usize) -> Option<String> {
        let (page, length) = self.pages.get(index / Self::IN_A_PAGE)?;
        let lines = String::from_utf8(self.decompressor.borrow_mut().decompress(page, *length).ok()?).ok()?;
        lines.lines().nth(index % Self::IN_A_PAGE).map(String::from)
    }
}

/// The address, name and module of a function.
fn parse_line(line: &str) -> Option<(u64, &str, Option<&str>)> {
    let mut words = line.split_ascii_whitespace();
    let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
    let module = words.next().map(|word| word.trim_matches(['[', ']']));
    // The end of the text may count as the start of the data.
    (matches!(kind, "t" | "T" | "w" | "W") || name == "_etext").then_some((
        u64::from_str_radix(address, 16).ok()?,
        name,
        module,
    ))
}

fn loaded_modules() -> Vec<(String, Range<u64>)> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    let modules = list.lines().filter_map(|line| {
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let start = u64::from_str_radix(words.get(5)?.strip_prefix("0x")?, 16).ok()?;
        Some((words[0].to_owned(), start..start.checked_add(words[1].parse().ok()?)?))
    });
    modules.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_outside_the_kernel_and_its_modules_gets_no_neighbours_name() {
        let lines = [
            "1000 T _stext",
            "1000 T __entry_text_start",
            "1000 T first",
            "10f0 T __pfx_second",
            "1100 t second",
            "1150 D some_data",
            "1200 T _etext",
            "5010 t xfs_read\t[xfs]",
            "7000 t bpf_prog_1234\t[bpf]",
        ];
        let table =
            Kallsyms::parse(lines.into_iter().map(String::from), vec![("xfs".into(), 0x5000..0x6000)]);
        let names = [0x1000, 0x1160, 0x1200, 0x5000, 0x5020, 0x6800, 0x7900]
            .map(|address| table.symbol(address).map(|(_, name)| name));
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("first"), Some("second"), None, None, Some("xfs_read"), None, None]
        );
        assert_eq!(table.symbol(0x5020).unwrap().0, "xfs symbol 0");

        let table = Kallsyms { programs: Some(vec![0x7000..0x7100, 0x7800..0x7a00]), ..table };
        let names = [0x70ff, 0x7100, 0x7900].map(|address| table.symbol(address).map(|(_, name)| name));
        assert_eq!(names, [Some("bpf_prog_1234".into()), None, None]);
    }

    #[test]
    fn each_of_many_functions_has_its_own_name() {
        let functions = (0..1000).rev().map(|number| format!("{:x} t f{number}", 0x1000 + 16 * number));
        let lines = functions.chain(["1000 T _stext", "9000 T _etext"].map(String::from));
        let table = Kallsyms::parse(lines, Vec::new());
        for number in 0..1000 {
            assert_eq!(table.symbol(0x1008 + 16 * number).unwrap().1, format!("f{number}"));
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let lines = ["0 T _stext", "0 T first", "0 T _etext"].map(String::from);
        assert_eq!(Kallsyms::parse(lines.into_iter(), Vec::new()).symbol(0xffff_ffff_8100_0000), None);
    }
}
