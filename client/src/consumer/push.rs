use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::StreamConsumer;
use crate::{Delivery, Error, Outcome, Result};

/// Calls a handler for each of a group's messages. Dropping it begins a [`PushConsumer::shutdown`].
#[derive(Debug)]
#[must_use = "the consumer stops when it is dropped"]
pub struct PushConsumer {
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
        let slots = Arc::new(Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)));
        let dispatcher = tokio::spawn(async move {
            loop {
                let next = async { (slots.clone().acquire_owned().await, stream.next().await) };
                let (slot, next) = tokio::select! {
                    biased;
                    _ = &mut stop => break,
                    next = next => next,
                };
                let (delivery, lease) =
                    next.inspect_err(|error| tracing::error!("a push consumer stopped: {error}"))?;
                let handler = handler.clone();
                tokio::spawn(async move {
                    let handled = AssertUnwindSafe(async { handler(delivery).await.into() }).catch_unwind();
                    lease.settle(match tokio::time::timeout(timeout, handled).await {
                        Ok(Ok(outcome)) => outcome,
                        Ok(Err(panic)) => Outcome::reconsume_later(describe(&*panic)),
                        Err(_) => {
                            Outcome::reconsume_later(format_args!("the handler ran longer than {timeout:?}"))
                        }
                    });
                    drop(slot);
                });
            }
            let closed = stream.close().await;
            // Handlers whose connection has broken hold no lease that closing waits for.
            _ = slots.acquire_many(concurrency.try_into().unwrap_or(u32::MAX)).await;
            closed
        });
        Self { running, dispatcher }
    }

    /// Hands back the messages that no handler has started, waits for those that one has, and
    /// leaves the group. Nothing counts as failed for it.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.running);
        self.dispatcher.await.unwrap_or(Err(Error::Closed))
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    format!("the handler panicked: {}", text.unwrap_or("(no message)"))
}
