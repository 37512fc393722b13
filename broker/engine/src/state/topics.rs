use std::sync::Arc;

use reentry_store::Slot;

use crate::record::TopicSet;
use crate::{Address, Engine, Interest, MessageType, Result};

/// The topic in which retries and timed messages show while they wait, a queue for each level.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Where a transaction's message waits for its commit.
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Where a transaction's message goes when no producer will say how it ended.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// With a group's name after it, the topic of that group's dead letters.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// With a group's name after it, the topic from which that group pulls its retries in offset mode.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// Then `parent$name`. No user's topic has a dollar sign.
pub(crate) const LITE_PREFIX: &str = "%LMQ%$";
/// Then a producer group's name. Such a topic holds nothing, and is only waited on.
pub(crate) const CHECKER_PREFIX: &str = "%CHECK%$";

pub(crate) const SCHEDULE_ID: u32 = 1;
pub(crate) const HALF_ID: u32 = 2;
pub(crate) const FIRST_FREE_ID: u32 = 16;

/// What a topic is for, which its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    DeadLetters,
    Retries,
    /// [`SCHEDULE_TOPIC`] or [`HALF_TOPIC`].
    Waiting,
    Undecided,
    /// One lite topic: a single ordered queue over some of its parent's messages.
    Lite,
    /// It stands for a producer group that is asked about its transactions.
    Checker,
}

impl Role {
    /// The role of the topic called `name`.
    pub fn of(name: &str) -> Self {
        match name {
            SCHEDULE_TOPIC | HALF_TOPIC => Self::Waiting,
            UNDECIDED_TOPIC => Self::Undecided,
            _ if name.starts_with(DEAD_LETTER_PREFIX) => Self::DeadLetters,
            _ if name.starts_with(RETRY_PREFIX) => Self::Retries,
            _ if name.starts_with(LITE_PREFIX) => Self::Lite,
            _ if name.starts_with(CHECKER_PREFIX) => Self::Checker,
            _ => Self::Plain,
        }
    }
}

pub(crate) struct Topic {
    pub name: Arc<str>,
    pub role: Role,
    pub accepts: MessageType,
    pub queues: Vec<Queue>,
    pub first_queues: u32,
    pub subscriptions: Vec<u32>,
    /// Whether any group has been given a message from it.
    pub was_read: bool,
    pub is_deleted: bool,
    /// The queue for the next send that has no preference.
    pub rotation: u32,
}

#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Queue {
    /// The next offset to give.
    #[prost(uint64, tag = "1")]
    pub end: u64,
    /// The end as readers see it: only what is committed.
    #[prost(uint64, tag = "2")]
    pub visible: u64,
    /// How many slots it has, which is less than `end` once some have gone.
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// Its number among all queues ever made, for flat ids.
    #[prost(uint32, tag = "4")]
    pub serial: u32,
}

impl Topic {
    /// Its name or, for a lite topic, its parent's.
    pub fn name_for_senders(&self) -> Arc<str> {
        let lite = self.name.strip_prefix(LITE_PREFIX).and_then(|names| names.split_once('$'));
        lite.map_or_else(|| self.name.clone(), |(parent, _)| parent.into())
    }

    pub fn record(&self, id: u32) -> TopicSet {
        TopicSet {
            id,
            name: self.name.to_string(),
            queues: self.queues.len() as u32,
            accepts: self.accepts.into(),
            first_queues: self.first_queues,
        }
    }
}

impl Engine {
    pub(super) fn apply_topic_set(&mut self, set: TopicSet) {
        self.next_id = self.next_id.max(set.id + 1);
        let topic = self.topics.entry(set.id).or_insert_with(|| Topic {
            name: set.name.as_str().into(),
            role: Role::of(&set.name),
            accepts: MessageType::Any,
            queues: Vec::new(),
            first_queues: set.first_queues,
            subscriptions: Vec::new(),
            was_read: false,
            is_deleted: false,
            rotation: 0,
        });
        topic.accepts = set.accepts();
        for queue in topic.queues.len() as u32..set.queues {
            topic.queues.push(Queue { serial: self.queues_by_serial.len() as u32, ..Queue::default() });
            self.queues_by_serial.push((set.id, queue));
        }
        self.deleted_topics.remove(&topic.name);
        for &subscription in &topic.subscriptions {
            self.subscriptions[subscription].cursors.resize(set.queues as usize, 0);
        }
        self.topic_ids.insert(topic.name.clone(), set.id);
    }

    /// The place that the next message of a queue will take.
    pub(crate) fn end_of(&self, topic: u32, queue: u32) -> Address {
        Address { topic, queue, offset: self.topics[topic].queues[queue as usize].end }
    }

    pub(super) fn enqueue(&mut self, address: Address, slot: Slot) -> Result<()> {
        self.store.index().put_slot(address.queue_key(), Slot { offset: address.offset, ..slot })?;
        let queue = &mut self.topics[address.topic].queues[address.queue as usize];
        (queue.end, queue.count) = (address.offset + 1, queue.count + 1);
        let entry = self.store.last_index();
        self.uncommitted.pop_back_if(|(last, at)| *last == entry && at.queue_key() == address.queue_key());
        self.uncommitted.push_back((entry, address));
        Ok(())
    }

    pub(super) fn dequeue(&mut self, address: Address) -> Result<()> {
        if self.store.index().remove_slot(address.queue_key(), address.offset)?.is_some() {
            self.topics[address.topic].queues[address.queue as usize].count -= 1;
        }
        Ok(())
    }

    /// Lets readers see what entries up to `committed` have enqueued.
    pub(crate) fn reveal(&mut self, committed: u64) {
        while let Some((_, address)) = self.uncommitted.pop_front_if(|(entry, _)| *entry <= committed) {
            self.topics[address.topic].queues[address.queue as usize].visible = address.offset + 1;
            self.woken.insert(Interest::Topic(crate::TopicId(address.topic)));
        }
    }
}
