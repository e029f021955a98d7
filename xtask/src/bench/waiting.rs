//! How much off-CPU tracing slows a target that switches 100,000 times a second.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::table::{Goal, Table, median};
use super::{Bench, Row};

const SWITCHES: f64 = 100_000.0;
/// A shared machine's speed changes from second to second. So each run is the median of this many short bursts
/// under a request, each held against the bursts just before and after it.
const BURSTS: usize = 7;
const BURST: Duration = Duration::from_millis(200);
/// A request has found the threads by then.
const SETTLING: Duration = Duration::from_millis(100);

/// The workload, which ends with its input.
struct Target {
    child: Child,
    rates: Lines<BufReader<ChildStdout>>,
}

impl Target {
    fn start(bench: &Bench<'_>, scope: &Cgroup) -> Result<Self> {
        bench.output(r#"gcc -O2 -pthread "$W/bench/switching.c" -o switching"#)?;
        let script = format!("echo $$ >'{}'; exec ./switching", scope.folder.join("cgroup.procs").display());
        let mut child = bench.shell(&script)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let rates = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { child, rates })
    }

    /// The switches in a second of one burst, with `turns` of work between two.
    fn rate(&mut self, turns: f64) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().context("no pipe")?, "{turns:.0} {}", BURST.as_secs_f64())?;
        Ok(self.rates.next().context("the target has ended")??.parse()?)
    }

    /// The same while `daemon` answers a request of the type `kind`.
    fn timed_rate(&mut self, turns: f64, daemon: &Daemon, kind: &str) -> Result<f64> {
        let seconds = (BURST + 2 * SETTLING).as_secs_f64();
        thread::scope(|threads| {
            let request = threads
                .spawn(|| daemon.get(&format!("/profile?type={kind}&seconds={seconds}&format=folded")));
            while daemon.metrics(["recordings"])? == [0.0] && !request.is_finished() {
                thread::sleep(Duration::from_millis(10));
            }
            thread::sleep(SETTLING);
            let rate = self.rate(turns)?;
            let profile = request.join().map_err(|_| anyhow!("the request failed"))??;
            ensure!(
                String::from_utf8_lossy(&profile).contains(";partner;"),
                "the target's waits were not timed"
            );
            thread::sleep(SETTLING);
            Ok(rate)
        })
    }
}

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Waiting) {
        return Ok(());
    }
    let scope = Cgroup::new()?;
    let mut target = Target::start(bench, &scope)?;
    let [bare, loaded] = [target.rate(0.0)?, target.rate(10_000.0)?].map(f64::recip);
    let turns = (10_000.0 * (SWITCHES.recip() - bare) / (loaded - bare)).max(0.0);

    let daemon = Daemon::start(bench, &scope, &[])?;
    let [alone, off_cpu, wall] = bench.medians(|| {
        let (mut alone, mut slowdowns) = (vec![target.rate(turns)?], [Vec::new(), Vec::new()]);
        for _ in 0..BURSTS {
            for (kind, slowdowns) in ["offcpu", "wall"].into_iter().zip(&mut slowdowns) {
                let (before, timed) = (alone[alone.len() - 1], target.timed_rate(turns, &daemon, kind)?);
                let after = target.rate(turns)?;
                slowdowns.push((before.midpoint(after) / timed - 1.0) * 100.0);
                alone.push(after);
            }
        }
        let [off_cpu, wall] = slowdowns.map(median);
        Ok([median(alone), off_cpu, wall])
    })?;
    target.child.wait()?;
    table.row("Slowdown of a switching target by type=offcpu", off_cpu, "%", Goal::Under(5.0));
    table.row("The same by type=wall", wall, "%", Goal::Under(5.0));
    table.detail("its switches in a second", alone, "");
    Ok(())
}
