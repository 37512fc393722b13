//! The consumer that calls a handler for each message.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::outcome::Outcome;
use super::stream::StreamConsumer;
use crate::error::{Error, Result};
use crate::message::Delivery;

/// Calls a handler for each of a group's messages. Dropping it begins a [`PushConsumer::shutdown`].
#[derive(Debug)]
#[must_use = "the consumer stops when it is dropped"]
pub struct PushConsumer {
    /// Nothing is sent on this channel. Dropping the sender tells the dispatcher to stop.
    running: oneshot::Sender<()>,
    dispatcher: JoinHandle<Result<()>>,
}

impl PushConsumer {
    pub(super) fn start<F, R>(
        mut stream: StreamConsumer,
        handler: F,
        concurrency: usize,
        timeout: Duration,
    ) -> Self
    where
        F: Fn(Delivery) -> R + Send + Sync + 'static,
        R: Future<Output: Into<Outcome>> + Send + 'static,
    {
        let (running, mut stop) = oneshot::channel();
        let handler = Arc::new(handler);
        let free_handlers = Arc::new(Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)));
        let dispatcher = tokio::spawn(async move {
            loop {
                let next = async {
                    let permit = free_handlers.clone().acquire_owned().await;
                    (permit, stream.next().await)
                };
                let (permit, next) = tokio::select! {
                    biased;
                    _ = &mut stop => break,
                    next = next => next,
                };
                let (delivery, lease) =
                    next.inspect_err(|error| tracing::error!("a push consumer stopped: {error}"))?;
                let handler = handler.clone();
                tokio::spawn(async move {
                    let handling = async { handler(delivery).await.into() };
                    lease.settle(outcome_of(handling, timeout).await);
                    drop(permit);
                });
            }
            let closed = stream.close().await;
            // Closing does not wait for a handler whose connection has broken, so that is done here.
            _ = free_handlers.acquire_many(concurrency.try_into().unwrap_or(u32::MAX)).await;
            closed
        });
        Self { running, dispatcher }
    }

    /// Releases the messages that no handler has started, waits for the handlers that are running, and
    /// leaves the group. No message counts as failed because of this.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.running);
        self.dispatcher.await.unwrap_or(Err(Error::Closed))
    }
}

/// A handler that panics or takes too long has failed.
async fn outcome_of(handling: impl Future<Output = Outcome>, timeout: Duration) -> Outcome {
    match tokio::time::timeout(timeout, AssertUnwindSafe(handling).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(panic)) => Outcome::reconsume_later(describe_panic(&*panic)),
        Err(_) => Outcome::reconsume_later(format_args!("the handler ran longer than {timeout:?}")),
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    format!("the handler panicked: {}", text.unwrap_or("(no message)"))
}
