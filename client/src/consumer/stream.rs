//! The consumer that gives messages one by one.

use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::task::coop::consume_budget;

use super::arrived::Arrived;
use super::driver;
use super::lease::Lease;
use super::window::Window;
use crate::dialler::CONNECT_TIMEOUT;
use crate::error::{Error, Result};
use crate::message::Delivery;
use crate::transport::Transport;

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
    deliveries: mpsc::UnboundedReceiver<Result<Arrived>>,
    current: Option<Arrived>,
    driver: JoinHandle<Result<()>>,
}

impl StreamConsumer {
    pub(super) async fn start(
        transport: Transport,
        joining: v1::ConsumeRequest,
        concurrency: usize,
        prefetch: usize,
    ) -> Result<Self> {
        let connection =
            transport.keep_trying(CONNECT_TIMEOUT, || driver::open(&transport, &joining)).await?;
        // The broker sends no more than its credit allows, so this channel stays small.
        let (sender, deliveries) = mpsc::unbounded_channel();
        let window = Window::new(concurrency, prefetch);
        let driver = tokio::spawn(driver::run(transport, joining, connection, window, sender));
        Ok(Self { deliveries, current: None, driver })
    }

    /// Waits for the next message, through any number of reconnections. It fails only if the broker
    /// refuses to have the consumer back. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<(Delivery, Lease)> {
        loop {
            // A consumer that never waits must still let the driver send its acks.
            consume_budget().await;
            if let Some(next) =
                self.current.as_mut().filter(|arrived| arrived.has_more()).and_then(Arrived::take)
            {
                return Ok(next);
            }
            self.current = Some(self.deliveries.recv().await.ok_or(Error::Closed)??);
        }
    }

    /// Releases what was fetched ahead, waits until each [`Lease`] is settled or dropped, and leaves the group.
    /// When it succeeds, the broker has every ack of this connection on disk.
    pub async fn close(self) -> Result<()> {
        drop((self.current, self.deliveries));
        self.driver.await.unwrap_or(Err(Error::Closed))
    }
}
