//! From the daemon's start to its first sample.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::peers::in_folded;
use super::table::{Goal, Table};
use super::{Bench, Row};

const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Start) {
        return Ok(());
    }
    add_row("Start to first sample", bench, table, |scope| Daemon::start(bench, scope, &[]))
}

/// Adds the row `name` for the daemons that `start` gives.
pub fn add_row(
    name: &str,
    bench: &Bench<'_>,
    table: &mut Table,
    start: impl Fn(&Cgroup) -> Result<Daemon>,
) -> Result<()> {
    let mut scope = Cgroup::new()?;
    scope.start(bench, "exec ./deep 600")?;
    let [sampled, named] = bench.medians(|| {
        let began = Instant::now();
        let daemon = start(&scope)?;
        let until = |holds: &dyn Fn() -> Result<bool>| {
            while !holds()? {
                ensure!(began.elapsed() < GIVE_UP_AFTER, "the daemon takes no samples");
                thread::sleep(Duration::from_millis(2));
            }
            Ok(began.elapsed().as_secs_f64() * 1e3)
        };
        // The workload has no events but samples, and each has more than this of its stack.
        let sampled = until(&|| Ok(daemon.metrics(["captured_bytes_total"])?[0] > 4096.0))?;
        let named = until(&|| Ok(in_folded(&String::from_utf8(daemon.get("/profile?format=folded")?)?) > 0))?;
        Ok([sampled, named])
    })?;
    table.row(name, sampled, "ms", Goal::Under(200.0));
    table.detail("to a profile with its names", named, "ms");
    Ok(())
}
