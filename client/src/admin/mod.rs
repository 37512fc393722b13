//! The operator's calls, and what they give.

mod lists;

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use reentry_proto::v1::{self, micros};
pub use reentry_proto::v1::{
    Action, AmqpQueue, Binding, Breaker, ClusterCheck, ClusterNode, Entries, Group, Job, Life, LimitSetter,
    ListGroupsRequest, ListTopicsRequest, Lives, MAX_ENTRIES, Member, NodeCheck, NodeRole, Progress, Queue,
    Reason, RememberedProducer, ResetPreview, Selection, Step, Topic, TopicKind, TopicType, Trace, breaker,
    step, trace,
};
use tonic::Streaming;

pub use lists::{Count, Failed, List, Withheld};

use crate::error::Result;
use crate::subscription::Start;
use crate::transport::{CALL_TIMEOUT, Transport};

/// How long the broker may take to go through all of a group's failures.
const LONG_CALL_TIME: Duration = Duration::from_mins(10);
/// How long the nodes of a cluster may take to read all of their segments.
const TIME_TO_CHECK: Duration = Duration::from_hours(24);

/// A list of any length, which the broker makes as it is read.
pub type Listing<T> = BoxStream<'static, Result<T>>;

/// Manages topics and groups, and what has failed.
#[derive(Clone, Debug)]
pub struct Admin {
    transport: Transport,
}

/// Settings to give a topic. What is `None` stays as it is, or is the broker's default.
#[derive(Clone, Debug, Default)]
pub struct TopicSettings {
    /// How many queues it has. They can only be added.
    pub queues: Option<u32>,
    /// The messages that it takes.
    pub topic_type: Option<TopicType>,
    /// The age beyond which its messages go even unread; zero for none.
    pub max_age: Option<Duration>,
    /// The size beyond which its oldest messages go even unread; zero for none.
    pub max_bytes: Option<u64>,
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
    /// Whether its consumers get nothing for now.
    pub paused: Option<bool>,
    /// For an AMQP queue: whether a nack backs off. Unless this is set, it does once a backoff, a
    /// limit or the breaker is.
    pub amqp_retry: Option<bool>,
    /// Whether it has the outage breaker.
    pub breaker: Option<bool>,
    /// The most deliveries a second; zero for no limit.
    pub rate: Option<u32>,
}

/// Makes one call of the admin service, and repeats it while the broker cannot be reached.
macro_rules! call {
    ($admin:expr, $method:ident, $request:expr) => {
        call!($admin, $method, $request, Duration::ZERO)
    };
    ($admin:expr, $method:ident, $request:expr, $wait:expr) => {{
        let request = $request;
        $admin
            .transport
            .call_that_takes($wait, async || $admin.transport.admin().$method(request.clone()).await)
            .await
    }};
}
use call;

fn reset_request(name: &str, topic: Option<&str>, start: Start) -> v1::ResetGroupRequest {
    v1::ResetGroupRequest {
        name: name.into(),
        topic: topic.unwrap_or_default().into(),
        start: Some(start.into()),
    }
}

impl Admin {
    pub(crate) fn new(transport: Transport) -> Self {
        Self { transport }
    }

    fn items<T: 'static>(&self, items: Streaming<T>) -> Listing<T> {
        let transport = self.transport.clone();
        Box::pin(items.map_err(move |status| transport.error(&status)))
    }

    /// Makes a topic, or changes one that exists.
    pub async fn set_topic(&self, name: &str, settings: TopicSettings) -> Result<Topic> {
        let request = v1::SetTopicRequest {
            name: name.into(),
            queues: settings.queues,
            topic_type: settings.topic_type.map(i32::from),
            max_age: settings.max_age.map(micros),
            max_bytes: settings.max_bytes,
        };
        call!(self, set_topic, request)
    }

    /// Deletes a topic, with its messages that are still pending for any group. Dead letters made of its messages stay.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        call!(self, delete_topic, v1::Name { name: name.into() }, LONG_CALL_TIME)?;
        Ok(())
    }

    /// Describes a topic.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        call!(self, get_topic, v1::Name { name: name.into() })
    }

    /// Describes all topics at once. [`Admin::list_topics`] needs no memory for a long list.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        self.list_topics(ListTopicsRequest::default()).await?.try_collect().await
    }

    /// Describes the chosen topics one by one, in the order of their names.
    pub async fn list_topics(&self, choice: ListTopicsRequest) -> Result<Listing<Topic>> {
        Ok(self.items(call!(self, list_topics, choice)?))
    }

    /// Makes a group, or changes one that exists. Retries that already wait keep their due times.
    pub async fn set_group(&self, name: &str, settings: GroupSettings) -> Result<Group> {
        let backoff =
            settings.backoff.map(|delays| v1::Backoff { delays: delays.into_iter().map(micros).collect() });
        let request = v1::SetGroupRequest {
            name: name.into(),
            backoff,
            max_reconsume_times: settings.max_reconsume_times,
            jitter_percent: settings.jitter_percent,
            fifo: settings.fifo,
            paused: settings.paused,
            amqp_retry: settings.amqp_retry,
            breaker: settings.breaker,
            rate: settings.rate,
        };
        call!(self, set_group, request)
    }

    /// Describes a group.
    pub async fn group(&self, name: &str) -> Result<Group> {
        call!(self, get_group, v1::Name { name: name.into() })
    }

    /// Describes all groups at once. [`Admin::list_groups`] needs no memory for a long list.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        self.list_groups(ListGroupsRequest::default()).await?.try_collect().await
    }

    /// Describes the chosen groups one by one, in the order of their names.
    pub async fn list_groups(&self, choice: ListGroupsRequest) -> Result<Listing<Group>> {
        Ok(self.items(call!(self, list_groups, choice)?))
    }

    /// Moves a group to `start` in `topic`, or in all topics that it reads. Retries of earlier messages stay.
    pub async fn reset_group(&self, name: &str, topic: Option<&str>, start: Start) -> Result<Group> {
        call!(self, reset_group, reset_request(name, topic, start), LONG_CALL_TIME)
    }

    /// How many messages [`Admin::reset_group`] would skip and repeat. It changes nothing.
    pub async fn preview_reset(&self, name: &str, topic: Option<&str>, start: Start) -> Result<ResetPreview> {
        call!(self, preview_reset, reset_request(name, topic, start), LONG_CALL_TIME)
    }

    /// Deletes a group, with its positions and waiting retries. Its dead letters stay.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        call!(self, delete_group, v1::Name { name: name.into() }, LONG_CALL_TIME)?;
        Ok(())
    }

    /// Deletes a group's position and waiting retries in one topic. Its dead letters stay.
    pub async fn unsubscribe(&self, group: &str, topic: &str) -> Result<Group> {
        call!(
            self,
            unsubscribe,
            v1::UnsubscribeRequest { group: group.into(), topic: topic.into() },
            LONG_CALL_TIME
        )
    }

    /// The producers that the broker remembers, so as to store their resends once.
    pub async fn list_producers(&self) -> Result<Listing<RememberedProducer>> {
        Ok(self.items(call!(self, list_producers, v1::Empty {})?))
    }

    /// The newest messages that have an id or key, each with its life in every group.
    pub async fn find(&self, id_or_key: &str, topic: Option<&str>) -> Result<Lives> {
        call!(self, find, v1::FindRequest { key: id_or_key.into(), topic: topic.unwrap_or_default().into() })
    }

    /// The nodes of the cluster. A node answers this even while it has no leader.
    pub async fn cluster_nodes(&self) -> Result<Vec<ClusterNode>> {
        let call = || async { self.transport.cluster().get_nodes(v1::Empty {}).await };
        Ok(self.transport.call(Duration::ZERO, call).await?.nodes)
    }

    /// Has the broker become a cluster of one. [`Admin::cluster_nodes`] shows when it leads.
    pub async fn init_cluster(&self) -> Result<()> {
        self.transport.within(CALL_TIMEOUT, self.transport.cluster().init(v1::Empty {})).await.map(drop)
    }

    /// Has the leader hand over to `node`, or else to any follower. It gives the address of the next leader
    /// at once, and [`Admin::cluster_nodes`] shows when that one leads.
    pub async fn transfer_leadership(&self, node: Option<&str>) -> Result<String> {
        let name = v1::Name { name: node.unwrap_or_default().into() };
        Ok(self
            .transport
            .within(CALL_TIMEOUT, self.transport.cluster().transfer(name))
            .await?
            .into_inner()
            .name)
    }

    /// Takes the node with this `cluster_address` out of the cluster.
    pub async fn remove_node(&self, node: &str) -> Result<()> {
        let name = v1::Name { name: node.into() };
        self.transport.within(CALL_TIMEOUT, self.transport.cluster().remove_node(name)).await.map(drop)
    }

    /// Takes a node out of routes and readiness until its restart. If it leads, it soon hands over.
    pub async fn drain_node(&self, node: &str) -> Result<()> {
        self.set_drained(node, true).await
    }

    /// Lets a node that is drained have clients again.
    pub async fn undo_drain(&self, node: &str) -> Result<()> {
        self.set_drained(node, false).await
    }

    async fn set_drained(&self, node: &str, is_drained: bool) -> Result<()> {
        let request = || v1::DrainNodeRequest { address: node.into(), undo: !is_drained };
        let call = || async { self.transport.cluster().drain_node(request()).await };
        self.transport.call(Duration::ZERO, call).await.map(drop)
    }

    /// Has a node set its files aside, and join anew. [`Admin::cluster_nodes`] then shows it with a new id.
    pub async fn replace_node(&self, node: &str) -> Result<()> {
        let name = v1::Name { name: node.into() };
        self.transport.within(CALL_TIMEOUT, self.transport.cluster().replace_node(name)).await.map(drop)
    }

    /// Compares the nodes. It takes as long as each needs to read all of its segments.
    pub async fn check_cluster(&self) -> Result<ClusterCheck> {
        let call = || async { self.transport.cluster().check(v1::Empty {}).await };
        self.transport.call_that_takes(TIME_TO_CHECK, call).await
    }
}
