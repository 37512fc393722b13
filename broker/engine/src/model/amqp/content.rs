//! A message's properties, and how it shows to the other protocols and theirs to this one.

use std::collections::BTreeMap;

use amq_protocol::frame::WriteContext;
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use bytes::{Buf, Bytes};

use crate::model::error::{Error, Refusal, Result, require};
use crate::model::limits::{
    MAX_PROPERTIES, MAX_PROPERTY_BYTES, is_legal_id, is_legal_property, is_legal_tag,
};
use crate::model::message::{Envelope, Found, Message};

/// The largest body, in bytes.
pub const MAX_BODY: usize = 16 << 20;
/// RabbitMQ's limit, ten years.
pub(crate) const MAX_TTL_MILLIS: u64 = 315_360_000_000;
/// They must fit in one frame.
const MAX_RESTORED: usize = 127 << 10;
/// Each key of `CC` and `BCC` is matched while others wait.
const MAX_EXTRA_KEYS: usize = 1024;
const FIELDS: usize = 14;

/// The properties that the broker reads or writes, by their place in a content header.
#[derive(Clone, Copy)]
pub enum Field {
    Headers = 2,
    DeliveryMode = 3,
    CorrelationId = 5,
    ReplyTo = 6,
    Expiration = 7,
    MessageId = 8,
    Timestamp = 9,
    UserId = 11,
}

/// Properties as bytes. The codec's own type would refuse a binary correlation id, which RabbitMQ passes on.
#[derive(Clone, Default)]
pub struct Properties([Option<Bytes>; FIELDS]);

/// For a field: the width of its length, and its size if it has no length.
fn layout(field: usize) -> (usize, usize) {
    match field {
        2 => (4, 0),
        3 | 4 => (0, 1),
        9 => (0, 8),
        _ => (1, 0),
    }
}

fn malformed(what: &str) -> Error {
    Refusal::Malformed.because(format!("{what} are malformed, or nested over 64 deep"))
}

/// Reads a table with its length.
pub(crate) fn parse_table(bytes: &[u8]) -> Option<FieldTable> {
    parse_field_table(bytes).ok().map(|(_, table)| table)
}

pub(crate) fn encode_table(table: &FieldTable) -> Result<Bytes> {
    let written = gen_field_table(table)(WriteContext::from(Vec::new()));
    written.map(|written| written.write.into()).map_err(|_| malformed("a table's fields"))
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub(crate) fn as_text(value: &AMQPValue) -> Option<&str> {
    std::str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

pub(crate) fn as_integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(number) => number.into(),
        AMQPValue::ShortShortUInt(number) => number.into(),
        AMQPValue::ShortInt(number) => number.into(),
        AMQPValue::ShortUInt(number) => number.into(),
        AMQPValue::LongInt(number) => number.into(),
        AMQPValue::LongUInt(number) => number.into(),
        AMQPValue::LongLongInt(number) => number,
        _ => return None,
    })
}

/// The routing keys in the header `CC` or `BCC`.
pub(crate) fn keys_in(header: Option<&AMQPValue>) -> impl Iterator<Item = &str> {
    header.and_then(AMQPValue::as_array).into_iter().flatten().filter_map(as_text)
}

pub(crate) type Headers = BTreeMap<ShortString, AMQPValue>;

impl Properties {
    /// Reads them from a content header, from its flags on.
    pub fn parse(mut bytes: Bytes) -> Result<Self> {
        let mut read = || {
            // RabbitMQ too passes over the last two flags, which stand for no property.
            let flags = bytes.try_get_u16().ok()?;
            let mut properties = Self::default();
            for field in (0..FIELDS).filter(|field| flags & 0x8000 >> field != 0) {
                let size = match layout(field) {
                    (0, size) => size,
                    (width, _) => width + (&bytes[..]).try_get_uint(width).ok()? as usize,
                };
                properties.0[field] = Some((size <= bytes.len()).then(|| bytes.split_to(size))?);
            }
            bytes.is_empty().then_some(properties)
        };
        read().ok_or_else(|| malformed("the message's properties"))
    }

    /// The inverse of [`Properties::parse`].
    pub fn encode(&self) -> Bytes {
        let present = (0..FIELDS).filter(|&field| self.0[field].is_some());
        let mut bytes = present.fold(0_u16, |flags, field| flags | 0x8000 >> field).to_be_bytes().to_vec();
        for field in self.0.iter().flatten() {
            bytes.extend_from_slice(field);
        }
        bytes.into()
    }

    /// A property's value.
    pub fn get(&self, field: Field) -> Option<&[u8]> {
        self.0[field as usize].as_ref().map(|bytes| &bytes[layout(field as usize).0..])
    }

    /// Sets a property, or with `None` removes it. A value that is too long for it counts as none.
    pub fn set(&mut self, field: Field, value: Option<&[u8]>) {
        let width = layout(field as usize).0;
        let value = value.filter(|value| width != 1 || value.len() <= u8::MAX.into());
        self.0[field as usize] =
            value.map(|value| [&(value.len() as u64).to_be_bytes()[8 - width..], value].concat().into());
    }

    pub(crate) fn text(&self, field: Field) -> Option<&str> {
        std::str::from_utf8(self.get(field)?).ok()
    }

    pub(crate) fn headers(&self) -> Result<Headers> {
        let Some(bytes) = &self.0[Field::Headers as usize] else { return Ok(Headers::new()) };
        parse_table(bytes)
            .map(|table| table.inner().clone())
            .ok_or_else(|| malformed("the message's headers"))
    }

    pub(crate) fn set_headers(&mut self, headers: &Headers) -> Result<()> {
        self.0[Field::Headers as usize] = Some(encode_table(&headers.clone().into())?);
        Ok(())
    }
}

/// A message that a client has published, checked and ready to be routed.
#[derive(Clone)]
pub struct Publication {
    pub(crate) message: Message,
    pub(crate) headers: Headers,
    /// Its `expiration`, in microseconds.
    pub(crate) lifetime: Option<u64>,
}

impl Publication {
    /// Checks a message, and gives it the id, tag and properties that RocketMQ's clients will see.
    pub fn new(
        exchange: String,
        routing_key: String,
        mut properties: Properties,
        body: Bytes,
    ) -> Result<Self> {
        require!(!routing_key.contains('\0'), Unmet, "the routing key has a zero byte");
        let lifetime = properties.get(Field::Expiration).map(|given| {
            let millis = properties.text(Field::Expiration).and_then(|text| text.parse::<u64>().ok());
            let invalid = || Refusal::Unmet.because(format!("invalid expiration '{}'", given.escape_ascii()));
            millis.filter(|&millis| millis <= MAX_TTL_MILLIS).map(|millis| millis * 1000).ok_or_else(invalid)
        });
        let lifetime = lifetime.transpose()?;
        let mut headers = properties.headers()?;
        for name in ["CC", "BCC"] {
            let is_list = headers.get(name).is_none_or(|value| value.as_array().is_some());
            require!(is_list, Unmet, "invalid message: the header {name} is not an array");
            let keys = || keys_in(headers.get(name));
            let fits = keys().count() <= MAX_EXTRA_KEYS && keys().all(|key| key.len() <= u8::MAX.into());
            require!(fits, Unmet, "the header {name} may have {MAX_EXTRA_KEYS} routing keys of 255 bytes");
        }
        if let Some(given) = properties.get(Field::Headers).map(<[u8]>::to_vec) {
            // The codec takes the tag `U`, which RabbitMQ refuses, for `s`. Writing the table again shows it.
            properties.set_headers(&headers)?;
            let tags = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'U').count();
            if properties
                .get(Field::Headers)
                .is_some_and(|it| it.len() == given.len() && tags(it) < tags(&given))
            {
                return Err(malformed("the message's headers"));
            }
        }
        let hidden_keys = headers.remove("BCC").map(|keys| keys_in(Some(&keys)).map(String::from).collect());
        if hidden_keys.is_some() {
            properties.set_headers(&headers)?;
        }
        let id = properties.text(Field::MessageId).filter(|id| is_legal_id(id)).unwrap_or_default().into();
        let keys = properties.text(Field::CorrelationId).filter(|key| is_legal_id(key) && !key.contains(' '));
        let tag = if is_legal_tag(&routing_key) { routing_key.clone() } else { String::new() };
        let hidden_keys = hidden_keys.unwrap_or_default();
        let envelope = Some(Box::new(Envelope {
            exchange,
            routing_key,
            properties: properties.encode(),
            hidden_keys,
            died_in: Vec::new(),
        }));
        let keys = Vec::from_iter(keys.map(String::from));
        let properties = as_properties(&headers);
        let message = Message { id, body, tag, keys, properties, envelope, ..Message::default() };
        Ok(Self { message, headers, lifetime })
    }

    /// What it came with.
    pub fn envelope(&self) -> &Envelope {
        self.message.envelope.as_ref().expect("it was made with one")
    }

    /// Its routing key, and those of its `CC` and `BCC` headers.
    pub fn routing_keys(&self) -> impl Iterator<Item = &str> {
        self.envelope().routing_keys(&self.headers)
    }

    /// One of its headers, if that is a text or a whole number.
    pub fn header(&self, name: &str) -> Option<String> {
        let value = self.headers.get(name)?;
        as_text(value).map(String::from).or_else(|| as_integer(value).map(|number| number.to_string()))
    }

    /// Its body.
    pub fn body(&self) -> &Bytes {
        &self.message.body
    }
}

/// The headers that are text, numbers or booleans, as far as RocketMQ's limits allow.
fn as_properties(headers: &Headers) -> BTreeMap<String, String> {
    let mut room = MAX_PROPERTY_BYTES / 2;
    let simple = headers.iter().filter_map(|(name, value)| {
        let value = match value {
            AMQPValue::Boolean(flag) => flag.to_string(),
            AMQPValue::Float(number) => number.to_string(),
            AMQPValue::Double(number) => number.to_string(),
            other => {
                as_integer(other).map(|number| number.to_string()).or(as_text(other).map(String::from))?
            }
        };
        if !is_legal_property(name.as_str(), &value) {
            return None;
        }
        room = room.checked_sub(name.len() + value.len())?;
        Some((name.to_string(), value))
    });
    simple.take(MAX_PROPERTIES).collect()
}

impl Envelope {
    pub(crate) fn routing_keys<'a>(&'a self, headers: &'a Headers) -> impl Iterator<Item = &'a str> {
        let others = keys_in(headers.get("CC")).chain(self.hidden_keys.iter().map(String::as_str));
        [self.routing_key.as_str()].into_iter().chain(others)
    }

    /// That of a message in `queue`. One that came over another protocol is as if published to the
    /// default exchange, with its properties, tag and keys as headers.
    pub fn of(found: &mut Found, queue: &str) -> Self {
        found.message.envelope.take().map(|envelope| *envelope).unwrap_or_else(|| {
            let message = &found.message;
            let mut properties = Properties::default();
            let keys = message.keys.join(" ");
            let own =
                [("TAGS", &message.tag), ("KEYS", &keys)].into_iter().filter(|(_, value)| !value.is_empty());
            let headers = message.properties.iter().map(|(name, value)| (name.as_str(), value)).chain(own);
            let headers = headers.filter(|(name, _)| amq_protocol::types::is_sendable_short_string(name));
            let headers = headers.map(|(name, value)| (name.into(), text(value))).collect();
            properties.set_headers(&headers).expect("its names can be sent, and it is flat");
            properties.set(Field::DeliveryMode, Some(&[2]));
            properties.set(Field::MessageId, Some(message.id.as_bytes()));
            properties.set(Field::Timestamp, Some(&(found.born_at().as_millis() / 1000).to_be_bytes()));
            Self { routing_key: queue.into(), properties: properties.encode(), ..Self::default() }
        })
    }

    /// For a message that was exported and is sent again, perhaps by another user and much later.
    pub fn restored(properties: Bytes, tag: &str) -> Result<Self> {
        require!(
            properties.len() <= MAX_RESTORED,
            Unmet,
            "the AMQP properties are over {MAX_RESTORED} bytes"
        );
        let mut properties = Properties::parse(properties)?;
        properties.headers()?;
        properties.set(Field::UserId, None);
        properties.set(Field::Expiration, None);
        let routing_key = if tag.len() <= u8::MAX.into() { tag.into() } else { String::new() };
        Ok(Self { routing_key, properties: properties.encode(), ..Self::default() })
    }

    /// Adds the header that says how often the message has come back.
    pub fn set_delivery_count(&mut self, count: u32) -> Result<()> {
        let mut properties = Properties::parse(self.properties.clone())?;
        let mut headers = properties.headers()?;
        headers.insert("x-delivery-count".into(), AMQPValue::LongLongInt(count.into()));
        properties.set_headers(&headers)?;
        self.properties = properties.encode();
        Ok(())
    }
}
