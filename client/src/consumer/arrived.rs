//! The messages of one response, on their way from the task that drives the stream to the consumer.

use std::sync::Arc;

use reentry_proto::v1;

use super::lease::{Lease, Session};
use crate::message::Delivery;

/// They travel together, because a message is large to move. Dropping it releases those that are left.
#[derive(Debug)]
pub(super) struct Arrived {
    messages: std::vec::IntoIter<v1::Stored>,
    session: Arc<Session>,
}

impl Arrived {
    pub fn new(messages: Vec<v1::Stored>, session: Arc<Session>) -> Self {
        Self { messages: messages.into_iter(), session }
    }

    /// It has none once the broker has taken them back, because their connection is gone.
    pub fn has_more(&self) -> bool {
        self.messages.len() > 0 && !self.session.has_ended()
    }

    #[inline]
    pub fn take(&mut self) -> Option<(Delivery, Lease)> {
        let mut delivery = Delivery::from(self.messages.next()?);
        let lease = Lease::new(&mut delivery, self.session.clone());
        Some((delivery, lease))
    }
}

impl Drop for Arrived {
    fn drop(&mut self) {
        while self.take().is_some() {}
    }
}
