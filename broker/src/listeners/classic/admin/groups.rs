//! A group's progress and its connections.

use reentry_engine::{Start, Time};
use reentry_proto::v1;
use serde_json::{Map, Value, json};

use super::tables::queue_table;
use crate::listeners::classic::codes::{CONSUMER_OFFLINE, SYSTEM_ERROR};
use crate::listeners::classic::queue::Queue;
use crate::listeners::classic::request::{Outcome, answer, json, success};
use crate::listeners::classic::session::Session;
use crate::listeners::classic::wire::Command;
use crate::service::admin::{ConnectedClient, Reset};
use crate::service::classic::{Consumer, Labels};

fn connection(client: &ConnectedClient) -> Value {
    json!({
        "clientId": client.id,
        "clientAddr": client.address,
        "language": client.language,
        "version": client.version,
    })
}

fn subscription(topic: &str, is_sql: bool, expression: &str) -> (String, Value) {
    let kind = if is_sql { "SQL92" } else { "TAG" };
    (topic.into(), json!({ "topic": topic, "subString": expression, "expressionType": kind }))
}

fn consumers(connections: Value, subscriptions: Map<String, Value>, labels: Labels) -> Outcome {
    json(&json!({
        "connectionSet": connections,
        "subscriptionTable": subscriptions,
        "consumeType": labels.consume_type,
        "messageModel": labels.message_model,
        "consumeFromWhere": labels.consume_from_where,
    }))
}

fn classic_consumers(clients: &[ConnectedClient], latest: &Consumer) -> Outcome {
    let subscriptions = latest.subscriptions.iter().filter_map(|(topic, it)| {
        let source = it.filter.as_ref().ok()?.source();
        Some(subscription(topic, source.sql, &source.expression))
    });
    consumers(clients.iter().map(connection).collect(), subscriptions.collect(), latest.labels)
}

/// Consumers that came by another protocol are listed by their names.
fn other_consumers(group: &v1::Group) -> Outcome {
    let members = (group.members.iter()).map(
        |member| json!({ "clientId": member.name, "clientAddr": "", "language": "OTHER", "version": 0 }),
    );
    let subscriptions = group.topics.iter().filter_map(|progress| {
        let filter = progress.filters.first()?;
        Some(subscription(&progress.topic, filter.sql, &filter.expression))
    });
    let labels = Labels {
        consume_type: "CONSUME_PASSIVELY",
        message_model: "CLUSTERING",
        consume_from_where: "CONSUME_FROM_LAST_OFFSET",
    };
    consumers(members.collect(), subscriptions.collect(), labels)
}

impl Session {
    pub(super) fn delete_group(&self, request: &Command) -> Outcome {
        self.classic.delete_group_if_there(request.text("groupName")?)?;
        Ok(success())
    }

    pub(super) fn consume_stats(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        let asked = request.optional_text("topicList").or(request.optional_text("topic"));
        let topics = asked.map(|list| list.split(';').map(String::from).collect());
        let rows = self.caller().queue_progress(group, topics)?.into_iter().map(|progress| {
            let row = json!({
                "brokerOffset": progress.end,
                "consumerOffset": progress.position,
                "pullOffset": progress.position,
                "lastTimestamp": progress.last_consumed_stored_at.map_or(0, Time::as_millis),
            });
            (Queue::new(&progress.topic, progress.queue), row)
        });
        Ok(success().with_body(queue_table(rows)))
    }

    pub(super) async fn consumer_connections(self, request: Command) -> Outcome {
        let name = request.text("consumerGroup")?;
        if let Some((clients, latest)) = self.caller().classic_consumers(name)? {
            return classic_consumers(&clients, &latest);
        }
        match self.caller().group(name).await {
            Ok(group) if !group.members.is_empty() => other_consumers(&group),
            Err(failure) if failure.refusal().is_none() => Err(failure.into()),
            _ => Ok(answer(CONSUMER_OFFLINE, format!("the group {name} has no consumer"))),
        }
    }

    pub(super) fn producer_connections(&self, request: &Command) -> Outcome {
        self.caller().check_administering_all()?;
        let group = request.text("producerGroup")?;
        let producers = self.caller().classic_producers(group)?;
        if producers.is_empty() {
            return Ok(answer(SYSTEM_ERROR, format!("the producer group {group} has no producer")));
        }
        json(&json!({ "connectionSet": producers.iter().map(connection).collect::<Value>() }))
    }

    pub(super) fn reset_offsets(&self, request: &Command) -> Outcome {
        let group = request.text("group")?;
        let topic = request.text("topic")?;
        self.caller().check_reading(topic)?;
        self.caller().check_administering(group)?;
        let queue = request.optional::<i32>("queueId")?.and_then(|queue| u32::try_from(queue).ok());
        let offset = match request.optional::<i64>("offset")? {
            Some(offset) if queue.is_some() => u64::try_from(offset).ok(),
            _ => None,
        };
        let start = match request.parsed("timestamp")? {
            -1 => Start::Newest,
            millis => Start::Time(Time::from_millis(millis)),
        };
        let may_skip = request.flag("isForce").or(request.flag("force")) == Some(true) || offset.is_some();
        let positions =
            self.caller().reset_running_group(group, topic, Reset { start, queue, offset, may_skip })?;
        let rows = positions.into_iter().map(|(queue, position)| (Queue::new(topic, queue), json!(position)));
        Ok(success().with_body(queue_table(rows)))
    }
}
