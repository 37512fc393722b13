//! Answers a call without tonic's router and codec.
//!
//! RocketMQ's clients make one call for each send and each ack. Tonic would take two buffers of 8 KiB
//! for each of them, and look for its handler in a list of routes.

use std::future::ready;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::CONTENT_TYPE;
use tonic::codegen::http::request::Parts;
use tonic::codegen::http::{HeaderMap, Response};
use tonic::metadata::{GRPC_CONTENT_TYPE, MetadataMap};

use super::calls::CallResult;
use super::link::Link;
use super::messages::{Messages, PREFIX};
use super::streams::encode;

pub(super) async fn answer<T: Message + Default, R: Message>(
    head: Parts,
    messages: Messages,
    link: &Link,
    handle: impl AsyncFnOnce(tonic::Request<T>) -> CallResult<R>,
) -> Result<Response<Body>, Status> {
    let (bytes, _claim) = messages.only().await?;
    let request = decode(bytes)?;
    let request =
        tonic::Request::from_parts(MetadataMap::from_headers(head.headers), head.extensions, request);
    let encoded = encode(handle(request).await?.get_ref());

    let mut trailers = HeaderMap::with_capacity(1);
    Status::ok("").add_header(&mut trailers)?;
    let body = Full::new(Bytes::from_owner(link.outflow().parcel(encoded)));
    let mut response = Response::new(Body::new(body.with_trailers(ready(Some(Ok(trailers))))));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    Ok(response)
}

/// It copies, because a part of a small request would keep the whole buffer of its connection.
fn decode<T: Message + Default>(bytes: Bytes) -> Result<T, Status> {
    let content = bytes.get(PREFIX..).ok_or_else(|| Status::internal("the call has no request"))?;
    T::decode(content).map_err(|error| Status::internal(error.to_string()))
}
