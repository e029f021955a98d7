//! `serve`: the daemon.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::arguments::Serve;
use super::{secret_files, supervisor};
use crate::api::Security;
use crate::budget::Budget;
use crate::capture::{Scope, ring_bytes};
use crate::engine::{Engine, Settings, period_of};
use crate::history::Limits;
use crate::{api, host};

const MIB: u64 = 1 << 20;
/// The default budget beyond the ring.
const DEFAULT_MEMORY: u64 = 120 * MIB;
const LEAST_MEMORY: u64 = 32 * MIB;

pub fn run(arguments: &Serve) -> Result<ExitCode> {
    let budget = budget(arguments)?;
    let limits = Limits { age: arguments.history, bytes: budget.plan().history };
    let scope =
        Scope::new(&arguments.pid, &arguments.cgroup)?.with_isolated_cpus(arguments.cpus.isolated_cpus);
    let labels = arguments.labels.settings()?;
    let secrets = secret_files::follow(arguments)?;
    check_exposure(arguments)?;
    let exporter = arguments.push.exporter(labels.of_host(), &budget)?;
    let listener = listen(arguments.listen, "--listen")?;
    let metrics_listener =
        arguments.metrics_listen.map(|address| listen(address, "--metrics-listen")).transpose()?;
    host::check(arguments.host.allow_unsafe_kernel)?;
    raise_descriptor_limit();

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let _context = runtime.enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (frequency, max_frequency) = (arguments.frequency, arguments.max_frequency);
    let settings = Settings {
        scope,
        frequency,
        max_frequency,
        hooks: !arguments.hooks.no_hooks,
        labels,
        limits,
        budget: budget.clone(),
        patience: Duration::from_secs(10),
    };
    let engine = Arc::new(Engine::start(settings)?);
    let mut registry = Registry::default();
    exporter.register_metrics(&mut registry);
    let pushing = exporter.start(&*engine)?;
    announce(
        listener.local_addr()?,
        metrics_listener.as_ref().map(TcpListener::local_addr).transpose()?,
        arguments,
    );
    supervisor::ready(&engine)?;

    let watched = Arc::clone(&engine);
    let shutdown = async move {
        // A daemon that has stopped sampling is better restarted than left to serve old history.
        let failure = async {
            while !watched.has_failed() {
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        };
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, () = failure => {} }
        supervisor::stopping();
    };
    // The last requests are answered while the last profiles are pushed.
    let (stop_serving, stopping) = oneshot::channel::<()>();
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let metrics_listener = metrics_listener.map(tokio::net::TcpListener::from_std).transpose()?;
    let security = Security { secrets, metrics_listener, push_only: arguments.push.push_only };
    let serving =
        api::serve(listener, engine.clone(), budget, security, registry, async { drop(stopping.await) });
    let flushing = async {
        shutdown.await;
        drop(stop_serving);
        pushing.finish().await;
        Ok(())
    };
    runtime.block_on(async { tokio::try_join!(serving, flushing) })?;
    if engine.has_failed() {
        bail!("sampling stopped because of a fault in this program: restart it, and report the lines above");
    }
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

fn budget(arguments: &Serve) -> Result<Budget> {
    let ring = ring_bytes(period_of(arguments.frequency));
    let rest = arguments.memory.map_or(DEFAULT_MEMORY, |memory| memory.saturating_sub(ring));
    if rest < LEAST_MEMORY {
        bail!(
            "--memory is too small for this host and rate: give at least {}MiB",
            (ring + LEAST_MEMORY) / MIB
        );
    }
    Ok(Budget::new((ring + rest) as usize, ring as usize))
}

fn check_exposure(arguments: &Serve) -> Result<()> {
    let (address, push_only) = (arguments.listen, arguments.push.push_only);
    if !push_only && !address.ip().to_canonical().is_loopback() {
        if arguments.token_file.is_none() {
            bail!(
                "{address} is open to the network, where users cannot be told apart: add --token-file, or use --listen 127.0.0.1:{}",
                address.port()
            );
        }
        if arguments.tls_cert.is_none() {
            tracing::warn!(
                "the token and all profiles cross the network in the clear: add --tls-cert and --tls-key"
            );
        }
    }
    Ok(())
}

fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is taken: stop what listens there, or choose another port with {flag}")
        }
        _ => anyhow!("cannot listen on {address} ({error}): choose another address with {flag}"),
    })?;
    listener.set_nonblocking(true).context("cannot set up the listening socket")?;
    Ok(listener)
}

/// Each CPU takes a descriptor for each clock, and each open binary a few.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // The daemon makes do with the present limit if this fails.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn announce(address: SocketAddr, metrics_address: Option<SocketAddr>, arguments: &Serve) {
    let whom = match (&arguments.pid[..], &arguments.cgroup[..]) {
        ([], []) => "the whole host".to_owned(),
        ([pid], []) => format!("process {pid} and its descendants"),
        _ => "the chosen processes".to_owned(),
    };
    let filter = arguments.pid.first().map_or(String::new(), |pid| format!("pid={pid}&tree=true&"));
    let scheme = if arguments.tls_cert.is_some() { "https" } else { "http" };
    // With a user name alone, curl asks for the password, which keeps the token out of its arguments.
    let login = if arguments.token_file.is_some() { "-u token " } else { "" };
    let (login, path) = if arguments.push.push_only {
        ("", "metrics".to_owned())
    } else {
        (login, format!("profile?{filter}format=text"))
    };
    let metrics = metrics_address.map_or(String::new(), |address| format!("Metrics on http://{address}\n"));
    // Nobody may be reading, which is no reason to stop.
    let _ = writeln!(
        std::io::stdout(),
        "Listening on {scheme}://{address}\n{metrics}Sampling {whom} at {} Hz. Try:\n  curl {login}'{scheme}://{address}/{path}'",
        arguments.frequency,
    );
}
