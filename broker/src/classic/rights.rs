//! Who signed a request, and the rights that it takes. A request that is not listed here is an operator's.

use base64::Engine as _;
use reentry_engine::RETRY_PREFIX;
use serde_json::Value;

use super::Session;
use super::codes::*;
use super::record::{address_at, parse_offset_id};
use super::request::Outcome;
use super::wire::Command;
use crate::access::{Need, Principal};

impl Session {
    /// The signature covers the values of all other fields, in the order of their names, and the body.
    fn authenticate(&self, request: &Command) -> Outcome<Principal> {
        let is_signed = |name: &str| match name {
            "Signature" => false,
            "_UNIQUE_KEY_QUERY" => request.version > 399,
            "SecurityToken" => !request.is_from_go(),
            _ => true,
        };
        let values = request
            .fields
            .sorted()
            .into_iter()
            .filter(|(name, _)| is_signed(name))
            .map(|(_, value)| value.as_bytes());
        let signed = values.chain([&request.body[..]]).collect::<Vec<_>>().concat();
        let field = |name| request.optional_text(name).unwrap_or_default();
        let signature =
            base64::engine::general_purpose::STANDARD.decode(field("Signature")).unwrap_or_default();
        Ok(self.runtime().users().by_signature(field("AccessKey"), &signed, &signature)?)
    }

    /// The topic in which the message with a flat id is, or to which it is bound.
    fn topic_at(&self, flat_id: Option<u64>) -> Outcome<Option<String>> {
        let topic = self.runtime().run(|engine, _| {
            let Some(Ok(address)) = flat_id.map(|id| address_at(engine, id)) else { return Ok(None) };
            engine.topic_for_rights(address)
        });
        Ok(topic?.map(|name| name.to_string()))
    }

    pub(super) fn authorize(&self, request: &Command) -> Outcome<()> {
        if self.runtime().users().anyone().is_some() {
            return Ok(());
        }
        let principal = self.authenticate(request)?;
        let field = |name| request.optional_text(name).unwrap_or_default();
        let has_json = matches!(
            request.code,
            HEARTBEAT | QUERY_ASSIGNMENT | SET_REQUEST_MODE | LOCK_QUEUES | UNLOCK_QUEUES | UPDATE_GROUP
        );
        let body: Value = if has_json { request.json()? } else { Value::Null };
        let in_body = |name| body[name].as_str().unwrap_or_default();
        let by_id = self.topic_at(match request.code {
            SEND_BACK | VIEW_MESSAGE => request.optional("offset")?,
            END_TRANSACTION => request.optional("commitLogOffset")?,
            CONSUME_DIRECTLY => parse_offset_id(field("msgId")),
            _ => None,
        })?;
        let (by_id, group, topic) = (by_id.as_deref(), field("consumerGroup"), field("topic"));
        let needs: Vec<Need> = match request.code {
            UNREGISTER => (!group.is_empty()).then_some(Need::Group(group)).into_iter().collect(),
            ROUTE | CLUSTER_INFO | CHECK_CLIENT_CONFIG | SEND_REPLY | SEND_REPLY_V2 => Vec::new(),
            SEND | SEND_V2 | SEND_BATCH => {
                let send = super::send::Send::parse(request)?;
                // Such a send can fail a message of the topic that it names.
                let failed =
                    send.properties.get("RETRY_TOPIC").filter(|_| send.topic.starts_with(RETRY_PREFIX));
                failed.map(Need::Consume).into_iter().chain([Need::Publish(send.topic)]).collect()
            }
            END_TRANSACTION => by_id.map(Need::Publish).into_iter().collect(),
            SEND_BACK => by_id.map(Need::Consume).into_iter().chain([Need::Group(field("group"))]).collect(),
            VIEW_MESSAGE => by_id.map(Need::Consume).into_iter().collect(),
            PULL | LITE_PULL | POP | QUERY_CONSUMER_OFFSET | UPDATE_CONSUMER_OFFSET => {
                vec![Need::Group(group), Need::Consume(topic)]
            }
            POP_ACK | CHANGE_INVISIBLE_TIME => super::pop::handle(request)
                .map(Need::Handle)
                .into_iter()
                .chain([Need::Group(group)])
                .collect(),
            CONSUMER_LIST | CONSUMER_CONNECTIONS | CONSUME_STATS => vec![Need::Group(group)],
            QUERY_ASSIGNMENT | LOCK_QUEUES | UNLOCK_QUEUES => vec![Need::Group(in_body("consumerGroup"))],
            HEARTBEAT => {
                let consumers = body["consumerDataSet"].as_array().into_iter().flatten();
                consumers
                    .map(|consumer| Need::Group(consumer["groupName"].as_str().unwrap_or_default()))
                    .collect()
            }
            OFFSET_BY_TIME | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME | TOPIC_CONFIG | TOPIC_STATS => {
                vec![Need::Use(topic)]
            }
            QUERY_MESSAGE => vec![Need::Consume(topic)],
            UPDATE_TOPIC | DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_NAME_SERVER | GROUPS_OF_TOPIC => {
                vec![Need::Admin(topic)]
            }
            UPDATE_GROUP => vec![Need::Admin(in_body("groupName"))],
            SET_REQUEST_MODE => vec![Need::Admin(in_body("consumerGroup"))],
            DELETE_GROUP => vec![Need::Admin(field("groupName"))],
            GROUP_CONFIG => vec![Need::Group(field("group"))],
            RESET_OFFSET => vec![Need::Admin(field("group")), Need::Consume(topic)],
            CONSUMER_RUNNING_INFO | CONSUME_DIRECTLY => {
                by_id.map(Need::Consume).into_iter().chain([Need::Admin(group)]).collect()
            }
            _ => vec![Need::AdminOfAll],
        };
        principal.require(self.runtime(), &needs)?;
        if matches!(request.code, HEARTBEAT | SEND | SEND_V2) {
            *self.peer.producer.lock() = Some(principal);
        }
        Ok(())
    }
}
