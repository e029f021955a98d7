//! Where a back end is, and what it speaks.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Result, bail};
use reqwest::Url;

use super::Credentials;

const OTLP_GRPC_PORT: u16 = 4317;

/// One back end, as the operator gave it.
pub struct Destination {
    /// What it speaks.
    pub protocol: Protocol,
    /// Its base URL, or that of the very route.
    pub url: String,
    /// What to present to it.
    pub credentials: Credentials,
}

/// A kind of back end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    /// Pyroscope's own push.
    Pyroscope,
    /// OTLP profiles. Without a transport, the port decides.
    Otlp(Option<OtlpTransport>),
}

/// What carries OTLP.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum OtlpTransport {
    /// Protocol buffers over HTTP.
    Http,
    /// gRPC.
    Grpc,
}

/// The form of requests and replies.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Wire {
    Connect,
    OtlpHttp,
    OtlpGrpc,
}

impl Protocol {
    /// Its name in flags and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pyroscope => "pyroscope",
            Self::Otlp(_) => "otlp",
        }
    }
}

impl FromStr for OtlpTransport {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_ascii_lowercase() {
            // The second is OpenTelemetry's name for it.
            "http" | "http/protobuf" => Ok(Self::Http),
            "grpc" => Ok(Self::Grpc),
            _ => Err("expected http or grpc".to_owned()),
        }
    }
}

impl Destination {
    /// The URL to post to, and how. No error quotes the URL, which may hold a secret by mistake.
    pub(super) fn route(&self) -> Result<(Url, Wire)> {
        let name = self.protocol.name();
        let parsed = Url::parse(self.url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some(mut url) = parsed else {
            bail!("--{name}-url is not a URL: give one such as http://HOST:PORT or https://HOST");
        };
        if !url.username().is_empty() || url.password().is_some() {
            bail!(
                "--{name}-url holds a login, which other users could read: use --{name}-user and --{name}-password-file"
            );
        }
        let wire = match self.protocol {
            Protocol::Pyroscope => Wire::Connect,
            Protocol::Otlp(Some(OtlpTransport::Grpc)) => Wire::OtlpGrpc,
            Protocol::Otlp(None) if url.port() == Some(OTLP_GRPC_PORT) => Wire::OtlpGrpc,
            Protocol::Otlp(_) => Wire::OtlpHttp,
        };
        let route = match wire {
            Wire::Connect => "/push.v1.PusherService/Push",
            Wire::OtlpHttp => "/v1development/profiles",
            Wire::OtlpGrpc => "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export",
        };
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{}{route}", base.strip_suffix(route).unwrap_or(base)));
        Ok((url, wire))
    }
}

/// Whether requests to `url` stay on this host.
pub fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(protocol: Protocol, url: &str) -> Result<String> {
        let destination = Destination { protocol, url: url.to_owned(), credentials: Credentials::default() };
        Ok(destination.route()?.0.into())
    }

    #[test]
    fn route_is_added_once_below_any_prefix() {
        for url in ["https://a/b", " HTTPS://A/b/ ", "https://a/b/push.v1.PusherService/Push"] {
            assert_eq!(route(Protocol::Pyroscope, url).unwrap(), "https://a/b/push.v1.PusherService/Push");
        }
    }

    #[test]
    fn port_decides_the_transport_unless_it_is_given() {
        let is_grpc = |transport, url| route(Protocol::Otlp(transport), url).unwrap().ends_with("/Export");
        assert!(is_grpc(None, "http://a:4317") && is_grpc(Some(OtlpTransport::Grpc), "https://a"));
        assert!(!is_grpc(None, "http://a:4318") && !is_grpc(Some(OtlpTransport::Http), "http://a:4317"));
    }

    #[test]
    fn bad_url_is_refused_and_not_quoted() {
        for url in ["hunter2:4040", "ftp://hunter2", "http://me:hunter2@a", "http://hunter2@a", "http://"] {
            let error = route(Protocol::Pyroscope, url).unwrap_err().to_string();
            assert!(error.starts_with("--pyroscope-url ") && !error.contains("hunter2"), "{error}");
        }
    }
}
