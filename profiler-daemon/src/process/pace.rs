//! Decides how long the records of a process may wait in the ring.
//!
//! Most of a sample's cost is the wake-up, and that the daemon's tables have left the CPU's caches since the last one.
//! A process that runs nothing but open files can wait. Any other may have exited by then, or freed its code. So it
//! waits only for a small part of the time for which it has been busy without such a change.

use std::time::Duration;

use profiler_common::{Patience, ProcessPatience};

use super::known_files::is_plain;
use super::state::Process;
use crate::capture::Origin;
use crate::modules::{Locator, Modules};
use crate::target::Hints;
use crate::time::Monotonic;

/// How long a process may wait that has to be read while it lives.
#[derive(Clone, Copy)]
struct Bounds {
    longest: Duration,
    /// The wait is at most one part in this many of the time since code may last have been freed.
    part_of_stable: u32,
}

/// For a process that needs reading whenever its code has changed.
const CAUTIOUS: Bounds = Bounds { longest: Duration::from_millis(256), part_of_stable: PART_OF_BUSY };
/// For one that [`can_wait_longer`](crate::runtime::Instance::can_wait_longer), or has only idle files that are closed.
const LENIENT: Bounds = Bounds { longest: Duration::from_secs(1), part_of_stable: 16 };
/// What a process first runs in its last wait has no names. So that is at most one part in this many of its busy time.
const PART_OF_BUSY: u32 = 200;
/// The wait is also at most one part in this many of the time since a thread began or ended, or code was mapped.
const PART_OF_QUIET: u32 = 8;
/// A process without a sample for this long starts over.
const FORGET_AFTER: Duration = Duration::from_secs(5);

/// What a process has done lately, and what the BPF programs have been told of it.
#[derive(Default)]
pub struct Pace {
    busy_since: Monotonic,
    sampled: Monotonic,
    /// When it last had an event that was no sample, or was found in other cgroups.
    disturbed: Monotonic,
    /// What the programs have, as far as is known, and when they were last told.
    told: Patience,
    told_at: Monotonic,
    /// The start and the cgroups that they know it by.
    identity: Option<(u64, u64)>,
    /// Whether it is to be judged at the end of the batch.
    pub is_due: bool,
    /// Whether it has forked in this batch.
    pub has_forked: bool,
}

impl Pace {
    /// Notes what the BPF programs said of the process at `time`.
    pub fn note_origin(&mut self, origin: &Origin, time: Monotonic) {
        let identity = Some((origin.process_start.0, origin.cgroups));
        if std::mem::replace(&mut self.identity, identity) != identity {
            (self.disturbed, self.told) = (time, origin.patience);
        } else if time > self.told_at {
            self.told = origin.patience;
        }
    }

    /// Notes a fork at `time` by the process, which began at `started`. The programs describe the `child`.
    pub fn note_fork(&mut self, child: &Origin, started: Monotonic, time: Monotonic) {
        self.note_origin(&Origin { process_start: started, ..*child }, time);
        self.has_forked = true;
    }

    /// Notes a sample at `time`.
    pub fn note_sample(&mut self, time: Monotonic) {
        if time - std::mem::replace(&mut self.sampled, time) > FORGET_AFTER {
            self.busy_since = time;
        }
    }

    /// Notes any other event at `time`.
    pub fn disturb(&mut self, time: Monotonic) {
        self.disturbed = time;
    }

    /// Whether its patience may have run out without any event of its own, given whether a file has been closed.
    pub fn may_have_lapsed(&self, has_closed_files: bool, now: Monotonic) -> bool {
        match self.told {
            Patience::LONGEST => has_closed_files,
            told => told > Patience::SHORTEST && now - self.sampled > FORGET_AFTER,
        }
    }

    /// The patience of a process that has to be read while it lives, and whose code has stayed since `stable_since`.
    fn while_read(&self, bounds: Bounds, stable_since: Monotonic, now: Monotonic) -> Patience {
        if now - self.sampled > FORGET_AFTER {
            return Patience::SHORTEST;
        }
        let (busy, stable) = (self.sampled - self.busy_since, self.sampled - stable_since);
        let parts =
            [busy / PART_OF_BUSY, stable / bounds.part_of_stable, (now - self.disturbed) / PART_OF_QUIET];
        Patience::within(parts.into_iter().fold(bounds.longest, Duration::min))
    }
}

impl Process {
    /// How long its samples may wait. None if they need nothing but files that are open. One that forks has its files
    /// opened for that, since its children begin with its patience.
    fn bounds(&self, modules: &mut Modules, now: Monotonic) -> Option<Bounds> {
        let (mappings, locator) = (&self.program.mappings, Locator::new(self.living_thread(), None));
        if self.program.runtimes.can_wait_longer() {
            return Some(LENIENT);
        }
        if mappings.is_stale || mappings.space.has_generated_code || !self.program.runtimes.is_empty() {
            return Some(CAUTIOUS);
        }
        let mut bounds = None;
        for mmap in mappings.space.files() {
            let may_open = self.pace.has_forked && !mmap.module().is_some_and(|it| it.is_active());
            match if may_open { modules.open(mmap, &locator, now) } else { mmap.module() } {
                Some(module) if is_plain(&module, &mmap.mapping) => {}
                Some(module) if module.is_active() => return Some(CAUTIOUS),
                _ => bounds = Some(LENIENT),
            }
        }
        bounds
    }

    /// Works out its patience, and tells the BPF programs if they have another. None if it has ended.
    pub fn judge_pace(
        &mut self,
        modules: &mut Modules,
        hints: &mut dyn Hints,
        now: Monotonic,
    ) -> Option<Patience> {
        let patience = (!self.has_ended()).then(|| {
            let bounds = self.summary.is_shown.then(|| self.bounds(modules, now)).flatten();
            bounds.map_or(Patience::LONGEST, |it| self.pace.while_read(it, self.program.stable_since(), now))
        });
        (self.pace.is_due, self.pace.has_forked) = (false, false);
        if let Some((patience, (process_start, cgroups))) = patience.zip(self.pace.identity)
            && patience != self.pace.told
        {
            hints.set_patience(self.pid(), ProcessPatience { process_start, cgroups, patience, padding: 0 });
            (self.pace.told, self.pace.told_at) = (patience, Monotonic::now());
        }
        patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_that_is_read_waits_only_once_it_has_long_been_the_same() {
        let at = |seconds| Monotonic(0) + Duration::from_secs(seconds);
        let millis = |(busy_since, stable_since, disturbed, now)| {
            let pace = Pace {
                busy_since: at(busy_since),
                sampled: at(100),
                disturbed: at(disturbed),
                ..Pace::default()
            };
            [CAUTIOUS, LENIENT]
                .map(|it| pace.while_read(it, at(stable_since), at(now)).duration().as_millis())
        };
        let cases = [(0, 0, 0, 100), (98, 0, 0, 100), (0, 96, 0, 100), (0, 0, 99, 100), (0, 0, 0, 106)];
        assert_eq!(cases.map(millis), [[256, 496], [16, 16], [16, 240], [112, 112], [16, 16]]);
    }
}
