//! The engine's Prometheus metrics. None names a process.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::pulse::Pulse;
use crate::budget::{self, Budget};
use crate::model::Stop;
use crate::process::TrackerUsage;
use crate::target::Hangs;
use crate::trace::{Loss, Trigger, Update};

/// Handles to the metrics. Clones share them.
#[derive(Clone)]
pub struct Metrics {
    stacks: Family<[(&'static str, &'static str); 1], Counter>,
    /// The members of `stacks`, in the order of [`Stop::ALL`].
    stacks_by_stop: [Counter; Stop::ALL.len()],
    pub samples_lost: Counter,
    pub samples_thinned: Counter,
    pub events_lost: Counter,
    pub stack_bytes: Counter,
    pub processes: Gauge,
    pub binaries: Gauge,
    pub open_binaries: Gauge,
    pub frames: Gauge,
    pub history_bytes: Gauge,
    pub live_requests: Gauge,
    pub pulse: Pulse,
}

impl Default for Metrics {
    fn default() -> Self {
        let stacks: Family<_, Counter> = Family::default();
        let stacks_by_stop = Stop::ALL.map(|stop| stacks.get_or_create(&[("end", stop.reason())]).clone());
        Self {
            stacks,
            stacks_by_stop,
            samples_lost: Counter::default(),
            samples_thinned: Counter::default(),
            events_lost: Counter::default(),
            stack_bytes: Counter::default(),
            processes: Gauge::default(),
            binaries: Gauge::default(),
            open_binaries: Gauge::default(),
            frames: Gauge::default(),
            history_bytes: Gauge::default(),
            live_requests: Gauge::default(),
            pulse: Pulse::new(),
        }
    }
}

impl Metrics {
    /// Counts the samples among `updates`, and those that are lost.
    pub fn count(&self, updates: &[Update]) {
        for update in updates {
            match update {
                Update::Sample(trace) => {
                    self.stacks_by_stop[trace.frames[0].stop() as usize].inc();
                    self.samples_thinned.inc_by(trace.skipped_samples());
                }
                // A counter loses events, of which few would have been samples.
                Update::Lost(Loss { trigger: Trigger::Clock { .. }, samples, .. }) => {
                    self.samples_lost.inc_by(*samples);
                }
                _ => {}
            }
        }
    }

    pub fn set_usage(&self, usage: TrackerUsage) {
        self.processes.set(usage.processes as i64);
        self.binaries.set(usage.modules as i64);
        self.open_binaries.set(usage.open_files as i64);
    }

    pub fn register(&self, registry: &mut Registry, budget: &Budget) {
        registry.register("profiler_samples", "Samples taken, by why their stack ends", self.stacks.clone());
        for (name, help, counter) in [
            ("profiler_samples_lost", "Samples for which the ring had no room", &self.samples_lost),
            (
                "profiler_samples_thinned",
                "Samples skipped under load, whose weight others carry",
                &self.samples_thinned,
            ),
            ("profiler_events_lost", "Lost records of mappings, forks and exits", &self.events_lost),
            (
                "profiler_captured_bytes",
                "Bytes of stacks and events taken from the kernel",
                &self.stack_bytes,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("profiler_processes", "Processes being followed", &self.processes),
            ("profiler_binaries", "Distinct binaries with cached unwind rules", &self.binaries),
            ("profiler_open_binaries", "Binaries whose files are open", &self.open_binaries),
            ("profiler_frames", "Named frames that history or a cache holds", &self.frames),
            ("profiler_history_bytes", "Estimated memory of history", &self.history_bytes),
            ("profiler_recordings", "Live profiles being collected", &self.live_requests),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register_collector(Box::new(budget::Metrics(budget.clone())));
        registry.register_collector(Box::new(HangMetrics));
    }
}

#[derive(Debug)]
struct HangMetrics;

impl Collector for HangMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let hangs = Hangs::now();
        let (name, help) =
            ("profiler_file_reads_stuck", "Reads that wait for a file system or a process that hangs");
        encoder
            .encode_descriptor(name, help, None, MetricType::Gauge)?
            .encode_gauge(&(hangs.stuck_threads as i64))?;
        let (name, help) =
            ("profiler_file_reads_skipped", "Reads left undone because a file system or a process hangs");
        let mut skipped = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        skipped.encode_counter::<NoLabelSet, _, u64>(&hangs.skipped, None)
    }
}
