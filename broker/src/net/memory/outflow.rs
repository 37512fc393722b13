//! The memory of what waits to be written to a client.
//!
//! A stored body is a part of the log's mapping, or the store counts it, until it is encoded. So a listener
//! finds the messages, waits for [`Outflow::room_for`] their size, and only then makes a [`Parcel`] of them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{Mutex, MutexGuard};

use super::books::{Books, Cause, Direction, FREE, Side};
use super::pool::{Pool, SMALL};
use super::purse::{Claim, Closed, Purse};

/// The largest message of any protocol, with what goes with it.
const LARGEST_RESPONSE: usize = 18 << 20;

#[derive(Clone)]
pub(crate) struct Outflow(Arc<Inner>);

struct Inner {
    purse: Arc<Purse>,
    /// The responses of one connection wait for room one after the other.
    turn: Mutex<()>,
    in_line: AtomicUsize,
}

/// Bytes on their way to the client, which count until they are dropped.
pub(crate) struct Parcel<T = Vec<u8>> {
    bytes: T,
    _claim: Claim,
}

pub(crate) struct Metered<B> {
    body: B,
    outflow: Outflow,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Metered<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        frame.map_ok(|frame| frame.map_data(|data| Bytes::from_owner(self.outflow.parcel(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A place in the line for room.
struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Parcel<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl Outflow {
    pub(super) fn new(pool: Arc<Pool>, books: Arc<Books>) -> Self {
        let purse = Arc::new(Purse { pool, books, direction: Direction::Out });
        Self(Arc::new(Inner { purse, turn: Mutex::new(()), in_line: AtomicUsize::new(0) }))
    }

    /// Whether a response of this size may be made now.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        !self.has_line() && matches!(self.poll_room(Waker::noop(), bytes), Poll::Ready(Ok(())))
    }

    /// Waits until a response of this size may be made. The parcel must follow with no further wait.
    pub async fn room_for(&self, bytes: usize) -> Result<(), Closed> {
        if self.has_room_for(bytes) {
            return Ok(());
        }
        let _turn = self.take_turn().await;
        poll_fn(|context| self.poll_room(context.waker(), bytes)).await
    }

    /// Waits for messages, and then for room for them. While other responses wait for room, the
    /// messages are not looked for, so that many long polls cannot each hold a batch.
    pub async fn fetch<T>(
        &self,
        fetching: impl Future<Output = T>,
        size_of: impl FnOnce(&T) -> usize,
    ) -> Result<T, Closed> {
        let mut fetching = pin!(fetching);
        loop {
            let turn = if self.has_line() { Some(self.take_turn().await) } else { None };
            if let Poll::Ready(fetched) =
                poll_fn(|context| Poll::Ready(fetching.as_mut().poll(context))).await
            {
                let bytes = size_of(&fetched);
                match turn {
                    Some(_turn) => poll_fn(|context| self.poll_room(context.waker(), bytes)).await?,
                    None => self.room_for(bytes).await?,
                }
                return Ok(fetched);
            }
            drop(turn);
            until_woken().await;
        }
    }

    /// Counts a response that has been made, whether or not there was room for it. If too many
    /// have been made without room, it closes the connection.
    pub fn claim(&self, bytes: usize) -> Claim {
        let Purse { pool, books, .. } = &*self.0.purse;
        let (before, is_covered) = self.0.purse.with_side(|side| {
            side.claimed += bytes;
            if !side.is_queued {
                side.extra = side.extra.saturating_sub(bytes);
            }
            (side.claimed - bytes, side.claimed <= side.cover())
        });
        if !is_covered && (!pool.overdraw(books) || before > pool.most_inbound()) {
            pool.close(books, Cause::Overdrawn);
        }
        Claim { purse: self.0.purse.clone(), bytes }
    }

    pub fn parcel<T: AsRef<[u8]>>(&self, bytes: T) -> Parcel<T> {
        Parcel { _claim: self.claim(bytes.as_ref().len()), bytes }
    }

    /// Counts each part of an HTTP response until it has been written.
    pub fn metered<B: Body<Data = Bytes>>(&self, body: B) -> Metered<B> {
        Metered { body, outflow: self.clone() }
    }

    fn has_line(&self) -> bool {
        self.0.in_line.load(Ordering::Relaxed) > 0
    }

    async fn take_turn(&self) -> (MutexGuard<'_, ()>, Place<'_>) {
        self.0.in_line.fetch_add(1, Ordering::Relaxed);
        let place = Place(&self.0.in_line);
        (self.0.turn.lock().await, place)
    }

    fn poll_room(&self, waker: &Waker, bytes: usize) -> Poll<Result<(), Closed>> {
        let Purse { pool, books, .. } = &*self.0.purse;
        if bytes > pool.most_inbound() {
            pool.close(books, Cause::Overdrawn);
        }
        // A client may be unable to read until we have read its next request. So one large response
        // must not stop the small ones, and a few small ones must not stop a large one.
        let most = pool.most_outbound() + if bytes <= FREE { LARGEST_RESPONSE } else { 0 };
        let is_allowed = |side: &Side| side.held() <= SMALL || side.held() + bytes <= most;
        self.0.purse.poll_room(waker, bytes, is_allowed).map_ok(drop)
    }

    /// Follows each write to the socket, which fails if the connection has been closed.
    pub(in crate::net) fn note_write(&self, context: &Context, written: Poll<usize>) -> Result<(), Closed> {
        let mut sides = self.0.purse.books.sides.lock();
        match written {
            _ if sides.is_closed => return Err(Closed),
            Poll::Ready(bytes) => sides.outbound.moved += bytes,
            Poll::Pending => sides.writer = Some(context.waker().clone()),
        }
        Ok(())
    }
}

/// Sleeps until something that the task has polled before wakes it.
async fn until_woken() {
    let mut has_slept = false;
    poll_fn(|_| if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending }).await
}
