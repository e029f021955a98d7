//! The flags for pushing to back ends.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;

use crate::budget::Budget;
use crate::export::{Credentials, Destination, Exporter, OtlpTransport, Protocol, Settings};
use crate::model::Labels;
use crate::units::{parse_duration, parse_size};

/// Each back end has credentials of its own, so that neither learns the other's.
#[derive(Args)]
#[command(next_help_heading = "Pushing")]
pub struct PushFlags {
    /// Push to the Pyroscope server at URL, such as http://localhost:4040
    #[arg(long, env = "PROFILER_PYROSCOPE_URL", value_name = "URL", hide_env_values = true)]
    pyroscope_url: Option<String>,
    /// Send Pyroscope this tenant, as X-Scope-OrgID
    #[arg(long, env = "PROFILER_PYROSCOPE_TENANT", value_name = "ID")]
    pyroscope_tenant: Option<String>,
    /// Log in to Pyroscope as this user, with --pyroscope-password-file
    #[arg(long, env = "PROFILER_PYROSCOPE_USER", value_name = "NAME")]
    pyroscope_user: Option<String>,
    /// The password of --pyroscope-user
    #[arg(long, env = "PROFILER_PYROSCOPE_PASSWORD_FILE", value_name = "FILE")]
    pyroscope_password_file: Option<PathBuf>,
    /// Send Pyroscope the bearer token in FILE
    #[arg(long, env = "PROFILER_PYROSCOPE_TOKEN_FILE", value_name = "FILE")]
    pyroscope_token_file: Option<PathBuf>,
    /// Send Pyroscope the headers in FILE, one `Name: value` to a line
    #[arg(long, env = "PROFILER_PYROSCOPE_HEADERS_FILE", value_name = "FILE")]
    pyroscope_headers_file: Option<PathBuf>,
    /// Push to the OTLP profiles receiver at URL, such as http://localhost:4318
    #[arg(long, env = "PROFILER_OTLP_URL", value_name = "URL", hide_env_values = true)]
    otlp_url: Option<String>,
    /// http or grpc [default: grpc for port 4317, else http]
    #[arg(long, env = "PROFILER_OTLP_PROTOCOL", value_name = "NAME")]
    otlp_protocol: Option<OtlpTransport>,
    /// Send the OTLP receiver this tenant, as X-Scope-OrgID
    #[arg(long, env = "PROFILER_OTLP_TENANT", value_name = "ID")]
    otlp_tenant: Option<String>,
    /// Log in to the OTLP receiver as this user, with --otlp-password-file
    #[arg(long, env = "PROFILER_OTLP_USER", value_name = "NAME")]
    otlp_user: Option<String>,
    /// The password of --otlp-user
    #[arg(long, env = "PROFILER_OTLP_PASSWORD_FILE", value_name = "FILE")]
    otlp_password_file: Option<PathBuf>,
    /// Send the OTLP receiver the bearer token in FILE
    #[arg(long, env = "PROFILER_OTLP_TOKEN_FILE", value_name = "FILE")]
    otlp_token_file: Option<PathBuf>,
    /// Send the OTLP receiver the headers in FILE, one `Name: value` to a line
    #[arg(long, env = "PROFILER_OTLP_HEADERS_FILE", value_name = "FILE")]
    otlp_headers_file: Option<PathBuf>,
    /// Trust only the PEM certificates in FILE [default: the system's, else built-in ones]
    #[arg(long, env = "PROFILER_PUSH_CA_FILE", value_name = "FILE")]
    push_ca_file: Option<PathBuf>,
    /// The time that each pushed profile covers
    #[arg(long, env = "PROFILER_PUSH_INTERVAL", default_value = "15s", value_name = "DURATION", value_parser = interval)]
    push_interval: Duration,
    /// How much may wait for each back end; beyond it the oldest profiles are dropped
    #[arg(long, env = "PROFILER_PUSH_QUEUE", default_value = "8MiB", value_name = "SIZE", value_parser = parse_size)]
    push_queue: u64,
    /// Serve only /healthz, /readyz and /metrics, on any address and without a token
    #[arg(long, env = "PROFILER_PUSH_ONLY", value_parser = BoolishValueParser::new())]
    pub push_only: bool,
}

impl PushFlags {
    /// Checks the flags and reads their files, but sends nothing.
    pub fn exporter(&self, labels: Labels, budget: &Budget) -> Result<Exporter> {
        let pyroscope = Credentials {
            tenant: self.pyroscope_tenant.clone(),
            user: self.pyroscope_user.clone(),
            password_file: self.pyroscope_password_file.clone(),
            token_file: self.pyroscope_token_file.clone(),
            headers_file: self.pyroscope_headers_file.clone(),
        };
        let otlp = Credentials {
            tenant: self.otlp_tenant.clone(),
            user: self.otlp_user.clone(),
            password_file: self.otlp_password_file.clone(),
            token_file: self.otlp_token_file.clone(),
            headers_file: self.otlp_headers_file.clone(),
        };
        let mut destinations = Vec::new();
        for (protocol, url, credentials) in [
            (Protocol::Pyroscope, &self.pyroscope_url, pyroscope),
            (Protocol::Otlp(self.otlp_protocol), &self.otlp_url, otlp),
        ] {
            // Templates leave a variable empty where they mean it to be absent.
            match url.clone().filter(|url| !url.trim().is_empty()) {
                Some(url) => destinations.push(Destination { protocol, url, credentials }),
                None if credentials == Credentials::default() => {}
                None => bail!("the --{0} flags have no server: add --{0}-url", protocol.name()),
            }
        }
        if self.push_only && destinations.is_empty() {
            bail!("with --push-only, profiles would reach nobody: add --pyroscope-url or --otlp-url");
        }
        // Nothing else can shorten a queue, so together they may take no more than the caches would.
        let most = budget.plan().caches / destinations.len().max(1);
        if !destinations.is_empty() && self.push_queue as usize > most {
            tracing::warn!("--memory leaves each push queue {} KiB: raise it for longer queues", most >> 10);
        }
        Exporter::new(Settings {
            destinations,
            ca_file: self.push_ca_file.clone(),
            interval: self.push_interval,
            queue_bytes: most.min(self.push_queue as usize),
            labels,
            budget: budget.clone(),
        })
    }
}

/// Pyroscope refuses a profile that began an hour ago, and retries need most of that hour.
fn interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|interval| (Duration::from_millis(100)..=Duration::from_mins(10)).contains(interval))
        .ok_or_else(|| "expected a duration from 100ms to 10m".into())
}
