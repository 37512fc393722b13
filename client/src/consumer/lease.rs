//! The lease on a message of a stream, and its way back to the task that drives the stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::outcome::Outcome;
use crate::message::Delivery;

/// The right to settle one message. Dropping it releases the message, with no failure counted.
#[derive(Debug)]
pub struct Lease {
    handle: Bytes,
    body_bytes: u64,
    outcome: Option<Outcome>,
    session: Arc<Session>,
}

/// What all leases of one connection share.
#[derive(Debug)]
pub(super) struct Session {
    settlements: mpsc::UnboundedSender<Settlement>,
    has_ended: AtomicBool,
}

/// What a lease reports when it is dropped.
pub(super) struct Settlement {
    pub handle: Bytes,
    pub body_bytes: u64,
    /// `None` releases the message.
    pub outcome: Option<Outcome>,
}

impl Session {
    /// Gives a new session, and the channel on which its leases report.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Settlement>) {
        let (settlements, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self { settlements, has_ended: AtomicBool::new(false) }), receiver)
    }

    /// Notes that the connection is gone. The broker has then taken back all of its messages.
    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }
}

impl Lease {
    /// Takes the handle out of `delivery`, so that only the lease can settle the message.
    pub(super) fn new(delivery: &mut Delivery, session: Arc<Session>) -> Self {
        let handle = std::mem::take(&mut delivery.handle);
        Self { handle, body_bytes: delivery.body.len() as u64, outcome: None, session }
    }

    /// Acks or fails the message. If the connection breaks first, the message is delivered again.
    pub fn settle(mut self, outcome: impl Into<Outcome>) {
        // The lease is dropped at the end of this function, and that sends the outcome.
        self.outcome = Some(outcome.into());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let settlement = Settlement {
            handle: std::mem::take(&mut self.handle),
            body_bytes: self.body_bytes,
            outcome: self.outcome.take(),
        };
        _ = self.session.settlements.send(settlement);
    }
}
