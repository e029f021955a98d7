//! What one sample of a stack of 100 frames costs, until it is a named stack in a file.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::peers::{ASYNC_PROFILER, HERTZ, OURS, PERF, Peer, bare_timer};
use super::table::{Goal, Table};
use super::{Bench, Row, system, workers};

const NATIVE: &str = "./deep";
const JAVA: &str = "java-21 Deep";

/// One run of a workload.
struct Run {
    /// How long its thread stood still for a sample, in microseconds.
    pause: f64,
    /// The microseconds of CPU time that all other threads and processes used.
    elsewhere: f64,
}

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Sample) {
        return Ok(());
    }
    // The profilers take turns, so that a slow minute of the machine falls on all of them.
    let [native_floor, java_floor, figures @ ..] = bench.medians::<10>(|| {
        let floor = |workload| run(bench, bare_timer, workload, bench.length(1)).map(|run| run.pause);
        let (native, java) = (floor(NATIVE)?, floor(JAVA)?);
        let [a, b] = above(bench, native, &OURS, NATIVE, 5)?;
        let [c, d] = above(bench, native, &PERF, NATIVE, 2)?;
        let [e, f] = above(bench, java, &OURS, JAVA, 5)?;
        let [g, h] = above(bench, java, &ASYNC_PROFILER, JAVA, 5)?;
        Ok([native, java, a, b, c, d, e, f, g, h])
    })?;
    for (index, what, part) in [(0, "Cost of a sample", 4.0), (1, "Pause of its thread", 5.0)] {
        let [native, perf, java, peer] = [0, 2, 4, 6].map(|first| figures[first + index]);
        table.row(&format!("{what} above a bare timer, native"), native, "µs", Goal::Under(peer / part));
        table.detail(PERF.name, perf, "µs");
        table.row(&format!("{what} above a bare timer, JVM"), java, "µs", Goal::Under(peer / part));
        table.detail(ASYNC_PROFILER.name, peer, "µs");
    }
    table.detail("the bare timer, native", native_floor, "µs");
    table.detail("the bare timer, JVM", java_floor, "µs");
    Ok(())
}

/// The cost of a sample and the pause, both above `floor`. What a run of `seconds` takes more than a fifth
/// as long is the samples' cost, without that of starting and of loading symbols.
fn above(bench: &Bench<'_>, floor: f64, peer: &Peer, workload: &str, seconds: u64) -> Result<[f64; 2]> {
    let profile = |length: Duration| {
        let run = run(bench, peer.script, workload, length)?;
        let samples = (peer.count)(&fs::read_to_string(bench.folder.join("stacks.folded"))?) as f64;
        let due = length.as_secs_f64() * f64::from(HERTZ);
        ensure!(samples > 0.8 * due, "{} took {samples} of {due} samples: leave the machine idle", peer.name);
        Ok((run, samples))
    };
    let ((short, few), (long, many)) = (profile(bench.length(seconds) / 5)?, profile(bench.length(seconds))?);
    let pause = long.pause - floor;
    Ok([pause + (long.elsewhere - short.elsewhere) / (many - few), pause])
}

fn run(bench: &Bench<'_>, script: fn(&str) -> String, workload: &str, length: Duration) -> Result<Run> {
    system::adopt_orphans()?;
    workers::reap_orphans();
    let before = system::children_cpu_time();
    bench.output(&script(&format!("{workload} {}", length.as_secs_f64())))?;
    workers::reap_orphans();
    let all = (system::children_cpu_time() - before).as_secs_f64();
    let report = fs::read_to_string(bench.folder.join("paused"))?;
    let (pause, own) = report.trim().split_once(' ').context("the workload left no report")?;
    Ok(Run { pause: pause.parse::<f64>()? / 1e3, elsewhere: (all - own.parse::<f64>()?) * 1e6 })
}
