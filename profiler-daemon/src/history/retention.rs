//! What history's tables let go of. The open log has it by then.

use std::time::Duration;

use hashbrown::HashSet;

use super::live::LiveCollections;
use super::recorder::Recorder;
use super::tables::Tables;
use crate::time::Monotonic;
use crate::trace::{PROCESS_BYTES, ProcessKey};

const MAINTAIN_EVERY: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// The unwinder keeps an unused frame for this long, or for as long as history is if that lies between these.
const KEEP_UNUSED_FRAMES: [Duration; 2] = [Duration::from_secs(10), Duration::from_mins(5)];
/// A process or thread that has ended is kept for this long, if there are not too many. Its last samples need it.
const KEEP_ENDED: Duration = Duration::from_secs(20);
const KEEP_ENDED_AT_LEAST: Duration = Duration::from_secs(1);
/// Such processes may take one part in this many of the memory.
const ENDED_PART: usize = 32;
/// With its thread.
const ENDED_BYTES: usize = PROCESS_BYTES + 400;
/// The daemon has heard of every living thread by this time after its start.
const INHERIT_FOR: Duration = Duration::from_mins(2);
/// What a request's extra samples have brought into the caches is evicted within this time.
pub const AFTER_EXTRA_SAMPLING: Duration = Duration::from_secs(15);

/// What retention works on.
pub struct Kept<'a> {
    pub tables: &'a mut Tables,
    pub live: &'a mut LiveCollections,
    pub recorder: Option<&'a mut Recorder>,
}

/// Knows when each task was last done.
pub struct Retention {
    keep_unused_frames: Duration,
    most_ended: usize,
    start: Monotonic,
    maintained: Monotonic,
    swept: Monotonic,
    reported_unused: Monotonic,
    /// How many processes have begun since those that have ended were last counted.
    new_processes: usize,
}

impl Retention {
    /// For a history that begins at `start`, is `age` long, and may take `bytes`.
    pub fn new(start: Monotonic, age: Duration, bytes: usize) -> Self {
        Self {
            keep_unused_frames: age.clamp(KEEP_UNUSED_FRAMES[0], KEEP_UNUSED_FRAMES[1]),
            most_ended: bytes / ENDED_PART / ENDED_BYTES,
            start,
            maintained: start,
            swept: start,
            reported_unused: start,
            new_processes: 0,
        }
    }

    pub fn note_new_process(&mut self) {
        self.new_processes += 1;
    }

    /// Does the maintenance that is due.
    pub fn maintain(&mut self, kept: &mut Kept<'_>) {
        let now = kept.tables.reached;
        if self.new_processes > self.most_ended / 2 {
            self.forget_ended(self.most_ended, kept);
        }
        trim_threads(1, kept);
        if now - self.maintained < MAINTAIN_EVERY {
            return;
        }
        self.maintained = now;
        kept.live.sweep(&kept.tables.threads);
        if now - self.swept >= SWEEP_EVERY.min(self.keep_unused_frames) {
            self.forget_ended(self.most_ended, kept);
            self.sweep(kept);
        }
    }

    /// Frees all that it can.
    pub fn give_up(&mut self, kept: &mut Kept<'_>) {
        self.forget_ended(0, kept);
        trim_threads(4, kept);
        self.sweep(kept);
    }

    /// Drops the processes and threads that have ended and that nothing needs, but for the `keep` latest processes.
    fn forget_ended(&mut self, keep: usize, Kept { tables, live, recorder }: &mut Kept<'_>) {
        self.new_processes = 0;
        recorder.iter_mut().for_each(|recorder| recorder.save_records(tables));
        // A collection needs the threads of its whole span.
        let recent = (tables.reached - KEEP_ENDED).min(live.start());
        tables.threads.retain_ended(|_, ended| ended >= recent);
        tables.outages.retain(|(span, _)| span.end > recent);

        let creators = tables.threads.iter().filter_map(|thread| Some(&thread.creation.as_ref()?.0));
        let owners =
            live.aggregates().flat_map(|aggregate| aggregate.entries.by_owner().map(|(owner, _)| owner));
        let mut needed: HashSet<ProcessKey> = tables.processes.living_lines();
        needed.extend(owners.chain(creators).map(|owner| owner.process));
        let others = tables.processes.iter().filter(|record| !needed.contains(&record.key));
        let (mut ends, mut recent): (Vec<Monotonic>, _) =
            (others.filter_map(|record| record.ended).collect(), recent);
        if ends.len() > keep {
            let last_dropped = *ends.select_nth_unstable_by(keep, |one, other| other.cmp(one)).1;
            recent = recent.max(Monotonic(last_dropped.0 + 1).min(tables.reached - KEEP_ENDED_AT_LEAST));
        }
        if ends.iter().any(|&ended| ended < recent) {
            let Tables { processes, threads, .. } = &mut **tables;
            processes.retain(|it| it.ended.is_none_or(|ended| ended >= recent) || needed.contains(&it.key));
            threads.retain_ended(|thread, _| processes.get(thread.record.process).is_some());
            live.prune(processes);
        }
    }

    /// Drops the frames that nothing needs.
    fn sweep(&mut self, Kept { tables, live, recorder }: &mut Kept<'_>) {
        self.swept = tables.reached;
        if tables.reached - self.start > INHERIT_FOR {
            tables.threads.forget_inherited();
        }
        live.sweep(&tables.threads);
        tables.frames.sweep(live.stacks().all_frames());
        if tables.reached - self.reported_unused >= self.keep_unused_frames {
            self.reported_unused = tables.reached;
            tables.frames.mark_used(recorder.iter().flat_map(|recorder| recorder.used_frames()));
            tables.frames.report_unused();
        }
    }
}

/// Drops ended threads until they take one `part` in so many of their budget.
fn trim_threads(part: usize, Kept { tables, recorder, .. }: &mut Kept<'_>) {
    while tables.threads.is_over(part) {
        recorder.iter_mut().for_each(|recorder| recorder.save_records(tables));
        tables.threads.trim();
    }
}
