//! What the calls of both APIs share.

use std::pin::Pin;

use tokio_stream::Stream;
use tonic::metadata::MetadataMap;
use tonic::{Response, Status};

use crate::service::{Caller, Service};

pub(crate) type CallResult<T> = Result<Response<T>, Status>;
pub(super) type Responses<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub(super) fn unavailable() -> Status {
    Status::unavailable("the broker is stopping")
}

/// The `authorization` header of RocketMQ 5's clients and ours, which sign a time.
pub(super) struct Signature<'a> {
    pub name: &'a str,
    pub signed: &'a [u8],
    pub signature: Vec<u8>,
}

impl<'a> Signature<'a> {
    pub fn of(headers: &'a MetadataMap) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let part = |name| header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(name));
        // Go's client writes more after a slash.
        let name =
            part("Credential=").and_then(|credential| credential.split('/').next()).unwrap_or_default();
        let signature = part("Signature=").and_then(|digits| hex::decode(digits).ok()).unwrap_or_default();
        Self { name, signed: header("x-mq-date-time").as_bytes(), signature }
    }
}

pub(super) fn sign_in(service: &Service, headers: &MetadataMap) -> reentry_engine::Result<Caller> {
    if let Some(anyone) = service.anonymous_caller() {
        return Ok(anyone);
    }
    let Signature { name, signed, signature } = Signature::of(headers);
    service.sign_in_with_signature(name, signed, &signature)
}
