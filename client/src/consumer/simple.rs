//! The consumer that polls.

use std::time::Duration;

use reentry_proto::v1::{self, micros};

use super::outcome::Failure;
use crate::error::{Error, Result};
use crate::message::Delivery;
use crate::transport::{MAX_WAIT, Transport};

/// Polls for a group's messages and settles each by hand. A message that is not settled within its
/// lease comes back, and that counts as a failure. Leases outlast connections and broker restarts.
///
/// ```no_run
/// # use std::time::Duration;
/// # use reentry_client::{Client, Failure};
/// # async fn example(client: Client) -> reentry_client::Result<()> {
/// let consumer = client.consumer("billing").subscribe("orders").simple().await?;
/// for order in consumer.receive(16, Duration::from_secs(30), Duration::from_secs(10)).await? {
///     match order.text() {
///         Some(_) => consumer.ack(&order).await?,
///         None => consumer.nack(&order, Failure::new("not UTF-8").dead_letter()).await?,
///     }
/// }
/// consumer.close().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct SimpleConsumer {
    transport: Transport,
    membership: v1::Membership,
}

impl SimpleConsumer {
    pub(super) async fn start(transport: Transport, membership: v1::Membership) -> Result<Self> {
        let consumer = Self { transport, membership };
        // Asking for nothing joins the group, which fixes where a new group starts.
        consumer.receive(0, Duration::from_secs(1), Duration::ZERO).await?;
        Ok(consumer)
    }

    /// Takes up to `max_messages`, each hidden from the rest of the group for `lease` (12 h at
    /// most). Gives none if none came within `wait` (a minute at most).
    ///
    /// Several messages of one message group may come together; handle them in order.
    pub async fn receive(&self, max_messages: u32, lease: Duration, wait: Duration) -> Result<Vec<Delivery>> {
        let membership = Some(self.membership.clone());
        let wait = wait.min(MAX_WAIT);
        let request =
            v1::ReceiveRequest { membership, max_messages, lease: micros(lease), wait: micros(wait) };
        let response = self
            .transport
            .call(wait, async || self.transport.broker().receive(request.clone()).await)
            .await?;
        Ok(response.messages.into_iter().map(Delivery::from).collect())
    }

    /// Acks a message, and waits until the ack is on disk.
    pub async fn ack(&self, delivery: &Delivery) -> Result<()> {
        self.ack_all([delivery]).await
    }

    /// Acks several messages in one call. If one ack is refused, the others still hold.
    pub async fn ack_all(&self, deliveries: impl IntoIterator<Item = &Delivery>) -> Result<()> {
        let acks = deliveries.into_iter().map(|delivery| delivery.handle.clone()).collect();
        self.settle(v1::Settlement { acks, ..Default::default() }).await
    }

    /// Says that a message failed: it comes back later, or becomes a dead letter.
    pub async fn nack(&self, delivery: &Delivery, failure: Failure) -> Result<()> {
        self.settle(v1::Settlement {
            failures: vec![failure.into_wire(delivery.handle.clone())],
            ..Default::default()
        })
        .await
    }

    /// Releases a message at once, with no failure counted.
    pub async fn release(&self, delivery: &Delivery) -> Result<()> {
        self.settle(v1::Settlement { releases: vec![delivery.handle.clone()], ..Default::default() }).await
    }

    /// Makes a message's lease end `lease` from now.
    pub async fn extend(&self, delivery: &Delivery, lease: Duration) -> Result<()> {
        let extension = v1::Extension { handle: delivery.handle.clone(), lease: micros(lease) };
        self.settle(v1::Settlement { extensions: vec![extension], ..Default::default() }).await
    }

    /// Leaves the group. Without this, the group drops the consumer after two minutes of silence.
    /// Its leases stay valid either way.
    pub async fn close(self) -> Result<()> {
        self.transport
            .call(Duration::ZERO, async || self.transport.broker().leave(self.membership.clone()).await)
            .await?;
        Ok(())
    }

    async fn settle(&self, settlement: v1::Settlement) -> Result<()> {
        let request =
            v1::SettleRequest { group: self.membership.group.clone(), settlement: Some(settlement) };
        let settled = self
            .transport
            .call(Duration::ZERO, async || self.transport.broker().settle(request.clone()).await)
            .await?;
        match settled.refusals.into_iter().next() {
            Some(refusal) => Err(Error::refused(refusal)),
            None => Ok(()),
        }
    }
}
