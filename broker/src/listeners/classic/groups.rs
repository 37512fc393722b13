//! Heartbeats, membership and queue locks. Clients divide a group's queues among themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use reentry_engine::limits::{check_group_name, is_system_group};
use reentry_engine::{Engine, MemberId, Mode, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::clients::{CONSUME_TYPES, Client, Consumer, MESSAGE_MODELS, Queue, STARTS, Subscription};
use super::codes::{NO_PERMISSION, SYSTEM_ERROR, UNLOCK_QUEUES};
use super::request::{Fault, Outcome, answer, filter, json, success};
use super::wire::Command;
use super::{Session, lenient};
use crate::access::Need;
use crate::node::SILENCE_LIMIT;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Heartbeat {
    #[serde(rename = "clientID", deserialize_with = "lenient::or_default")]
    client_id: String,
    producer_data_set: Option<Vec<Membership>>,
    consumer_data_set: Option<Vec<Membership>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Membership {
    #[serde(deserialize_with = "lenient::or_default")]
    group_name: String,
    consume_type: Value,
    message_model: Value,
    consume_from_where: Value,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SubscriptionData {
    #[serde(deserialize_with = "lenient::or_default")]
    topic: String,
    sub_string: Option<String>,
    #[serde(deserialize_with = "lenient::number")]
    sub_version: i64,
    expression_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FilterCheck {
    subscription_data: SubscriptionData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Locking {
    consumer_group: String,
    client_id: String,
    mq_set: Option<Vec<Queue>>,
}

impl SubscriptionData {
    fn parse(&self) -> Subscription {
        let filter = filter(self.expression_type.as_deref(), self.sub_string.as_deref().unwrap_or_default());
        Subscription { filter, version: self.sub_version }
    }
}

impl Membership {
    fn consumer(&self) -> Consumer {
        let subscriptions = self.subscription_data_set.iter().flatten();
        Consumer {
            consume_type: lenient::variant(&self.consume_type, &CONSUME_TYPES).unwrap_or_default(),
            message_model: lenient::variant(&self.message_model, &MESSAGE_MODELS).unwrap_or_default(),
            consume_from_where: lenient::variant(&self.consume_from_where, &STARTS).unwrap_or_default(),
            subscriptions: subscriptions.map(|data| (data.topic.clone(), data.parse())).collect(),
        }
    }
}

/// Clients allow longer names than a group can have here.
fn check_shared_group(name: &str) -> Outcome<()> {
    if !is_system_group(name) {
        check_group_name(name)?;
    }
    Ok(())
}

/// Clients divide every topic by one list of members, so one that may not read a topic would leave its
/// share unread. It is left out, unless no member may read all that the group does.
fn ids_of_able_members(engine: &Engine, members: &[(&Client, &Consumer)]) -> BTreeSet<String> {
    let may_read = |client: &Client, topic: &str| client.caller.allows(engine, Need::Consume(topic));
    let mut topics = BTreeSet::new();
    for (client, consumer) in members {
        topics.extend(consumer.subscriptions.keys().filter(|topic| may_read(client, topic)));
    }
    let clients = members.iter().map(|&(client, _)| client);
    let mut able = Vec::from_iter(clients.clone());
    able.retain(|client| topics.iter().all(|topic| may_read(client, topic)));
    if able.is_empty() {
        able.extend(clients);
    }
    able.into_iter().map(|client| client.id.clone()).collect()
}

pub(super) fn check_filter(request: &Command) -> Outcome {
    request.json::<FilterCheck>()?.subscription_data.parse().filter.map(|_| success())
}

impl Session {
    /// A heartbeat tells all of its client, so a group that it leaves out has been left. If one
    /// group is refused, the client's others go on.
    pub(super) fn heartbeat(&self, request: &Command) -> Outcome {
        let Heartbeat { client_id, producer_data_set, consumer_data_set } = request.json()?;
        let mut response = Ok(success());
        let mut consumers = BTreeMap::new();
        for membership in consumer_data_set.into_iter().flatten() {
            let consumer = membership.consumer();
            match check_shared_group(&membership.group_name) {
                Err(fault) if consumer.shares_queues() => response = Err(fault),
                _ => _ = consumers.insert(membership.group_name, consumer),
            }
        }
        let client = Client {
            peer: self.peer.clone(),
            id: client_id,
            caller: self.caller.clone(),
            language: request.language,
            version: request.version,
            producer_groups: producer_data_set.into_iter().flatten().map(|data| data.group_name).collect(),
            consumers,
        };
        let checkers = self.run(|engine, now| {
            engine.expect_client_by(&client.name(), now + SILENCE_LIMIT);
            let mut checkers = BTreeSet::new();
            for group in &client.producer_groups {
                checkers.extend(self.checkers_of(engine, group)?);
            }
            Ok(checkers)
        })?;
        *self.peer.producer.lock() = self.caller.clone();
        self.peer.checkers.send_replace(checkers);
        let left = self.shared.clients.lock().replace(self.peer.id, Some(client));
        self.leave(left)?;
        response
    }

    pub(super) fn unregister(&self, request: &Command) -> Outcome {
        let producers = request.optional_text("producerGroup");
        let consumers = request.optional_text("consumerGroup");
        self.shared.clients.lock().unregister(self.peer.id, producers, consumers);
        if let Some(group) = producers {
            for checker in self.run(|engine, _| self.checkers_of(engine, group))? {
                self.peer.checkers.send_if_modified(|checkers| checkers.remove(&checker));
            }
        }
        let name = self.caller.member_name(request.text("clientID")?);
        self.leave(consumers.map(|group| (group.into(), name)))
    }

    pub(super) fn disconnected(&self) {
        let left = self.shared.clients.lock().replace(self.peer.id, None);
        _ = self.leave(left);
        _ = self.run(|engine, now| engine.leave_all_groups(&self.name_without_heartbeat(), now));
    }

    /// A classic consumer holds nothing that ends with it, so every departure is clean.
    fn leave(&self, groups_and_names: impl IntoIterator<Item = (String, String)>) -> Outcome {
        for (group, name) in groups_and_names {
            self.run(|engine, now| engine.leave_group(&group, &name, now))?;
        }
        Ok(success())
    }

    /// Looks at the consumer of `group` that is behind this connection, if one is known.
    pub(super) fn with_consumer<T>(
        &self,
        group: &str,
        look: impl FnOnce(&Client, &Consumer) -> T,
    ) -> Option<T> {
        let is_vip = self.peer.local.port() != self.shared.broker_port;
        self.shared
            .clients
            .lock()
            .consumer_at(&self.peer, self.caller.user(), group, is_vip)
            .map(|(client, consumer)| look(client, consumer))
    }

    /// What the engine knows this connection's consumer in `group` by.
    pub(super) fn consumer_name(&self, group: &str) -> String {
        self.with_consumer(group, |client, _| client.name()).unwrap_or_else(|| self.name_without_heartbeat())
    }

    /// No signed-in client can choose this name.
    fn name_without_heartbeat(&self) -> String {
        reentry_engine::member_name("", &self.peer.name)
    }

    /// A heartbeat does not say whether its consumer pulls or pops, so it joins when it does either.
    pub(super) fn join(
        &self,
        engine: &mut Engine,
        group: &str,
        mode: Mode,
        now: Time,
    ) -> reentry_engine::Result<MemberId> {
        engine.join(group, &self.consumer_name(group), mode, Some(SILENCE_LIMIT), now)
    }

    /// The ids of the consumers among which the group's queues are divided.
    pub(super) fn member_ids(&self, group: &str, request: &Command) -> Outcome<BTreeSet<String>> {
        let ids = self.run(|engine, _| {
            let clients = self.shared.clients.lock();
            let members = Vec::from_iter(clients.consumers(group));
            Ok(ids_of_able_members(engine, &members))
        })?;
        if self.with_consumer(group, |client, _| !ids.contains(&client.id)) == Some(true) {
            let user = self.caller.user();
            let cause =
                format!("the user {user} may not read all topics of the group {group}, so gets no queue");
            self.note_fault(request, &Fault(NO_PERMISSION, cause));
        }
        Ok(ids)
    }

    pub(super) fn consumer_list(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        match self.member_ids(group, request)? {
            none if none.is_empty() => {
                check_shared_group(group)?;
                Ok(answer(SYSTEM_ERROR, format!("the group {group} has no consumer")))
            }
            ids => json(&json!({ "consumerIdList": ids })),
        }
    }

    pub(super) fn lock_queues(&self, request: &Command) -> Outcome {
        let Locking { consumer_group, client_id, mq_set } = request.json()?;
        let holder = self.caller.member_name(&client_id);
        let mut queues = mq_set.unwrap_or_default();
        if request.code == UNLOCK_QUEUES {
            self.shared.clients.lock().unlock(&consumer_group, &holder, &queues);
            return Ok(success());
        }
        let locked = self.run(|engine, _| {
            // A lock keeps the group's other consumers from the queue.
            queues.retain(|queue| self.caller.allows(engine, Need::Consume(&queue.topic)));
            Ok(self.shared.clients.lock().lock(&consumer_group, &holder, queues, Instant::now()))
        })?;
        json(&json!({ "lockOKMQSet": locked }))
    }
}
