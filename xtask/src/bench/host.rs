//! The daemon with its defaults, on a host that is busy and then idle.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::load::{Host, cpus};
use super::table::{Goal, Table, median};
use super::{Bench, Row};

const HERTZ: f64 = 97.0;
const MIB: f64 = (1 << 20) as f64;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if ![Row::Busy, Row::Memory, Row::Query, Row::RealHour, Row::Idle].into_iter().any(|row| bench.wants(row))
    {
        return Ok(());
    }
    let scope = Cgroup::new()?;
    let daemon = Daemon::start(bench, &scope, &[])?;
    let host = Host::start(bench, scope)?;
    let [mut clients, mut build] = host.warm_up(bench)?;

    if bench.wants(Row::Busy) || bench.wants(Row::Memory) {
        busy(bench, &daemon, table)?;
    }
    if bench.wants(Row::Query) {
        let [time] = bench.medians(|| {
            thread::sleep(Duration::from_millis(200));
            let began = Instant::now();
            daemon.get(&format!("/profile?pid={}", host.service))?;
            Ok([began.elapsed().as_secs_f64() * 1e3])
        })?;
        table.row("/profile?pid= of the service, on the busy host", time, "ms", Goal::Under(50.0));
    }
    if bench.wants(Row::RealHour) {
        real_hour(bench.length(3600), &daemon, table)?;
    }
    ensure!(clients.is_whole() && build.is_whole(), "a part of the load has ended: see the lines above");
    drop((clients, build));
    if bench.wants(Row::Idle) {
        thread::sleep(bench.length(15));
        let [share, wake_ups] = bench.medians(|| {
            daemon.watch(bench.length(10)).map(|it| [of_machine(it.own + it.bpf), it.wake_ups])
        })?;
        table.row("Share of the idle host, daemon and BPF", share, "%", Goal::Under(0.05));
        table.row("Wake-ups in a second there", wake_ups, "", Goal::Under(2.0));
    }
    Ok(())
}

/// So many busy `cores`, in percent of all.
pub fn of_machine(cores: f64) -> f64 {
    cores * 100.0 / f64::from(cpus())
}

fn busy(bench: &Bench<'_>, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let [both, own, bpf, samples, wake_ups, memory, anonymous, files, kernel] = bench.medians(|| {
        let rates = daemon.watch(bench.length(10))?;
        let [both, own, bpf] = [rates.own + rates.bpf, rates.own, rates.bpf].map(of_machine);
        let [anonymous, files, kernel] = daemon.memory()?.map(|bytes| bytes as f64 / MIB);
        Ok([
            both,
            own,
            bpf,
            rates.samples,
            rates.wake_ups,
            anonymous + files + kernel,
            anonymous,
            files,
            kernel,
        ])
    })?;
    if bench.wants(Row::Busy) {
        table.row("Share of the busy host, daemon and BPF", both, "%", Goal::Under(0.3));
        table.detail("the daemon", own, "%");
        table.detail("BPF", bpf, "%");
        table.row("Wake-ups in a second there", wake_ups, "", Goal::Under(15.0));
        table.row(
            "Share of its ticks that gave a sample",
            of_machine(samples / HERTZ),
            "%",
            Goal::AtLeast(90.0),
        );
    }
    if bench.wants(Row::Memory) {
        let goal = 58.0 + f64::from(cpus().saturating_sub(2)) * 320.0 / 1024.0;
        table.row("Memory on the busy host", memory, "MiB", Goal::Under(goal));
        table.detail("anonymous", anonymous, "MiB");
        table.detail("mapped files", files, "MiB");
        table.detail("BPF maps, the ring and perf's buffers", kernel, "MiB");
    }
    Ok(())
}

/// Adds the row `name` for the memory of `daemon` over the next `length`.
pub fn add_memory_row(name: &str, length: Duration, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let (began, mut memory) = (Instant::now(), Vec::new());
    while began.elapsed() < length {
        thread::sleep(Duration::from_secs(2));
        memory.push(daemon.memory()?.into_iter().sum::<u64>() as f64 / MIB);
    }
    table.row(name, median(memory.clone()), "MiB", Goal::Under(64.0));
    table.detail("its last quarter", median(memory[memory.len() * 3 / 4..].to_vec()), "MiB");
    table.detail("at most", memory.into_iter().fold(0.0, f64::max), "MiB");
    Ok(())
}

fn real_hour(length: Duration, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let (began, [samples_before]) = (Instant::now(), daemon.metrics(["samples_total"])?);
    let written_before = daemon.written()?;
    add_memory_row("Memory over a real hour", length, daemon, table)?;
    let written = daemon.written()? - written_before;
    table.row(
        "Written to disk, at that pace",
        written / MIB * 86_400.0 / began.elapsed().as_secs_f64(),
        "MiB a day",
        Goal::Under(500.0),
    );
    table.detail(
        "for each sample",
        written / (daemon.metrics(["samples_total"])?[0] - samples_before),
        "bytes",
    );
    Ok(())
}
