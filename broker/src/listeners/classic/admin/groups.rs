use reentry_engine::{Engine, Filter, GroupReport, Mode, RETRY_PREFIX, Refusal, Result, Start, Time};
use serde_json::{Map, Value, json};

use super::queue_table;
use crate::access::Need;
use crate::listeners::classic::Session;
use crate::listeners::classic::clients::{Client, Queue};
use crate::listeners::classic::codes::{CONSUMER_OFFLINE, SYSTEM_ERROR};
use crate::listeners::classic::request::{Outcome, answer, json, success};
use crate::listeners::classic::wire::Command;

fn connection(client: &Client) -> Value {
    json!({ "clientId": client.id, "clientAddr": client.peer.remote, "language": client.language, "version": client.version })
}

fn subscription(topic: &str, filter: &Filter) -> (String, Value) {
    let (source, kind) = (filter.source(), if filter.source().sql { "SQL92" } else { "TAG" });
    (topic.into(), json!({ "topic": topic, "subString": source.expression, "expressionType": kind }))
}

/// The rows of one topic in a group's progress.
fn progress(engine: &mut Engine, group: &str, name: &str) -> Result<Vec<(Queue, Value)>> {
    let Ok(topic) = engine.find_topic(name) else { return Ok(Vec::new()) };
    let mut rows = Vec::new();
    for (number, queue) in (0..).zip(engine.topic_report(name)?.queues) {
        let Some(offset) = engine.progress(group, topic, number)? else { break };
        let consumed =
            offset.checked_sub(1).map(|last| engine.stored_at(topic, number, last)).transpose()?.flatten();
        let consumed = consumed.map_or(0, Time::as_millis);
        let row = json!({ "brokerOffset": queue.end, "consumerOffset": offset, "pullOffset": offset, "lastTimestamp": consumed });
        rows.push((Queue::new(name, number), row));
    }
    Ok(rows)
}

/// Consumers that came by another protocol are listed by their names.
fn other_consumers(report: &GroupReport, may_see: impl Fn(&str) -> bool) -> Option<Value> {
    if report.members.is_empty() {
        return None;
    }
    let members = report.members.iter().map(
        |member| json!({ "clientId": *member.name, "clientAddr": "", "language": "OTHER", "version": 0 }),
    );
    let visible = report.subscriptions.iter().filter(|it| may_see(&it.topic));
    let filters = visible
        .filter_map(|it| Some(subscription(&it.topic, &Filter::parse(it.filters.first()?.clone()).ok()?)));
    Some(json!({
        "connectionSet": members.collect::<Value>(),
        "subscriptionTable": filters.collect::<Map<_, _>>(),
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
    }))
}

impl Session {
    pub(super) fn delete_group(&self, request: &Command) -> Outcome {
        let name = request.text("groupName")?;
        match self.run(|engine, now| engine.delete_group(name, now)) {
            Err(error) if error.refusal() != Some(Refusal::GroupNotFound) => Err(error.into()),
            _ => Ok(success()),
        }
    }

    pub(super) fn consume_stats(&self, request: &Command) -> Outcome {
        let (group, asked) = (
            request.text("consumerGroup")?,
            request.optional_text("topicList").or(request.optional_text("topic")),
        );
        let rows: Vec<_> = self.run(|engine, now| {
            let read = engine.group_report(group, now).into_iter().flat_map(|report| report.subscriptions);
            let mut topics: Vec<String> = match asked {
                Some(asked) => asked.split(';').map(String::from).collect(),
                None => read
                    .map(|subscription| subscription.topic.to_string())
                    .chain([format!("{RETRY_PREFIX}{group}")])
                    .collect(),
            };
            topics.retain(|topic| self.caller.allows(engine, Need::Use(topic)));
            topics.iter().map(|topic| progress(engine, group, topic)).collect()
        })?;
        Ok(success().with_body(queue_table(rows.into_iter().flatten())))
    }

    pub(super) fn consumer_connections(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        let described = self.run(|engine, now| {
            let report = engine.group_report(group, now).ok();
            let may_see = |topic: &str| self.caller.allows(engine, Need::Use(topic));
            Ok(self.classic_consumers(group, may_see).or_else(|| other_consumers(&report?, may_see)))
        })?;
        match described {
            Some(described) => json(&described),
            None => Ok(answer(CONSUMER_OFFLINE, format!("the group {group} has no consumer"))),
        }
    }

    fn classic_consumers(&self, group: &str, may_see: impl Fn(&str) -> bool) -> Option<Value> {
        let clients = self.shared.clients.lock();
        let (_, consumer) = clients.consumers(group).last()?;
        let visible = consumer.subscriptions.iter().filter(|(topic, _)| may_see(topic));
        let filters = visible.filter_map(|(topic, it)| Some(subscription(topic, it.filter.as_ref().ok()?)));
        Some(json!({
            "connectionSet": clients.consumers(group).map(|(client, _)| connection(client)).collect::<Value>(),
            "subscriptionTable": filters.collect::<Map<_, _>>(),
            "consumeType": consumer.consume_type,
            "messageModel": consumer.message_model,
            "consumeFromWhere": consumer.consume_from_where,
        }))
    }

    pub(super) fn producer_connections(&self, request: &Command) -> Outcome {
        let (group, clients) = (request.text("producerGroup")?, self.shared.clients.lock());
        match clients
            .all()
            .filter(|client| client.producer_groups.contains(group))
            .map(connection)
            .collect::<Vec<_>>()
        {
            none if none.is_empty() => {
                Ok(answer(SYSTEM_ERROR, format!("the producer group {group} has no producer")))
            }
            connections => json(&json!({ "connectionSet": connections })),
        }
    }

    /// Clients that own the queues learn of it in the answer to their next pull.
    pub(super) fn reset_offsets(&self, request: &Command) -> Outcome {
        let (group, name) = (request.text("group")?, request.text("topic")?);
        let only = request.optional::<i32>("queueId")?.and_then(|queue| u32::try_from(queue).ok());
        let exact = request
            .optional::<i64>("offset")?
            .and_then(|offset| u64::try_from(offset).ok())
            .filter(|_| only.is_some());
        let start = match request.parsed("timestamp")? {
            -1 => Start::Newest,
            millis => Start::Time(Time::from_millis(millis)),
        };
        let may_skip = request.flag("isForce").or(request.flag("force")) == Some(true) || exact.is_some();
        let rows: Vec<_> = self.run(|engine, now| {
            let (topic, mode) = (engine.find_topic(name)?, engine.group_report(group, now)?.mode);
            let (subscription, targets) =
                (engine.subscription(group, topic, start, now)?, engine.positions(topic, start, now)?);
            if let Some(queue) = only {
                // This refuses a queue that the topic does not have.
                engine.offset_of(topic, queue, start, now)?;
            }
            let reset = |(queue, target): (u32, u64)| {
                let current = engine.progress(group, topic, queue)?.filter(|_| !may_skip);
                let target = exact.unwrap_or(target).min(current.unwrap_or(u64::MAX));
                engine.reset(subscription, queue, target, now)?;
                if mode == Mode::Offset {
                    self.shared.clients.lock().reset(group, (subscription, queue), target);
                }
                Ok((Queue::new(name, queue), json!(target)))
            };
            (0..)
                .zip(targets)
                .filter(|&(queue, _)| only.is_none_or(|only| only == queue))
                .map(reset)
                .collect()
        })?;
        Ok(success().with_body(queue_table(rows)))
    }
}
