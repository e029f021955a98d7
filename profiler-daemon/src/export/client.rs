//! Posts one request to one back end.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Body, RequestBuilder, Response, Url};
use tokio_rustls::rustls::RootCertStore;

use super::credentials::{Credentials, Headers};
use super::destination::{Destination, Wire, is_local};
use super::reply::{Failure, Fault, LONGEST_REPLY, Reply};
use super::tls;
use crate::model::printable;
use crate::sync::lock;

/// From the first attempt to connect to the last byte of the reply.
const LONGEST_REQUEST: Duration = Duration::from_secs(10);
/// Bytes of a reason that are logged.
const LONGEST_REASON: usize = 400;

pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    wire: Wire,
    name: &'static str,
    credentials: Credentials,
    headers: Mutex<Arc<Headers>>,
}

impl Client {
    pub fn new(destination: Destination, ca_file: Option<&Path>) -> Result<Self> {
        let ((url, wire), name) = (destination.route()?, destination.protocol.name());
        let headers = destination.credentials.read(name)?;
        let is_plain = url.scheme() == "http";
        if is_plain && headers.has_secrets() && !is_local(&url) {
            tracing::warn!("credentials cross the network in the clear: give --{name}-url an https URL");
        }
        let roots = match ca_file {
            Some(path) => tls::roots_in(path, "--push-ca-file")?,
            None if is_plain => RootCertStore::empty(),
            None => tls::usual_roots(),
        };
        let is_grpc = wire == Wire::OtlpGrpc;
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(
                roots,
                if is_grpc { &["h2"] } else { &["h2", "http/1.1"] },
            )?)
            .user_agent(concat!("profiler-daemon/", env!("CARGO_PKG_VERSION")))
            // A redirect would take the headers, and the profiles, to a server that nobody chose.
            .redirect(Policy::none())
            .timeout(LONGEST_REQUEST)
            // Requests that time out leave an HTTP/2 connection in the pool, even if its peer is gone.
            .http2_keep_alive_interval(LONGEST_REQUEST / 2)
            .http2_keep_alive_timeout(LONGEST_REQUEST);
        if is_grpc {
            builder = builder.http2_prior_knowledge();
        }
        // A proxy has its own loopback, and does not relay HTTP/2 in the clear.
        if is_local(&url) || (is_grpc && is_plain) {
            builder = builder.no_proxy();
        }
        let http = builder.build().with_context(|| format!("cannot set up the client for --{name}-url"))?;
        let (credentials, headers) = (destination.credentials, Mutex::new(Arc::new(headers)));
        Ok(Self { http, url, wire, name, credentials, headers })
    }

    pub fn wire(&self) -> Wire {
        self.wire
    }

    /// Sends the body of a request. The reason of a failure is fit for the log.
    pub async fn post(self: &Arc<Self>, body: &[u8]) -> Result<(), Failure> {
        let headers = lock(&self.headers).clone();
        let outcome = match self.request(body).headers(headers.map.clone()).send().await {
            Ok(response) => read(response).await.check(self.wire),
            Err(error) => {
                let error = anyhow::Error::from(error.without_url());
                Err(Failure::new(Fault::Unavailable, error.root_cause().to_string()))
            }
        };
        let Err(mut failure) = outcome else { return Ok(()) };
        if failure.fault == Fault::Unauthorized && *self.read_credentials_again().await != *headers {
            failure.fault = Fault::Failed;
        }
        let reason = headers.redact(&failure.reason);
        failure.reason = printable(&reason[..reason.floor_char_boundary(LONGEST_REASON)]).into_owned();
        Err(failure)
    }

    fn request(&self, body: &[u8]) -> RequestBuilder {
        let (headers, prefix): (&[_], _) = match self.wire {
            Wire::Connect => {
                (&[("content-type", "application/proto"), ("connect-protocol-version", "1")], vec![])
            }
            Wire::OtlpHttp => {
                (&[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")], vec![])
            }
            Wire::OtlpGrpc => (
                &[("content-type", "application/grpc"), ("grpc-encoding", "gzip"), ("te", "trailers")],
                // The message is compressed, and this long.
                [&[1][..], &(body.len() as u32).to_be_bytes()].concat(),
            ),
        };
        let request = self.http.post(self.url.clone()).body([&prefix, body].concat());
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value))
    }

    /// Secrets are rotated by replacing their files. While those cannot be read, the old ones stay.
    async fn read_credentials_again(self: &Arc<Self>) -> Arc<Headers> {
        let client = Arc::clone(self);
        if let Ok(Ok(fresh)) = tokio::task::spawn_blocking(move || client.credentials.read(client.name)).await
        {
            *lock(&self.headers) = Arc::new(fresh);
        }
        lock(&self.headers).clone()
    }
}

/// The reply, as far as it comes within the bounds.
async fn read(response: Response) -> Reply {
    let response: tonic::codegen::http::Response<Body> = response.into();
    let (head, mut frames) = response.into_parts();
    let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
    while body.len() < LONGEST_REPLY
        && let Some(Ok(frame)) = frames.frame().await
    {
        match frame.into_data() {
            Ok(data) => body.extend(data.iter().take(LONGEST_REPLY - body.len())),
            Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
        }
    }
    let mut headers = head.headers;
    headers.extend(trailers);
    Reply { status: head.status, headers, body }
}

/// The rest of the URL may hold a secret.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.url.origin().ascii_serialization())
    }
}
