//! The daemon with its defaults, on loads unlike the busy host's.

use std::thread;

use anyhow::{Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::host::of_machine;
use super::load::{Host, cpus};
use super::table::{Goal, Table};
use super::{Bench, Row};

/// A shell script's usual mix: each round starts four programs that live for about a millisecond.
const STORM: &str = "while true; do date +%N | sed s/0/1/ | cat; /bin/true; done";

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if bench.wants(Row::Python) {
        let scope = Cgroup::new()?;
        let daemon = Daemon::start(bench, &scope, &[])?;
        let host =
            Host::with_service(bench, scope, |port| format!(r#"python3 "$W/bench/service.py" {port}"#))?;
        let mut clients = host.clients(bench)?;
        thread::sleep(bench.length(45));
        add_rows("a Python service", 0.4, bench, &daemon, table)?;
        ensure!(clients.is_whole(), "a client has ended: see the lines above");
    }
    if bench.wants(Row::Storm) {
        let mut scope = Cgroup::new()?;
        let daemon = Daemon::start(bench, &scope, &[])?;
        (0..cpus()).try_for_each(|_| scope.start(bench, STORM).map(drop))?;
        thread::sleep(bench.length(15));
        add_rows("short processes", 3.0, bench, &daemon, table)?;
        ensure!(scope.is_whole(), "the storm has ended: see the lines above");
    }
    Ok(())
}

fn add_rows(load: &str, goal: f64, bench: &Bench<'_>, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let [both, bpf, wake_ups, samples] = bench.medians(|| {
        let rates = daemon.watch(bench.length(5))?;
        Ok([of_machine(rates.own + rates.bpf), of_machine(rates.bpf), rates.wake_ups, rates.samples])
    })?;
    table.row(&format!("Share of a host with {load}"), both, "%", Goal::Under(goal));
    table.detail("BPF", bpf, "%");
    table.detail("wake-ups in a second", wake_ups, "");
    table.detail("samples in a second", samples, "");
    Ok(())
}
