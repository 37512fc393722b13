//! Heartbeats, membership and queue locks. Clients divide a group's queues among themselves.

use serde::Deserialize;
use serde_json::{Value, json};

use super::codes::{SYSTEM_ERROR, UNLOCK_QUEUES};
use super::lenient;
use super::queue::Queue;
use super::request::{Fault, Outcome, answer, filter, json, success};
use super::session::Session;
use super::wire::Command;
use crate::service::classic::{
    self, Assignment, Consumer, FirstStart, Labels, Members, Reader, Sharing, Subscription,
};

const BROADCASTING: &str = "BROADCASTING";
const LAST_OFFSET: &str = "CONSUME_FROM_LAST_OFFSET";
const FIRST_OFFSET: &str = "CONSUME_FROM_FIRST_OFFSET";
const ACTIVELY: &str = "CONSUME_ACTIVELY";

// The values of RocketMQ's enums, in their order.
const MESSAGE_MODELS: [&str; 2] = [BROADCASTING, "CLUSTERING"];
const CONSUME_TYPES: [&str; 3] = [ACTIVELY, "CONSUME_PASSIVELY", "CONSUME_POP"];
const STARTS: [&str; 6] = [
    LAST_OFFSET,
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    FIRST_OFFSET,
    "CONSUME_FROM_TIMESTAMP",
];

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assigning {
    topic: String,
    consumer_group: String,
    client_id: String,
    #[serde(default)]
    message_model: Value,
    #[serde(default, deserialize_with = "lenient::or_default")]
    strategy_name: String,
}

impl SubscriptionData {
    fn filter(&self) -> Outcome<reentry_engine::Filter> {
        filter(self.expression_type.as_deref(), self.sub_string.as_deref().unwrap_or_default())
    }
}

impl Membership {
    /// Gives its group too.
    fn into_consumer(self) -> (String, Consumer) {
        let labels = Labels {
            consume_type: lenient::variant(&self.consume_type, &CONSUME_TYPES).unwrap_or_default(),
            message_model: lenient::variant(&self.message_model, &MESSAGE_MODELS).unwrap_or_default(),
            consume_from_where: lenient::variant(&self.consume_from_where, &STARTS).unwrap_or_default(),
        };
        let reader = match (labels.message_model, labels.consume_type) {
            (BROADCASTING, _) => Reader::Broadcast,
            (_, ACTIVELY) => Reader::Pull,
            _ => Reader::Push,
        };
        let start = match labels.consume_from_where {
            FIRST_OFFSET => FirstStart::Oldest,
            LAST_OFFSET => FirstStart::Newest,
            _ => FirstStart::ClientChooses,
        };
        let subscriptions = self.subscription_data_set.into_iter().flatten().map(|data| {
            let filter = data.filter().map_err(|Fault(_, problem)| problem);
            (data.topic, Subscription { filter, version: data.sub_version })
        });
        (self.group_name, Consumer { reader, start, labels, subscriptions: subscriptions.collect() })
    }
}

pub(super) fn check_filter(request: &Command) -> Outcome {
    request.json::<FilterCheck>()?.subscription_data.filter()?;
    Ok(success())
}

impl Session {
    pub(super) fn heartbeat(&self, request: &Command) -> Outcome {
        let Heartbeat { client_id, producer_data_set, consumer_data_set } = request.json()?;
        self.classic.heartbeat(classic::Heartbeat {
            client_id,
            language: request.language,
            version: request.version,
            producer_groups: producer_data_set.into_iter().flatten().map(|data| data.group_name).collect(),
            consumers: consumer_data_set.into_iter().flatten().map(Membership::into_consumer).collect(),
        })?;
        Ok(success())
    }

    pub(super) fn unregister(&self, request: &Command) -> Outcome {
        let producer_group = request.optional_text("producerGroup");
        let consumer_group = request.optional_text("consumerGroup");
        if let Some(group) = consumer_group {
            self.caller().check_joining(group)?;
        }
        self.classic.unregister(request.text("clientID")?, producer_group, consumer_group)?;
        Ok(success())
    }

    /// A consumer that is left out gets no error, so the log is the only place that says why.
    fn note_exclusion(&self, request: &Command, exclusion: Option<reentry_engine::Error>) {
        if let Some(exclusion) = exclusion {
            self.peer.note_fault(request, &exclusion.into());
        }
    }

    pub(super) fn consumer_list(&self, request: &Command) -> Outcome {
        let group = request.text("consumerGroup")?;
        let Members { ids, exclusion } = self.classic.members(group)?;
        self.note_exclusion(request, exclusion);
        if ids.is_empty() {
            return Ok(answer(SYSTEM_ERROR, format!("the group {group} has no consumer")));
        }
        json(&json!({ "consumerIdList": ids }))
    }

    pub(super) fn assign(&self, request: &Command) -> Outcome {
        self.caller().check_joining(&request.name_in_body("consumerGroup")?)?;
        let Assigning { topic, consumer_group, client_id, message_model, strategy_name } = request.json()?;
        let sharing = match lenient::variant(&message_model, &MESSAGE_MODELS) {
            Some(BROADCASTING) => Sharing::Broadcast,
            _ if strategy_name == "AVG_BY_CIRCLE" => Sharing::InTurns,
            _ => Sharing::InBlocks,
        };
        let (assignment, members) = self.classic.assign(&consumer_group, &topic, &client_id, sharing)?;
        self.note_exclusion(request, members.exclusion);
        let assignments = match assignment {
            Assignment::Pull(queues) => {
                let pulled = |queue| json!({ "messageQueue": Queue::new(&topic, queue), "mode": "PULL" });
                queues.into_iter().map(pulled).collect()
            }
            Assignment::Pop => {
                let any_queue = Queue { queue_id: -1, ..Queue::new(&topic, 0) };
                vec![json!({ "messageQueue": any_queue, "mode": "POP" })]
            }
        };
        json(&json!({ "messageQueueAssignments": assignments }))
    }

    pub(super) fn lock_queues(&self, request: &Command) -> Outcome {
        self.caller().check_joining(&request.name_in_body("consumerGroup")?)?;
        let Locking { consumer_group, client_id, mq_set } = request.json()?;
        let queues: Vec<_> = mq_set.into_iter().flatten().map(Into::into).collect();
        if request.code == UNLOCK_QUEUES {
            self.classic.unlock_queues(&consumer_group, &client_id, queues)?;
            return Ok(success());
        }
        let locked = self.classic.lock_queues(&consumer_group, &client_id, queues)?;
        json(&json!({ "lockOKMQSet": Vec::from_iter(locked.into_iter().map(Queue::from)) }))
    }
}
