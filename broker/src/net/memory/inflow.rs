//! The memory of what a client has sent.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use super::books::{Books, Cause, Direction, MOST_HEADROOM};
use super::pool::{LARGEST_REQUEST, Pool};
use super::purse::{Claim, Closed, Purse};

#[derive(Clone)]
pub(crate) struct Inflow {
    purse: Arc<Purse>,
    is_signed_in: Arc<AtomicBool>,
}

impl Inflow {
    pub(super) fn new(pool: Arc<Pool>, books: Arc<Books>) -> Self {
        Self {
            purse: Arc::new(Purse { pool, books, direction: Direction::In }),
            is_signed_in: Arc::default(),
        }
    }

    /// Says that a request has come from a user. Until then, the connection is closed if it holds
    /// a request for longer than `handshake_time`.
    pub fn sign_in(&self) {
        if !self.is_signed_in() {
            self.is_signed_in.store(true, Ordering::Relaxed);
        }
    }

    pub fn is_signed_in(&self) -> bool {
        self.is_signed_in.load(Ordering::Relaxed)
    }

    /// A protocol in which many requests can be unfinished at once must refuse those beyond this.
    pub fn most_unfinished(&self) -> usize {
        if self.is_signed_in() { self.purse.pool.most_unfinished() } else { LARGEST_REQUEST }
    }

    /// Says how much the listener now holds outside of claims, with what a request has announced.
    pub fn keep(&self, bytes: usize) {
        self.purse.release(|side| side.loose = bytes);
    }

    /// Says that no more than this can be left of what was read.
    pub fn keep_at_most(&self, bytes: usize) {
        self.purse.release(|side| side.loose = side.loose.min(bytes));
    }

    /// Says that these bytes were read, and are gone or in a claim.
    pub fn let_go(&self, bytes: usize) {
        self.purse.release(|side| side.loose = side.loose.saturating_sub(bytes));
    }

    /// Nothing more is read until the claim is granted or dropped. To use the memory, wait for
    /// [`Self::granted`].
    pub fn claim(&self, bytes: usize) -> Claim {
        self.purse.with_side(|side| side.claimed += bytes);
        Claim { purse: self.purse.clone(), bytes }
    }

    /// Waits until all that is kept and claimed is granted. Gives how much more is.
    pub fn poll_granted(&self, context: &Context) -> Poll<Result<usize, Closed>> {
        self.purse.poll_room(context.waker(), 0, |_| true)
    }

    pub async fn granted(&self) -> Result<usize, Closed> {
        poll_fn(|context| self.poll_granted(context)).await
    }

    /// Whether the connection waits for its turn at the pool.
    pub fn is_waiting(&self) -> bool {
        self.purse.with_side(|side| side.is_queued)
    }

    pub fn is_closed(&self) -> bool {
        self.purse.books.sides.lock().is_closed
    }

    pub(in crate::net) fn held(&self) -> usize {
        self.purse.with_side(|side| side.held())
    }

    /// Gives how many bytes the socket may be read for.
    pub(in crate::net) fn poll_readable(&self, context: &Context) -> Poll<Result<usize, Closed>> {
        let most = self.purse.pool.most_inbound();
        self.purse.poll_room(context.waker(), 1, |side| side.held() < most)
    }

    /// Charges a read, which could have had `room` bytes.
    pub(in crate::net) fn note_read(&self, bytes: usize, room: usize) {
        let granted = self.purse.with_side(|side| {
            side.loose += bytes;
            side.moved += bytes;
            side.granted
        });
        if bytes == room && granted < MOST_HEADROOM && self.is_signed_in() && !self.purse.pool.is_tight() {
            self.purse.pool.widen(&self.purse.books);
        }
    }

    /// Has the reader woken if the connection is closed while it waits for the socket.
    pub(in crate::net) fn poll_closed(&self, context: &Context) -> Poll<Closed> {
        let mut sides = self.purse.books.sides.lock();
        if sides.is_closed {
            return Poll::Ready(Closed);
        }
        sides.reader = Some(context.waker().clone());
        Poll::Pending
    }

    /// Closes a connection that has held a request for too long without signing in.
    pub(in crate::net) fn turn_away(&self) -> Closed {
        self.purse.pool.close(&self.purse.books, Cause::NotSignedIn);
        Closed
    }

    /// Ends all waits, as the socket is gone.
    pub(in crate::net) fn hang_up(&self) {
        self.purse.books.sides.lock().close();
        self.keep(0);
    }
}
