//! Finding and describing topics.

use std::sync::Arc;
use std::time::Duration;

use reentry_store::work;

use crate::model::limits::check_new_topic_name;
use crate::model::{Address, JobId, MessageType, Refusal, Result, Role, TopicId, require};
use crate::state::parts::topic::Topic;
use crate::state::whole::State;

/// A topic as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicReport {
    /// Its name.
    pub name: Arc<str>,
    /// The messages that it takes.
    pub accepts: MessageType,
    /// Its queues, from number 0.
    pub queues: Vec<QueueReport>,
    /// The groups that read it.
    pub groups: Vec<Arc<str>>,
    /// What its messages take in the log.
    pub bytes: u64,
    /// The age beyond which its messages go even if they are unread; zero for none.
    pub max_age: Duration,
    /// The same for its size.
    pub max_bytes: u64,
    /// How many timed messages and open transactions are bound for it.
    pub withheld: u64,
}

/// The figures of a topic that take no look at the index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicCounts {
    /// How many messages have ever arrived in it.
    pub arrived: u64,
    /// How many it holds.
    pub messages: u64,
    /// What those take in the log.
    pub bytes: u64,
}

/// A queue of a topic as it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueReport {
    /// The offset of its oldest message.
    pub first: u64,
    /// The offset that its next message will have.
    pub end: u64,
    /// How many messages it holds.
    pub messages: u64,
}

impl State {
    /// The topic called `name`, if there is one.
    pub fn find_topic(&self, name: &str) -> Result<TopicId> {
        let is_usable =
            |&id: &TopicId| id != TopicId::HISTORY && !self.catalog.has_lost_parent(self.topic(id));
        if let Some(id) = self.catalog.topic_id(name).filter(is_usable) {
            return Ok(id);
        }
        check_new_topic_name(name)?;
        let advice = match Role::of(name) {
            Role::Plain => format!("create it with `reentry topic create '{name}'`"),
            _ => "the broker makes it with its first message".into(),
        };
        Err(Refusal::TopicNotFound.because(format!("the topic {name} does not exist: {advice}")))
    }

    /// The names of all topics, sorted, without the hidden ones. It takes no heed of a quota, so a running
    /// broker uses [`Leader::visit_names`](crate::Leader::visit_names).
    pub fn topic_names(&self) -> Vec<Arc<str>> {
        let is_listed = |name: &&Arc<str>| !matches!(Role::of(name), Role::Lite | Role::Internal);
        let mut names = Vec::from_iter(self.catalog.topic_names().filter(is_listed).cloned());
        names.sort_unstable();
        names
    }

    /// Whether the name is that of a topic which was deleted and has not been made again.
    pub fn was_deleted(&self, name: &str) -> bool {
        self.catalog.past.get(name).is_some_and(|past| past.is_deleted)
    }

    /// How many queues a topic has, and which messages it takes.
    pub fn topic_shape(&self, topic: TopicId) -> (u32, MessageType) {
        self.catalog.topic(topic).map_or((0, MessageType::Any), |topic| (topic.queue_count(), topic.accepts))
    }

    /// Counts what a topic has.
    pub fn topic_counts(&self, name: &str) -> Result<TopicCounts> {
        let topic = self.topic(self.find_topic(name)?);
        work::count(topic.queues.len().div_ceil(8));
        let arrived = topic.queues.iter().map(|queue| queue.end).sum();
        Ok(TopicCounts { arrived, messages: topic.messages(), bytes: topic.bytes() })
    }

    /// Describes a topic.
    pub fn topic_report(&self, name: &str) -> Result<TopicReport> {
        let topic = self.topic(self.find_topic(name)?);
        work::count(16 + topic.queues.len() + 2 * topic.subscriptions.len());
        let mut queues = Vec::new();
        for (number, queue) in (0..).zip(&topic.queues) {
            let oldest = self.slot_from(Address::start_of(topic.id, number))?;
            let first = oldest.map_or(queue.end, |slot| slot.offset);
            queues.push(QueueReport { first, end: queue.end, messages: queue.count });
        }
        Ok(TopicReport {
            name: topic.name.clone(),
            accepts: topic.accepts,
            queues,
            groups: topic.subscriptions.iter().map(|&id| self.group_of(id).name.clone()).collect(),
            bytes: topic.bytes(),
            max_age: Duration::from_micros(topic.max_age),
            max_bytes: topic.max_bytes,
            withheld: topic.withheld,
        })
    }

    /// The topic of an id that a caller has kept. It may have gone since.
    pub(crate) fn require_topic(&self, id: TopicId) -> Result<&Topic> {
        let found = self.catalog.topic(id).filter(|topic| !self.catalog.has_lost_parent(topic));
        found.ok_or_else(|| Refusal::TopicNotFound.because("the topic has been deleted"))
    }

    pub(crate) fn check_accepts(&self, topic: TopicId, sent: MessageType) -> Result<()> {
        let Topic { name, accepts, .. } = self.require_topic(topic)?;
        require!(
            *accepts == MessageType::Any || *accepts == sent,
            WrongMessageType,
            "the topic {name} takes only messages of type {accepts:?}, not {sent:?}"
        );
        Ok(())
    }

    pub(crate) fn check_queue(&self, topic: TopicId, queue: u32) -> Result<()> {
        let topic = self.require_topic(topic)?;
        let queues = topic.queue_count();
        require!(
            queue < queues,
            IllegalQueue,
            "the topic {} has {queues} queues, so no queue {queue}",
            topic.name
        );
        Ok(())
    }

    /// Whether a topic, a group, a subscription or a job has this id.
    pub(in crate::state) fn is_id_in_use(&self, id: u32) -> bool {
        self.catalog.entity(id).is_some() || self.jobs.get(JobId(id)).is_some()
    }
}
