//! Pushes, Grafana's queries and scrapes. The other end is `tests/peers`, made of the back ends' own libraries.

mod access;
mod peers;
mod push;
mod query;
mod scrape;
mod trouble;

use std::collections::BTreeMap;
use std::process::ExitStatus;

use rustix::process::Signal;

use crate::support::{Daemon, Scratch, Target, eventually};

/// Folded stacks with their time in periods.
type Folded = BTreeMap<String, u64>;

const PERIOD: u64 = 1_000_000_000 / 997;

/// Idle processes, and a daemon that watches them with its fullest log in the file `log`.
struct Scene {
    daemon: Daemon,
    targets: Vec<Target>,
    scratch: Scratch,
}

impl Scene {
    /// One `split` for each of `services`.
    fn start(scratch: Scratch, services: &[&str], flags: &str) -> Self {
        scratch.sh("gcc -O2 $W/split.c -o split");
        let scripts: Vec<_> =
            services.iter().map(|name| format!("OTEL_SERVICE_NAME={name} exec ./split")).collect();
        Self::of_scripts(scratch, &scripts, flags)
    }

    /// Each script must answer the line `0`.
    fn of_scripts(scratch: Scratch, scripts: &[String], flags: &str) -> Self {
        let mut targets: Vec<_> = scripts.iter().map(|script| Target::start(&scratch, script)).collect();
        targets.iter_mut().for_each(|target| drop(target.ask("0")));
        let pids: String = targets.iter().map(|target| format!(" --pid {}", target.pid())).collect();
        let script = format!(r#"PROFILER_LOG=trace exec $PROFILER{pids} --frequency 997 {flags} "$@" 2>log"#);
        Self { daemon: Daemon::start(scratch.shell(&script).arg("sh")), targets, scratch }
    }

    /// What history holds, which is the truth for all that is pushed or queried.
    fn history(&self, filter: &str) -> Folded {
        let stacks = self.daemon.folded(&format!("since=1h{filter}")).0;
        assert!(!stacks.is_empty());
        stacks.into_iter().map(|(names, count)| (names.join(";"), count)).collect()
    }

    /// The metric `profiler_push_{what}_total`.
    fn pushed(&self, what: &str, backend: &str, outcome: &str) -> u64 {
        let name = format!(r#"profiler_push_{what}_total{{backend="{backend}",outcome="{outcome}"}}"#);
        self.daemon.metric_value(&name) as u64
    }

    /// Waits until each sample that was taken has met one of `outcomes`.
    fn await_all(&self, backend: &str, outcomes: &[&str]) {
        // A target may be sampled once more between its answer and its sleep.
        let taken = || {
            self.history("");
            let metrics = self.daemon.text("/metrics");
            let counts = metrics.lines().filter(|line| line.starts_with("profiler_samples_total{"));
            counts.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum::<u64>()
        };
        let settled = || outcomes.iter().map(|outcome| self.pushed("samples", backend, outcome)).sum::<u64>();
        eventually(&format!("all samples to be {outcomes:?}"), || (settled() == taken()).then_some(()));
    }

    fn terminate(&mut self) -> ExitStatus {
        self.daemon.send_signal(Signal::TERM);
        eventually("the daemon's end", || self.daemon.child.try_wait().expect("a status"))
    }

    fn log(&self) -> String {
        self.scratch.sh("cat log")
    }

    fn await_log(&self, words: &str) {
        eventually(words, || self.log().contains(words).then_some(()));
    }
}
