//! The two ways to name a message: in its topic, and as one subscription owes it.

use super::ids::{SubscriptionId, TopicId};

/// Where a message is in a topic. It survives restarts, and says nothing about files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// The topic.
    pub topic: TopicId,
    /// The queue's number in the topic.
    pub queue: u32,
    /// The message's number in the queue.
    pub offset: u64,
}

/// A message as one subscription owes it. The subscription implies the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Item {
    pub subscription: SubscriptionId,
    pub queue: u32,
    pub offset: u64,
}

/// The first word of a key in the tables. It keeps the rows of one queue together.
fn queue_key(owner: u32, queue: u32) -> u64 {
    u64::from(owner) << 32 | u64::from(queue)
}

impl Address {
    /// The lowest address of a queue.
    pub(crate) fn start_of(topic: TopicId, queue: u32) -> Self {
        Self { topic, queue, offset: 0 }
    }

    /// The address of the history entry with this number.
    pub(crate) fn in_history(number: u64) -> Self {
        Self { topic: TopicId::HISTORY, queue: 0, offset: number }
    }

    /// Another offset of the same queue.
    pub(crate) fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    pub(crate) fn owed_to(self, subscription: SubscriptionId) -> Item {
        Item { subscription, queue: self.queue, offset: self.offset }
    }

    pub(crate) fn queue_key(self) -> u64 {
        queue_key(self.topic.0, self.queue)
    }

    pub(crate) fn key(self) -> [u64; 2] {
        [self.queue_key(), self.offset]
    }

    pub(crate) fn from_key([queue, offset]: [u64; 2]) -> Self {
        Self { topic: TopicId((queue >> 32) as u32), queue: queue as u32, offset }
    }
}

impl Item {
    /// The lowest item of a queue.
    pub fn start_of(subscription: SubscriptionId, queue: u32) -> Self {
        Self { subscription, queue, offset: 0 }
    }

    /// Another offset of the same queue.
    pub fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// The item at the next offset.
    pub fn next(self) -> Self {
        self.at(self.offset + 1)
    }

    pub fn in_topic(self, topic: TopicId) -> Address {
        Address { topic, queue: self.queue, offset: self.offset }
    }

    pub fn queue_key(self) -> u64 {
        queue_key(self.subscription.0, self.queue)
    }

    pub fn key(self) -> [u64; 2] {
        [self.queue_key(), self.offset]
    }

    pub fn from_key([queue, offset]: [u64; 2]) -> Self {
        Self { subscription: SubscriptionId((queue >> 32) as u32), queue: queue as u32, offset }
    }
}
