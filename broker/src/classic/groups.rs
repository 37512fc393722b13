//! Heartbeats, membership and queue locks. Clients divide a group's queues among themselves.

use std::collections::BTreeSet;
use std::time::Instant;

use reentry_engine::{Engine, MemberId, Mode, Time};
use serde::Deserialize;
use serde_json::json;

use super::Session;
use super::clients::{Client, Consumer, Queue, Subscription};
use super::codes::{SYSTEM_ERROR, UNLOCK_QUEUES};
use super::request::{Fault, Outcome, filter, json, success};
use super::wire::Command;
use crate::runtime::SILENCE_LIMIT;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<Membership>>,
    consumer_data_set: Option<Vec<Membership>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Membership {
    group_name: String,
    consume_type: String,
    message_model: String,
    consume_from_where: String,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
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
    fn into_consumer(self) -> (String, Consumer) {
        let Self { group_name, consume_type, message_model, consume_from_where, subscription_data_set } =
            self;
        let subscriptions =
            subscription_data_set.into_iter().flatten().map(|data| (data.topic.clone(), data.parse()));
        (
            group_name,
            Consumer {
                consume_type,
                message_model,
                consume_from_where,
                subscriptions: subscriptions.collect(),
            },
        )
    }
}

pub(super) fn check_filter(request: &Command) -> Outcome {
    request.json::<FilterCheck>()?.subscription_data.parse().filter.map(|_| success())
}

impl Session {
    /// A heartbeat tells all of its client, so a group that it leaves out has been left.
    pub(super) fn heartbeat(&self, request: &Command) -> Outcome {
        let Heartbeat { client_id, producer_data_set, consumer_data_set } = request.json()?;
        let producer_groups: BTreeSet<_> =
            producer_data_set.into_iter().flatten().map(|data| data.group_name).collect();
        let checkers: Vec<_> = self.runtime().run(|engine, now| {
            engine.expect_client_by(&client_id, now + SILENCE_LIMIT);
            Ok(producer_groups.iter().filter_map(|group| engine.find_checker(group)).collect())
        })?;
        self.peer.checkers.send_replace(checkers.into_iter().collect());
        let client = Client {
            peer: self.peer.clone(),
            id: client_id,
            language: request.language,
            version: request.version,
            producer_groups,
            consumers: consumer_data_set.into_iter().flatten().map(Membership::into_consumer).collect(),
        };
        let left = self.shared.clients.lock().replace(self.peer.id, Some(client));
        self.leave(left)
    }

    pub(super) fn unregister(&self, request: &Command) -> Outcome {
        let (producers, consumers) =
            (request.optional_text("producerGroup"), request.optional_text("consumerGroup"));
        self.shared.clients.lock().unregister(self.peer.id, producers, consumers);
        if let Some(checker) =
            self.runtime().run(|engine, _| Ok(producers.and_then(|group| engine.find_checker(group))))?
        {
            self.peer.checkers.send_if_modified(|checkers| checkers.remove(&checker));
        }
        let client = request.text("clientID")?;
        self.leave(consumers.map(|group| (group.into(), client.into())))
    }

    pub(super) fn disconnected(&self) {
        let left = self.shared.clients.lock().replace(self.peer.id, None);
        _ = self.leave(left);
        _ = self.runtime().run(|engine, now| engine.leave_all_groups(&self.peer.name, now));
    }

    /// A classic consumer holds nothing that ends with it, so every departure is clean.
    fn leave(&self, groups_and_names: impl IntoIterator<Item = (String, String)>) -> Outcome {
        for (group, name) in groups_and_names {
            self.runtime().run(|engine, now| engine.leave_group(&group, &name, now))?;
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
            .consumer_at(&self.peer, group, is_vip)
            .map(|(client, consumer)| look(client, consumer))
    }

    /// What operators see of this connection's consumer in `group`.
    pub(super) fn consumer_name(&self, group: &str) -> String {
        self.with_consumer(group, |client, _| client.id.clone()).unwrap_or_else(|| self.peer.name.clone())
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

    pub(super) fn member_ids(&self, group: &str) -> BTreeSet<String> {
        self.shared.clients.lock().consumers(group).map(|(client, _)| client.id.clone()).collect()
    }

    pub(super) fn consumer_list(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        match self.member_ids(group) {
            none if none.is_empty() => Err(Fault(SYSTEM_ERROR, format!("the group {group} has no consumer"))),
            ids => json(&json!({ "consumerIdList": ids })),
        }
    }

    pub(super) fn lock_queues(&self, request: &Command) -> Outcome {
        let Locking { consumer_group, client_id, mq_set } = request.json()?;
        let (mut clients, queues) = (self.shared.clients.lock(), mq_set.unwrap_or_default());
        if request.code == UNLOCK_QUEUES {
            clients.unlock(&consumer_group, &client_id, &queues);
            return Ok(success());
        }
        json(&json!({ "lockOKMQSet": clients.lock(&consumer_group, &client_id, queues, Instant::now()) }))
    }
}
