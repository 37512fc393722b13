use std::collections::BTreeSet;

use reentry_engine::{Engine, MessageType, RETRY_PREFIX, Refusal, Result, Role, Time, TopicId};
use serde_json::{Map, Value, json};

use super::{data_version, queue_table};
use crate::access::Need;
use crate::listeners::classic::Session;
use crate::listeners::classic::clients::Queue;
use crate::listeners::classic::codes::BAD_PARAMETER;
use crate::listeners::classic::reading::topic_to_look_at;
use crate::listeners::classic::request::{Fault, Outcome, json, success};
use crate::listeners::classic::routes::{READ, REPLY_TOPIC, WRITE, shape};
use crate::listeners::classic::wire::Command;

const TYPES: [(&str, MessageType); 7] = [
    ("MIXED", MessageType::Any),
    ("UNSPECIFIED", MessageType::Any),
    ("NORMAL", MessageType::Normal),
    ("FIFO", MessageType::Fifo),
    ("DELAY", MessageType::Delay),
    ("TRANSACTION", MessageType::Transaction),
    ("LITE", MessageType::Lite),
];

/// Reads `+message.type=FIFO`, the one attribute that there is.
fn topic_type(attributes: &str) -> Outcome<MessageType> {
    let named = attributes
        .strip_prefix("+message.type=")
        .and_then(|name| TYPES.into_iter().find(|(known, _)| *known == name));
    named
        .map(|(_, accepts)| accepts)
        .ok_or_else(|| Fault(BAD_PARAMETER, format!("the attributes {attributes:?} are not supported")))
}

fn config(engine: &Engine, name: &str) -> Result<Value> {
    let (queues, permission) = shape(engine, name)?;
    let accepts = engine.find_topic(name).map_or(MessageType::Any, |topic| engine.topic_shape(topic).1);
    let type_name = TYPES.into_iter().find(|(_, ours)| *ours == accepts).map(|(name, _)| name);
    Ok(json!({
        "topicName": name, "readQueueNums": queues, "writeQueueNums": queues, "perm": permission,
        "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0, "order": false, "attributes": { "message.type": type_name },
    }))
}

/// Each group's retry topic is listed, so it can be looked at before it is made.
fn listed_topic(engine: &Engine, name: &str) -> Result<Option<TopicId>> {
    match Role::of(name) {
        Role::Retries => topic_to_look_at(engine, name),
        _ => engine.find_topic(name).map(Some),
    }
}

fn queue_stats(first: u64, end: u64, latest: i64) -> Value {
    json!({ "minOffset": first, "maxOffset": end, "lastUpdateTimestamp": latest })
}

impl Session {
    pub(super) fn update_topic(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        let queues: u32 = request.parsed("readQueueNums")?;
        let written: u32 = request.parsed("writeQueueNums")?;
        if queues != written {
            let cause = format!(
                "every queue can be read and written, so readQueueNums ({queues}) and writeQueueNums \
                 ({written}) must be equal"
            );
            return Err(Fault(BAD_PARAMETER, cause));
        }
        if request.parsed::<u32>("perm")? & (READ | WRITE) != READ | WRITE {
            return Err(Fault(
                BAD_PARAMETER,
                "every topic can be read and written, so perm must be 6".into(),
            ));
        }
        let accepts = request.optional_text("attributes").map(topic_type).transpose()?;
        // A group's retry and dead-letter topics always have one queue, whatever a tool's default is.
        let queues = (Role::of(name) == Role::Plain).then_some(queues);
        self.run(|engine, now| engine.set_topic(name, queues, accepts, now))?;
        Ok(success())
    }

    /// Tools ask twice, as there are two servers to them.
    pub(super) fn delete_topic(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        match self.run(|engine, now| engine.delete_topic(name, now)) {
            Err(error) if error.refusal() != Some(Refusal::TopicNotFound) => Err(error.into()),
            _ => Ok(success()),
        }
    }

    /// Tools find the groups by their retry topics, so each group's is listed.
    pub(super) fn list_topics(&self, only_system: bool) -> Outcome {
        let (topics, groups) = self.run(|engine, _| Ok((engine.topic_names(), engine.group_names())))?;
        let retries = groups.iter().map(|group| format!("{RETRY_PREFIX}{group}"));
        let is_system =
            |name: &String| matches!(Role::of(name), Role::Waiting | Role::Undecided) || name == REPLY_TOPIC;
        let names: BTreeSet<_> = topics
            .iter()
            .map(ToString::to_string)
            .chain(retries)
            .filter(|name| !only_system || is_system(name))
            .collect();
        json(&json!({ "topicList": names }))
    }

    pub(super) fn topic_config(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        json(&self.run(|engine, _| listed_topic(engine, name).and_then(|_| config(engine, name)))?)
    }

    pub(super) fn all_topic_configs(&self) -> Outcome {
        let table: Map<_, _> = self.run(|engine, _| {
            engine.topic_names().iter().map(|name| Ok((name.to_string(), config(engine, name)?))).collect()
        })?;
        json(&json!({ "topicConfigTable": table, "dataVersion": data_version() }))
    }

    pub(super) fn topic_stats(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        let rows: Vec<_> = self.run(|engine, _| {
            let Some(topic) = listed_topic(engine, name)? else {
                return Ok(vec![(Queue::new(name, 0), queue_stats(0, 0, 0))]);
            };
            let queues = engine.topic_report(name)?.queues;
            let row = |(number, queue): (u32, reentry_engine::QueueReport)| {
                let latest =
                    engine.stored_at(topic, number, queue.end.saturating_sub(1))?.map_or(0, Time::as_millis);
                Ok((Queue::new(name, number), queue_stats(queue.first, queue.end, latest)))
            };
            (0..).zip(queues).map(row).collect()
        })?;
        Ok(success().with_body(queue_table(rows)))
    }

    pub(super) fn groups_of_topic(&self, request: &Command) -> Outcome {
        let name = request.text("topic")?;
        let groups = self.run(|engine, _| {
            let mut groups = match engine.topic_report(name) {
                Err(error) if error.refusal() == Some(Refusal::TopicNotFound) => Vec::new(),
                report => report?.groups,
            };
            groups.retain(|group| self.caller.allows(engine, Need::Group(group)));
            Ok(groups)
        })?;
        json(&json!({ "groupList": groups.iter().map(|group| &**group).collect::<Vec<_>>() }))
    }
}
