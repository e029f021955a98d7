//! Connect's unary calls: a POST whose body is one bare message, in binary or as JSON.

use std::io::Read;
use std::sync::LazyLock;

use anyhow::anyhow;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, Method, header};
use axum::response::{IntoResponse, Response};
use flate2::read::GzDecoder;
use profiler_proto::pyroscope::FILE_DESCRIPTOR_SET;
use prost::Name;
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor};

use super::json;
use crate::api::encode;
use crate::api::error::ApiError;
use crate::budget::Budget;

/// Before and after unpacking.
const LONGEST_BODY: usize = 64 << 10;

/// How a request is written, and so its reply.
#[derive(Clone, Copy)]
pub(super) enum Codec {
    Binary,
    Json,
}

pub(super) async fn read<Ask: Name + Default>(request: Request) -> Result<(Codec, Ask), ApiError> {
    let (head, body) = request.into_parts();
    if head.method != Method::POST {
        return Err(ApiError::not_posted());
    }
    let codec = match &*first_word(&head.headers, header::CONTENT_TYPE) {
        "application/proto" => Codec::Binary,
        "application/json" => Codec::Json,
        _ => return Err(ApiError::wrong_type("set Content-Type to application/proto or application/json")),
    };
    let too_long =
        || ApiError::busy("the request is longer than 64 KiB, or was cut short: send a shorter one");
    let packed = to_bytes(body, LONGEST_BODY).await.map_err(|_| too_long())?;
    let mut body = Vec::new();
    match &*first_word(&head.headers, header::CONTENT_ENCODING) {
        "" | "identity" => body.extend(packed),
        // An empty message is never packed.
        "gzip" if packed.is_empty() => {}
        "gzip" => {
            let unpacked = GzDecoder::new(&*packed).take(LONGEST_BODY as u64 + 1).read_to_end(&mut body);
            unpacked
                .map_err(|_| ApiError::invalid("the body is not gzip: pack it, or drop Content-Encoding"))?;
        }
        _ => return Err(ApiError::unimplemented("unknown Content-Encoding: expected gzip or none")),
    }
    if body.len() > LONGEST_BODY {
        return Err(too_long());
    }
    Ok((codec, codec.decode(&body)?))
}

impl Codec {
    fn decode<Ask: Name + Default>(self, body: &[u8]) -> Result<Ask, ApiError> {
        let decoded = match self {
            Self::Binary => Ask::decode(body).map_err(anyhow::Error::from),
            Self::Json => from_json(descriptor::<Ask>()?, body),
        };
        decoded.map_err(|error| {
            // The parser's words may quote the body.
            let fault = error.to_string();
            ApiError::invalid(format!(
                "cannot read the request ({}): send the method's message of querier.v1",
                crate::model::printable(&fault[..fault.floor_char_boundary(200)])
            ))
        })
    }

    /// Blocks.
    pub fn reply<Reply: Name>(self, budget: &Budget, message: Reply) -> Result<Response, ApiError> {
        let bytes = encode::protobuf(budget, message)?;
        let (kind, body) = match self {
            Self::Binary => ("application/proto", bytes),
            Self::Json => (
                "application/json",
                encode::json(budget, &json::Message { descriptor: descriptor::<Reply>()?, bytes: &bytes })?,
            ),
        };
        Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
    }
}

fn from_json<Ask: Name + Default>(descriptor: MessageDescriptor, body: &[u8]) -> anyhow::Result<Ask> {
    // Our messages have only the fields that we use.
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let mut json = serde_json::Deserializer::from_slice(body);
    let message = DynamicMessage::deserialize_with_options(descriptor, &mut json, &options)?;
    json.end()?;
    Ok(message.transcode_to()?)
}

/// A request, for the log.
pub(super) fn to_json<Ask: Name>(ask: &Ask) -> Result<String, ApiError> {
    let message = json::Message { descriptor: descriptor::<Ask>()?, bytes: &ask.encode_to_vec() };
    serde_json::to_string(&message).map_err(ApiError::internal)
}

fn descriptor<M: Name>() -> Result<MessageDescriptor, ApiError> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(FILE_DESCRIPTOR_SET).ok());
    let found = POOL.as_ref().and_then(|pool| pool.get_message_by_name(&M::full_name()));
    found.ok_or_else(|| ApiError::internal(anyhow!("{} has no descriptor", M::NAME)))
}

/// A header without its parameters, in lower case.
fn first_word(headers: &HeaderMap, name: HeaderName) -> String {
    let value = headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
