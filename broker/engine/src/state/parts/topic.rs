//! A topic and the counters of its queues.

use std::sync::Arc;

use super::clock::LostTime;
use crate::model::names::parent_of_lite_topic;
use crate::model::record::{self, TopicSet};
use crate::model::snapshot::{PastStep, Queue};
use crate::model::{
    Address, ClockStep, Message, MessageType, Rare, Role, SubscriptionId, Time, TopicId, stable_hash,
};

pub(crate) struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub role: Role,
    /// For a lite topic, the topic under which it was made. That may have been deleted since.
    pub parent: Option<TopicId>,
    pub accepts: MessageType,
    pub queues: Vec<Queue>,
    /// How many queues it began with. Message groups keep to those.
    pub first_queues: u32,
    /// In microseconds; zero for no limit.
    pub max_age: u64,
    /// Zero for no limit.
    pub max_bytes: u64,
    /// Those that are not deleted, sorted.
    pub subscriptions: Vec<SubscriptionId>,
    /// Whether any group has been given a message from it.
    pub was_read: bool,
    pub is_deleted: bool,
    /// How many withheld messages are bound for it.
    pub withheld: u64,
    /// The AMQP queue whose own topic it is.
    pub amqp_queue: Option<SubscriptionId>,
    /// The AMQP queues that read it with a TTL or a length limit, sorted.
    pub limited_by: Rare<Vec<SubscriptionId>>,
    /// Whether a dead-letter exchange has sent it messages. Their envelopes are in their history.
    pub has_forwarded: bool,
    /// The steps of the clock since its oldest message arrived, oldest first.
    pub clock_steps: Rare<Vec<PastStep>>,
    /// The sum of all steps when its latest message arrived. Later steps are not in its list yet.
    pub steps_seen: i64,
}

impl Topic {
    /// A topic that has no queues and no settings yet.
    pub(super) fn new(set: &TopicSet, parent: Option<TopicId>) -> Self {
        Self {
            id: TopicId(set.id),
            name: set.name.as_str().into(),
            role: Role::of(&set.name),
            parent,
            accepts: MessageType::Any,
            queues: Vec::new(),
            first_queues: set.first_queues,
            max_age: 0,
            max_bytes: 0,
            subscriptions: Vec::new(),
            was_read: false,
            is_deleted: false,
            withheld: 0,
            amqp_queue: None,
            limited_by: Rare::default(),
            has_forwarded: false,
            clock_steps: Rare::default(),
            steps_seen: 0,
        }
    }

    /// About how many bytes its name and its lists take when it is saved.
    pub(super) fn size_of_lists(&self) -> usize {
        self.name.len() + self.queues.len() * (16 + 4 * self.clock_steps.len())
    }

    /// Its name or, for a lite topic, its parent's name.
    pub fn name_for_senders(&self) -> Arc<str> {
        parent_of_lite_topic(&self.name).map_or_else(|| self.name.clone(), Arc::from)
    }

    /// Names the FIFO queue that a message is in, if it must keep an order. It is never zero.
    pub fn fifo_key_of(&self, message: &Message) -> u64 {
        if self.role == Role::Lite || message.message_group.is_empty() {
            return 1;
        }
        stable_hash(message.message_group.as_bytes()) | 1
    }

    /// The queue for all messages of one message group or lite topic.
    pub fn queue_for_order(&self, key: &str) -> u32 {
        (stable_hash(key.as_bytes()) % u64::from(self.first_queues)) as u32
    }

    pub fn queue_count(&self) -> u32 {
        self.queues.len() as u32
    }

    pub fn messages(&self) -> u64 {
        self.queues.iter().map(|queue| queue.count).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.queues.iter().map(|queue| queue.bytes).sum()
    }

    /// Whether it loses messages from its front, because it is deleted or has a limit.
    pub fn is_shrinking(&self) -> bool {
        self.is_deleted || self.max_age > 0 || self.max_bytes > 0
    }

    /// Whether it is deleted, and no message is left in it or bound for it.
    pub fn is_unused(&self) -> bool {
        self.is_deleted && self.withheld == 0 && self.queues.iter().all(|queue| queue.count == 0)
    }

    /// How far the clock has been set since its latest message arrived.
    pub fn unseen_step(&self, lost_time: LostTime) -> ClockStep {
        ClockStep(lost_time.steps.saturating_sub(self.steps_seen))
    }

    /// When the message at `address` arrived by the clock as it is set now, given the time that was
    /// stored with it. Its age is counted from then.
    pub fn by_present_clock(&self, address: Address, stored_at: Time, lost_time: LostTime) -> Time {
        let mut arrived = self.unseen_step(lost_time).apply(stored_at);
        for past in self.clock_steps.iter() {
            if past.ends.get(address.queue as usize).is_some_and(|&end| address.offset < end) {
                arrived = ClockStep(past.step).apply(arrived);
            }
        }
        arrived
    }

    /// The record that would set it as it is now.
    pub fn settings(&self) -> TopicSet {
        TopicSet {
            id: self.id.0,
            name: self.name.to_string(),
            queues: self.queue_count(),
            accepts: record::MessageType::from(self.accepts).into(),
            first_queues: self.first_queues,
            max_age: self.max_age,
            max_bytes: self.max_bytes,
        }
    }
}
