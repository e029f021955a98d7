//! `serve --read-only`: the history in a folder, such as a copy from a dead host.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use prometheus_client::registry::Registry;

use super::arguments::Serve;
use super::listeners::{self, Listeners};
use super::{serve, supervisor};
use crate::api::{self, Security};
use crate::engine::ReadOnly;
use crate::model::Uid;
use crate::store::{Access, Archive, OpenError};
use crate::time::Monotonic;
use crate::units::format_instant;

pub fn run(arguments: &Serve) -> Result<ExitCode> {
    ensure!(
        arguments.pid.is_empty() && arguments.cgroup.is_empty(),
        "--read-only samples nothing, so it has no scope: leave out --pid and --cgroup, and filter the requests"
    );
    let folder =
        arguments.store.folder.path(false).context("--read-only needs a folder: give one with --data-dir")?;
    let (budget, age) = (serve::budget(arguments)?, arguments.store.history.unwrap_or(Duration::MAX));
    let archive = Archive::read_only(&folder, Access::Read, age, &budget).map_err(|error| match error {
        OpenError::Refused(sentence) => anyhow!(sentence),
        OpenError::Io(error) => anyhow!(
            "cannot read {} ({error}): give a folder of history with --data-dir, whose files you may read",
            folder.display()
        ),
    })?;
    let snapshot = archive.snapshot(None);
    let status = archive.status(&snapshot);
    if snapshot.segments.is_empty() {
        let found = if status.damaged_files > 0 { "only corrupt files of" } else { "no" };
        bail!("{} has {found} history: give a folder with whole .seg files to --data-dir", folder.display());
    } else if status.damaged_files > 0 {
        tracing::warn!("history has gaps, since {} files are corrupt or cut short", status.damaged_files);
    }
    let debug_sources = arguments.debug.for_reader(Some(&folder), true, &budget)?;
    let source = Arc::new(ReadOnly::new(
        archive,
        &budget,
        debug_sources,
        arguments.labels.settings()?.excluded_namespaces,
    ));

    let (listeners, runtime) = (Listeners::bind(arguments)?, listeners::runtime()?);
    let _context = runtime.enter();
    let stop_signal = listeners::stop_signal()?;
    let [from, until] = [status.range.from, status.range.until].map(format_instant);
    listeners.announce(
        arguments,
        &format!("Serving history from {from} to {until}"),
        "profile?format=text",
    )?;
    supervisor::ready(|| Some(Monotonic::now()))?;
    let (listener, security) = listeners.into_parts(arguments)?;
    let security = Security { reader: Some(Uid(rustix::process::geteuid().as_raw())), ..security };
    runtime.block_on(api::serve(listener, source, budget, security, Registry::default(), stop_signal))?;
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}
