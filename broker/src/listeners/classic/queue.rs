//! A queue, as the bodies of requests and responses name it.

use reentry_engine::QueueName;
use serde::{Deserialize, Serialize};

use super::lenient;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Queue {
    pub broker_name: String,
    #[serde(default, deserialize_with = "lenient::number")]
    pub queue_id: i32,
    pub topic: String,
}

impl Queue {
    /// A queue of this broker.
    pub fn new(topic: &str, number: u32) -> Self {
        Self { broker_name: crate::BROKER_NAME.into(), queue_id: number as i32, topic: topic.into() }
    }
}

impl From<Queue> for QueueName {
    fn from(queue: Queue) -> Self {
        Self { broker: queue.broker_name, topic: queue.topic, number: queue.queue_id }
    }
}

impl From<QueueName> for Queue {
    fn from(name: QueueName) -> Self {
        Self { broker_name: name.broker, queue_id: name.number, topic: name.topic }
    }
}
