//! The profilers that are compared. Each takes a command from its start to named stacks in a file.

/// The rate of the comparison.
pub const HERTZ: u32 = 4999;

/// One profiler.
pub struct Peer {
    pub name: &'static str,
    /// A script that profiles a command.
    pub script: fn(&str) -> String,
    /// Counts the samples in the file `stacks.folded` that it leaves.
    pub count: fn(&str) -> u64,
}

pub const OURS: Peer = Peer {
    name: "profiler-daemon",
    script: |command| {
        format!(r#""$PROFILER" record --frequency {HERTZ} --output stacks.folded -- {command}"#)
    },
    count: in_folded,
};

pub const ASYNC_PROFILER: Peer = Peer {
    name: "async-profiler",
    script: |command| {
        let options =
            format!("start,event=cpu,interval={},collapsed,file=stacks.folded", 1_000_000_000 / HERTZ);
        format!("JAVA_TOOL_OPTIONS=-agentpath:linux-x64/libasyncProfiler.so={options} {command}")
    },
    count: in_folded,
};

pub const PERF: Peer = Peer {
    name: "perf with DWARF",
    script: |command| {
        let record = perf_record("--mmap-pages 4096 --call-graph dwarf,16384", command);
        format!(
            "{record}; perf script --input perf.data --max-stack 256 --no-inline --fields ip,sym >stacks.folded; rm perf.data"
        )
    },
    // It is not folded: a paragraph is a sample.
    count: |text| text.split("\n\n").filter(|stack| !stack.trim().is_empty()).count() as u64,
};

/// A script that runs `command` under a timer that notes nothing but the program counter.
pub fn bare_timer(command: &str) -> String {
    format!("{}; rm perf.data", perf_record("", command))
}

fn perf_record(flags: &str, command: &str) -> String {
    format!(
        "perf record --output perf.data --no-buildid --no-bpf-event --event cpu-clock --freq {HERTZ} {flags} -- {command}"
    )
}

/// The samples in folded stacks.
pub fn in_folded(text: &str) -> u64 {
    text.lines().filter_map(|line| line.rsplit_once(' ')?.1.parse::<u64>().ok()).sum()
}
