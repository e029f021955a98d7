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
    let mut scope = Cgroup::new()?;
    scope.start(bench, "exec ./deep 600")?;
    let [sampled, listening] = bench.medians(|| {
        let began = Instant::now();
        let daemon = Daemon::start(bench, &scope, &[])?;
        let listening = began.elapsed();
        while in_folded(&String::from_utf8(daemon.get("/profile?format=folded")?)?) == 0 {
            ensure!(began.elapsed() < GIVE_UP_AFTER, "the daemon takes no samples");
            thread::sleep(Duration::from_millis(1));
        }
        Ok([began.elapsed(), listening].map(|time| time.as_secs_f64() * 1e3))
    })?;
    table.row("Start to a profile with a named sample", sampled, "ms", Goal::Under(200.0));
    table.detail("until it samples and listens", listening, "ms");
    Ok(())
}
