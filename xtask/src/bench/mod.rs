//! `bench`: what the profiler costs, beside its peers. docs/figures.md has the method.

mod cgroup;
mod daemon;
mod gate;
mod history;
mod host;
mod kokkos;
mod load;
mod others;
mod peers;
mod report;
mod sample;
mod start;
mod system;
mod table;
mod throughput;
mod waiting;
mod workers;

use std::fs;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::table::Table;
use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::java_accuracy::PEER;
use crate::{root, setup};

/// A part of the table that can be measured by itself.
#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum Row {
    /// The cost of a sample, and the pause of its thread
    Sample,
    /// From the start to the first sample
    Start,
    /// Many large samples
    Throughput,
    /// The share of a busy host
    Busy,
    /// Memory on that host
    Memory,
    /// The profile of one process there
    Query,
    /// The share of a host that runs a Python service
    Python,
    /// The share of a host that runs nothing but short processes
    Storm,
    /// What a real hour of it takes in memory and on disk. It takes that long, so it runs only by name
    RealHour,
    /// How much of a day of it memory alone holds
    Day,
    /// Thirty days of it on disk, and queries of those. It takes over an hour, so it runs only by name
    Month,
    /// The same load on 64 CPUs. It runs only by name
    Wide,
    /// Each view of an hour of it
    Views,
    /// Where the default report has the Spring service's own code
    Report,
    /// How often `diff --fail-above` is right. It takes a quarter of an hour, so it runs only by name
    Gate,
    /// The share of an idle host
    Idle,
    /// The slowdown of a target whose waits are timed
    Waiting,
    /// What the Kokkos Tools library adds to a launch
    Kokkos,
}

/// What to measure, and for how long.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The rows to measure [default: all but real-hour, month, wide and gate]
    rows: Vec<Row>,
    /// How many runs each median is of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The length of each run and of the warm-up, in percent of the usual
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    length: u32,
    /// Measure this profiler-daemon, and the bench-replay beside it, instead of building them
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
    /// Use the recorded load and the month of history that an earlier run has left
    #[arg(long)]
    reuse: bool,
}

/// The options, the programs and a folder to work in.
struct Bench<'a> {
    options: &'a Options,
    dirs: &'a Dirs,
    profiler: PathBuf,
    folder: PathBuf,
}

/// Prints the rows that `options` choose, and fails if one misses its goal.
pub fn run(dirs: &Dirs, options: &Options) -> Result<()> {
    ensure!(root::is_root(), "the benchmark loads BPF programs and makes a cgroup: run it as root");
    setup::for_bench(dirs)?;
    if options.daemon.is_none() {
        let packages = ["--package", "profiler-daemon", "--package", "bench-replay"];
        cargo().args(["build", "--release", "--locked"]).args(packages).current_dir(&dirs.root).run()?;
    }
    let profiler = options.daemon.clone().unwrap_or_else(|| dirs.target.join("release/profiler-daemon"));
    let bench =
        Bench { options, dirs, profiler: path::absolute(profiler)?, folder: dirs.target.join("bench") };
    bench.prepare()?;

    let mut table = Table::begin(options.runs);
    for measure in [
        sample::measure,
        start::measure,
        throughput::measure,
        host::measure,
        others::measure,
        history::measure,
        report::measure,
        gate::measure,
        waiting::measure,
        kokkos::measure,
    ] {
        measure(&bench, &mut table)?;
    }
    table.verdict()
}

impl Bench<'_> {
    fn wants(&self, row: Row) -> bool {
        (self.options.rows.is_empty() && ![Row::RealHour, Row::Month, Row::Wide, Row::Gate].contains(&row))
            || self.options.rows.contains(&row)
    }

    /// What a run that usually takes `seconds` takes now.
    fn length(&self, seconds: u64) -> Duration {
        Duration::from_secs(seconds) * self.options.length / 100
    }

    /// Makes the runs, and gives the median of each of their figures.
    fn medians<const N: usize>(&self, mut run: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
        let runs = (0..self.options.runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|figure| table::median(runs.iter().map(|run| run[figure]).collect())))
    }

    /// A shell for `script` in the folder. `$W` is the folder of workloads, and `$PROFILER` the daemon.
    fn shell(&self, script: &str) -> Result<Command> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.folder).stdin(Stdio::null());
        shell.env("W", self.dirs.root.join("xtask/workloads")).env("PROFILER", &self.profiler);
        shell.env("PATH", path_with([setup::bin(self.dirs)])?);
        Ok(shell)
    }

    /// Runs `script`, and returns its output. Its complaints are shown only if it fails.
    fn output(&self, script: &str) -> Result<String> {
        let output = self.shell(script)?.output()?;
        ensure!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn prepare(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        let script = format!(
            r#"gcc -O2 "$W/bench/deep.c" -o deep
            [ Deep.class -nt "$W/bench/Deep.java" ] || javac -d . "$W/bench/Deep.java"
            [ -f linux-x64/libasyncProfiler.so ] || {{
                mvn -q -B dependency:copy -Dartifact={PEER} -DoutputDirectory=.
                jar xf async-profiler-*.jar linux-x64/libasyncProfiler.so
            }}
            [ spring/target/shop-1.jar -nt "$W/spring/src/main/java/shop/Shop.java" ] || {{
                cp -r "$W/spring" . && cd spring && mvn -q -B package -Dmaven.test.skip
            }}"#
        );
        self.shell(&script)?.run()
    }
}
