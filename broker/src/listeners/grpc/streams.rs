//! Streams that stay open for long.
//!
//! Tonic's own keep a buffer as large as their largest message until they end. These have none,
//! and travel past tonic in the extensions of the request and the response.

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;
use tonic::codegen::http::{Extensions, HeaderMap};
use tonic::{Request, Response, Status, Streaming};

use super::calls::Responses;
use super::messages::{Messages, PREFIX};

/// An extension must be cloneable, which a stream is not.
struct Passenger<T>(Arc<Mutex<Option<T>>>);

impl<T> Clone for Passenger<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) fn attach<T: Send + 'static>(extensions: &mut Extensions, stream: T) {
    extensions.insert(Passenger(Arc::new(Mutex::new(Some(stream)))));
}

pub(super) fn detach<T: Send + 'static>(extensions: &Extensions) -> Option<T> {
    extensions.get::<Passenger<T>>()?.0.lock().take()
}

/// The requests of a method that takes a stream of them.
pub(super) struct Requests<T>(Messages, PhantomData<T>);

impl<T: Message + Default> Requests<T> {
    pub fn of(request: &Request<Streaming<T>>) -> Self {
        Self(detach(request.extensions()).expect("each streaming method has them"), PhantomData)
    }

    /// Cancelling it loses nothing.
    pub async fn message(&mut self) -> Result<Option<T>, Status> {
        let Some(mut bytes) = self.0.next().await? else { return Ok(None) };
        T::decode(bytes.split_off(PREFIX)).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// With its prefix.
pub(super) fn encode(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode_raw(&mut bytes);
    bytes
}

/// The response for a stream in which messages may be large.
pub(super) fn respond<T: Message + 'static>(
    responses: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Response<Responses<T>> {
    let frames = stream::unfold(Some(responses.boxed()), async |responses| {
        let mut responses = responses?;
        let end = match responses.next().await {
            Some(Ok(message)) => {
                return Some((Ok(Frame::data(Bytes::from(encode(&message)))), Some(responses)));
            }
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        Some((end.add_header(&mut trailers).map(|()| Frame::trailers(trailers)), None))
    });
    let mut response = Response::new(stream::empty().boxed());
    attach(response.extensions_mut(), Body::new(StreamBody::new(frames)));
    response
}
