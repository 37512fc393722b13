//! A topic as JSON.

use reentry_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use super::names::TopicType;
use crate::text::units::TextDuration;

/// A topic as it stands.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub name: String,
    pub r#type: TopicType,
    pub messages: u64,
    /// What its messages take in the log.
    pub bytes: u64,
    /// Messages are dropped at this age, even unread. Null means no limit.
    #[schema(required)]
    pub max_age: Option<TextDuration>,
    /// The oldest messages are dropped beyond this size, even unread. Null means no limit.
    #[schema(required)]
    pub max_bytes: Option<u64>,
    /// Timed messages and open transactions that are bound for it.
    pub withheld: u64,
    pub queues: Vec<Queue>,
    /// The groups that read it.
    pub groups: Vec<String>,
}

/// One queue of a topic.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub queue: usize,
    /// The offset of its oldest message.
    pub first: u64,
    /// The offset that its next message will have.
    pub end: u64,
    pub messages: u64,
    /// In the schedule topic, the delay of the queue's level.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub delay: Option<TextDuration>,
}

impl From<v1::Topic> for Topic {
    fn from(topic: v1::Topic) -> Self {
        let queues = topic.queues.iter().enumerate().map(|(number, queue)| Queue {
            queue: number,
            first: queue.first,
            end: queue.end,
            messages: queue.messages,
            delay: queue.delay.map(TextDuration::from_micros),
        });
        Self {
            r#type: topic.topic_type().into(),
            messages: topic.queues.iter().map(|queue| queue.messages).sum(),
            bytes: topic.bytes,
            withheld: topic.withheld,
            max_age: (topic.max_age > 0).then(|| TextDuration::from_micros(topic.max_age)),
            max_bytes: (topic.max_bytes > 0).then_some(topic.max_bytes),
            queues: queues.collect(),
            name: topic.name,
            groups: topic.groups,
        }
    }
}
