//! A message as it is sent, and as it is delivered.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reentry_proto::v1::outgoing::Timing;
use reentry_proto::v1::{self, micros};

pub(crate) fn time_to_wire(time: SystemTime) -> u64 {
    micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn time_from_wire(micros: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
}

/// A message to send.
///
/// ```
/// # use std::time::Duration;
/// let reminder = reentry_client::Message::new("reminders", "pay order 7")
///     .tag("unpaid")
///     .key("order-7")
///     .property("region", "eu")
///     .delay(Duration::from_secs(1800));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub(crate) topic: String,
    pub(crate) content: v1::Content,
    pub(crate) timing: Option<Timing>,
    pub(crate) lenient: bool,
    pub(crate) any_type: bool,
}

impl Message {
    /// A message for `topic`. The body has 1 byte to 4 MiB.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            content: v1::Content { body: body.into(), ..Default::default() },
            timing: None,
            lenient: false,
            any_type: false,
        }
    }

    /// A message with every field of the protocol, as a tool that sends exported messages needs.
    pub fn from_wire(topic: impl Into<String>, outgoing: v1::Outgoing) -> Self {
        let v1::Outgoing { content, timing, lenient, any_type } = outgoing;
        Self { topic: topic.into(), content: content.unwrap_or_default(), timing, lenient, any_type }
    }

    /// Sets the properties that AMQP consumers get. They are the [`Delivery::amqp_properties`] of another message.
    pub fn amqp_properties(mut self, properties: Bytes) -> Self {
        self.content.amqp_properties = properties;
        self
    }

    /// Sets the tag, by which consumers can filter.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.content.tag = tag.into();
        self
    }

    /// Adds a key: your own name for the message, such as an order number.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.content.keys.push(key.into());
        self
    }

    /// Sets a property, which SQL92 filters can test.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.content.properties.insert(name.into(), value.into());
        self
    }

    /// Makes it a FIFO message: each consumer group gets the messages of one message group in
    /// order, and one that fails holds back only the rest of its message group.
    pub fn message_group(mut self, group: impl Into<String>) -> Self {
        self.content.message_group = group.into();
        self
    }

    /// Delivers it this long after the broker gets it.
    pub fn delay(self, delay: Duration) -> Self {
        Self { timing: Some(Timing::Delay(micros(delay))), ..self }
    }

    /// Delivers it after the delay of a level: by default 1 is 1 s, 2 is 5 s, and 18 is 2 h.
    pub fn delay_level(self, level: u32) -> Self {
        Self { timing: Some(Timing::DelayLevel(level)), ..self }
    }

    /// Delivers it at a time by the broker's clock.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        Self { timing: Some(Timing::DeliverAt(time_to_wire(time))), ..self }
    }

    /// The topic that it is for.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Its body.
    pub fn body(&self) -> &Bytes {
        &self.content.body
    }

    pub(crate) fn into_wire(self) -> v1::Outgoing {
        let Self { content, timing, lenient, any_type, .. } = self;
        v1::Outgoing { content: Some(content), timing, lenient, any_type }
    }

    pub(crate) fn to_wire(&self) -> v1::Outgoing {
        let Self { timing, lenient, any_type, .. } = *self;
        v1::Outgoing { content: Some(self.content.clone()), timing, lenient, any_type }
    }
}

/// A message from the broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// Its id, which is the same on every delivery and in the dead-letter queue.
    pub id: String,
    /// The topic from which it was read.
    pub topic: String,
    /// Its queue in that topic.
    pub queue: u32,
    /// Its offset in that queue.
    pub offset: u64,
    /// When it got there.
    pub stored_at: SystemTime,
    /// Its body.
    pub body: Bytes,
    /// Its tag.
    pub tag: Option<String>,
    /// Its keys.
    pub keys: Vec<String>,
    /// Its properties.
    pub properties: BTreeMap<String, String>,
    /// Its message group, if it is a FIFO message.
    pub message_group: Option<String>,
    /// If it was published over AMQP, its properties as they are on that wire.
    pub amqp_properties: Option<Bytes>,
    /// What a RocketMQ or AMQP client gave it besides, if anything.
    pub extras: Option<Box<v1::Extras>>,
    /// How often this consumer group has failed it before: 0 on its first delivery.
    pub reconsume_times: u32,
    /// Its past, if it is a dead letter or is listed as waiting.
    pub origin: Option<Box<Origin>>,
    /// Its name in a list of dead letters or retries, for [`Selection::entries`](crate::admin::Selection).
    /// Messages may share an id, but never an entry.
    pub entry: Option<String>,
    pub(crate) handle: Bytes,
}

/// The past of a message that is dead or waiting.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Origin {
    /// The topic that it was sent to.
    pub topic: String,
    /// The group that failed it; none for a timed message.
    pub group: Option<String>,
    /// How often that group has failed it.
    pub failures: u32,
    /// When it is delivered next, if it waits.
    pub due: Option<SystemTime>,
    /// Its latest 256 failed deliveries, oldest first.
    pub attempts: Vec<Attempt>,
    /// Whether it is in an open transaction. `due` is its next check then.
    pub in_transaction: bool,
}

/// A failed delivery.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// When it failed.
    pub time: SystemTime,
    /// The name of the consumer that had the message.
    pub consumer: String,
    /// What the consumer or the broker said of it.
    pub reason: String,
    /// Whether the outage breaker has kept it from counting.
    pub forgiven: bool,
}

fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn origin_from_wire(origin: v1::Origin) -> Origin {
    let attempts = origin.attempts.into_iter().map(|attempt| Attempt {
        time: time_from_wire(attempt.time),
        consumer: attempt.consumer,
        reason: attempt.reason,
        forgiven: attempt.forgiven,
    });
    Origin {
        topic: origin.topic,
        group: unless_empty(origin.group),
        failures: origin.failures,
        due: origin.due.map(time_from_wire),
        attempts: attempts.collect(),
        in_transaction: origin.in_transaction,
    }
}

impl Delivery {
    /// The body, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.body).ok()
    }
}

impl From<v1::Stored> for Delivery {
    fn from(stored: v1::Stored) -> Self {
        let v1::Content { body, tag, keys, properties, message_group, amqp_properties, extras } =
            stored.content.unwrap_or_default();
        Self {
            id: stored.id,
            topic: stored.topic,
            queue: stored.queue,
            offset: stored.offset,
            stored_at: time_from_wire(stored.stored_at),
            body,
            tag: unless_empty(tag),
            keys,
            properties,
            message_group: unless_empty(message_group),
            amqp_properties: (!amqp_properties.is_empty()).then_some(amqp_properties),
            extras,
            reconsume_times: stored.reconsume_times,
            origin: stored.origin.map(|origin| Box::new(origin_from_wire(origin))),
            entry: unless_empty(stored.entry),
            handle: stored.handle,
        }
    }
}
