//! A message, and what a reader learns about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::address::Address;
use super::hash::stable_hash;
use super::time::Time;

/// The property in which a classic producer lists light queues that are to get its message too.
pub const LIGHT_QUEUES: &str = "INNER_MULTI_DISPATCH";

/// A message as every protocol sees it.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct Message {
    /// The producer's id for it. Left empty, it is made from the producer's id and sequence number.
    pub id: String,
    /// The body as sent.
    pub body: Bytes,
    /// How the producer compressed the body.
    pub codec: Codec,
    /// What tag filters compare; empty for none.
    pub tag: String,
    /// The application's names for it.
    pub keys: Vec<String>,
    /// The user's properties.
    pub properties: BTreeMap<String, String>,
    /// Messages of one message group are delivered in order; empty for none.
    pub message_group: String,
    /// The lite topic under its topic; empty for none.
    pub lite_topic: String,
    /// When the producer made it, in microseconds; zero if it did not say.
    pub born_at: u64,
    /// Where the producer says that it ran.
    pub born_host: String,
    /// The time that it was scheduled for, in microseconds; zero for none. The engine sets it.
    pub deliver_at: u64,
    /// Tracing data, passed through.
    pub trace_context: String,
    /// Whether it was sent in a transaction. The engine sets it.
    pub transactional: bool,
    /// A number that classic producers may set, passed through.
    pub flag: i32,
    /// Properties of RocketMQ's own that classic clients pass to each other.
    pub reserved: BTreeMap<String, String>,
    /// What it came with, if it came over AMQP. The box keeps other messages cheap to move.
    pub envelope: Option<Box<Envelope>>,
}

/// The ways in which producers compress a body. The engine stores it as it came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    Identity,
    Gzip,
    Zlib,
    Lz4,
    Zstd,
}

/// The kinds of message that a topic may be limited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    /// For a topic: every kind.
    Any,
    Normal,
    Fifo,
    Delay,
    Transaction,
    Lite,
}

/// What a text or a body takes, with a bound for the tag and length that announce it.
fn field_size(bytes: impl AsRef<[u8]>) -> usize {
    match bytes.as_ref().len() {
        0 => 0,
        length => length + 5,
    }
}

impl Message {
    /// About how many bytes it takes in the log or on the wire. It is never too low for the log.
    pub fn size(&self) -> usize {
        /// The times, flags and numbers, and the framing of an envelope.
        const FIXED_FIELDS: usize = 48;
        /// The framing of one key or property, which counts even if its text is empty.
        const LIST_ENTRY: usize = 5;
        let texts = [
            &self.id,
            &self.tag,
            &self.message_group,
            &self.lite_topic,
            &self.born_host,
            &self.trace_context,
        ];
        let mut size =
            FIXED_FIELDS + field_size(&self.body) + texts.into_iter().map(field_size).sum::<usize>();
        for key in &self.keys {
            size += LIST_ENTRY + key.len();
        }
        for (name, value) in self.properties.iter().chain(&self.reserved) {
            size += LIST_ENTRY + field_size(name) + field_size(value);
        }
        if let Some(envelope) = &self.envelope {
            let Envelope { exchange, routing_key, properties, hidden_keys, died_in } = &**envelope;
            size += field_size(exchange) + field_size(routing_key) + field_size(properties);
            size += hidden_keys.iter().chain(died_in).map(|name| LIST_ENTRY + name.len()).sum::<usize>();
        }
        size
    }

    /// How often it had failed, as its sender says, if it was sent straight to a retry topic.
    pub fn failures_elsewhere(&self) -> Option<u32> {
        self.reserved.get("RECONSUME_TIME")?.parse().ok()
    }

    /// The light queues that are to get it too.
    pub fn light_queues(&self) -> impl Iterator<Item = &str> {
        let names = self.reserved.get(LIGHT_QUEUES).into_iter().flat_map(|names| names.split(','));
        names.filter(|name| !name.is_empty())
    }

    /// Its kind, which follows from its fields.
    pub fn message_type(&self) -> MessageType {
        match self {
            Self { transactional: true, .. } => MessageType::Transaction,
            Self { deliver_at: 1.., .. } => MessageType::Delay,
            _ if !self.lite_topic.is_empty() => MessageType::Lite,
            _ if !self.message_group.is_empty() => MessageType::Fifo,
            _ => MessageType::Normal,
        }
    }
}

/// What an AMQP message has beside its body.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct Envelope {
    /// The exchange that it was published to.
    pub exchange: String,
    /// Its routing key.
    pub routing_key: String,
    /// Its properties as a content header has them, from the flags on.
    pub properties: Bytes,
    /// The routing keys of its `BCC` header, which consumers do not see.
    pub hidden_keys: Vec<String>,
    /// The queues that it has died in since it was last published or rejected. Its `x-death` cannot
    /// say, as a client may have published it with that header.
    pub died_in: Vec<String>,
}

/// Lets the engine recognise a message that is sent again.
#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct Sequence {
    /// Chosen at random by the producer.
    pub producer: u64,
    /// Rises by one with each message, and stays the same in a resend.
    pub number: u64,
    /// The producer will not send any number below this again.
    pub settled_below: u64,
    /// Whose producer it is, from [`Sequence::user_named`]. Every message's id shows its producer's,
    /// so without this one user's sends could pass for another's.
    pub user: u64,
}

impl Sequence {
    /// The number for a user's name. It is zero on a broker without users.
    pub fn user_named(name: &str) -> u64 {
        if name.is_empty() { 0 } else { stable_hash(name.as_bytes()) | 1 }
    }

    /// The message's id, unless it has one of its own. As text it is in upper-case hex.
    pub fn id(self) -> [u8; 16] {
        (u128::from(self.producer) << 64 | u128::from(self.number)).to_be_bytes()
    }
}

/// A message read from a topic.
#[derive(Clone, Debug)]
pub struct Found {
    /// The message, with its id.
    pub message: Message,
    /// The topic in which it was found.
    pub topic: Arc<str>,
    /// Its address there.
    pub address: Address,
    /// When it arrived at that address.
    pub stored_at: Time,
    /// Where it came from, if this is a dead-letter, retry or schedule topic.
    pub origin: Option<Box<Origin>>,
}

impl Found {
    /// When its producer made it or, if the producer did not say, when it was stored.
    pub fn born_at(&self) -> Time {
        if self.message.born_at > 0 { Time(self.message.born_at) } else { self.stored_at }
    }
}

/// The past of a message that is dead or waiting.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The topic that it was sent to.
    pub topic: Arc<str>,
    /// Its address there, once it has one.
    pub address: Option<Address>,
    /// The group that failed it; none for a timed message.
    pub group: Option<Arc<str>>,
    /// How often that group has failed it.
    pub failures: u32,
    /// When it is delivered next, if it waits.
    pub due: Option<Time>,
    /// Its latest 256 failed deliveries, oldest first.
    pub attempts: Vec<Attempt>,
}

/// One failed delivery.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    /// When it failed.
    pub time: Time,
    /// Who had the message.
    pub consumer: String,
    /// What the consumer or the broker said of it.
    pub reason: String,
    /// Whether the outage breaker has kept it from counting.
    pub is_forgiven: bool,
}
