//! The queues of a topic, as RocketMQ 5's clients ask for them.

use reentry_engine::limits::check_group_name;
use reentry_engine::{Leader, MessageType, Refusal, Result, Role, Time, namespace_of_reasons};

use super::access::Need;
use super::caller::Caller;
use super::join::Consumer;

/// The topic is made if topics are made on first use, since no client sends without a route.
fn shape(engine: &mut Leader, name: &str, now: Time) -> Result<(u32, MessageType)> {
    if matches!(Role::of(name), Role::Waiting | Role::Lite | Role::Internal) {
        return Err(Refusal::IllegalTopic.because(format!("{name} is a system topic")));
    }
    if namespace_of_reasons(name).is_some() {
        return Ok((1, MessageType::Normal));
    }
    let topic = engine.use_topic(name, now)?;
    Ok(engine.topic_shape(topic))
}

impl Caller {
    /// How many queues a topic has, and which type of message it accepts.
    pub fn route(&self, topic: &str) -> Result<(u32, MessageType)> {
        self.run(&[Need::Use(topic)], |engine, now| shape(engine, topic, now))
    }
}

impl Consumer<'_> {
    /// How many queues a push consumer is to poll one by one. Any poll may be answered from any queue,
    /// so this gives none, for one poll of all. But a FIFO group gets only one message from a poll,
    /// and so has a poll for each queue.
    pub fn queues_to_poll(&self) -> Result<Option<u32>> {
        self.caller.run(&self.needs(), |engine, now| {
            check_group_name(self.group)?;
            let (queues, _) = shape(engine, self.topic, now)?;
            Ok(engine.group_rules(self.group).fifo.then_some(queues))
        })
    }
}
