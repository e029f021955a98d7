//! The sockets that `serve` listens on, and who may use them.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, anyhow, bail};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::arguments::Serve;
use super::secret_files;
use crate::api::{Secrets, Security};

/// Sockets that are bound, and not served yet.
pub struct Listeners {
    api: TcpListener,
    metrics: Option<TcpListener>,
    secrets: Secrets,
}

impl Listeners {
    pub fn bind(arguments: &Serve) -> Result<Self> {
        let secrets = secret_files::follow(arguments)?;
        check_exposure(arguments)?;
        let api = listen(arguments.listen, "--listen")?;
        let metrics =
            arguments.metrics_listen.map(|address| listen(address, "--metrics-listen")).transpose()?;
        Ok(Self { api, metrics, secrets })
    }

    /// Prints the addresses, what the daemon is `doing`, and a request for `path` to try.
    pub fn announce(&self, arguments: &Serve, doing: &str, path: &str) -> Result<()> {
        let (address, scheme) =
            (self.api.local_addr()?, if arguments.tls_cert.is_some() { "https" } else { "http" });
        // With a user name alone, curl asks for the password, which keeps the token out of its arguments.
        let login = if arguments.token_file.is_some() { "-u token " } else { "" };
        let (login, path) = if arguments.push.push_only { ("", "metrics") } else { (login, path) };
        let metrics = self.metrics.as_ref().map(TcpListener::local_addr).transpose()?;
        let metrics = metrics.map_or(String::new(), |address| format!("Metrics on http://{address}\n"));
        // Nobody may be reading, which is no reason to stop.
        let _ = writeln!(
            std::io::stdout(),
            "Listening on {scheme}://{address}\n{metrics}{doing}. Try:\n  curl {login}'{scheme}://{address}/{path}'",
        );
        Ok(())
    }

    /// What [`api::serve`](crate::api::serve) takes. Call it within the runtime.
    pub fn into_parts(self, arguments: &Serve) -> Result<(tokio::net::TcpListener, Security)> {
        let metrics_listener = self.metrics.map(tokio::net::TcpListener::from_std).transpose()?;
        let security = Security {
            secrets: self.secrets,
            metrics_listener,
            push_only: arguments.push.push_only,
            reader: None,
        };
        Ok((tokio::net::TcpListener::from_std(self.api)?, security))
    }
}

/// The runtime that serves them.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
}

/// Completes at SIGTERM or SIGINT. Call it within the runtime.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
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
