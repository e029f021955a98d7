//! Proves that what the daemon reads now is what was there when a sample was taken.
//!
//! Between the two, the VM may free a method or its code and put another at the same address, with the
//! very same shape. Two proofs are accepted: the same thing was seen there both before and after the
//! sample; or the VM's own counters show that it has freed nothing since the sample.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use super::heap::Flags;
use super::redefinition::Redefinition;
use super::sweeper::{Statistics, Sweeper};
use super::vm_structs::VmStructs;
use crate::model::Pid;
use crate::runtime::{Memory, Record};
use crate::time::Monotonic;

/// JDK 8's sweeper takes at least this many safepoints to free code that was on a stack.
const SAFEPOINTS_TO_FREE: u64 = 4;
/// What is proved is read again this often, whatever the counters say.
pub const LONGEST_EPOCH: Duration = Duration::from_secs(10);
/// Collections of the young generation free neither classes nor code. These words are in their names.
const YOUNG_COLLECTORS: [&str; 5] = ["young", "incremental", "minor", "Copy", "Scavenge"];

/// What the VM may free. Whatever frees methods frees code too, but a sweeper frees code alone.
#[derive(Clone, Copy, Debug)]
pub enum Freed {
    Method,
    Code,
}

/// The number of a span in which proofs stay good. Each quiet period begins one.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Epoch(u64);

impl Epoch {
    /// It is never the present one.
    pub const NONE: Self = Self(0);
}

/// When something at an address was seen, and what that proves.
pub struct Witness {
    kind: Freed,
    first_seen: Monotonic,
    last_seen: Cell<Monotonic>,
    /// An epoch in which it is known to have been in use.
    in_use_during: Cell<Epoch>,
}

/// Whether a cached thing was at its address when a sample was taken.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Proof {
    Certain,
    /// It is there now, but may have come after the sample.
    Doubtful,
    /// Something else is there now.
    Gone,
}

impl Witness {
    fn new(kind: Freed, seen: Monotonic) -> Self {
        Self { kind, first_seen: seen, last_seen: Cell::new(seen), in_use_during: Cell::new(Epoch::NONE) }
    }

    /// When it was last read.
    pub fn last_seen(&self) -> Monotonic {
        self.last_seen.get()
    }

    /// The epoch of its latest proof that others can rest on.
    pub fn in_use_during(&self) -> Epoch {
        self.in_use_during.get()
    }
}

/// One reading of all that is watched.
#[derive(Clone, Copy)]
struct Reading {
    /// The sum of the counters of collections and of unloaded classes.
    sum: u64,
    safepoints: u64,
    sweeper: Statistics,
}

impl Reading {
    const ZERO: Self = Self { sum: 0, safepoints: 0, sweeper: [0; 64] };
}

/// Watches the counters that move before the VM frees classes or code.
pub struct Unloading {
    /// The address and size of each counter. Any step of one ends a quiet period, in which nothing is freed.
    counters: Vec<(u64, usize)>,
    safepoints: Option<u64>,
    sweeper: Option<Sweeper>,
    redefinition: Option<Redefinition>,
    /// The counters as the latest quiet period began.
    baseline: Reading,
    epoch: Epoch,
    epoch_began: Monotonic,
    /// By [`Freed`]: nothing was freed from then until the last reading that succeeded.
    quiet_since: [Monotonic; 2],
    quiet_until: Monotonic,
    read_at: Monotonic,
}

impl Unloading {
    pub fn new(vm: &VmStructs<'_>, flags: &Flags, release: u64, pid: Pid, memory: &Memory) -> Self {
        let performance = performance_counters(vm, memory).unwrap_or_default();
        let find =
            |wanted: &str| performance.iter().find(|(name, _)| name == wanted).map(|&(_, address)| address);
        let is_young = |index: usize| {
            let name =
                find(&format!("sun.gc.collector.{index}.name")).and_then(|address| memory.label(address));
            name.is_some_and(|name| YOUNG_COLLECTORS.iter().any(|word| name.contains(word)))
        };
        let collections = (0..4)
            .filter(|&index| !is_young(index))
            .map(|index| format!("sun.gc.collector.{index}.invocations"));
        let names = collections.chain(["java.cls.unloadedClasses".to_owned()]);
        let mut counters: Vec<(u64, usize)> = names.filter_map(|name| Some((find(&name)?, 8))).collect();
        // With -XX:-UsePerfData, every collection has to count. That total leaves out the background cycles of CMS.
        if counters.len() < 2 && !flags.is_on("UseConcMarkSweepGC") {
            counters.extend(total_collections(vm, memory));
        }
        let safepoints = find("sun.rt.safepoints").filter(|_| release == 8);
        if release == 8 && safepoints.is_none() {
            // Its sweeper cannot be watched, so no period is known to be quiet.
            counters.clear();
        }
        let sweeper = (9..=19).contains(&release).then(|| Sweeper::new(pid));
        let redefinition = (release >= 12).then(|| Redefinition::new(vm, find("sun.rt.safepoints")));
        let mut unloading = Self { counters, safepoints, sweeper, redefinition, ..Self::blank() };
        unloading.read(memory);
        unloading
    }

    fn blank() -> Self {
        let (counters, safepoints, sweeper, quiet_since, [epoch_began, quiet_until, read_at]) =
            Default::default();
        Self {
            counters,
            safepoints,
            sweeper,
            redefinition: None,
            baseline: Reading::ZERO,
            epoch: Epoch(1),
            epoch_began,
            quiet_since,
            quiet_until,
            read_at,
        }
    }

    /// Since when nothing has been freed. A VM whose counters cannot be read may be at it all the time.
    pub fn quiet_since(&self) -> Monotonic {
        let is_read = self.quiet_until == self.read_at;
        if is_read { self.quiet_since[Freed::Code as usize] } else { Monotonic::NEVER }
    }

    /// Reads the counters, unless that has been done since `time`.
    pub fn catch_up(&mut self, time: Monotonic, memory: &Memory) {
        if self.read_at < time {
            self.read(memory);
        }
    }

    fn read(&mut self, memory: &Memory) {
        let began = Monotonic::now();
        self.read_at = began;
        // A JVM that has exited may have freed anything since the last reading.
        if let Some(reading) = memory.at_one_moment(|| self.values(began, memory)) {
            let has_collected = reading.sum != self.baseline.sum;
            let may_have_purged =
                self.redefinition.as_mut().is_some_and(|it| it.may_have_freed(has_collected, began, memory));
            let ended = Monotonic::now();
            if may_have_purged {
                self.quiet_since = [ended; 2];
                self.begin_epoch(ended);
            }
            self.note(reading, began..ended);
        }
    }

    fn note(&mut self, reading @ Reading { sum, safepoints, sweeper }: Reading, taken: Range<Monotonic>) {
        let may_have_unloaded = sum != self.baseline.sum;
        let may_have_swept = safepoints.wrapping_sub(self.baseline.safepoints) >= SAFEPOINTS_TO_FREE
            || sweeper != self.baseline.sweeper;
        if may_have_unloaded {
            self.quiet_since[Freed::Method as usize] = taken.end;
        }
        if may_have_unloaded || may_have_swept {
            (self.quiet_since[Freed::Code as usize], self.baseline) = (taken.end, reading);
        }
        if may_have_unloaded || may_have_swept || taken.end - self.epoch_began > LONGEST_EPOCH {
            self.begin_epoch(taken.end);
        }
        self.quiet_until = taken.start;
    }

    fn begin_epoch(&mut self, now: Monotonic) {
        (self.epoch, self.epoch_began) = (Epoch(self.epoch.0 + 1), now);
    }

    /// Notes that the thing of `witness` is gone, so that no proof of it stays good.
    pub fn retract(&mut self, witness: &Witness) {
        if witness.in_use_during.get() == self.epoch {
            self.begin_epoch(self.read_at);
        }
    }

    /// Whether code that was in use during `epoch` is there for a sample at `time`.
    #[inline(always)]
    pub fn covers(&self, epoch: Epoch, time: Monotonic) -> bool {
        epoch == self.epoch && (self.quiet_since[Freed::Code as usize]..=self.quiet_until).contains(&time)
    }

    fn values(&mut self, now: Monotonic, memory: &Memory) -> Option<Reading> {
        let values = self.counters.iter().map(|&(address, width)| memory.integer(address, 0, width));
        let sum = values.reduce(|sum, value| Some(sum?.wrapping_add(value?)))??;
        let safepoints = self.safepoints.map_or(Some(0), |address| memory.word(address, 0))?;
        let sweeper = self.sweeper.as_mut().map_or(Some([0; 64]), |it| it.statistics(now))?;
        Some(Reading { sum, safepoints, sweeper })
    }

    /// The witness of something that has just been read for the first time.
    pub fn witness(&mut self, kind: Freed, memory: &Memory) -> Witness {
        let witness = Witness::new(kind, Monotonic::now());
        self.read(memory);
        witness
    }

    #[inline]
    fn is_quiet(&self, witness: &Witness, time: Monotonic) -> bool {
        self.quiet_since[witness.kind as usize] <= time && time.max(witness.first_seen) <= self.quiet_until
    }

    /// Whether an earlier proof of `witness` holds for a sample at `time` too.
    #[inline]
    pub fn is_proved(&self, witness: &Witness, time: Monotonic) -> bool {
        self.is_quiet(witness, time) && witness.in_use_during.get() == self.epoch
    }

    /// Whether the thing that a sample at `time` has at some address is the one of `witness`.
    /// `is_still_there` looks again, and gives none if the process is gone.
    #[inline]
    pub fn prove(
        &self,
        witness: &Witness,
        time: Monotonic,
        is_still_there: impl FnOnce() -> Option<bool>,
    ) -> Proof {
        if self.is_proved(witness, time) {
            return Proof::Certain;
        }
        let (is_quiet, since) = (self.is_quiet(witness, time), self.quiet_since[witness.kind as usize]);
        if witness.last_seen.get() < time {
            let now = Monotonic::now();
            match is_still_there() {
                Some(true) => witness.last_seen.set(now),
                Some(false) => return Proof::Gone,
                // The last sighting has to do, if nothing was freed from then until the sample.
                None if is_quiet && witness.last_seen.get() >= since => return Proof::Certain,
                None => return Proof::Doubtful,
            }
        }
        if is_quiet {
            witness.in_use_during.set(self.epoch);
        }
        if is_quiet || witness.first_seen <= time { Proof::Certain } else { Proof::Doubtful }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweep_puts_code_in_doubt_and_unloading_methods_too() {
        let proofs_after = |reading: Reading| {
            let (mut unloading, sampled, seen) = (Unloading::blank(), Monotonic(10), Monotonic(20));
            unloading.note(reading, Monotonic(30)..Monotonic(31));
            [Freed::Method, Freed::Code]
                .map(|kind| unloading.prove(&Witness::new(kind, seen), sampled, || Some(true)))
        };
        assert_eq!(
            proofs_after(Reading { safepoints: SAFEPOINTS_TO_FREE - 1, ..Reading::ZERO }),
            [Proof::Certain; 2]
        );
        assert_eq!(
            proofs_after(Reading { safepoints: SAFEPOINTS_TO_FREE, ..Reading::ZERO }),
            [Proof::Certain, Proof::Doubtful]
        );
        assert_eq!(
            proofs_after(Reading { sweeper: [1; 64], ..Reading::ZERO }),
            [Proof::Certain, Proof::Doubtful]
        );
        assert_eq!(proofs_after(Reading { sum: 1, ..Reading::ZERO }), [Proof::Doubtful; 2]);
    }

    #[test]
    fn proved_method_is_read_again_after_a_sweep_or_a_long_time() {
        let is_replaced_after = |wait: Duration, reading: Reading| {
            let (mut unloading, witness) = (Unloading::blank(), Witness::new(Freed::Method, Monotonic(20)));
            unloading.note(Reading::ZERO, Monotonic(30)..Monotonic(31));
            assert_eq!(unloading.prove(&witness, Monotonic(10), || None), Proof::Certain);
            let later = Monotonic(40) + wait;
            unloading.note(reading, later..later);
            unloading.prove(&witness, later, || Some(false)) == Proof::Gone
        };
        assert!(!is_replaced_after(LONGEST_EPOCH / 2, Reading::ZERO));
        assert!(is_replaced_after(LONGEST_EPOCH / 2, Reading { sweeper: [1; 64], ..Reading::ZERO }));
        assert!(is_replaced_after(LONGEST_EPOCH, Reading::ZERO));
    }
}
