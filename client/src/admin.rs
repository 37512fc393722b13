//! The operator's calls, and what they give.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt, stream};
use reentry_proto::v1::{self, micros};
pub use reentry_proto::v1::{
    Action, AmqpQueue, Binding, ClusterCheck, ClusterNode, Entries, Group, Job, Life, ListGroupsRequest,
    ListTopicsRequest, Lives, MAX_ENTRIES, Member, NodeCheck, NodeRole, Progress, Queue, Reason,
    RememberedProducer, Selection, Step, Topic, TopicKind, TopicType, Trace, step, trace,
};
use tonic::Streaming;

use crate::error::{Error, Result};
use crate::message::Delivery;
use crate::subscription::Start;
use crate::transport::{CALL_TIMEOUT, Transport};

/// How long the broker may take to go through all of a group's failures.
const LONG_CALL_TIME: Duration = Duration::from_mins(10);
/// How long the nodes of a cluster may take to read all of their segments.
const TIME_TO_CHECK: Duration = Duration::from_hours(24);

/// A list of any length, which the broker makes as it is read.
pub type Listing<T> = BoxStream<'static, Result<T>>;

/// The two lists of a group's failed messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failed {
    /// Those that wait for a retry.
    Retries,
    /// Its dead letters, oldest first.
    DeadLetters,
}

/// What [`Admin::count`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Count {
    /// How many messages there are.
    pub total: u64,
    /// How many there are for each reason. [`Selection::exact_reason`] selects those of one.
    pub reasons: Vec<Reason>,
    /// Selects what was counted, and nothing that has failed since. Give it to [`Admin::start_job`].
    pub selection: Selection,
}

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
    /// For an AMQP queue: whether a nack backs off. Unless this is set, it does once a backoff or limit is.
    pub amqp_retry: Option<bool>,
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
        let request = v1::ResetGroupRequest {
            name: name.into(),
            topic: topic.unwrap_or_default().into(),
            start: Some(start.into()),
        };
        call!(self, reset_group, request, LONG_CALL_TIME)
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

    /// The messages that wait for a retry by `group`, each with its [`Origin`](crate::Origin).
    pub fn retries(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.failed(group, Failed::Retries, Selection::default())
    }

    /// The dead letters of `group`, oldest first, each with its [`Origin`](crate::Origin).
    pub fn dead_letters(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.failed(group, Failed::DeadLetters, Selection::default())
    }

    /// The selected messages of one of the two lists, each with its [`Origin`](crate::Origin).
    pub fn failed(
        &self,
        group: &str,
        list: Failed,
        selection: Selection,
    ) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        // The first page is short, so that it comes quickly.
        let first =
            v1::ListRequest { group: group.into(), from: None, selection: Some(selection), limit: 100 };
        let pages = stream::try_unfold((self.clone(), Some(first)), move |(admin, request)| async move {
            let Some(request) = request else { return Ok(None) };
            let v1::Page { messages, next } = admin.page(list, request.clone()).await?;
            let next = next.map(|next| v1::ListRequest { from: Some(next), limit: 0, ..request });
            let deliveries = messages.into_iter().map(|stored| Ok(Delivery::from(stored)));
            Ok(Some((stream::iter(deliveries), (admin, next))))
        });
        Box::pin(pages.try_flatten())
    }

    async fn page(&self, list: Failed, request: v1::ListRequest) -> Result<v1::Page> {
        match list {
            Failed::Retries => call!(self, list_retries, request),
            Failed::DeadLetters => call!(self, list_dead_letters, request),
        }
    }

    /// Counts the selected messages by the last line of the reason for their last failure. The commonest
    /// reason comes first.
    pub async fn reasons(&self, group: &str, list: Failed, selection: Selection) -> Result<Vec<Reason>> {
        Ok(self.count_reasons(group, list, selection).await?.reasons)
    }

    /// Counts the selected messages, so that a job can then act on just those.
    pub async fn count(&self, group: &str, list: Failed, selection: Selection) -> Result<Count> {
        let v1::Reasons { reasons, counted } = self.count_reasons(group, list, selection).await?;
        let Some(selection) = counted else {
            return Err(Error::invalid(
                "this broker is too old to select messages exactly; upgrade it".into(),
            ));
        };
        Ok(Count { total: reasons.iter().map(|reason| reason.count).sum(), reasons, selection })
    }

    async fn count_reasons(&self, group: &str, list: Failed, selection: Selection) -> Result<v1::Reasons> {
        let request =
            v1::ListRequest { group: group.into(), selection: Some(selection), ..Default::default() };
        match list {
            Failed::Retries => call!(self, count_retries, request, LONG_CALL_TIME),
            Failed::DeadLetters => call!(self, count_dead_letters, request, LONG_CALL_TIME),
        }
    }

    /// Has the broker work through what has failed until now, at most `rate` a second. The call is
    /// not repeated if the connection breaks, as that could start a second job.
    pub async fn start_job(
        &self,
        group: &str,
        action: Action,
        selection: Selection,
        rate: Option<u32>,
    ) -> Result<Job> {
        if selection.entries.is_some() || selection.exact_reason.is_some() {
            // An older broker would ignore these fields, and act on all messages. A count fails on such a broker.
            let is_dead = matches!(action, Action::Redrive | Action::Purge);
            let list = if is_dead { Failed::DeadLetters } else { Failed::Retries };
            let nothing = Selection { entries: Some(Entries::default()), ..Selection::default() };
            self.count(group, list, nothing).await?;
        }
        let request = v1::StartJobRequest {
            group: group.into(),
            action: action.into(),
            selection: Some(selection),
            rate: rate.unwrap_or(0),
        };
        match self.transport.admin().start_job(request).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(self.transport.error(&status)),
        }
    }

    /// A job as it stands.
    pub async fn job(&self, id: u32) -> Result<Job> {
        call!(self, get_job, v1::JobId { id })
    }

    /// The running jobs, and the last hundred that have ended.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        self.items(call!(self, list_jobs, v1::Empty {})?).try_collect().await
    }

    /// Stops a job where it is.
    pub async fn cancel_job(&self, id: u32) -> Result<Job> {
        call!(self, cancel_job, v1::JobId { id })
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
