//! The samples of 512 busy CPUs, from two at a high rate.

use std::thread;

use anyhow::{Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::table::{Goal, Table};
use super::{Bench, Row};

/// On a host with two CPUs the daemon takes time from the workload, so this is more than half the goal.
const HERTZ: &str = "30211";
/// The ring buffer is then half that of a host with 512 CPUs. That of two CPUs would hold only 16 ms.
const MEMORY: &str = "512MiB";
/// The bytes of each frame, and some more. They make just over 16 KiB, and a longer stack would be thinned at this rate.
const SIZES: &str = "80 1408";

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Throughput) {
        return Ok(());
    }
    let mut scope = Cgroup::new()?;
    for _ in 0..2 {
        scope.start(bench, &format!("exec ./deep 3600 {SIZES}"))?;
    }
    let daemon = Daemon::start(bench, &scope, &["--frequency", HERTZ, "--memory", MEMORY])?;
    thread::sleep(bench.length(1));
    let [samples, kib, own, bpf, both] = bench.medians(|| {
        let rates = daemon.watch(bench.length(4))?;
        let kib = rates.bytes / rates.samples / 1024.0;
        Ok([rates.samples, kib, rates.own * 100.0, rates.bpf * 100.0, (rates.own + rates.bpf) * 100.0])
    })?;
    // The metric counts half a KiB for what comes with a stack.
    ensure!(kib >= 16.5, "the samples have only {kib:.1} KiB: raise SIZES");
    let missing = daemon.metrics(["samples_lost_total", "samples_thinned_total"])?;
    table.row("Samples of 16 KiB in a second", samples, "", Goal::AtLeast(50_000.0));
    table.row("Those lost or skipped, in all runs", missing.iter().sum(), "", Goal::Zero);
    table.row("Share of one core that they take", both, "%", Goal::Under(50.0));
    table.detail("the daemon", own, "%");
    table.detail("BPF", bpf, "%");
    Ok(())
}
