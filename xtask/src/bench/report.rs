//! Whether the default report of the Spring service has the service's own code on its first screen.

use std::collections::HashMap;
use std::thread;

use anyhow::{Context, Result};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::load::Host;
use super::table::{Goal, Table};
use super::{Bench, Row};

/// The lines of a terminal, and one for the prompt.
const SCREEN: f64 = 24.0;
const CONTENDERS: u32 = 8;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Report) {
        return Ok(());
    }
    let scope = Cgroup::new()?;
    let daemon = Daemon::start(bench, &scope, &[])?;
    let host = Host::start(bench, scope)?;
    let _load = host.warm_up(bench)?;
    let ask = |parameters: &str| -> Result<String> {
        Ok(String::from_utf8(daemon.get(&format!("/profile?pid={}&{parameters}", host.service))?)?)
    };
    let mut judge = |name: &str, report: &str, method: &str| {
        let line = report.lines().position(|line| line.ends_with(&format!(" {method}")));
        table.row(name, line.map_or(f64::NAN, |index| (index + 1) as f64), "", Goal::Under(SCREEN));
        table.detail("the lines of the report", report.lines().count() as f64, "");
    };
    let hottest =
        hottest_own_method(&ask("format=folded")?).context("the service's own code has no samples")?;
    judge("The line of the service's hottest method", &ask("format=text")?, &hottest);

    let _contenders = host.clients_of(bench, "contenders", "stock", CONTENDERS)?;
    thread::sleep(bench.length(3));
    for kind in ["offcpu", "wall"] {
        let report = ask(&format!("type={kind}&seconds=5&format=text"))?;
        judge(
            &format!("The line of the method that waits for a lock, in {kind}"),
            &report,
            "shop.Shop.stock",
        );
    }
    Ok(())
}

/// The method of the package `shop` that is the innermost such in the most samples.
fn hottest_own_method(folded: &str) -> Option<String> {
    let mut counts: HashMap<&str, u64> = HashMap::new();
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        if let Some(method) = stack.rsplit(';').find(|name| name.starts_with("shop.")) {
            *counts.entry(method).or_default() += count.parse::<u64>().ok()?;
        }
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(method, _)| method.to_owned())
}
