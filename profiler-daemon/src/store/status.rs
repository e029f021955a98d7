//! Says how far history reaches, and what limits it.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::archive::Archive;
use super::folder;
use super::snapshot::Snapshot;
use crate::model::{Cause, Gap, HistoryLimit, HistoryStatus, TimeRange};
use crate::sync::lock;
use crate::time::WallClock;

/// Less than this between two times comes of rounding.
const SLACK: Duration = Duration::from_secs(1);

impl Archive {
    /// The status of `snapshot`, which is one of its own.
    pub fn status(&self, snapshot: &Snapshot) -> HistoryStatus {
        let (state, span) = (self.state(), &snapshot.span);
        // Without a daemon, the limits are those of the last one.
        let header = state.segments.last().map(|segment| &segment.header).filter(|_| state.run.is_none());
        let age = header.map_or(state.age, |it| Duration::from_nanos(it.age_limit));
        let disk = header.map_or(state.disk, |it| it.disk_limit);
        let disk_bytes = state.folder.as_ref().map(|folder| folder.bytes());
        let is_nearly_full = |bytes: u64, room: u64| bytes > room / 2;
        let limit = if snapshot.began + SLACK >= span.start {
            None
        } else if span.end - span.start + SLACK >= age {
            Some(HistoryLimit::Age)
        } else if disk_bytes.is_some_and(|bytes| is_nearly_full(bytes, folder::room(disk))) {
            Some(HistoryLimit::Disk)
        } else if state.run.is_some() && is_nearly_full(state.memory_bytes(), state.memory_limit) {
            Some(HistoryLimit::Memory)
        } else {
            Some(HistoryLimit::Age)
        };
        let with_lines = snapshot.segments.iter().rev().take_while(|it| it.segment.level().has_lines());
        let outages =
            snapshot.outages.iter().cloned().chain(snapshot.known_damage().map(|it| (it, Cause::Unreadable)));
        let damaged = state.segments.iter().filter(|it| it.is_torn || !lock(&it.damage).is_empty());
        HistoryStatus {
            range: TimeRange::of(span.clone(), WallClock::DATES),
            lines_from: WallClock::DATES
                .to_wall(with_lines.last().map_or(span.end, |it| it.span().start).max(span.start)),
            gaps: Gap::of_outages(outages, span, WallClock::DATES),
            bytes: disk_bytes.unwrap_or_else(|| state.memory_bytes()),
            is_on_disk: disk_bytes.is_some(),
            is_read_only: state.run.is_none(),
            age_limit: age,
            disk_limit: disk,
            limit,
            damaged_files: (damaged.count() + state.unreadable.len()) as u64,
            trouble: state.trouble.clone(),
        }
    }

    /// Whether a daemon writes its folder.
    pub fn has_writer(&self) -> bool {
        self.state().folder.as_ref().is_some_and(|folder| folder.has_writer())
    }
}

/// An archive's metrics, measured when they are asked for.
pub struct Metrics(pub Archive);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let status = self.0.status(&self.0.snapshot(None));
        let with_lines = status.range.until.duration_since(status.lines_from).unwrap_or_default();
        for (name, help, value) in [
            ("profiler_history_seconds", "How far back history reaches", status.range.duration().as_secs()),
            (
                "profiler_history_lines_seconds",
                "How far back it has addresses and lines",
                with_lines.as_secs(),
            ),
            (
                "profiler_history_disk_bytes",
                "What its folder takes",
                if status.is_on_disk { status.bytes } else { 0 },
            ),
            ("profiler_history_disk_limit_bytes", "The most that it may, from --disk", status.disk_limit),
            (
                "profiler_history_disk_failing",
                "1 while its folder is not being written",
                status.trouble.is_some().into(),
            ),
            ("profiler_history_damaged_files", "Files that are corrupt or cut short", status.damaged_files),
        ] {
            encoder.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value.cast_signed())?;
        }
        let help = "1 for the flag that keeps history from reaching further";
        let mut family = encoder.encode_descriptor("profiler_history_limited", help, None, Gauge)?;
        for limit in HistoryLimit::ALL {
            family
                .encode_family(&[("by", limit.flag())])?
                .encode_gauge(&i64::from(status.limit == Some(limit)))?;
        }
        let help = "Times that its folder has stopped being written";
        let mut failures =
            encoder.encode_descriptor("profiler_history_disk_failures", help, None, Counter)?;
        failures.encode_counter::<NoLabelSet, _, u64>(&self.0.state().troubles, None)
    }
}
