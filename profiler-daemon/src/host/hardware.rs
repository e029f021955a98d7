//! What the processor offers beyond a timer. The profiler needs none of it, but its users ask.

use std::fs;
use std::path::Path;

/// Where the kernel lists the sources of perf events.
pub const EVENT_SOURCES: &str = "/sys/bus/event_source/devices";

/// The processor's counters and tracing, as the kernel shows them.
#[derive(Debug, Eq, PartialEq)]
pub struct Hardware {
    /// Whether it counts events such as cycles. Most virtual machines do not.
    pub has_counters: bool,
    /// With Intel PT, how many ranges of addresses a trace can be narrowed to.
    pub trace_ranges: Option<u32>,
}

impl Hardware {
    /// Reads `sources`, a folder like [`EVENT_SOURCES`].
    pub fn read(sources: &Path) -> Self {
        // A processor with two kinds of core has a source for each.
        let has_counters = ["cpu", "cpu_core", "cpu_atom"].iter().any(|name| sources.join(name).exists());
        let trace = sources.join("intel_pt");
        let ranges = fs::read_to_string(trace.join("caps/num_address_ranges")).unwrap_or_default();
        let trace_ranges = trace.exists().then(|| u32::from_str_radix(ranges.trim(), 16).unwrap_or(0));
        Self { has_counters, trace_ranges }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_of_ranges_is_hexadecimal() {
        let folder = tempfile::tempdir().unwrap();
        let sources = folder.path();
        assert_eq!(Hardware::read(sources), Hardware { has_counters: false, trace_ranges: None });
        ["cpu_core", "intel_pt/caps"].iter().for_each(|it| fs::create_dir_all(sources.join(it)).unwrap());
        assert_eq!(Hardware::read(sources), Hardware { has_counters: true, trace_ranges: Some(0) });
        fs::write(sources.join("intel_pt/caps/num_address_ranges"), "10\n").unwrap();
        assert_eq!(Hardware::read(sources).trace_ranges, Some(16));
    }
}
