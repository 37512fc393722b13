//! The headers that a message gets when it leaves its queue through a dead-letter exchange.

use amq_protocol::types::{AMQPValue, FieldTable};

use super::content::{Field, Headers, Properties, as_integer, as_text, keys_in, text};
use crate::model::error::Result;
use crate::model::message::Envelope;
use crate::model::record::{DeathReason, QueueSet};
use crate::model::time::Time;

impl DeathReason {
    /// As the header `x-death` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

fn field<'a>(death: &'a FieldTable, name: &str) -> &'a str {
    death.inner().get(name).and_then(as_text).unwrap_or_default()
}

fn deaths(headers: &Headers) -> impl Iterator<Item = &FieldTable> {
    headers
        .get("x-death")
        .and_then(AMQPValue::as_array)
        .into_iter()
        .flatten()
        .filter_map(AMQPValue::as_field_table)
}

/// The envelope of the copy, and the headers to route it by. If a client has published the message
/// again with its `x-death`, the count goes on from there, so that the client's loop can end.
pub(crate) fn after_death(
    before: Envelope,
    queue: &QueueSet,
    reason: DeathReason,
    now: Time,
) -> Result<(Envelope, Headers)> {
    let mut properties = Properties::parse(before.properties)?;
    let mut headers = properties.headers()?;
    let is_this =
        |death: &&FieldTable| (field(death, "queue"), field(death, "reason")) == (&queue.name, reason.name());
    let mut death = deaths(&headers).find(is_this).cloned().unwrap_or_else(|| {
        let keys = [before.routing_key.as_str()].into_iter().chain(keys_in(headers.get("CC")));
        let fields = [
            ("reason", text(reason.name())),
            ("queue", text(&queue.name)),
            ("time", AMQPValue::Timestamp(now.0 / 1_000_000)),
            ("exchange", text(&before.exchange)),
            ("routing-keys", AMQPValue::FieldArray(keys.map(text).collect::<Vec<_>>().into())),
        ];
        let expiration = properties.text(Field::Expiration).map(|given| ("original-expiration", text(given)));
        fields
            .into_iter()
            .chain(expiration)
            .map(|(name, value)| (name.into(), value))
            .collect::<Headers>()
            .into()
    });
    let count = death.inner().get("count").and_then(as_integer).unwrap_or(0).saturating_add(1);
    death.insert("count".into(), AMQPValue::LongLongInt(count));
    let others = deaths(&headers).filter(|death| !is_this(death)).cloned().map(|mut other| {
        if let Some(count) = other.inner().get("count").and_then(as_integer) {
            other.insert("count".into(), AMQPValue::LongLongInt(count));
        }
        other
    });
    let all: Vec<_> = [death].into_iter().chain(others).map(AMQPValue::FieldTable).collect();
    headers.insert("x-death".into(), AMQPValue::FieldArray(all.into()));
    for (what, value) in [("queue", &*queue.name), ("reason", reason.name()), ("exchange", &before.exchange)]
    {
        headers.entry(format!("x-first-death-{what}").into()).or_insert(text(value));
        headers.insert(format!("x-last-death-{what}").into(), text(value));
    }
    properties.set(Field::Expiration, None);
    properties.set_headers(&headers)?;
    let (routing_key, hidden_keys) = match &queue.rules.dead_letter_key {
        Some(key) => {
            headers.remove("CC");
            (key.clone(), Vec::new())
        }
        None => (before.routing_key, before.hidden_keys),
    };
    let exchange = queue.rules.dead_letter_exchange.clone().unwrap_or_default();
    let mut died_in = before.died_in;
    if reason == DeathReason::Rejected {
        died_in.clear();
    } else if !died_in.contains(&queue.name) {
        died_in.push(queue.name.clone());
    }
    Ok((Envelope { exchange, routing_key, properties: properties.encode(), hidden_keys, died_in }, headers))
}
