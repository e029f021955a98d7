//! The segments as they were at one moment, on one time line.
//!
//! Each boot has its own clock. Here a [`Monotonic`] is a *date*: it counts from 1970, as [`WallClock::DATES`] says.
//!
//! [`WallClock::DATES`]: crate::time::WallClock::DATES

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::block::Block;
use super::folder::Unreadable;
use super::namesakes::KnownNamesakes;
use super::segment::{CAUSES, Segment};
use crate::model::Cause;
use crate::sync::lock;
use crate::time::{Monotonic, nanos};

/// Two readings of the wall clock that are this close show no step.
pub const SAME_CLOCK: u64 = 2_000_000;
/// While one read of the disk has taken longer, no other is begun.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// A segment, with what makes dates of its times.
#[derive(Clone)]
pub struct Dated {
    /// The segment.
    pub segment: Arc<Segment>,
    /// The date of its time 0.
    pub shift: Duration,
    /// Its blocks, once they are listed, if the segment has no list.
    blocks: OnceLock<Vec<Block>>,
}

impl Dated {
    /// The dates of `span`.
    pub fn date(&self, span: &Range<Monotonic>) -> Range<Monotonic> {
        span.start + self.shift..span.end + self.shift
    }

    /// The segment's times for `dates`.
    pub fn undate(&self, dates: &Range<Monotonic>) -> Range<Monotonic> {
        dates.start - self.shift..dates.end - self.shift
    }

    /// The dates that it accounts for.
    pub fn span(&self) -> Range<Monotonic> {
        self.date(&self.segment.span)
    }

    /// The dates between which `block` has the samples of the bucket that begins with `second`.
    pub fn bucket(&self, block: &Block, second: u64) -> Range<Monotonic> {
        let bucket = self.segment.bucket(second);
        self.date(&(bucket.start.max(block.extent.start)..bucket.end.min(block.extent.end)))
    }
}

/// Dates `segments`, which are oldest first.
///
/// A whole boot goes by its latest reading of the wall clock, so a step changes neither order nor ages. Where two boots
/// would overlap, the shorter more likely had the wrong time. It is moved, unless it is the newest or has no room.
pub fn date_all(segments: &[Arc<Segment>]) -> Vec<Dated> {
    let boots: Vec<_> = segments.chunk_by(|one, next| one.header.boot == next.header.boot).collect();
    let span_of = |boot: &[Arc<Segment>]| boot[0].span.start..boot[boot.len() - 1].span.end;
    let mut anchors: Vec<_> =
        boots.iter().map(|boot| Duration::from_nanos(boot[boot.len() - 1].anchor)).collect();
    // The end of the boots so far, and the length of the longest.
    let (mut reached, mut longest) = (Monotonic(0), Duration::ZERO);
    let present =
        boots.last().zip(anchors.last()).map_or(reached, |(boot, &anchor)| span_of(boot).start + anchor);
    for (span, anchor) in boots.iter().map(|boot| span_of(boot)).zip(&mut anchors) {
        if span.end - span.start < longest && reached + (span.end - span.start) <= present {
            *anchor = (reached - span.start).max(*anchor);
        }
        (reached, longest) = (span.end + *anchor, longest.max(span.end - span.start));
    }

    let mut dated: Vec<Dated> = Vec::with_capacity(segments.len());
    for (boot, anchor) in boots.into_iter().zip(anchors).rev() {
        let next_start = dated.last().map_or(Monotonic::NEVER, |it| it.span().start);
        let anchor = nanos(anchor.min(next_start - span_of(boot).end));
        dated.extend(boot.iter().rev().map(|segment| {
            let grid = segment.header.grid;
            let shift = Duration::from_nanos(if grid.abs_diff(anchor) < SAME_CLOCK { grid } else { anchor });
            Dated { segment: Arc::clone(segment), shift, blocks: OnceLock::new() }
        }));
    }
    dated.reverse();
    dated
}

/// Why there is no data between two segments that follow each other.
pub fn cause_between(earlier: &Segment, later: &Segment) -> Cause {
    let was_running = later.header.run_start < later.header.from;
    if earlier.is_torn || was_running { Cause::Unreadable } else { Cause::NotRunning }
}

/// Whether one of `files` began in the time between `earlier` and `later`.
pub fn has_unreadable_between(earlier: &Dated, later: &Dated, files: &[Unreadable]) -> bool {
    let between = earlier.span().end - Duration::from_secs(1)..later.span().start;
    earlier.span().end < between.end && files.iter().any(|file| between.contains(&file.date))
}

/// What a query reads. It holds no lock, and its files stay until it is dropped.
pub struct Snapshot {
    /// Oldest first.
    pub segments: Vec<Dated>,
    /// The dates that history covers.
    pub span: Range<Monotonic>,
    /// When it began, before anything was dropped.
    pub began: Monotonic,
    /// The times within it that have no samples, in no order. They may overlap.
    pub outages: Vec<(Range<Monotonic>, Cause)>,
    /// The functions that have a namesake.
    pub namesakes: KnownNamesakes,
    /// When each read of the disk that is in progress began.
    pub(super) reads: Arc<Mutex<Vec<Monotonic>>>,
}

impl Snapshot {
    /// That of `segments`, of which what is older than `age` does not count.
    pub(super) fn new(segments: &[Arc<Segment>], unreadable: &[Unreadable], age: Duration) -> Self {
        let (segments, mut outages) = (date_all(segments), Vec::new());
        for pair in segments.windows(2).filter(|pair| pair[0].span().end < pair[1].span().start) {
            let cause = match has_unreadable_between(&pair[0], &pair[1], unreadable) {
                true => Cause::Unreadable,
                false => cause_between(&pair[0].segment, &pair[1].segment),
            };
            outages.push((pair[0].span().end..pair[1].span().start, cause));
        }
        for dated in &segments {
            outages.extend(dated.segment.outages.iter().map(|outage| {
                let cause = CAUSES.get(outage.cause as usize).copied().unwrap_or(Cause::Lost);
                (dated.date(&(Monotonic(outage.from)..Monotonic(outage.until))), cause)
            }));
        }
        let mut start = segments.first().map_or(Monotonic(0), |first| first.span().start);
        let end = segments.last().map_or(start, |last| last.span().end).max(start);
        if let Some(date) = unreadable.iter().map(|file| file.date).filter(|&date| date < start).min() {
            outages.push((date..std::mem::replace(&mut start, date), Cause::Unreadable));
        }
        // It is a date by the segment's own grid, which a step of the clock has made wrong.
        let began = |it: &Dated| {
            Monotonic(it.segment.header.began) + it.shift - Duration::from_nanos(it.segment.header.grid)
        };
        let began = segments.iter().map(began).fold(start, Ord::min);
        // A bucket counts whole, so history begins where one does. A log that ends within a bucket has a part of it too.
        let oldest = segments.iter().rev().fold(end - age, |date, it| {
            let (time, segment) = (date - it.shift, &it.segment);
            let reach = segment.outline.extent.iter().map(|it| it.end).fold(segment.span.end, Ord::max);
            match (segment.span.start..reach).contains(&time) {
                true => segment.bucket_start(time).max(segment.span.start) + it.shift,
                false => date,
            }
        });
        let (namesakes, reads) = Default::default();
        Self { segments, span: start.max(oldest)..end, began, outages, namesakes, reads }
    }

    /// About how much memory a query takes besides its answer.
    pub fn reading_bytes(&self) -> usize {
        self.segments.iter().map(|it| it.segment.reading_bytes()).max().unwrap_or(0) as usize
    }

    /// The times that queries or merges have found corrupt.
    pub fn known_damage(&self) -> impl Iterator<Item = Range<Monotonic>> {
        self.segments
            .iter()
            .flat_map(|dated| lock(&dated.segment.damage).iter().map(|it| dated.date(it)).collect::<Vec<_>>())
    }

    /// The blocks of `dated`, oldest first.
    pub fn blocks<'a>(&self, dated: &'a Dated) -> io::Result<&'a [Block]> {
        if let Some(blocks) = dated.segment.blocks.as_ref().or(dated.blocks.get()) {
            return Ok(blocks);
        }
        let blocks = self.read(&dated.segment, || dated.segment.list_blocks())?;
        Ok(dated.blocks.get_or_init(|| blocks.into_owned()))
    }

    /// What `read` makes of `segment`. It fails at once if that is on a disk which hangs.
    pub fn read<T>(&self, segment: &Segment, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        struct Turn<'a>(&'a Mutex<Vec<Monotonic>>, Monotonic);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                let mut reads = lock(self.0);
                let place = reads.iter().position(|&began| began == self.1);
                place.map(|place| reads.remove(place));
            }
        }
        if !segment.is_on_disk() {
            return read();
        }
        let (now, mut reads) = (Monotonic::now(), lock(&self.reads));
        if reads.iter().any(|&began| now - began > STUCK_AFTER) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        reads.push(now);
        drop(reads);
        let _turn = Turn(&self.reads, now);
        read()
    }
}
