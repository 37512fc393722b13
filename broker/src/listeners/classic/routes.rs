//! The name server's part: which queues a topic has, and where the broker is.

use reentry_engine::limits::is_light_queue;
use reentry_engine::{Config, Engine, Refusal, Result, Role};

use super::codes::NO_TOPIC;
use super::request::{Fault, Outcome, answer, success};
use super::wire::Command;
use super::{CLUSTER, Session};
use crate::BROKER_NAME;
use crate::access::Need;

/// The topic whose route a producer takes for one that does not exist yet.
pub(super) const TEMPLATE_TOPIC: &str = "TBW102";
pub(super) const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

pub(super) const READ: u32 = 4;
pub(super) const WRITE: u32 = 2;
const INHERIT: u32 = 1;

/// A topic's number of queues and its permission.
///
/// One that would be made on first use has its route already, or a consumer that starts before
/// the first producer would wait half a minute for it, or refuse to start. A deleted one has none.
pub(super) fn shape(engine: &Engine, name: &str) -> Result<(u32, u32)> {
    let config = engine.config();
    match engine.find_topic(name) {
        Ok(topic) => Ok((
            engine.topic_shape(topic).0,
            if matches!(Role::of(name), Role::Waiting | Role::Undecided) { READ } else { READ | WRITE },
        )),
        _ if name == TEMPLATE_TOPIC && config.auto_create_topics => {
            Ok((config.default_queues, READ | WRITE | INHERIT))
        }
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
fn first_shape(config: &Config, name: &str) -> (u32, u32) {
    let is_ordinary = Role::of(name) == Role::Plain && !is_light_queue(name) && !always_has_route(name);
    (if is_ordinary { config.default_queues } else { 1 }, READ | WRITE)
}

impl Session {
    /// Old clients want the broker's id as a bare number, and Go's cuts this text at its punctuation.
    fn broker_data(&self, request: &Command) -> String {
        let (id, address) = (if request.is_modern() { r#""0""# } else { "0" }, self.broker_address());
        format!(
            r#"{{"brokerAddrs":{{{id}:"{address}"}},"brokerName":"{BROKER_NAME}","cluster":"{CLUSTER}"}}"#
        )
    }

    /// A user learns nothing of a topic that it may not use, not even whether it exists. It still
    /// gets a route, since a client hides why a route was refused, but reports why a send was.
    fn shape_for_caller(&self, engine: &Engine, topic: &str) -> Result<(u32, u32)> {
        if topic == TEMPLATE_TOPIC || self.caller.allows(engine, Need::Use(topic)) {
            shape(engine, topic)
        } else {
            Ok(first_shape(engine.config(), topic))
        }
    }

    pub(super) fn route(&self, request: &Command) -> Outcome {
        let topic = request.text("topic")?;
        let (queues, permission) = match self.run(|engine, _| self.shape_for_caller(engine, topic)) {
            Ok(shape) => shape,
            // Every producer keeps asking for this one, to learn whether topics are made on first use.
            Err(error) if topic == TEMPLATE_TOPIC => return Ok(answer(NO_TOPIC, error.to_string())),
            Err(error) if error.refusal().is_some() => return Err(Fault(NO_TOPIC, error.to_string())),
            Err(error) => return Err(error.into()),
        };
        let queue_data = serde_json::json!({
            "brokerName": BROKER_NAME, "perm": permission, "readQueueNums": queues, "topicSysFlag": 0, "writeQueueNums": queues,
        });
        let broker = self.broker_data(request);
        Ok(success().with_body(format!(
            r#"{{"brokerDatas":[{broker}],"filterServerTable":{{}},"queueDatas":[{queue_data}]}}"#
        )))
    }

    pub(super) fn cluster_info(&self, request: &Command) -> Outcome {
        let broker = self.broker_data(request);
        Ok(success().with_body(format!(
            r#"{{"brokerAddrTable":{{"{BROKER_NAME}":{broker}}},"clusterAddrTable":{{"{CLUSTER}":["{BROKER_NAME}"]}}}}"#
        )))
    }
}
