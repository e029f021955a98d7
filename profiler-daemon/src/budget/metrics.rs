//! Memory's metrics, measured when they are asked for.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::{Budget, Part, Shed};

/// The budget, its use by part, and what was shed.
#[derive(Debug)]
pub struct Metrics(pub Budget);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (budget, usage) = (&self.0, self.0.usage());
        for (name, help, bytes) in [
            ("profiler_memory_limit_bytes", "The budget, from --memory", budget.plan().limit),
            ("profiler_memory_used_bytes", "All that counts against the budget", usage.total()),
        ] {
            encoder.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&(bytes as i64))?;
        }

        let private = [
            ("history", budget.held(Part::History) + budget.held(Part::Merging)),
            ("live", budget.held(Part::Live) + budget.held(Part::Recordings)),
            ("symbols", budget.symbol_bytes()),
            ("unwinding", budget.held(Part::Unwinding)),
            ("queue", budget.held(Part::Queue)),
            ("replies", budget.held(Part::Replies)),
        ];
        let other = usage.private.saturating_sub(private.iter().map(|(_, bytes)| bytes).sum());
        let rest = [("kernel", usage.kernel), ("files", usage.files), ("other", other)];
        let mut family =
            encoder.encode_descriptor("profiler_memory_bytes", "Memory, by part", None, Gauge)?;
        for (part, bytes) in private.into_iter().chain(rest) {
            family.encode_family(&[("part", part)])?.encode_gauge(&(bytes as i64))?;
        }

        let help = "Times that something was given up for lack of memory";
        let mut family = encoder.encode_descriptor("profiler_memory_shed", help, None, Counter)?;
        for (shed, what) in Shed::ALL {
            family
                .encode_family(&[("what", what)])?
                .encode_counter::<NoLabelSet, _, u64>(&budget.times_shed(shed), None)?;
        }
        Ok(())
    }
}
