//! `serve`: the daemon.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;

use super::arguments::Serve;
use super::listeners::{self, Listeners};
use super::supervisor;
use crate::budget::Budget;
use crate::capture::{Scope, ring_bytes};
use crate::engine::{Engine, Settings, period_of};
use crate::store::{Archive, Keeper};
use crate::{api, host};

const MIB: u64 = 1 << 20;
/// The default budget beyond the ring.
const DEFAULT_MEMORY: u64 = 120 * MIB;
const LEAST_MEMORY: u64 = 32 * MIB;

pub fn run(arguments: &Serve) -> Result<ExitCode> {
    let budget = budget(arguments)?;
    let mut limits = arguments.store.limits(!arguments.pid.is_empty(), budget.plan().history)?;
    let scope =
        Scope::new(&arguments.pid, &arguments.cgroup)?.with_isolated_cpus(arguments.cpus.isolated_cpus);
    let labels = arguments.labels.settings()?;
    let exporter = arguments.push.exporter(labels.of_host(), &budget)?;
    let listeners = Listeners::bind(arguments)?;
    host::check(arguments.host.allow_unsafe_kernel)?;
    raise_descriptor_limit();
    let debug_sources = arguments.debug.for_daemon(&mut limits, &budget)?;

    let runtime = listeners::runtime()?;
    let _context = runtime.enter();
    let stop_signal = listeners::stop_signal()?;
    // The folder is listed while the BPF programs load.
    let archive = Archive::new(limits, &budget);
    Keeper::new(&archive).spawn()?;
    let (frequency, max_frequency) = (arguments.frequency, arguments.max_frequency);
    let settings = Settings {
        ring_bytes: ring_bytes(period_of(arguments.frequency), arguments.memory),
        scope,
        frequency,
        max_frequency,
        hooks: !arguments.hooks.no_hooks,
        labels,
        archive: Some(archive.clone()),
        debug_sources,
        budget: budget.clone(),
        patience: Duration::from_secs(10),
    };
    let engine = Arc::new(Engine::start(settings)?);
    archive.check_folder().map_err(|sentence| anyhow!(sentence))?;
    let mut registry = Registry::default();
    exporter.register_metrics(&mut registry);
    let pushing = exporter.start(&*engine)?;
    announce(&listeners, arguments, &archive)?;
    let followed = Arc::downgrade(&engine);
    supervisor::ready(move || Some(followed.upgrade()?.reached()))?;

    let watched = Arc::clone(&engine);
    let shutdown = async move {
        // A daemon that has stopped sampling is better restarted than left to serve old history.
        tokio::select! { () = stop_signal => {}, () = watched.failure() => {} }
        supervisor::stopping();
    };
    // The last requests are answered while the last profiles are pushed.
    let (stop_serving, stopping) = oneshot::channel::<()>();
    let (listener, security) = listeners.into_parts(arguments)?;
    let serving =
        api::serve(listener, engine.clone(), budget, security, registry, async { drop(stopping.await) });
    let flushing = async {
        shutdown.await;
        drop(stop_serving);
        pushing.finish().await;
        Ok(())
    };
    let served = runtime.block_on(async { tokio::try_join!(serving, flushing) });
    if let Err(error) = engine.close_history() {
        tracing::warn!("the latest history is lost, since it could not be written: {error}");
    }
    served?;
    if engine.has_failed() {
        bail!("sampling stopped because of a fault in this program: restart it, and report the lines above");
    }
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

pub fn budget(arguments: &Serve) -> Result<Budget> {
    let ring = ring_bytes(period_of(arguments.frequency), arguments.memory);
    let rest = arguments.memory.map_or(DEFAULT_MEMORY, |memory| memory.saturating_sub(ring));
    if rest < LEAST_MEMORY {
        bail!(
            "--memory is too small for this host and rate: give at least {}MiB",
            (ring + LEAST_MEMORY) / MIB
        );
    }
    Ok(Budget::new((ring + rest) as usize, ring as usize))
}

/// Each CPU takes a descriptor for each clock, and each open binary a few.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // The daemon makes do with the present limit if this fails.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn announce(listeners: &Listeners, arguments: &Serve, archive: &Archive) -> Result<()> {
    let whom = match (&arguments.pid[..], &arguments.cgroup[..]) {
        ([], []) => "the whole host".to_owned(),
        ([pid], []) => format!("process {pid} and its descendants"),
        _ => "the chosen processes".to_owned(),
    };
    let place = archive.limits().folder.as_ref().map_or("memory".into(), |folder| folder.to_string_lossy());
    let filter = arguments.pid.first().map_or(String::new(), |pid| format!("pid={pid}&tree=true&"));
    let doing = format!("Sampling {whom} at {} Hz, with history in {place}", arguments.frequency);
    listeners.announce(arguments, &doing, &format!("profile?{filter}format=text"))
}
