//! Topics as classic clients see them, which includes those that would be made on first use.

use reentry_engine::limits::is_light_queue;
use reentry_engine::{
    Config, Leader, MessageType, Refusal, Result, Role, Start, Time, TopicId, namespace_of_reasons,
};

use super::caller::ClassicCaller;
use crate::BROKER_NAME;
use crate::service::access::Need;

pub(crate) const CLUSTER: &str = "DefaultCluster";
/// The topic whose route a producer takes for one that does not exist yet.
pub(crate) const TEMPLATE_TOPIC: &str = "TBW102";
pub(crate) const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

#[derive(Clone, Copy)]
pub(crate) enum Permission {
    Read,
    ReadWrite,
    /// Producers may also take its route for topics that do not exist yet.
    Template,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub queues: u32,
    pub permission: Permission,
    pub accepts: MessageType,
}

/// A topic that would be made on first use has its route already, or a consumer that starts before
/// the first producer would wait half a minute for it, or refuse to start. A deleted one has none.
pub(in crate::service) fn shape(engine: &Leader, name: &str) -> Result<Shape> {
    let config = engine.config();
    match engine.find_topic(name) {
        Ok(topic) => {
            let (queues, accepts) = engine.topic_shape(topic);
            let permission = match Role::of(name) {
                Role::Waiting | Role::Undecided => Permission::Read,
                _ => Permission::ReadWrite,
            };
            Ok(Shape { queues, permission, accepts })
        }
        _ if name == TEMPLATE_TOPIC && config.auto_create_topics => {
            Ok(Shape { permission: Permission::Template, ..first_shape(config, name) })
        }
        _ if namespace_of_reasons(name).is_some() => Ok(Shape { queues: 1, ..first_shape(config, name) }),
        Err(error) if error.refusal() != Some(Refusal::TopicNotFound) => Err(error),
        _ if always_has_route(name) => Ok(first_shape(config, name)),
        Err(error) if engine.was_deleted(name) => Err(error),
        Err(error) if !config.auto_create_topics && !is_light_queue(name) => Err(error),
        _ => Ok(first_shape(config, name)),
    }
}

/// Tools find the broker through the routes of these.
fn always_has_route(name: &str) -> bool {
    Role::of(name) == Role::Retries || [CLUSTER, BROKER_NAME, REPLY_TOPIC].contains(&name)
}

/// The shape of a topic that does not exist yet.
fn first_shape(config: &Config, name: &str) -> Shape {
    let is_ordinary = Role::of(name) == Role::Plain && !is_light_queue(name) && !always_has_route(name);
    let queues = if is_ordinary { config.default_queues } else { 1 };
    Shape { queues, permission: Permission::ReadWrite, accepts: MessageType::Any }
}

/// Consumers find their retry topic whatever the settings, and do not bring a deleted topic back.
pub(super) fn topic_to_read(engine: &mut Leader, name: &str, now: Time) -> Result<TopicId> {
    match engine.find_topic(name) {
        Err(_) if Role::of(name) == Role::Retries => engine.set_topic(name, None, None, now),
        Err(_) if !engine.was_deleted(name) => engine.use_topic(name, now),
        found => found,
    }
}

/// Makes no topic. It gives none for one that has a route but has not been made yet, and so is empty.
pub(in crate::service) fn topic_to_look_at(engine: &Leader, name: &str) -> Result<Option<TopicId>> {
    match engine.find_topic(name) {
        Err(error) if error.refusal() == Some(Refusal::TopicNotFound) => shape(engine, name).map(|_| None),
        found => found.map(Some),
    }
}

impl ClassicCaller {
    pub fn route(&self, topic: &str) -> Result<Shape> {
        self.caller.run(&[], |engine, _| self.visible_shape(engine, topic))
    }

    /// A user learns nothing of a topic that it may not use, not even whether it exists. It still
    /// gets a shape, since a client hides why a route was refused, but reports why a send was.
    pub(super) fn visible_shape(&self, engine: &Leader, topic: &str) -> Result<Shape> {
        if topic == TEMPLATE_TOPIC || self.caller.principal.allows(engine, Need::Use(topic)) {
            shape(engine, topic)
        } else {
            Ok(first_shape(engine.config(), topic))
        }
    }

    /// The offset at which a reader would begin with `start`, and when the message there was stored.
    pub fn offset_of(&self, name: &str, queue: u32, start: Start) -> Result<(u64, Option<Time>)> {
        self.caller.run(&[Need::Use(name)], |engine, now| {
            let Some(topic) = topic_to_look_at(engine, name)? else { return Ok((0, None)) };
            let offset = engine.offset_of(topic, queue, start, now)?;
            Ok((offset, engine.stored_at(topic, queue, offset)?))
        })
    }
}
