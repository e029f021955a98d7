//! Memory's metrics, measured when they are asked for.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::{Part, Shed, Usage, plan, symbol_bytes};

/// The budget, its use by part, and what was shed.
#[derive(Debug)]
pub struct Metrics;

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let usage = Usage::now();
        for (name, help, bytes) in [
            ("profiler_memory_limit_bytes", "The budget, from --memory", plan().limit),
            ("profiler_memory_used_bytes", "All that counts against the budget", usage.total()),
        ] {
            encoder.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&(bytes as i64))?;
        }

        let private = [
            ("history", Part::History.bytes()),
            ("live", Part::Live.bytes()),
            ("symbols", symbol_bytes()),
            ("unwinding", Part::Unwinding.bytes()),
            ("queue", Part::Queue.bytes()),
            ("replies", Part::Replies.bytes()),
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
                .encode_counter::<NoLabelSet, _, u64>(&shed.total(), None)?;
        }
        Ok(())
    }
}
