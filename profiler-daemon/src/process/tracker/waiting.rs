//! Chooses whose waits are timed, takes the census, and unwinds the stacks of waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Tracker;
use crate::capture::{Census, MAX_TIMED_THREADS, Origin, RawSample, Switches, WaitEvent};
use crate::model::{Filter, Pid, Tid, comm_bytes};
use crate::process::state::Process;
use crate::process::timesheet::Timesheet;
use crate::time::Monotonic;
use crate::trace::{Update, WaitUpdate};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// A census and the stacks that it finds get one part in this many of the time.
const PART_OF_TIME: u32 = 10;
const FULL_CENSUS_EVERY: Duration = Duration::from_secs(1);

/// The tracker's part in timing waits.
#[derive(Default)]
pub(super) struct Waits {
    switches: Option<Arc<Switches>>,
    sheet: Timesheet,
    /// When the latest census began, and the latest full one.
    counted: Monotonic,
    fully_counted: Monotonic,
    /// The time that the latest has taken so far.
    work: Duration,
    /// Whether its findings are still in the ring. They spoil by the millisecond.
    is_fresh: bool,
    has_warned: bool,
}

impl Waits {
    fn on(&self) -> Option<Arc<Switches>> {
        self.switches.as_ref().filter(|switches| switches.is_on()).cloned()
    }

    fn next_census(&self) -> Monotonic {
        self.counted + (self.work * PART_OF_TIME).clamp(SHORTEST_INTERVAL, FULL_CENSUS_EVERY)
    }

    fn warn(&mut self, trouble: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{trouble}");
        }
    }
}

impl Process {
    /// Whether `filter` may choose any of its threads. A client's regular expressions are left to history:
    /// they must not hold up this thread.
    pub fn is_chosen_by(&self, filter: &Filter) -> bool {
        self.belonging.is_shown
            && filter.pid.is_none_or(|pid| pid == self.record.pid)
            && filter.user.is_none_or(|user| user == self.record.user)
            && filter.tid.is_none_or(|tid| self.threads.contains_key(&tid))
            && filter.comm.as_ref().is_none_or(|comm| comm_bytes(comm) == self.comm)
            && filter.labels.iter().all(|it| it.pattern().is_some() || it.matches(self.record.subject()))
    }
}

impl Tracker {
    /// Has waits timed whenever `switches` is on.
    pub fn with_waits(mut self, switches: Arc<Switches>) -> Self {
        self.waits.switches = Some(switches);
        self
    }

    /// When [`Tracker::tend_waits`] needs the next batch.
    pub fn waits_due(&self) -> Monotonic {
        match self.waits.on() {
            Some(_) if self.waits.is_fresh => Monotonic(0),
            Some(_) => self.waits.next_census(),
            None => Monotonic::NEVER,
        }
    }

    /// Takes a census if one is due. A request that has just come `is_awaited`, and has none of its own yet.
    pub fn tend_waits(&mut self, is_awaited: bool) {
        let Some(switches) = self.waits.on() else {
            // Or the pause until the next request would count as an interval between censuses.
            if self.waits.counted != Monotonic(0) || !self.waits.sheet.is_empty() {
                self.waits = Waits { switches: self.waits.switches.take(), ..Waits::default() };
                self.updates().push(Update::Wait(WaitUpdate::Stopped));
            }
            return;
        };
        let now = Monotonic::now();
        self.waits.is_fresh = is_awaited || now >= self.waits.next_census();
        if !self.waits.is_fresh {
            return;
        }
        let mut census = Census::Quick;
        if now - self.waits.fully_counted >= FULL_CENSUS_EVERY {
            (census, self.waits.fully_counted) = (Census::Full, now);
            self.look_for_residents();
        }
        let mut threads = 0;
        switches.watch(|filters| {
            let is_wanted = |process: &&Process| {
                process.record.ended.is_none() && filters.iter().any(|filter| process.is_chosen_by(filter))
            };
            let chosen = self.processes.values().filter(is_wanted).inspect(|it| threads += it.threads.len());
            chosen.map(|process| process.record.pid).collect::<HashSet<Pid>>()
        });
        if threads > MAX_TIMED_THREADS as usize {
            self.waits.warn(format_args!(
                "some of {threads} threads may not have their waits timed: choose at most {MAX_TIMED_THREADS}"
            ));
        }
        if let Err(error) = switches.census(census) {
            self.waits.warn(format_args!("{error:#}"));
        }
        let is_first = self.waits.counted == Monotonic(0);
        self.waits.sheet.note_interval(if is_first { SHORTEST_INTERVAL } else { now - self.waits.counted });
        (self.waits.counted, self.waits.work) = (now, Monotonic::now() - now);
    }

    /// Forgets the waits of threads that are gone, and whose last reading was lost.
    pub(super) fn tidy_waits(&mut self) {
        if !self.waits.sheet.is_empty() {
            let known: HashSet<&Tid> = self.processes.values().flat_map(|it| it.threads.keys()).collect();
            self.waits.sheet.follow_only(|tid| known.contains(&tid));
        }
    }

    pub(super) fn apply_wait(&mut self, pid: Pid, tid: Tid, origin: &Origin, event: WaitEvent) {
        let Some(switches) = self.waits.on() else { return };
        // Only at a switch can the programs tell that a process is in the scope.
        if !matches!(event, WaitEvent::Leaving(_))
            && !self.processes.get(&pid).is_some_and(|it| it.is(origin))
        {
            return;
        }
        self.admit(pid, tid, origin);
        self.note_program(pid);
        let (time, parent) = (self.now, self.parent_thread(pid));
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) else { return };
        let (sampler, Waits { sheet, work, .. }) = (&mut self.sampler, &mut self.waits);
        let mut sleeper = None;
        let (mut sample, since): (RawSample, _) = match event {
            WaitEvent::Spent(spent) => {
                let update = sheet.enter(&spent, process.owner(tid));
                return sampler.updates.push(Update::Wait(update));
            }
            WaitEvent::Leaving(sample) => (sample, time),
            WaitEvent::Asleep { mut sample, mut stack, task, since } => {
                sleeper = Some(task);
                let began = Monotonic::now();
                if let Some(user) = &mut sample.user {
                    process.read_goroutine(tid, &mut stack, user);
                    process.read_stack(tid, stack, user);
                    sampler.identify_at(process, tid, user.thread_pointer);
                    sampler.look_for_companions(process, true, time);
                    process.read_runtime_state(tid, user);
                }
                let is_true = since != Monotonic(0) && switches.still_waits(task, since);
                *work += Monotonic::now() - began;
                if !is_true {
                    return;
                }
                (sample, since)
            }
        };
        switches.trim(&mut sample.kernel_frames);
        let mut frames = sampler.unwind(process, tid, parent, time, &sample);
        if let Some(task) = sleeper
            && sample.user.as_mut().is_some_and(|user| process.read_goroutine_late(tid, user))
            && switches.still_waits(task, since)
        {
            frames = sampler.unwind(process, tid, parent, time, &sample);
        }
        sampler.add_labels(&sample, &mut frames);
        process.publish_thread(tid, &mut sampler.updates);
        sheet.follow(tid, since);
        sampler.updates.push(Update::Wait(WaitUpdate::Stack(process.owner(tid).thread, frames)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Scope;
    use crate::model::{Matcher, Pattern};
    use crate::trace::{ProcessKey, SpareIds, UpdateBuffer};

    #[test]
    fn choosing_processes_runs_no_regular_expression() {
        let mut process = Process::new(
            ProcessKey(1),
            Pid(1),
            &Origin::default(),
            crate::target::ProgramMemory::new(&crate::target::MemoryPool::live()),
        );
        process.belonging.is_shown = true;
        let is_chosen =
            |matcher| process.is_chosen_by(&Filter { labels: vec![matcher], ..Filter::default() });
        assert!(is_chosen(Matcher::Matches("pid".into(), Pattern::new("2").unwrap())));
        assert!(!is_chosen(Matcher::Is("pid".into(), "2".into())));
    }

    #[test]
    fn request_that_leaves_no_clock_behind_is_forgotten_too() {
        let mut tracker =
            Tracker::new(Scope::own_children(), Vec::new(), UpdateBuffer::new(SpareIds::default()), None);
        tracker.waits.counted = Monotonic::now();
        tracker.tend_waits(false);
        assert_eq!(tracker.waits.counted, Monotonic(0));
    }
}
