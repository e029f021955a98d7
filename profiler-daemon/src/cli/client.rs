//! Asks a daemon over HTTP.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use tokio::runtime::Runtime;
use tokio_rustls::rustls::RootCertStore;

use super::{local_time, say};
use crate::api::{Params, Token};
use crate::export::{is_local, tls};
use crate::units::parse_duration;

const DEFAULT_URL: &str = "http://localhost:6070";
const TO_CONNECT: Duration = Duration::from_secs(10);
/// A daemon may wait a minute for its latest samples.
const TO_ANSWER: Duration = Duration::from_secs(75);

/// The flags that say where the daemon is.
#[derive(Args, Clone)]
pub struct DaemonFlags {
    /// The daemon to ask [default: http://localhost:6070]
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// Present the token in FILE
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only the PEM certificates in FILE [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    runtime: Runtime,
    http: reqwest::Client,
    url: Url,
}

/// A reply that is a success.
pub struct Reply {
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// `params` as a daemon takes them: with absolute times, and with the descendants of each pid.
pub fn for_daemon(mut params: Params) -> Result<Params> {
    for side in ["", "base."] {
        let has_pid = params.get(&format!("{side}pid")).is_some_and(|pid| !pid.is_empty());
        if has_pid && params.get("tree").is_none() && params.get(&format!("{side}tree")).is_none() {
            params = params.with(&format!("{side}tree"), [true]);
        }
    }
    local_time::resolve(params, &jiff::ZonedDateTime::now())
}

impl Client {
    pub fn new(flags: &DaemonFlags) -> Result<Self> {
        let url = parse_url(flags.url.as_deref().unwrap_or(DEFAULT_URL))?;
        let (is_plain, mut headers) = (url.scheme() == "http", HeaderMap::new());
        if let Some(path) = &flags.token_file {
            headers.insert(AUTHORIZATION, Token::read(path)?.authorization()?);
            if is_plain && !is_local(&url) {
                say(format_args!(
                    "warning: the token crosses the network in the clear: give --url an https URL"
                ));
            }
        }
        let roots = match &flags.ca_file {
            Some(path) => tls::roots_in(path, "--ca-file")?,
            None if is_plain => RootCertStore::empty(),
            None => tls::usual_roots(),
        };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(roots, &["http/1.1"])?)
            .user_agent(concat!("profiler-daemon/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(Policy::none())
            .connect_timeout(TO_CONNECT);
        // A proxy has its own loopback.
        let http = if is_local(&url) { builder.no_proxy() } else { builder }.build()?;
        Ok(Self { runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?, http, url })
    }

    /// Asks for `route`. An error is the daemon's own sentence, if it gave one.
    pub fn get(&self, route: &str, params: &Params) -> Result<Reply> {
        let (mut url, daemon) = (self.url.join(route)?, &self.url);
        url.set_query(Some(&params.to_query()));
        let recording =
            ["seconds", "base.seconds"].iter().filter_map(|it| parse_duration(params.get(it)?).ok()).max();
        let exchange = async {
            let response =
                self.http.get(url).timeout(TO_ANSWER + recording.unwrap_or_default()).send().await?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok((status, Reply { headers, body: response.bytes().await?.into() }))
        };
        let (status, reply): (StatusCode, Reply) = self.runtime.block_on(exchange).map_err(|error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            anyhow!("no daemon answers at {daemon} ({cause}): start `profiler-daemon serve`, or give its address with --url")
        })?;
        let is_sentence = reply.header(CONTENT_TYPE.as_str()).is_some_and(|it| it.starts_with("text/plain"));
        match status {
            StatusCode::OK if route == "history" || reply.header("x-profile-from").is_some() => Ok(reply),
            StatusCode::UNAUTHORIZED => {
                bail!("the daemon at {daemon} wants its token: give a file that has it with --token-file")
            }
            _ if is_sentence && !status.is_success() => {
                bail!("{:.1000}", String::from_utf8_lossy(&reply.body).trim())
            }
            _ => bail!("{daemon} answers with HTTP {status}, and not as a profiler-daemon does: check --url"),
        }
    }
}

/// Also takes `host:port`, or a port.
fn parse_url(text: &str) -> Result<Url> {
    let text = text.trim().trim_end_matches('/');
    let start = match text.parse::<u16>() {
        Ok(_) => "http://localhost:",
        Err(_) if text.contains("://") => "",
        Err(_) => "http://",
    };
    let url =
        Url::parse(&format!("{start}{text}/")).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    // It is not quoted, since it may hold a secret.
    let url = url
        .filter(|url| url.query().is_none())
        .with_context(|| format!("--url is not an address: expected one such as {DEFAULT_URL}"))?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--url has a login: give the token with --token-file"
    );
    Ok(url)
}
