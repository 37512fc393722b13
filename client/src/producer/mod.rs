//! The producer. It gives each send to a task of its own, the driver, which keeps them in a ledger.

mod driver;
mod ledger;
mod queued;
mod receipt;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use reentry_proto::v1::{self, MAX_REQUEST_BYTES};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::error::{Code, Error, FlushError, Result, SendError};
use crate::message::Message;
use crate::transport::Transport;
use ledger::{Command, Ledger};
use queued::{Queued, Reply};
pub use receipt::Receipt;

/// What a buffered message takes beside its content.
const MESSAGE_OVERHEAD: usize = 256;
/// Anything larger cannot be within the broker's limits, and would not fit in a request.
const MAX_MESSAGE_BYTES: usize = MAX_REQUEST_BYTES - (1 << 20);

/// How a [`Producer`] retries and buffers.
#[derive(Clone, Debug)]
pub struct ProducerOptions {
    /// How often [`Producer::send`] tries again. The default is 2.
    pub sync_retries: u32,
    /// How often [`Producer::send_async`] tries again. The default is 1.
    pub async_retries: u32,
    /// The time for a send, which its attempts share equally. Waiting to reconnect uses this time,
    /// but no attempt. The default is 3 s, and an hour is the most.
    pub timeout: Duration,
    /// The most bytes that wait to be sent or answered. Past it, sends wait. The default is 8 MiB.
    pub buffer_bytes: u32,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self { sync_retries: 2, async_retries: 1, timeout: Duration::from_secs(3), buffer_bytes: 8 << 20 }
    }
}

/// Sends messages. Clones share one connection, and messages leave in the order they were given.
///
/// Messages that are ready together travel together, but none is delayed to fill a batch. A resend is
/// stored once, even if the broker restarted in between. Call [`Producer::flush`] before the
/// program ends: until then, async and oneway messages may be only in its memory.
#[derive(Clone, Debug)]
pub struct Producer {
    pub(crate) transport: Transport,
    options: ProducerOptions,
    commands: mpsc::UnboundedSender<Command>,
    /// It has one permit for each free byte of the buffer.
    free_bytes: Arc<Semaphore>,
}

impl Producer {
    pub(crate) fn start(transport: Transport, mut options: ProducerOptions) -> Self {
        // The broker remembers a producer's sends for an hour.
        options.timeout = options.timeout.min(Duration::from_hours(1));
        options.buffer_bytes = options.buffer_bytes.max(1);
        let free_bytes = Arc::new(Semaphore::new(options.buffer_bytes as usize));
        let (commands, inbox) = mpsc::unbounded_channel();
        let ledger = Ledger::new(options.timeout, free_bytes.clone());
        tokio::spawn(driver::run(transport.clone(), inbox, ledger));
        Self { transport, options, commands, free_bytes }
    }

    /// Sends a message and waits until the broker has it on disk.
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        let pending = self.send_pending(message, self.options.sync_retries).await;
        pending.await
    }

    /// Puts a message in the buffer, waiting only if that is full, and gives the future of its result.
    ///
    /// ```no_run
    /// # use reentry_client::{Message, Producer};
    /// # async fn example(producer: Producer) {
    /// let mut pending = Vec::new();
    /// for order in 1..=1000 {
    ///     pending.push(producer.send_async(Message::new("orders", format!("order {order}"))).await.with(order));
    /// }
    /// for sent in pending {
    ///     if let (order, Err(error)) = sent.await {
    ///         eprintln!("order {order} was not sent: {error}");
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn send_async(&self, message: Message) -> PendingSend {
        self.send_pending(message, self.options.async_retries).await
    }

    /// As [`Producer::send_async`], but calls back with `correlation` and the result. The callback
    /// runs on the producer's task, so it should not block.
    pub async fn send_async_with<C, F>(&self, message: Message, correlation: C, callback: F)
    where
        C: Send + 'static,
        F: FnOnce(C, Result<Receipt, SendError>) + Send + 'static,
    {
        let reply = Reply::Callback(Box::new(move |result| callback(correlation, result)));
        self.enqueue(message, self.options.async_retries, reply).await;
    }

    /// Puts a message in the buffer, waiting only if that is full. It is sent once and not answered;
    /// the next [`Producer::flush`] tells of any that were lost.
    pub async fn send_oneway(&self, message: Message) {
        self.enqueue(message, 0, Reply::Oneway).await;
    }

    /// Waits until every earlier send has its result and every earlier oneway message is on disk.
    pub async fn flush(&self) -> Result<(), FlushError> {
        let (done, result) = oneshot::channel();
        _ = self.commands.send(Command::Flush(done));
        result.await.unwrap_or(Err(FlushError { lost: 0, unconfirmed: 0, cause: Error::Closed }))
    }

    /// Takes back a timed message that is not due yet, by the ticket in its [`Receipt`].
    pub async fn recall(&self, topic: &str, ticket: &str) -> Result<()> {
        let request = v1::Ticket { topic: topic.into(), ticket: ticket.into() };
        self.transport
            .call(Duration::ZERO, async || self.transport.broker().recall(request.clone()).await)
            .await?;
        Ok(())
    }

    async fn send_pending(&self, message: Message, retries: u32) -> PendingSend {
        let (done, result) = oneshot::channel();
        self.enqueue(message, retries, Reply::Future(done)).await;
        PendingSend(result)
    }

    async fn enqueue(&self, message: Message, retries: u32, reply: Reply) {
        let size = prost::Message::encoded_len(&message.content) + message.topic.len();
        // A message that is larger than the buffer takes all of it.
        let cost = (size + MESSAGE_OVERHEAD).min(self.options.buffer_bytes as usize);
        if let Ok(permit) = self.free_bytes.acquire_many(cost as u32).await {
            // The ledger adds the permits again when it is done with the message.
            permit.forget();
        }
        let queued = Box::new(Queued::new(message, size, cost, retries, reply, self.options.timeout));
        let command = if size > MAX_MESSAGE_BYTES {
            let message =
                format!("the message is too large: {size} bytes, and the limit for a body is 4 MiB");
            Command::Refuse(queued, Box::new(Error::Refused { code: Code::TooLarge, message }))
        } else {
            Command::Send(queued)
        };
        // If the driver is gone, dropping the command answers it.
        _ = self.commands.send(command);
    }
}

/// The result of an async send. The message is on its way whether or not this is awaited.
#[derive(Debug)]
pub struct PendingSend(oneshot::Receiver<Result<Receipt, SendError>>);

impl PendingSend {
    /// Pairs the result with a value of yours that tells which send it belongs to.
    pub fn with<C>(self, correlation: C) -> impl Future<Output = (C, Result<Receipt, SendError>)> {
        self.map(|result| (correlation, result))
    }
}

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.0
            .poll_unpin(context)
            .map(|result| result.expect("a queued message is answered, even when dropped"))
    }
}
