//! How much the timing of waits slows a target that switches 100,000 times a second.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::table::{Goal, Table};
use super::{Bench, Row};

const SWITCHES: f64 = 100_000.0;
/// The target runs this many times in each request, and as often before it.
const BURSTS: usize = 3;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Waiting) {
        return Ok(());
    }
    bench.output(r#"gcc -O2 -pthread "$W/bench/switching.c" -o switching"#)?;
    let scope = Cgroup::new()?;
    let length = bench.length(1);
    // In one shell, which has a clock by then for the target to inherit.
    let rate = |turns: f64, length: Duration| -> Result<f64> {
        let (door, seconds) = (scope.folder.join("cgroup.procs"), length.as_secs_f64());
        let script = format!(
            "echo $$ >'{}'; sleep 1.2; for _ in $(seq {BURSTS}); do ./switching {turns:.0} {seconds}; done",
            door.display()
        );
        let rates: Vec<f64> = bench.output(&script)?.lines().map(str::parse).collect::<Result<_, _>>()?;
        rates.into_iter().reduce(f64::max).context("the target printed nothing")
    };
    let [bare, loaded] = [rate(0.0, length / 4)?, rate(10_000.0, length / 4)?].map(f64::recip);
    let turns = (10_000.0 * (SWITCHES.recip() - bare) / (loaded - bare)).max(0.0);

    let daemon = Daemon::start(bench, &scope, &[])?;
    let seconds = (length * BURSTS as u32).as_secs_f64() + 1.6;
    let timed = |kind: &str| -> Result<f64> {
        thread::scope(|threads| {
            let request = threads
                .spawn(|| daemon.get(&format!("/profile?type={kind}&seconds={seconds}&format=folded")));
            while daemon.metrics(["recordings"])? == [0.0] && !request.is_finished() {
                thread::sleep(Duration::from_millis(10));
            }
            let rate = rate(turns, length)?;
            let profile = request.join().map_err(|_| anyhow!("the request failed"))??;
            ensure!(
                String::from_utf8_lossy(&profile).contains(";partner;"),
                "the target's waits were not timed"
            );
            Ok(rate)
        })
    };
    let [alone, off_cpu, wall] = bench.medians(|| {
        let alone = rate(turns, length)?;
        Ok([alone, (alone / timed("offcpu")? - 1.0) * 100.0, (alone / timed("wall")? - 1.0) * 100.0])
    })?;
    table.row("Slowdown of a switching target by type=offcpu", off_cpu, "%", Goal::Under(5.0));
    table.row("The same by type=wall", wall, "%", Goal::Under(5.0));
    table.detail("its switches in a second", alone, "");
    Ok(())
}
