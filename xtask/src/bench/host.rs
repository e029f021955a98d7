//! The daemon with its defaults, on a host that is busy and then idle.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::load::{Host, cpus};
use super::table::{Goal, Table, median};
use super::{Bench, Row};

const HERTZ: f64 = 97.0;
const MIB: f64 = (1 << 20) as f64;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if ![Row::Busy, Row::Memory, Row::Query, Row::Hour, Row::RealHour, Row::Idle]
        .into_iter()
        .any(|row| bench.wants(row))
    {
        return Ok(());
    }
    let scope = Cgroup::new()?;
    let daemon = Daemon::start(bench, &scope, &[])?;
    let host = Host::start(bench, scope)?;
    // The JIT has done most of its work by the end of this, and the daemon has read the files.
    let mut clients = host.clients(bench)?;
    thread::sleep(bench.length(25));
    let mut build = host.build(bench)?;
    thread::sleep(bench.length(20));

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
    if bench.wants(Row::Hour) {
        hour(bench, &daemon, &host, [clients, build], table)?;
    } else {
        drop((clients, build));
    }
    if bench.wants(Row::Idle) {
        thread::sleep(bench.length(3));
        let [share] =
            bench.medians(|| daemon.watch(bench.length(3)).map(|it| [of_machine(it.own + it.bpf)]))?;
        table.row("Share of the idle host, daemon and BPF", share, "%", Goal::Under(0.05));
    }
    Ok(())
}

fn of_machine(cores: f64) -> f64 {
    cores * 100.0 / f64::from(cpus())
}

fn busy(bench: &Bench<'_>, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let [both, own, bpf, samples, memory, anonymous, files, kernel] = bench.medians(|| {
        let rates = daemon.watch(bench.length(10))?;
        let [both, own, bpf] = [rates.own + rates.bpf, rates.own, rates.bpf].map(of_machine);
        let [anonymous, files, kernel] = daemon.memory()?.map(|bytes| bytes as f64 / MIB);
        Ok([both, own, bpf, rates.samples, anonymous + files + kernel, anonymous, files, kernel])
    })?;
    if bench.wants(Row::Busy) {
        table.row("Share of the busy host, daemon and BPF", both, "%", Goal::Under(0.3));
        table.detail("the daemon", own, "%");
        table.detail("BPF", bpf, "%");
        table.row(
            "Share of its ticks that gave a sample",
            of_machine(samples / HERTZ),
            "%",
            Goal::AtLeast(90.0),
        );
    }
    if bench.wants(Row::Memory) {
        let goal = 64.0 + f64::from(cpus().saturating_sub(2)) * 320.0 / 1024.0;
        table.row("Memory on the busy host", memory, "MiB", Goal::Under(goal));
        table.detail("anonymous", anonymous, "MiB");
        table.detail("mapped files", files, "MiB");
        table.detail("BPF maps, the ring and perf's buffers", kernel, "MiB");
    }
    Ok(())
}

fn real_hour(length: Duration, daemon: &Daemon, table: &mut Table) -> Result<()> {
    let (began, mut most) = (Instant::now(), 0);
    while began.elapsed() < length {
        thread::sleep(Duration::from_secs(10));
        most = daemon.memory()?.into_iter().sum::<u64>().max(most);
    }
    let [seconds, bytes, samples] = daemon.metrics(["history_seconds", "history_bytes", "samples_total"])?;
    let goal = Goal::AtLeast(length.as_secs_f64() / 60.0);
    table.row("History that the daemon keeps of a real hour", seconds / 60.0, "min", goal);
    table.detail("its memory", bytes / MIB, "MiB");
    table.detail("the daemon's, at most", most as f64 / MIB, "MiB");
    table.detail("samples", samples, "");
    Ok(())
}

/// `bench-hour` says when it has its samples, and the `load` ends then. A line for each run follows.
fn hour(bench: &Bench<'_>, daemon: &Daemon, host: &Host, load: [Cgroup; 2], table: &mut Table) -> Result<()> {
    let [budget, used, history] =
        daemon.metrics(["memory_limit_bytes", "memory_used_bytes", "history_bytes"])?;
    let [.., kernel] = daemon.memory()?;
    let mut command = Command::new(bench.profiler.with_file_name("bench-hour"));
    command
        .arg(&host.cgroup.folder)
        .args([bench.length(30).as_millis(), bench.options.runs.into()].map(|it| it.to_string()))
        .args([budget as u64, kernel, (used - history) as u64].map(|it| it.to_string()));
    let mut child = command.stdout(Stdio::piped()).spawn().context("cannot start bench-hour")?;
    let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
    lines.next();
    drop(load);
    let numbers = |line: String| line.split(' ').filter_map(|word| word.parse().ok()).collect();
    let runs: Vec<Vec<f64>> = lines.map_while(Result::ok).map(numbers).collect();
    ensure!(child.wait()?.success(), "bench-hour failed");
    let [time, query, samples, stacks, minutes, bytes, allowed] =
        std::array::from_fn(|it| median(runs.iter().map(|run| run[it]).collect()));
    table.row("History that the default budget keeps of an hour", minutes, "min", Goal::AtLeast(60.0));
    table.detail("its memory", bytes / MIB, "MiB");
    table.detail("what the daemon leaves it", allowed / MIB, "MiB");
    table.row("An hour of the whole host, as pprof", time, "ms", Goal::Under(1000.0));
    table.detail("before rendering", query, "ms");
    table.detail("samples", samples, "");
    table.detail("distinct stacks of a thread", stacks, "");
    Ok(())
}
