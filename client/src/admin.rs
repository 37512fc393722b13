//! The operator's calls, and what they give.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use reentry_proto::v1::admin_client::AdminClient;
use reentry_proto::v1::{self, micros};
pub use reentry_proto::v1::{Group, Member, Progress, Queue, Topic, TopicType};
use tonic::Streaming;
use tonic::transport::Channel;

use crate::{Client, Delivery, Result};

/// Manages topics and groups, and lists what has failed.
#[derive(Clone, Debug)]
pub struct Admin(pub(crate) Client);

/// Settings to give a topic. What is `None` stays as it is, or is the broker's default.
#[derive(Clone, Debug, Default)]
pub struct TopicSettings {
    /// How many queues it has. They can only be added.
    pub queues: Option<u32>,
    /// The messages that it takes.
    pub topic_type: Option<TopicType>,
}

/// Settings to give a group. What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct GroupSettings {
    /// What retries 1, 2, ... wait; the last entry repeats. Empty returns to the delay levels.
    pub backoff: Option<Vec<Duration>>,
    /// How often a message comes back before it is a dead letter.
    pub max_reconsume_times: Option<u32>,
    /// Up to this share of its delay is added to each retry, at random.
    pub jitter_percent: Option<u32>,
    /// Whether each queue is delivered in order, also for messages without a message group.
    pub fifo: Option<bool>,
}

/// Makes one call of the admin service.
macro_rules! call {
    ($admin:expr, $method:ident, $request:expr) => {{
        let request = $request;
        $admin.0.call(Duration::ZERO, async || $admin.service().$method(request.clone()).await).await
    }};
}

impl Admin {
    fn service(&self) -> AdminClient<Channel> {
        AdminClient::new(self.0.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    async fn collect<T>(&self, items: Streaming<T>) -> Result<Vec<T>> {
        items.try_collect().await.map_err(|status| self.0.error(&status))
    }

    /// Makes a topic, or changes one that exists.
    pub async fn set_topic(&self, name: &str, settings: TopicSettings) -> Result<Topic> {
        let topic_type = settings.topic_type.map(i32::from);
        call!(self, set_topic, v1::SetTopicRequest { name: name.into(), queues: settings.queues, topic_type })
    }

    /// Describes a topic.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        call!(self, get_topic, v1::Name { name: name.into() })
    }

    /// Describes all topics.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        self.collect(call!(self, list_topics, v1::Empty {})?).await
    }

    /// Makes a group, or changes one that exists. Retries that already wait keep their due times.
    pub async fn set_group(&self, name: &str, settings: GroupSettings) -> Result<Group> {
        let GroupSettings { backoff, max_reconsume_times, jitter_percent, fifo } = settings;
        let backoff = backoff.map(|delays| v1::Backoff { delays: delays.into_iter().map(micros).collect() });
        call!(
            self,
            set_group,
            v1::SetGroupRequest { name: name.into(), backoff, max_reconsume_times, jitter_percent, fifo }
        )
    }

    /// Describes a group.
    pub async fn group(&self, name: &str) -> Result<Group> {
        call!(self, get_group, v1::Name { name: name.into() })
    }

    /// Describes all groups.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        self.collect(call!(self, list_groups, v1::Empty {})?).await
    }

    /// The messages that wait for a retry by `group`, each with its [`Origin`](crate::Origin).
    pub fn retries(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.pages(group, |admin, request| async move { call!(admin, list_retries, request) })
    }

    /// The dead letters of `group`, oldest first, each with its [`Origin`](crate::Origin).
    pub fn dead_letters(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.pages(group, |admin, request| async move { call!(admin, list_dead_letters, request) })
    }

    fn pages<F>(
        &self,
        group: &str,
        fetch: fn(Self, v1::ListRequest) -> F,
    ) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<F>
    where
        F: Future<Output = Result<v1::Page>> + Send,
    {
        let (admin, group) = (self.clone(), group.to_owned());
        let pages = stream::try_unfold(Some(v1::Cursor::default()), move |from| {
            let page = from
                .map(|from| fetch(admin.clone(), v1::ListRequest { group: group.clone(), from: Some(from) }));
            async move {
                let Some(page) = page else { return Ok(None) };
                let v1::Page { messages, next } = page.await?;
                Ok(Some((
                    stream::iter(messages.into_iter().map(|stored| Ok(Delivery::from_wire(stored)))),
                    next,
                )))
            }
        });
        Box::pin(pages.try_flatten())
    }
}
