//! Sets up a consumer of any kind.

use std::time::Duration;

use reentry_proto::v1;

use super::outcome::Outcome;
use super::push::PushConsumer;
use super::simple::SimpleConsumer;
use super::stream::StreamConsumer;
use crate::error::Result;
use crate::message::Delivery;
use crate::random::random_id;
use crate::subscription::{Filter, Start};
use crate::transport::Transport;

/// A consumer being set up. Subscribe it, then choose how it takes messages.
#[derive(Debug)]
#[must_use]
pub struct ConsumerBuilder {
    transport: Transport,
    membership: v1::Membership,
    concurrency: usize,
    prefetch: usize,
    handler_timeout: Duration,
}

impl ConsumerBuilder {
    pub(crate) fn new(transport: Transport, group: String) -> Self {
        let membership = v1::Membership { group, ..Default::default() };
        Self {
            transport,
            membership,
            concurrency: 16,
            prefetch: 8192,
            handler_timeout: Duration::from_mins(15),
        }
        .name(format!("pid{}", std::process::id()))
    }

    /// Takes every message of `topic`. It may be called for several topics.
    pub fn subscribe(self, topic: impl Into<String>) -> Self {
        self.subscribe_with(topic, Filter::all())
    }

    /// Takes the messages of `topic` that pass `filter`.
    pub fn subscribe_with(mut self, topic: impl Into<String>, filter: Filter) -> Self {
        self.membership.subscriptions.push(filter.into_subscription(topic.into()));
        self
    }

    /// Where the group begins in a topic that it has not read before. The default is the oldest message.
    pub fn start(mut self, start: Start) -> Self {
        self.membership.start = Some(start.into());
        self
    }

    /// Refuses to start if the group reads one of these topics with another filter. Without this, the
    /// group takes this consumer's filter, and never gets the messages that it does not match.
    pub fn keep_filter(mut self, keep_filter: bool) -> Self {
        self.membership.keep_filter = keep_filter;
        self
    }

    /// What operators see in the group and in a message's attempts. A random suffix makes it unique.
    pub fn name(mut self, name: impl std::fmt::Display) -> Self {
        self.membership.consumer = format!("{name}-{:08x}", random_id() as u32);
        self
    }

    /// How many messages are handled at once. The default is 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// The most messages fetched ahead of those being handled. The default is 8,192, within 16 MiB.
    /// Below that, a consumer fetches what it gets through in a tenth of a second, so a slow one
    /// leaves the backlog to the rest of its group.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { prefetch, ..self }
    }

    /// How long a push handler may run before it is cancelled and its message counts as failed.
    /// The default is 15 minutes.
    pub fn handler_timeout(self, handler_timeout: Duration) -> Self {
        Self { handler_timeout, ..self }
    }

    /// Calls `handler` for each message. It returns an [`Outcome`], or a `Result<(), E>` whose error
    /// is the reason to reconsume later. A panic also means reconsume later.
    pub async fn push<F, R>(self, handler: F) -> Result<PushConsumer>
    where
        F: Fn(Delivery) -> R + Send + Sync + 'static,
        R: Future<Output: Into<Outcome>> + Send + 'static,
    {
        let concurrency = self.concurrency;
        let timeout = self.handler_timeout;
        Ok(PushConsumer::start(self.stream().await?, handler, concurrency, timeout))
    }

    /// Gives messages one by one, under leases that last as long as the connection.
    pub async fn stream(self) -> Result<StreamConsumer> {
        self.start_stream(false).await
    }

    /// As [`ConsumerBuilder::stream`], for a program that handles the messages one after the other, in the
    /// order in which they come. It may get the next messages of a message group before it has settled the
    /// first, which is much faster. If it fails one, those of that group that came after it come again.
    pub async fn stream_in_order(self) -> Result<StreamConsumer> {
        self.start_stream(true).await
    }

    async fn start_stream(self, in_order: bool) -> Result<StreamConsumer> {
        let joining =
            v1::ConsumeRequest { membership: Some(self.membership), in_order, ..Default::default() };
        StreamConsumer::start(self.transport, joining, self.concurrency, self.prefetch).await
    }

    /// Gives messages when asked, under leases that last a set time.
    pub async fn simple(self) -> Result<SimpleConsumer> {
        SimpleConsumer::start(self.transport, self.membership).await
    }
}
