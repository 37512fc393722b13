//! A message as JSON. Exports write millions of these, so the type borrows what it shows.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use reentry_client::Delivery;
use reentry_engine::carried_reason;
use reentry_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use super::names::Withheld;
use super::trace::Trace;
use crate::text::units::TextTime;

/// A stored message. One that is dead or waiting also has `origin_topic`, `group`, `due` and `attempts`.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Message<'a> {
    id: &'a str,
    topic: &'a str,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    body: Option<&'a str>,
    /// The body in Base64, if it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    body_base64: Option<String>,
    reconsume_times: u32,
    #[schema(required)]
    tag: Option<&'a str>,
    keys: &'a [String],
    properties: &'a BTreeMap<String, String>,
    #[schema(required)]
    message_group: Option<&'a str>,
    queue: u32,
    offset: u64,
    stored_at: TextTime,

    /// The properties that an AMQP client gave it, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    amqp_properties: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    lite_topic: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    trace_context: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    amqp_exchange: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    amqp_routing_key: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    flag: i32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    classic_properties: &'a BTreeMap<String, String>,

    /// Why it has failed, if it says so itself, as in Spring AMQP's header `x-exception-message`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<String>,
    /// What settles it, if it was received over HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    handle: Option<&'a str>,
    /// Present while consumers cannot have it. In a transaction, `due` is its next check.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    withheld: Option<Withheld>,
    /// Its name in a list. Unlike the id, it never means another message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    entry: Option<&'a str>,
    /// The topic that it was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    origin_topic: Option<&'a str>,
    // In the next two fields, `None` leaves the field out, and `Some(None)` writes null.
    /// The group that failed it. It is null for a timed message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    group: Option<Option<&'a str>>,
    /// When it is delivered next, if it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<TextTime>)]
    due: Option<Option<TextTime>>,
    /// Its latest failed deliveries, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    attempts: Option<Vec<Attempt<'a>>>,

    /// What has become of it in each group. Only a message that was found by id or key has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    groups: Option<Vec<Trace<'a>>>,
}

/// A failed delivery.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Attempt<'a> {
    time: TextTime,
    consumer: &'a str,
    reason: &'a str,
    /// False if the outage breaker has kept it from counting.
    counted: bool,
}

/// A message that was found by id or key, in a form from which a [`Message`] can borrow.
pub struct Life {
    pub message: Delivery,
    pub groups: Vec<v1::Trace>,
}

static NO_EXTRAS: v1::Extras = v1::Extras {
    lite_topic: String::new(),
    trace_context: String::new(),
    flag: 0,
    classic_properties: BTreeMap::new(),
    amqp_exchange: String::new(),
    amqp_routing_key: String::new(),
};

fn is_zero(number: &i32) -> bool {
    *number == 0
}

/// Shows a listed message as its group last had it: under its own topic, with the count of that delivery.
pub fn as_last_delivered(mut message: Delivery) -> Delivery {
    if let Some(origin) = &message.origin {
        message.reconsume_times = match origin.due {
            // A message that waits shows the count with which it will come.
            Some(_) => origin.failures,
            None => origin.failures.saturating_sub(1),
        };
        message.topic = origin.topic.clone();
    }
    message
}

impl<'a> From<&'a Delivery> for Message<'a> {
    fn from(message: &'a Delivery) -> Self {
        let body = message.text();
        let extras = message.extras.as_deref().unwrap_or(&NO_EXTRAS);
        let origin = message.origin.as_deref();
        Self {
            id: &message.id,
            topic: &message.topic,
            body,
            body_base64: body.is_none().then(|| BASE64.encode(&message.body)),
            reconsume_times: message.reconsume_times,
            tag: message.tag.as_deref(),
            keys: &message.keys,
            properties: &message.properties,
            message_group: message.message_group.as_deref(),
            queue: message.queue,
            offset: message.offset,
            stored_at: TextTime(message.stored_at),
            amqp_properties: message.amqp_properties.as_ref().map(|bytes| BASE64.encode(bytes)),
            lite_topic: &extras.lite_topic,
            trace_context: &extras.trace_context,
            amqp_exchange: &extras.amqp_exchange,
            amqp_routing_key: &extras.amqp_routing_key,
            flag: extras.flag,
            classic_properties: &extras.classic_properties,
            reason: carried_reason(&message.properties, message.amqp_properties.as_ref()),
            handle: None,
            withheld: origin
                .filter(|origin| origin.group.is_none())
                .map(|origin| if origin.in_transaction { Withheld::Transaction } else { Withheld::Timer }),
            entry: message.entry.as_deref(),
            origin_topic: origin.map(|origin| origin.topic.as_str()),
            group: origin.map(|origin| origin.group.as_deref()),
            due: origin.map(|origin| origin.due.map(TextTime)),
            attempts: origin.map(|origin| origin.attempts.iter().map(Attempt::from).collect()),
            groups: None,
        }
    }
}

impl<'a> Message<'a> {
    pub fn with_handle(self, handle: &'a str) -> Self {
        Self { handle: Some(handle), ..self }
    }
}

impl<'a> From<&'a Life> for Message<'a> {
    fn from(life: &'a Life) -> Self {
        let groups = life.groups.iter().map(Trace::from).collect();
        Self { groups: Some(groups), ..Self::from(&life.message) }
    }
}

impl<'a> From<&'a reentry_client::Attempt> for Attempt<'a> {
    fn from(attempt: &'a reentry_client::Attempt) -> Self {
        Self {
            time: TextTime(attempt.time),
            consumer: &attempt.consumer,
            reason: &attempt.reason,
            counted: !attempt.forgiven,
        }
    }
}

impl From<v1::Life> for Life {
    fn from(life: v1::Life) -> Self {
        Self { message: life.message.unwrap_or_default().into(), groups: life.groups }
    }
}
