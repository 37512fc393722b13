//! Reads a topic without a group.

use std::time::Duration;

use reentry_proto::v1::{self, micros};

use crate::error::Result;
use crate::message::Delivery;
use crate::subscription::Start;
use crate::transport::{MAX_WAIT, Transport};

/// Reads a topic without a group, in the order in which its messages arrived.
#[derive(Debug)]
pub struct Reader {
    transport: Transport,
    request: v1::ReadRequest,
    /// The messages of the first response, which was fetched to fix the starting point.
    first: Vec<Delivery>,
}

impl Reader {
    pub(crate) async fn start(
        transport: Transport,
        subscription: v1::Subscription,
        start: Start,
    ) -> Result<Self> {
        let request = v1::ReadRequest {
            subscription: Some(subscription),
            start: Some(start.into()),
            ..Default::default()
        };
        let mut reader = Self { transport, request, first: Vec::new() };
        reader.first = reader.read(Duration::ZERO).await?;
        Ok(reader)
    }

    /// Gives the next messages, or none if none came within `wait` (a minute at most).
    /// Cancelling it loses nothing.
    pub async fn read(&mut self, wait: Duration) -> Result<Vec<Delivery>> {
        if !self.first.is_empty() {
            return Ok(std::mem::take(&mut self.first));
        }
        let wait = wait.min(MAX_WAIT);
        let request = v1::ReadRequest { wait: micros(wait), ..self.request.clone() };
        let response =
            self.transport.call(wait, async || self.transport.broker().read(request.clone()).await).await?;
        self.request.positions = response.positions;
        Ok(response.messages.into_iter().map(Delivery::from).collect())
    }
}
