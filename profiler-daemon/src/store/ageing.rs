//! Decides which segments to merge, which lose detail, and which are dropped.
//!
//! Detail goes only when room is short, and always before time does.

use std::ops::Range;
use std::time::Duration;

use super::level::Level;
use crate::time::{Monotonic, nanos};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// Logs, whose buckets are a second wide, are merged this long after their hour.
const KEEP_LOGS: Duration = Duration::from_mins(10);
/// The newest day keeps its detail while that takes at most one part in this many of the room.
const DETAIL_PART: u64 = 4;
/// A segment is dropped whole, so it may cover only one part in this many of the age limit.
const SPAN_PART: u32 = 8;

/// What matters here about a segment.
#[derive(Clone, Debug)]
pub struct Entry {
    pub level: Level,
    pub bytes: u64,
    /// As dates.
    pub span: Range<Monotonic>,
    /// Whether it can be in one segment with the one before.
    pub joins_previous: bool,
    /// Whether its dictionary has no room for more at its level.
    pub is_full: bool,
    /// Whether it cannot be rewritten now: it is still growing, or that has lately failed.
    pub is_busy: bool,
}

/// What the segments may take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// As a date.
    pub now: Monotonic,
    pub age: Duration,
    pub bytes: u64,
    /// The most that go into one rewrite.
    pub merge_bytes: u64,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Job {
    /// Replace these segments by one of this level.
    Rewrite(Range<usize>, Level),
    DropOldest,
}

/// What to do next with `entries`, which are oldest first.
pub fn next_job(entries: &[Entry], room: Room) -> Option<Job> {
    let plan = Plan { entries, room };
    if entries.iter().map(|it| it.bytes).sum::<u64>() <= room.bytes {
        return plan.merge_hour().or_else(|| plan.merge_day());
    }
    let job = plan
        .merge_hour()
        .or_else(|| plan.drop_lines())
        .or_else(|| plan.thin())
        .or_else(|| plan.merge_floor());
    job.or((entries.len() > 1).then_some(Job::DropOldest))
}

struct Plan<'a> {
    entries: &'a [Entry],
    room: Room,
}

/// The end of the hour or the day in which `entry` begins.
fn end_of(unit: Duration, entry: &Entry) -> Monotonic {
    Monotonic(entry.span.start.0 / nanos(unit) * nanos(unit)) + unit
}

impl Plan<'_> {
    fn idle(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_busy)
    }

    /// The segment `first`, and those after it that `belong` with it, as far as one rewrite may go.
    fn run_from(&self, first: usize, belongs: impl Fn(&Entry) -> bool) -> Range<usize> {
        let (start, mut bytes) = (self.entries[first].span.start, self.entries[first].bytes);
        let fits = |entry: &&Entry| {
            bytes += entry.bytes;
            bytes <= self.room.merge_bytes && entry.span.end - start <= self.room.age / SPAN_PART
        };
        let others =
            self.entries[first + 1..].iter().take_while(|it| it.joins_previous && !it.is_busy && belongs(it));
        first..first + 1 + others.take_while(fits).count()
    }

    fn merge_hour(&self) -> Option<Job> {
        let is_due =
            |entry: &Entry| entry.level == Level::LOG && end_of(HOUR, entry) + KEEP_LOGS <= self.room.now;
        let (first, entry) = self.idle().find(|(_, entry)| is_due(entry))?;
        let logs =
            self.run_from(first, |it| it.level == Level::LOG && end_of(HOUR, it) == end_of(HOUR, entry));
        Some(Job::Rewrite(logs, Level::WHOLE))
    }

    /// A day is merged once, when no more of it is on the way to its level.
    fn merge_day(&self) -> Option<Job> {
        let is_due = |entry: &Entry| !entry.is_full && end_of(DAY, entry) + DAY <= self.room.now;
        self.idle().filter(|(_, entry)| is_due(entry)).find_map(|(first, entry)| {
            let is_same_day = |other: &Entry| end_of(DAY, other) == end_of(DAY, entry);
            let run = self.run_from(first, |it| is_same_day(it) && it.level == entry.level && !it.is_full);
            let day = || self.entries.iter().filter(|it| is_same_day(it));
            let is_settled = day().all(|it| it.level >= entry.level || it.is_busy);
            // A large day with all its detail will be rewritten soon enough.
            let is_worth_it =
                !entry.level.has_lines() || day().map(|it| it.bytes).sum::<u64>() <= self.room.merge_bytes;
            (run.len() > 1 && is_settled && is_worth_it).then_some(Job::Rewrite(run, entry.level))
        })
    }

    /// Takes the oldest detail straight to the level of the history before it, so that it is rewritten only once.
    fn drop_lines(&self) -> Option<Job> {
        let is_old = |entry: &Entry| entry.span.end + DAY <= self.room.now;
        let detail: u64 = self.entries.iter().filter(|it| it.level.has_lines()).map(|it| it.bytes).sum();
        let (first, entry) = self.idle().find(|(_, entry)| entry.level.has_lines())?;
        if !is_old(entry) && detail <= self.room.bytes / DETAIL_PART {
            return None;
        }
        let before = self.entries[..first].last().map_or(Level::FUNCTIONS, |it| it.level);
        let is_alike = |it: &Entry| it.level.has_lines() && end_of(HOUR, it) == end_of(HOUR, entry);
        Some(Job::Rewrite(self.run_from(first, is_alike), before.clamp(Level::FUNCTIONS, Level::THINNED)))
    }

    /// Takes the oldest of those with the most detail one level further.
    fn thin(&self) -> Option<Job> {
        let thinnable =
            self.idle().filter(|(_, entry)| !entry.level.has_lines() && entry.level < Level::FLOOR);
        let (first, entry) = thinnable.min_by_key(|(_, entry)| entry.level)?;
        let run = self.run_from(first, |it| it.level == entry.level && end_of(DAY, it) == end_of(DAY, entry));
        Some(Job::Rewrite(run, Level(entry.level.0 + 1)))
    }

    /// Neighbours that share one dictionary take less. Only those of like size merge, so that each byte is rewritten
    /// only a few times.
    fn merge_floor(&self) -> Option<Job> {
        let can_grow = |entry: &Entry| entry.level >= Level::FLOOR && !entry.is_full;
        self.idle().filter(|(_, entry)| can_grow(entry)).find_map(|(first, entry)| {
            let run = self.run_from(first, can_grow);
            let others: u64 = self.entries[run.clone()][1..].iter().map(|it| it.bytes).sum();
            (others > entry.bytes / 2).then_some(Job::Rewrite(run, Level::FLOOR))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const LOG: Duration = Duration::from_mins(10);

    /// Plays `days` in which a log takes `log_bytes`. Returns what is left, and the bytes written on the last ten.
    fn play(days: u64, log_bytes: u64, bytes: u64) -> (Vec<Entry>, u64) {
        let size = |level: Level, time: Duration| {
            log_bytes * [100, 60, 30, 12, 6, 3][level.0 as usize] / 100 * time.as_secs() / LOG.as_secs()
        };
        let (mut entries, mut written) = (Vec::<Entry>::new(), 0);
        for number in 0..days * 144 {
            let now = Monotonic(nanos(LOG) * (number + 1));
            let (joins_previous, is_full, is_busy) = (true, false, false);
            let span = now - LOG..now;
            entries.push(Entry {
                level: Level::LOG,
                bytes: log_bytes,
                span,
                joins_previous,
                is_full,
                is_busy,
            });
            written = if number % 1440 == 0 { log_bytes } else { written + log_bytes };
            let room = Room { now, age: 30 * DAY, bytes, merge_bytes: bytes / 30 };
            entries.retain(|entry| entry.span.end + room.age > now);
            while let Some(job) = next_job(&entries, room) {
                let Job::Rewrite(run, level) = job else {
                    assert!(entries.iter().all(|it| it.level == Level::FLOOR || it.span.end + DAY > now));
                    entries.remove(0);
                    continue;
                };
                let span = entries[run.start].span.start..entries[run.end - 1].span.end;
                let merged =
                    Entry { level, bytes: size(level, span.end - span.start), span, ..entries[run.start] };
                written += merged.bytes;
                entries.splice(run, [merged]);
            }
            assert!(entries.iter().map(|it| it.bytes).sum::<u64>() <= bytes);
        }
        (entries, written)
    }

    fn days_with(entries: &[Entry], wanted: impl Fn(Level) -> bool) -> f64 {
        let spans = entries.iter().filter(|it| wanted(it.level)).map(|it| it.span.end - it.span.start);
        spans.sum::<Duration>().div_duration_f64(DAY)
    }

    #[test]
    fn with_room_nothing_loses_detail_and_a_month_is_few_files() {
        let (entries, _) = play(40, 10_000, 960 * MIB);
        assert!(days_with(&entries, Level::has_lines) >= 30.0 && entries.len() < 90, "{}", entries.len());
    }

    #[test]
    fn short_of_room_a_month_stays_and_each_hour_is_rewritten_few_times() {
        let (entries, written) = play(70, 3 * MIB / 2, 960 * MIB);
        assert!(days_with(&entries, |_| true) >= 30.0 && days_with(&entries, Level::has_lines) >= 1.0);
        assert!(entries.is_sorted_by_key(|it| std::cmp::Reverse(it.level)) && entries.len() < 200);
        // As a log, as an hour with lines and one without, as a day, thinned, and as a day again.
        let most = 1440 * 3 * MIB / 2 * (100 + 60 + 30 + 30 + 12 + 12) / 100;
        assert!(written <= most, "{} MiB", written / MIB);
    }

    #[test]
    fn far_too_much_loses_time_last_and_keeps_the_newest_detail() {
        let (entries, _) = play(12, 40 * MIB, 960 * MIB);
        assert!((3.0..5.0).contains(&days_with(&entries, |_| true)), "{}", days_with(&entries, |_| true));
        assert!(days_with(&entries, Level::has_lines) * 24.0 >= 0.8);
    }
}
