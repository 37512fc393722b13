//! What `mqadmin`, the dashboard and `DefaultMQAdminExt` ask.

mod broker;
mod group_settings;
mod groups;
mod messages;
mod topics;

use serde_json::{Value, json};

pub(super) use broker::{Meter, keep_metering};

use super::Session;
use super::clients::Queue;
use super::codes::*;
use super::request::{Fault, Outcome, answer, success};
use super::wire::Command;

/// A map whose keys are queues. Java's clients expect each key as an object, which JSON does not allow.
fn queue_table(rows: impl IntoIterator<Item = (Queue, Value)>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|(queue, value)| format!("{}:{value}", json!(queue))).collect();
    format!(r#"{{"offsetTable":{{{}}}}}"#, rows.join(","))
}

/// Tools compare it only to see that a list did not change between its pages, and ours has one page.
fn data_version() -> Value {
    json!({ "counter": 0, "timestamp": 0 })
}

impl Session {
    pub(super) fn administer(&self, request: &Command) -> Outcome {
        match request.code {
            UPDATE_TOPIC => self.update_topic(request),
            DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_NAME_SERVER => self.delete_topic(request),
            // A tool's last step in deleting a topic. The name server's key-value store is always empty.
            DELETE_STORED_KEY => Ok(success()),
            ALL_TOPICS => self.list_topics(false),
            SYSTEM_TOPICS_IN_NAME_SERVER | SYSTEM_TOPICS_IN_BROKER => self.list_topics(true),
            TOPIC_CONFIG => self.topic_config(request),
            ALL_TOPIC_CONFIGS => self.all_topic_configs(),
            TOPIC_STATS => self.topic_stats(request),
            GROUPS_OF_TOPIC => self.groups_of_topic(request),
            UPDATE_GROUP => self.update_group(request),
            DELETE_GROUP => self.delete_group(request),
            GROUP_CONFIG => self.group_config(request),
            ALL_GROUP_CONFIGS => self.all_group_configs(),
            CONSUME_STATS => self.consume_stats(request),
            CONSUMER_CONNECTIONS => self.consumer_connections(request),
            PRODUCER_CONNECTIONS => self.producer_connections(request),
            RESET_OFFSET => self.reset_offsets(request),
            VIEW_MESSAGE => self.view_message(request),
            BROKER_CONFIG => self.broker_config(),
            BROKER_RUNTIME_INFO => self.runtime_info(),
            BROKER_STATS => {
                Ok(answer(SYSTEM_ERROR, "rates are kept for the whole broker, not by topic or group"))
            }
            other => Err(Fault(UNKNOWN_REQUEST, format!("request code {other} is not supported"))),
        }
    }
}
