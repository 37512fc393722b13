use std::time::Duration;

use reentry_engine::{
    Engine, Filter, GroupChange, Mode, RETRY_PREFIX, Refusal, Result, Start, Time, unless_fatal,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{data_version, queue_table};
use crate::classic::Session;
use crate::classic::clients::{Client, Queue};
use crate::classic::codes::{BAD_PARAMETER, CONSUMER_OFFLINE, SYSTEM_ERROR};
use crate::classic::request::{Fault, Outcome, json, success};
use crate::classic::wire::Command;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupConfig {
    group_name: String,
    consume_enable: Option<bool>,
    consume_message_orderly: Option<bool>,
    retry_max_times: Option<u32>,
    #[serde(default)]
    group_retry_policy: RetryPolicy,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RetryPolicy {
    r#type: String,
    customized_retry_policy: Option<Table>,
    exponential_retry_policy: Option<Growth>,
}

#[derive(Deserialize)]
struct Table {
    next: Vec<u64>,
}

#[derive(Deserialize)]
struct Growth {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl RetryPolicy {
    fn backoff(self) -> Option<Vec<Duration>> {
        let millis = match (&*self.r#type, self.customized_retry_policy, self.exponential_retry_policy) {
            ("EXPONENTIAL", _, Some(Growth { initial, max, multiplier })) => {
                let grow = |&delay: &u64| (delay < max).then(|| delay.saturating_mul(multiplier).min(max));
                std::iter::successors(Some(initial), grow).take(32).collect()
            }
            (_, Some(Table { next }), _) => next,
            _ => return None,
        };
        Some(millis.into_iter().map(Duration::from_millis).collect())
    }
}

fn config(engine: &Engine, name: &str) -> Value {
    let rules = engine.group_rules(name);
    json!({
        "groupName": name, "consumeEnable": true, "consumeBroadcastEnable": true, "consumeMessageOrderly": rules.fifo,
        "retryQueueNums": 1, "retryMaxTimes": rules.max_reconsume_times.min(i32::MAX as u32),
    })
}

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

impl Session {
    pub(super) fn update_group(&self, request: &Command) -> Outcome {
        let config: GroupConfig = request.json()?;
        if config.consume_enable == Some(false) {
            return Err(Fault(
                BAD_PARAMETER,
                "a group cannot be paused, so consumeEnable must be true".into(),
            ));
        }
        let change = GroupChange {
            backoff: config.group_retry_policy.backoff(),
            max_reconsume_times: config.retry_max_times,
            fifo: config.consume_message_orderly,
            ..GroupChange::default()
        };
        self.runtime().run(|engine, now| engine.set_group(&config.group_name, change, now))?;
        Ok(success())
    }

    pub(super) fn delete_group(&self, request: &Command) -> Outcome {
        let name = request.text("groupName")?;
        let deleted = self.runtime().run(|engine, now| {
            _ = unless_fatal(self.restart_readers(engine, &format!("{RETRY_PREFIX}{name}")))?;
            engine.delete_group(name, now)
        });
        match deleted {
            Err(error) if error.refusal() != Some(Refusal::GroupNotFound) => Err(error.into()),
            _ => Ok(success()),
        }
    }

    pub(super) fn group_config(&self, request: &Command) -> Outcome {
        let name = request.text("group")?;
        json(
            &self
                .runtime()
                .run(|engine, now| engine.group_report(name, now).map(|_| config(engine, name)))?,
        )
    }

    pub(super) fn all_group_configs(&self) -> Outcome {
        let configs = |engine: &Engine| {
            engine.group_names().iter().map(|name| (name.to_string(), config(engine, name))).collect()
        };
        let table: Map<_, _> = self.runtime().run(|engine, _| Ok(configs(engine)))?;
        json(&json!({ "subscriptionGroupTable": table, "dataVersion": data_version() }))
    }

    pub(super) fn consume_stats(&self, request: &Command) -> Outcome {
        let (group, asked) = (
            request.text("consumerGroup")?,
            request.optional_text("topicList").or(request.optional_text("topic")),
        );
        let rows: Vec<_> = self.runtime().run(|engine, now| {
            let read = engine.group_report(group, now).into_iter().flat_map(|report| report.subscriptions);
            let topics: Vec<String> = match asked {
                Some(asked) => asked.split(';').map(String::from).collect(),
                None => read
                    .map(|subscription| subscription.topic.to_string())
                    .chain([format!("{RETRY_PREFIX}{group}")])
                    .collect(),
            };
            topics.iter().map(|topic| progress(engine, group, topic)).collect()
        })?;
        Ok(success().with_body(queue_table(rows.into_iter().flatten())))
    }

    /// Consumers that came by another protocol are listed too, by their names.
    pub(super) fn consumer_connections(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        let report = self.runtime().run(|engine, now| Ok(engine.group_report(group, now).ok()))?;
        let clients = self.shared.clients.lock();
        if let Some((_, consumer)) = clients.consumers(group).last() {
            let filters = consumer
                .subscriptions
                .iter()
                .filter_map(|(topic, it)| Some(subscription(topic, it.filter.as_ref().ok()?)));
            return json(&json!({
                "connectionSet": clients.consumers(group).map(|(client, _)| connection(client)).collect::<Value>(),
                "subscriptionTable": filters.collect::<Map<_, _>>(),
                "consumeType": consumer.consume_type, "messageModel": consumer.message_model, "consumeFromWhere": consumer.consume_from_where,
            }));
        }
        let report = report.filter(|report| !report.members.is_empty());
        let report =
            report.ok_or_else(|| Fault(CONSUMER_OFFLINE, format!("the group {group} has no consumer")))?;
        let members = report.members.iter().map(
            |member| json!({ "clientId": *member.name, "clientAddr": "", "language": "OTHER", "version": 0 }),
        );
        let filters = report.subscriptions.iter().filter_map(|it| {
            Some(subscription(&it.topic, &Filter::parse(it.filters.first()?.clone()).ok()?))
        });
        json(&json!({
            "connectionSet": members.collect::<Value>(), "subscriptionTable": filters.collect::<Map<_, _>>(),
            "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING", "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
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
                Err(Fault(SYSTEM_ERROR, format!("the producer group {group} has no producer")))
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
        let may_skip =
            request.optional("isForce")?.or(request.optional("force")?) == Some(true) || exact.is_some();
        let rows: Vec<_> = self.runtime().run(|engine, now| {
            let (topic, mode) = (engine.find_topic(name)?, engine.group_report(group, now)?.mode);
            let (subscription, targets) =
                (engine.subscription(group, topic, start, now)?, engine.positions(topic, start, now)?);
            let reset = |(queue, target): (u32, u64)| {
                let current = engine.progress(group, topic, queue)?.filter(|_| !may_skip);
                let target = exact.unwrap_or(target).min(current.unwrap_or(u64::MAX));
                engine.reset(subscription, queue, target, now)?;
                if mode == Mode::Offset {
                    self.shared.clients.lock().reset(group, Queue::new(name, queue), target);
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
