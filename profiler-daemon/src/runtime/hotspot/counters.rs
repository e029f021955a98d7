//! Reads the counters that move before the VM frees classes or code.

use super::heap::Flags;
use super::sweeper::{Statistics, Sweeper};
use super::vm_structs::{LoadedLibjvm, VmStructs};
use crate::model::Pid;
use crate::runtime::{Memory, Record};
use crate::time::Monotonic;

/// Collections of the young generation free neither classes nor code. These words are in their names.
const YOUNG_COLLECTORS: [&str; 5] = ["young", "incremental", "minor", "Copy", "Scavenge"];
const G1_CYCLE: &str = "G1 concurrent cycle pauses";
/// The sweeper's count of its scans of the stacks. Only a library that is not stripped names it.
const TRAVERSALS: &str = "_ZN14NMethodSweeper11_traversalsE";

/// One reading of all that is watched. What a VM does not have stays 0.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Moves whenever classes may be unloaded.
    pub classes: u64,
    /// The collections that may unload any code that is not on a stack.
    pub collections: u64,
    /// G1's pauses that end a marking cycle, in a VM without a sweeper. They spare what has run in that cycle.
    pub cycle_pauses: u64,
    /// Its young collections, one of which begins each cycle.
    pub young: u64,
    /// Code that was on a stack is not swept before this has moved twice.
    pub scans: u64,
    pub sweeper: Statistics,
}

impl Reading {
    pub const ZERO: Self =
        Self { classes: 0, collections: 0, cycle_pauses: 0, young: 0, scans: 0, sweeper: [0; 64] };
}

/// The address and size of a counter.
type Counter = (u64, usize);

/// Where one VM has them.
#[derive(Default)]
pub struct Counters {
    /// None if some freeing cannot be watched, so that no period is known to be quiet.
    classes: Option<Counter>,
    collections: Vec<Counter>,
    cycle_pauses: Vec<Counter>,
    young: Vec<Counter>,
    /// With how many of its steps make one of [`Reading::scans`].
    scans: Option<(u64, u64)>,
    sweeper: Option<Sweeper>,
    /// The address of the count of safepoints.
    pub safepoints: Option<u64>,
}

impl Counters {
    pub fn find(
        library: LoadedLibjvm<'_>,
        vm: &VmStructs<'_>,
        flags: &Flags,
        release: u64,
        pid: Pid,
        memory: &Memory,
    ) -> Self {
        let performance = performance_counters(vm, memory).unwrap_or_default();
        let find =
            |wanted: &str| performance.iter().find(|(name, _)| name == wanted).map(|&(_, address)| address);
        let mut counters = Self { safepoints: find("sun.rt.safepoints"), ..Self::default() };
        let spares_marked = release >= 20 && flags.is_on("UseG1GC");
        for index in 0..4 {
            let of_collector = |part: &str| find(&format!("sun.gc.collector.{index}.{part}"));
            let name = of_collector("name").and_then(|address| memory.label(address)).unwrap_or_default();
            let counter = of_collector("invocations").map(|address| (address, 8));
            match YOUNG_COLLECTORS.iter().any(|word| name.contains(word)) {
                true => counters.young.extend(counter.filter(|_| spares_marked)),
                false if spares_marked && name == G1_CYCLE => counters.cycle_pauses.extend(counter),
                false => counters.collections.extend(counter),
            }
        }
        counters.classes = match find("java.cls.unloadedClasses") {
            Some(address) if !counters.collections.is_empty() => Some((address, 8)),
            // With -XX:-UsePerfData, every collection has to count. That total leaves out the background cycles of CMS.
            _ => total_collections(vm, memory).filter(|_| !flags.is_on("UseConcMarkSweepGC")),
        };
        // In JDK 12 to 14, a scan that is under way may miss code that then goes after the next.
        let traversals = matches!(release, 8..=11 | 15..=19).then(|| library.variable(TRAVERSALS)).flatten();
        // JDK 8 takes at least four safepoints to free code that was on a stack.
        let safepoints = counters.safepoints.filter(|_| release == 8);
        counters.scans = traversals.map(|it| (it, 1)).or(safepoints.map(|it| (it, 2)));
        counters.classes.take_if(|_| release == 8 && counters.scans.is_none());
        counters.sweeper = (9..=19).contains(&release).then(|| Sweeper::new(pid));
        counters
    }

    /// Whether a sweeper's scans are counted. If not, any work of its thread may free code.
    pub fn has_scans(&self) -> bool {
        self.scans.is_some()
    }

    /// Whether code that a collection has unloaded stays until a thread that can be watched has run.
    pub fn has_sweeper(&self) -> bool {
        self.sweeper.is_some()
    }

    /// None if the VM cannot be watched, or has exited.
    pub fn read(&mut self, now: Monotonic, memory: &Memory) -> Option<Reading> {
        let sum = |counters: &[Counter]| {
            let add =
                |sum: u64, &(address, width)| Some(sum.wrapping_add(memory.integer(address, 0, width)?));
            counters.iter().try_fold(0, add)
        };
        // What comes later in the VM is read first, so that no reading has an effect without its cause.
        Some(Reading {
            sweeper: self.sweeper.as_mut().map_or(Some([0; 64]), |it| it.statistics(now))?,
            scans: self.scans.map_or(Some(0), |(address, steps)| Some(memory.word(address, 0)? / steps))?,
            classes: sum(&[self.classes?])?,
            collections: sum(&self.collections)?,
            cycle_pauses: sum(&self.cycle_pauses)?,
            young: sum(&self.young)?,
        })
    }
}

fn total_collections(vm: &VmStructs<'_>, memory: &Memory) -> Option<(u64, usize)> {
    let heap = memory.word(vm.address(&["Universe::_collectedHeap"]).ok()?, 0)?;
    let field = vm.field(&["CollectedHeap::_total_collections"]).ok()?;
    Some((heap.checked_add(field.offset)?, field.width))
}

/// The names and addresses of the counters that `jstat` shows. They are in memory even where their file is not.
fn performance_counters(vm: &VmStructs<'_>, memory: &Memory) -> Option<Vec<(String, u64)>> {
    let pointer = |name| memory.word(vm.address(&[name]).ok()?, 0);
    let field = |name| vm.field(&[name]).ok();
    let start = pointer("PerfMemory::_start")?;
    let area = memory.record(start, pointer("PerfMemory::_top")?.checked_sub(start)?)?;
    let (length, name, data) = (
        field("PerfDataEntry::entry_length")?,
        field("PerfDataEntry::name_offset")?,
        field("PerfDataEntry::data_offset")?,
    );
    let entry = |area: &Record, at: u64| {
        let value =
            |field: super::vm_structs::Field| at.checked_add(area.integer(at + field.offset, field.width)?);
        let text = area.0.get(value(name)? as usize..)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&text[..text.len().min(128)]).ok()?.to_str().ok()?;
        Some((text.to_owned(), start.checked_add(value(data)?)?, value(length).filter(|&next| next > at)?))
    };
    let mut counters = Vec::new();
    let mut at = field("PerfDataPrologue::entry_offset")?.of(&area)?;
    while at < area.0.len() as u64
        && let Some((name, address, next)) = entry(&area, at)
    {
        counters.push((name, address));
        at = next;
    }
    Some(counters)
}
