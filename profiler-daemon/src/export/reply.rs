//! What a back end's reply means for the profile that was sent.

use std::io::Read;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::GzDecoder;
use jiff::fmt::rfc2822::DateTimeParser;
use profiler_proto::otlp;
use prost::Message;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use tonic::Code;

use super::destination::Wire;

/// Bytes of a reply that are read.
pub(super) const LONGEST_REPLY: usize = 16 << 10;

/// What a back end said.
pub(super) struct Reply {
    pub status: StatusCode,
    /// Trailers too.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Whether another try could succeed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Fault {
    /// The back end takes nothing for now.
    Unavailable,
    /// It failed, perhaps because of this very profile.
    Failed,
    /// It does not accept the credentials.
    Unauthorized,
    /// It will never take this profile.
    Refused,
}

/// Why a profile was not taken.
#[derive(Debug)]
pub(super) struct Failure {
    pub fault: Fault,
    pub reason: String,
    /// How long the back end asks to be left alone.
    pub wait: Option<Duration>,
}

impl Failure {
    pub fn new(fault: Fault, reason: impl Into<String>) -> Self {
        Self { fault, reason: reason.into(), wait: None }
    }
}

impl Reply {
    pub fn check(&self, wire: Wire) -> Result<(), Failure> {
        if !self.status.is_success() {
            return Err(self.http_failure(wire));
        }
        if self.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) {
            return Err(Failure::new(Fault::Refused, "it answers with a web page: check the URL"));
        }
        match wire {
            Wire::Connect => Ok(()),
            Wire::OtlpHttp => all_accepted(&self.body),
            Wire::OtlpGrpc => {
                match self.header("grpc-status").map(|code| Code::from_bytes(code.as_bytes())) {
                    Some(Code::Ok) => all_accepted(&grpc_message(&self.body)),
                    Some(code) => Err(self.grpc_failure(code)),
                    None => Err(Failure::new(
                        Fault::Failed,
                        "its reply has no gRPC status: check --otlp-protocol",
                    )),
                }
            }
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim)
    }

    fn http_failure(&self, wire: Wire) -> Failure {
        let fault = match (self.status.as_u16(), wire) {
            (401 | 403, _) => Fault::Unauthorized,
            (429 | 502..=504, _) => Fault::Unavailable,
            // OTLP forbids retrying these. Pyroscope's own agent retries them.
            (408 | 409 | 500 | 505.., Wire::Connect) => Fault::Failed,
            _ => Fault::Refused,
        };
        let words = if self.status.is_redirection() {
            "redirects are not followed, so give the final URL".to_owned()
        } else if self.header("content-type") == Some("application/x-protobuf") {
            otlp::Status::decode(&*self.body).unwrap_or_default().message
        } else {
            let json = serde_json::from_slice::<serde_json::Value>(&self.body).unwrap_or_default();
            json["message"]
                .as_str()
                .map_or_else(|| String::from_utf8_lossy(&self.body), Into::into)
                .into_owned()
        };
        // Pyroscope has one status for its limit on series and for that on the rate. This one does not pass,
        // and to wait for it would hold up the series that are within it.
        let fault = if words.contains("active series limit") { Fault::Refused } else { fault };
        let wait = self.header("retry-after").and_then(|text| retry_after(text, SystemTime::now()));
        Failure { fault, reason: format!("HTTP {}: {words}", self.status), wait }
    }

    fn grpc_failure(&self, code: Code) -> Failure {
        let wait = self.header("grpc-status-details-bin").and_then(retry_delay);
        let fault = match code {
            Code::Unauthenticated | Code::PermissionDenied => Fault::Unauthorized,
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => Fault::Unavailable,
            // Without a delay, it means that the message is too large.
            Code::ResourceExhausted if wait.is_some() => Fault::Unavailable,
            Code::Aborted | Code::OutOfRange | Code::DataLoss => Fault::Failed,
            _ => Fault::Refused,
        };
        let words = percent_encoding::percent_decode_str(self.header("grpc-message").unwrap_or_default());
        Failure { fault, reason: format!("gRPC {code:?}: {}", words.decode_utf8_lossy()), wait }
    }
}

/// What follows one byte of flags and four of length. Go's servers compress a reply if the request was.
fn grpc_message(body: &[u8]) -> Vec<u8> {
    match body {
        [0, _, _, _, _, message @ ..] => message.to_vec(),
        [1, _, _, _, _, packed @ ..] => {
            let mut message = Vec::new();
            let unpacked = GzDecoder::new(packed).take(LONGEST_REPLY as u64).read_to_end(&mut message);
            unpacked.map(|_| message).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// OTLP does not say which profiles of a request were rejected, and forbids sending it again.
fn all_accepted(response: &[u8]) -> Result<(), Failure> {
    match otlp::ExportResponse::decode(response).unwrap_or_default().partial_success {
        Some(otlp::PartialSuccess { rejected_profiles: count @ 1.., error_message }) => {
            Err(Failure::new(Fault::Refused, format!("it rejected {count} profiles: {error_message}")))
        }
        _ => Ok(()),
    }
}

/// The header gives either seconds or a date.
fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        SystemTime::try_from(DateTimeParser::new().parse_timestamp(text).ok()?).ok()?.duration_since(now).ok()
    })
}

fn retry_delay(details: &str) -> Option<Duration> {
    let status = otlp::Status::decode(&*STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?).ok()?;
    let info = status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = otlp::RetryInfo::decode(&*info.value).ok()?.retry_delay.unwrap_or_default();
    Some(
        Duration::from_secs(delay.seconds.try_into().ok()?)
            + Duration::from_nanos(delay.nanos.try_into().ok()?),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(wire: Wire, status: u16, headers: &[(&'static str, &str)]) -> Option<Fault> {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let reply =
            Reply { status: status.try_into().unwrap(), headers: headers.collect(), body: Vec::new() };
        reply.check(wire).err().map(|failure| failure.fault)
    }

    #[test]
    fn each_protocol_retries_what_its_rules_allow() {
        assert_eq!(fault(Wire::Connect, 500, &[]), Some(Fault::Failed));
        assert_eq!(fault(Wire::OtlpHttp, 500, &[]), Some(Fault::Refused));
        assert_eq!(fault(Wire::Connect, 501, &[]), Some(Fault::Refused));
        assert_eq!(fault(Wire::OtlpGrpc, 503, &[]), Some(Fault::Unavailable));
        assert_eq!(fault(Wire::OtlpGrpc, 200, &[("grpc-status", "14")]), Some(Fault::Unavailable));
        let odd_details = [("grpc-status", "8"), ("grpc-status-details-bin", "!")];
        assert_eq!(fault(Wire::OtlpGrpc, 200, &odd_details), Some(Fault::Refused));
    }

    #[test]
    fn limit_on_series_is_a_refusal_and_that_on_the_rate_is_not() {
        let fault = |message: &str| {
            let body = format!(r#"{{"code": "resource_exhausted", "message": "{message}"}}"#).into_bytes();
            let reply = Reply { status: StatusCode::TOO_MANY_REQUESTS, headers: HeaderMap::new(), body };
            reply.check(Wire::Connect).unwrap_err().fault
        };
        assert_eq!(fault("Maximum active series limit exceeded (5001/5000)"), Fault::Refused);
        assert_eq!(fault("push rate limit (4.0 MiB) exceeded"), Fault::Unavailable);
    }

    #[test]
    fn success_of_some_other_server_is_none() {
        assert_eq!(fault(Wire::Connect, 200, &[("content-type", "text/html")]), Some(Fault::Refused));
        assert_eq!(fault(Wire::OtlpGrpc, 200, &[]), Some(Fault::Failed));
        assert_eq!(fault(Wire::OtlpHttp, 202, &[]), None);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |text| retry_after(text, SystemTime::UNIX_EPOCH).map(|wait| wait.as_secs());
        assert_eq!([wait("7"), wait("Thu, 01 Jan 1970 00:01:00 GMT"), wait("-1")], [Some(7), Some(60), None]);
    }
}
