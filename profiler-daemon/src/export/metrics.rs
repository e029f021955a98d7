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
pub(super) struct Counts {
    pub sent: Tally,
    pub refused: Tally,
    pub dropped: Tally,
    pub retried: Counter,
    pub queue_bytes: Gauge,
}

/// The requests that came to one end, and their samples.
pub(super) struct Tally {
    pub requests: Counter,
    pub samples: Counter,
}

impl Metrics {
    pub fn of(&self, backend: &'static str) -> Counts {
        let counter = |family: &ByOutcome, outcome| {
            family.get_or_create(&[("backend", backend), ("outcome", outcome)]).clone()
        };
        let tally = |outcome| Tally {
            requests: counter(&self.requests, outcome),
            samples: counter(&self.samples, outcome),
        };
        Counts {
            sent: tally("sent"),
            refused: tally("refused"),
            dropped: tally("dropped"),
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
