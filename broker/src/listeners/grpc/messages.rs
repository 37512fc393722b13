//! Cuts the data of a call into its requests, within the budget.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper::body::Body as _;
use tonic::Status;
use tonic::body::Body;

use super::buffers;
use super::link::{Behind, Link, Unfinished};
use super::methods::{Input, Method};
use crate::net::memory::swell::{self, HARMLESS};
use crate::net::memory::{Claim, Closed};

/// Before each request come a flag for compression and its length.
pub(super) const PREFIX: usize = 5;
/// About what a call takes while it waits for its request.
const WAITING_CALL: usize = 4 << 10;
/// On a broker with users, a connection that has not signed in has no use for more.
const MOST_FOR_A_STRANGER: usize = 256 << 10;

pub(super) struct Messages {
    body: Body,
    link: Link,
    method: Method,
    has_users: bool,
    /// What has come and has not been looked at.
    chunk: Bytes,
    /// The start of a request, with its prefix.
    partial: BytesMut,
    unfinished: Option<Unfinished>,
    /// A request that waits for the memory to be parsed in.
    whole: Option<Bytes>,
    /// For the request that was given out last.
    in_hand: Option<Claim>,
    waiting_call: Option<Unfinished>,
    behind: Option<Behind>,
}

impl From<Closed> for Status {
    fn from(closed: Closed) -> Self {
        Self::unavailable(closed.to_string())
    }
}

impl Messages {
    pub fn new(body: Body, link: Link, method: Method, has_users: bool) -> Self {
        Self {
            body,
            link,
            method,
            has_users,
            chunk: Bytes::new(),
            partial: BytesMut::new(),
            unfinished: None,
            whole: None,
            in_hand: None,
            waiting_call: None,
            behind: None,
        }
    }

    /// Gives the next request with its prefix. It counts against the budget until this is called
    /// again. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let next = poll_fn(|context| self.poll_next(context)).await?;
        if next.is_some() && self.method.input != Input::One {
            self.fall_behind();
            self.note_whole_request();
        }
        Ok(next)
    }

    /// Gives the request of a method that takes one, and what it counts as.
    pub async fn only(mut self) -> Result<(Bytes, Option<Claim>), Status> {
        let request = self.next().await?.unwrap_or_default();
        let claim = self.in_hand.take();
        if self.next().await?.is_some() {
            return Err(Status::internal("this method takes one request"));
        }
        self.note_whole_request();
        Ok((request, claim))
    }

    /// With no users, a whole request is all that it takes to sign in.
    fn note_whole_request(&self) {
        if !self.has_users {
            self.link.inflow().sign_in();
        }
    }

    fn fall_behind(&mut self) {
        self.behind.get_or_insert_with(|| self.link.fall_behind());
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Option<Bytes>, Status>> {
        if self.whole.is_none() {
            self.in_hand = None;
        }
        loop {
            if self.whole.is_some() {
                ready!(self.poll_granted(context))?;
                return Poll::Ready(Ok(self.whole.take()));
            }
            if self.chunk.is_empty() {
                if !ready!(self.poll_chunk(context))? {
                    return Poll::Ready(Ok(None));
                }
            } else if let Some(request) = ready!(self.poll_assembled(context))? {
                let parsed = self.claim_for(&request)?;
                self.unfinished = None;
                if parsed <= request.len() {
                    return Poll::Ready(Ok(Some(request)));
                }
                self.whole = Some(request);
            }
        }
    }

    fn poll_granted(&mut self, context: &Context) -> Poll<Result<usize, Closed>> {
        let granted = self.link.inflow().poll_granted(context);
        if granted.is_pending() {
            self.fall_behind();
        }
        granted
    }

    /// Gives false at the end of the call.
    fn poll_chunk(&mut self, context: &mut Context) -> Poll<Result<bool, Status>> {
        // Even an empty part keeps the whole of its buffer.
        self.chunk = Bytes::new();
        let polled = Pin::new(&mut self.body).poll_frame(context)?;
        match polled {
            Poll::Ready(Some(frame)) => {
                self.chunk = frame.into_data().unwrap_or_default();
                Poll::Ready(Ok(true))
            }
            Poll::Ready(None) if self.partial.is_empty() => {
                self.behind = None;
                Poll::Ready(Ok(false))
            }
            Poll::Ready(None) => Poll::Ready(Err(Status::internal("the call has ended within a request"))),
            Poll::Pending => {
                self.behind = None;
                // A stream may be quiet for as long as it likes.
                if self.method.input != Input::Stream && self.waiting_call.is_none() {
                    self.waiting_call = Some(self.begin_request(WAITING_CALL)?);
                }
                Poll::Pending
            }
        }
    }

    /// Takes bytes from the chunk, and gives a request if they complete one.
    fn poll_assembled(&mut self, context: &Context) -> Poll<Result<Option<Bytes>, Status>> {
        if self.partial.is_empty()
            && let Some(size) = self.size_in(&self.chunk)?.filter(|&size| size <= self.chunk.len())
        {
            self.link.inflow().let_go(size);
            return Poll::Ready(Ok(Some(self.chunk.split_to(size))));
        }
        self.take_until(PREFIX);
        let Some(size) = self.size_in(&self.partial)? else { return Poll::Ready(Ok(None)) };
        if self.unfinished.is_none() {
            self.unfinished = Some(self.begin_request(size)?);
        }
        if self.partial.capacity() < size {
            if size > HARMLESS {
                ready!(self.poll_granted(context))?;
            }
            let start = std::mem::replace(&mut self.partial, buffers::take(size));
            self.partial.extend_from_slice(&start);
        }
        self.take_until(size);
        Poll::Ready(Ok(
            (self.partial.len() == size).then(|| buffers::finish(std::mem::take(&mut self.partial)))
        ))
    }

    fn take_until(&mut self, length: usize) {
        let count = length.saturating_sub(self.partial.len()).min(self.chunk.len());
        if count > 0 {
            self.partial.extend_from_slice(&self.chunk[..count]);
            self.chunk.advance(count);
            self.link.inflow().let_go(count);
        }
    }

    /// The size of the request that `start` begins, with its prefix.
    fn size_in(&self, start: &[u8]) -> Result<Option<usize>, Status> {
        let Some(mut prefix) = start.get(..PREFIX) else { return Ok(None) };
        if prefix.get_u8() != 0 {
            return Err(Status::unimplemented("a request may not be compressed"));
        }
        let (length, most) = (prefix.get_u32() as usize, self.method.most_bytes);
        if length > most {
            return Err(Status::out_of_range(format!(
                "the request is too large: {length} bytes, and the limit is {most}"
            )));
        }
        Ok(Some(PREFIX + length))
    }

    fn begin_request(&self, bytes: usize) -> Result<Unfinished, Status> {
        let inflow = self.link.inflow();
        if self.has_users && !inflow.is_signed_in() {
            let refusal = || Status::unauthenticated("the user's name or signature is wrong");
            return self.link.begin_request(bytes, MOST_FOR_A_STRANGER).ok_or_else(refusal);
        }
        let most = inflow.most_unfinished();
        self.link.begin_request(bytes, most).ok_or_else(|| {
            Status::resource_exhausted(format!(
                "one connection may have {most} bytes in unfinished requests; send fewer at once, or raise max_buffer_memory"
            ))
        })
    }

    /// Claims the memory of a large request. Gives how much parsing will add to its size.
    fn claim_for(&mut self, request: &[u8]) -> Result<usize, Status> {
        let content = &request[PREFIX..];
        if content.len() <= HARMLESS {
            return Ok(0);
        }
        let parsed =
            self.method.parsed_size(content).ok_or_else(|| Status::internal("the request is malformed"))?;
        swell::check(content.len(), parsed)
            .map_err(|problem| Status::out_of_range(format!("the request is refused: {problem}")))?;
        self.in_hand = Some(self.link.inflow().claim(request.len() + parsed));
        Ok(parsed)
    }
}
