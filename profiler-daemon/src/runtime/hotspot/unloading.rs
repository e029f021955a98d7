//! Proves that what the daemon reads now is what was there when a sample was taken.
//!
//! Between the two, the VM may free a method or its code and put another at the same address, with the
//! very same shape. Two proofs are accepted: the same thing was seen there both before and after the
//! sample; or the VM's own counters show that it has freed nothing since the sample.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use super::counters::{Counters, Reading};
use super::redefinition::Redefinition;
use crate::runtime::Memory;
use crate::time::Monotonic;

/// What is proved is read again this often, whatever the counters say.
pub const LONGEST_EPOCH: Duration = Duration::from_secs(10);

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
    /// The time of a sample that is known to have had it.
    used: Cell<Monotonic>,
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
        let (used, in_use_during) = (Cell::default(), Cell::new(Epoch::NONE));
        Self { kind, first_seen: seen, last_seen: Cell::new(seen), used, in_use_during }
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

/// Works out, from the VM's counters, since when it has freed nothing that was in use.
pub struct Unloading {
    counters: Counters,
    redefinition: Redefinition,
    /// Whether [`Reading::scans`] counts, and whether the code that a collection unloads waits for the sweeper.
    has_scans: bool,
    has_sweeper: bool,
    latest: Reading,
    /// When the last step of each was seen.
    scanned: Monotonic,
    collected: Monotonic,
    collected_young: Monotonic,
    epoch: Epoch,
    epoch_began: Monotonic,
    /// By [`Freed`]: nothing that was in use from then on was freed until the last reading that succeeded.
    quiet_since: [Monotonic; 2],
    quiet_until: Monotonic,
    read_at: Monotonic,
}

impl Unloading {
    pub fn new(counters: Counters, redefinition: Redefinition, memory: &Memory) -> Self {
        let mut unloading = Self::unread(counters, redefinition);
        unloading.read(memory);
        unloading
    }

    fn unread(counters: Counters, redefinition: Redefinition) -> Self {
        let (quiet_since, [scanned, collected, collected_young, epoch_began, quiet_until, read_at]) =
            Default::default();
        Self {
            has_scans: counters.has_scans(),
            has_sweeper: counters.has_sweeper(),
            counters,
            redefinition,
            latest: Reading::ZERO,
            scanned,
            collected,
            collected_young,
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
        if let Some(reading) = memory.at_one_moment(|| self.counters.read(began, memory)) {
            let collections = |it: &Reading| [it.classes, it.collections, it.cycle_pauses];
            let has_collected = collections(&reading) != collections(&self.latest);
            let may_have_purged = self.redefinition.may_have_freed(has_collected, began, memory);
            self.note(reading, may_have_purged, began..Monotonic::now());
        }
    }

    fn note(&mut self, reading: Reading, may_have_purged: bool, taken: Range<Monotonic>) {
        let (last, before, now) = (std::mem::replace(&mut self.latest, reading), self.quiet_since, taken.end);
        let mut doubt = |kind: Freed, until: Monotonic| {
            self.quiet_since[kind as usize] = self.quiet_since[kind as usize].max(until);
        };
        if may_have_purged || reading.classes != last.classes {
            doubt(Freed::Method, now);
            doubt(Freed::Code, now);
        }
        if reading.collections != last.collections {
            self.collected = now;
        }
        let has_swept = reading.sweeper != last.sweeper || reading.scans != last.scans;
        if has_swept || !self.has_sweeper {
            doubt(Freed::Code, self.collected);
        }
        let steps = reading.scans.wrapping_sub(last.scans);
        if steps > 1 || (has_swept && !self.has_scans) {
            doubt(Freed::Code, now);
        }
        if steps > 0 {
            doubt(Freed::Code, std::mem::replace(&mut self.scanned, now));
        }
        if reading.young != last.young {
            self.collected_young = now;
        }
        if reading.cycle_pauses != last.cycle_pauses {
            doubt(Freed::Code, self.collected_young);
        }
        if self.quiet_since != before || now - self.epoch_began > LONGEST_EPOCH {
            self.begin_epoch(now);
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
                // Its last use has to do, if nothing was freed from then until the sample.
                None if is_quiet && witness.used.get() >= since => return Proof::Certain,
                None => return Proof::Doubtful,
            }
        }
        if is_quiet {
            witness.in_use_during.set(self.epoch);
        }
        if !is_quiet && witness.first_seen > time {
            return Proof::Doubtful;
        }
        witness.used.set(witness.used.get().max(time));
        Proof::Certain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Unloading {
        fn blank() -> Self {
            Self::unread(Counters::default(), Redefinition::default())
        }
    }

    const SURE: [Proof; 2] = [Proof::Certain; 2];
    const CODE_IN_DOUBT: [Proof; 2] = [Proof::Certain, Proof::Doubtful];

    /// The proofs of a method and of code that are first seen at the end, for a sample after `early` readings.
    fn proofs(mut unloading: Unloading, early: u64, readings: &[Reading]) -> [Proof; 2] {
        for (time, &reading) in (1..).map(|step| 10 * step).zip(readings) {
            unloading.note(reading, false, Monotonic(time)..Monotonic(time + 1));
        }
        let (sampled, seen) = (Monotonic(10 * early + 5), unloading.quiet_until);
        [Freed::Method, Freed::Code]
            .map(|kind| unloading.prove(&Witness::new(kind, seen), sampled, || Some(true)))
    }

    #[test]
    fn unloading_puts_all_in_doubt_and_a_collection_or_a_sweep_only_code() {
        let after = |reading| proofs(Unloading::blank(), 0, &[reading]);
        assert_eq!(after(Reading::ZERO), SURE);
        assert_eq!(after(Reading { sweeper: [1; 64], ..Reading::ZERO }), CODE_IN_DOUBT);
        assert_eq!(after(Reading { collections: 1, ..Reading::ZERO }), CODE_IN_DOUBT);
        assert_eq!(after(Reading { classes: 1, ..Reading::ZERO }), [Proof::Doubtful; 2]);
    }

    #[test]
    fn sweeper_frees_after_two_scans_or_after_a_collection() {
        let vm = || Unloading { has_scans: true, has_sweeper: true, ..Unloading::blank() };
        let [once, twice] =
            [1, 2].map(|scans| Reading { scans, sweeper: [scans as u8; 64], ..Reading::ZERO });
        assert_eq!(proofs(vm(), 0, &[once]), SURE);
        assert_eq!(proofs(vm(), 1, &[once, twice]), SURE);
        assert_eq!(proofs(vm(), 0, &[once, twice]), CODE_IN_DOUBT);
        assert_eq!(proofs(vm(), 0, &[twice]), CODE_IN_DOUBT);

        let collected = Reading { collections: 1, ..Reading::ZERO };
        let swept = Reading { sweeper: [1; 64], ..collected };
        assert_eq!(proofs(vm(), 0, &[collected]), SURE);
        assert_eq!(proofs(vm(), 1, &[collected, swept]), SURE);
        assert_eq!(proofs(vm(), 0, &[collected, swept]), CODE_IN_DOUBT);
    }

    #[test]
    fn marking_cycle_spares_what_has_run_in_it() {
        let begun = Reading { young: 1, ..Reading::ZERO };
        let ended = Reading { cycle_pauses: 1, ..begun };
        assert_eq!(proofs(Unloading::blank(), 1, &[begun, ended]), SURE);
        assert_eq!(proofs(Unloading::blank(), 0, &[begun, ended]), CODE_IN_DOUBT);
        assert_eq!(proofs(Unloading::blank(), 0, &[ended]), CODE_IN_DOUBT);
    }

    #[test]
    fn proved_method_is_read_again_after_a_sweep_or_a_long_time() {
        let is_replaced_after = |wait: Duration, reading: Reading| {
            let (mut unloading, witness) = (Unloading::blank(), Witness::new(Freed::Method, Monotonic(20)));
            unloading.note(Reading::ZERO, false, Monotonic(30)..Monotonic(31));
            assert_eq!(unloading.prove(&witness, Monotonic(10), || None), Proof::Certain);
            let later = Monotonic(40) + wait;
            unloading.note(reading, false, later..later);
            unloading.prove(&witness, later, || Some(false)) == Proof::Gone
        };
        assert!(!is_replaced_after(LONGEST_EPOCH / 2, Reading::ZERO));
        assert!(is_replaced_after(LONGEST_EPOCH / 2, Reading { sweeper: [1; 64], ..Reading::ZERO }));
        assert!(is_replaced_after(LONGEST_EPOCH, Reading::ZERO));
    }
}
