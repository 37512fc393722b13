use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::driver::{self, Window};
use crate::{Client, Delivery, Error, Outcome, Result};

/// Gives a group's messages one by one, fetched ahead. Acks travel in batches.
///
/// ```no_run
/// # use reentry_client::{Client, Outcome};
/// # async fn example(client: Client) -> reentry_client::Result<()> {
/// let mut consumer = client.consumer("billing").subscribe("orders").stream().await?;
/// for _ in 0..100 {
///     let (order, lease) = consumer.next().await?;
///     println!("{:?}", order.text());
///     lease.settle(Outcome::Success);
/// }
/// consumer.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct StreamConsumer {
    deliveries: mpsc::UnboundedReceiver<Result<(Delivery, Lease)>>,
    driver: JoinHandle<Result<()>>,
}

/// The right to settle one message. Dropping it hands the message back, with no failure counted.
#[derive(Debug)]
pub struct Lease {
    pub(super) handle: Bytes,
    pub(super) bytes: u64,
    pub(super) outcome: Option<Outcome>,
    pub(super) session: Arc<Session>,
}

/// One connection's side of its leases.
#[derive(Debug)]
pub(super) struct Session {
    pub settlements: mpsc::UnboundedSender<Settlement>,
    /// The connection is gone, and the broker has taken back its messages.
    pub is_over: AtomicBool,
}

pub(super) struct Settlement {
    pub handle: Bytes,
    pub bytes: u64,
    pub outcome: Option<Outcome>,
}

impl Lease {
    /// Acks or fails the message. If the connection breaks first, the message is delivered again.
    pub fn settle(mut self, outcome: impl Into<Outcome>) {
        self.outcome = Some(outcome.into());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (handle, outcome) = (std::mem::take(&mut self.handle), self.outcome.take());
        _ = self.session.settlements.send(Settlement { handle, bytes: self.bytes, outcome });
    }
}

impl StreamConsumer {
    pub(super) async fn start(
        client: Client,
        membership: v1::Membership,
        concurrency: usize,
        prefetch: usize,
    ) -> Result<Self> {
        let connection = driver::open(&client, &membership).await?;
        // Credit bounds this channel.
        let (outlet, deliveries) = mpsc::unbounded_channel();
        let driver = tokio::spawn(driver::run(
            client,
            membership,
            connection,
            Window::new(concurrency, prefetch),
            outlet,
        ));
        Ok(Self { deliveries, driver })
    }

    /// Waits for the next message, through any number of reconnections. It fails only if the broker
    /// refuses to have the consumer back. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<(Delivery, Lease)> {
        loop {
            let (delivery, lease) = self.deliveries.recv().await.ok_or(Error::Closed)??;
            if !lease.session.is_over.load(Ordering::Relaxed) {
                return Ok((delivery, lease));
            }
        }
    }

    /// Hands back what was fetched ahead, waits for each [`Lease`] still out, and leaves the group.
    /// When it succeeds, the broker has every ack of this connection on disk.
    pub async fn close(self) -> Result<()> {
        drop(self.deliveries);
        self.driver.await.unwrap_or(Err(Error::Closed))
    }
}
