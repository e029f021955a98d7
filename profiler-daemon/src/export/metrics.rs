//! What became of the profiles that were made for each back end.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type ByOutcome = Family<[(&'static str, &'static str); 2], Counter>;

#[derive(Default)]
pub(super) struct Metrics {
    requests: ByOutcome,
    samples: ByOutcome,
    queue_bytes: Family<[(&'static str, &'static str); 1], Gauge>,
}

/// The metrics of one back end.
pub(super) struct BackendMetrics {
    pub sent: OutcomeCounters,
    pub refused: OutcomeCounters,
    pub dropped: OutcomeCounters,
    pub retried: Counter,
    pub queue_bytes: Gauge,
}

/// The requests that came to one end, and their samples.
pub(super) struct OutcomeCounters {
    pub requests: Counter,
    pub samples: Counter,
}

impl Metrics {
    pub fn of(&self, backend: &'static str) -> BackendMetrics {
        let counter = |family: &ByOutcome, outcome| {
            family.get_or_create(&[("backend", backend), ("outcome", outcome)]).clone()
        };
        let counters = |outcome| OutcomeCounters {
            requests: counter(&self.requests, outcome),
            samples: counter(&self.samples, outcome),
        };
        BackendMetrics {
            sent: counters("sent"),
            refused: counters("refused"),
            dropped: counters("dropped"),
            retried: counter(&self.requests, "retried"),
            queue_bytes: self.queue_bytes.get_or_create(&[("backend", backend)]).clone(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("profiler_push_requests", "Pushes, by what became of them", self.requests.clone());
        registry.register("profiler_push_samples", "The samples in those pushes", self.samples.clone());
        registry.register("profiler_push_queue_bytes", "Pushes that wait", self.queue_bytes.clone());
    }
}
