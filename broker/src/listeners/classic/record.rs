//! Messages as the classic protocol carries them: properties as one string, and binary records.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::{BufMut, Bytes};
use reentry_engine::limits::{LIGHT_QUEUES, is_light_queue, is_reserved_property};
use reentry_engine::{Codec, Found, Message, Role, Time};

use super::wire::{Command, put_sized};
use crate::listeners::portions::{plain_size, stored_size};
use crate::service::classic::{CLUSTER, Located};

const MAGIC: u32 = 0xDAA3_20A7;
/// A record gives their length as a signed 16-bit number.
const PROPERTIES_IN_A_RECORD: usize = i16::MAX as usize;
/// What a producer may send, which leaves room for those that a delivery adds.
pub(super) const MAX_PROPERTIES: usize = PROPERTIES_IN_A_RECORD - 512;

const COMPRESSED: i32 = 0x1;
const PREPARED: i32 = 0x4;
const COMMITTED: i32 = 0x8;
const BORN_HOST_V6: i32 = 0x10;
const STORE_HOST_V6: i32 = 0x20;

/// The one region that there is. Java's client traces only messages that name theirs.
pub(super) const REGION: &str = "DefaultRegion";

/// Those of RocketMQ's own properties that one client sets for another. With [`TIMINGS`] they are
/// kept. The rest are the broker's to set, and are dropped from a message that is sent on.
const PASSED_ON: [&str; 10] = [
    "BUYER_ID",
    "CORRELATION_ID",
    "EXTEND_UNIQ_INFO",
    LIGHT_QUEUES,
    "INSTANCE_ID",
    "MSG_TYPE",
    "PGROUP",
    "REPLY_TO_CLIENT",
    "TRAN_MSG",
    "TTL",
];
/// How a producer times a message. Consumers read these too.
const TIMINGS: [&str; 4] = ["DELAY", "TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS"];

fn is_kept(name: &str) -> bool {
    PASSED_ON.contains(&name) || TIMINGS.contains(&name)
}

/// Of two with one name, the later counts.
pub(super) struct Properties<'a>(pub Vec<(&'a str, &'a str)>);

impl<'a> Properties<'a> {
    pub fn parse(text: &'a str) -> Self {
        let pairs = text.split(['\u{2}']).filter_map(|pair| pair.split_once(['\u{1}']));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(other, _)| *other == name).map(|&(_, value)| value)
    }
}

/// Leaves out what does not fit, since a client drops a record whose length has overflowed.
pub(super) fn join_properties<'a>(properties: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::with_capacity(256);
    // A record's properties are a long chain of iterators, which `for` would walk anew for each one.
    properties.into_iter().for_each(|(name, value)| {
        if !value.is_empty() && text.len() + name.len() + value.len() + 2 <= PROPERTIES_IN_A_RECORD {
            text.push_str(name);
            text.push('\u{1}');
            text.push_str(value);
            text.push('\u{2}');
        }
    });
    text
}

pub(super) fn codec(system_flags: i32) -> Codec {
    match (system_flags & COMPRESSED, system_flags >> 8 & 0x7) {
        (0, _) => Codec::Identity,
        (_, 1) => Codec::Lz4,
        (_, 2) => Codec::Zstd,
        _ => Codec::Zlib,
    }
}

pub(super) fn codec_flags(codec: Codec) -> i32 {
    match codec {
        Codec::Identity | Codec::Gzip => 0,
        Codec::Zlib => COMPRESSED,
        Codec::Lz4 => COMPRESSED | 1 << 8,
        Codec::Zstd => COMPRESSED | 2 << 8,
    }
}

pub(super) fn message(properties: &Properties, body: Bytes) -> Message {
    let mut message = Message { body, ..Message::default() };
    for &(name, value) in &properties.0 {
        match name {
            "UNIQ_KEY" => message.id = value.into(),
            "TAGS" => message.tag = value.into(),
            "KEYS" => {
                message.keys = value.split(' ').filter(|key| !key.is_empty()).map(String::from).collect()
            }
            "__SHARDINGKEY" => message.message_group = value.into(),
            "__LITE_TOPIC" => message.lite_topic = value.into(),
            _ if !is_reserved_property(name) => _ = message.properties.insert(name.into(), value.into()),
            _ if is_kept(name) => _ = message.reserved.insert(name.into(), value.into()),
            _ => {}
        }
    }
    if message.id.is_empty() {
        message.id = format!("{:032X}", fastrand::u128(..));
    }
    message
}

fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

/// The id in a send's response, from which a client knows where to ask for the message and by what.
pub(super) fn offset_id(store_host: SocketAddr, physical_offset: u64) -> String {
    const LARGEST: usize = 28;
    let mut bytes = [0; LARGEST];
    let mut rest = &mut bytes[..];
    put_host(&mut rest, store_host);
    rest.put_u64(physical_offset);
    let length = LARGEST - rest.len();
    hex::encode_upper(&bytes[..length])
}

/// The physical offset in an [`offset_id`].
pub(super) fn parse_offset_id(id: &str) -> Option<u64> {
    hex::decode(id).ok()?.last_chunk().copied().map(u64::from_be_bytes)
}

/// A message as a response carries it.
pub(super) struct Record {
    pub located: Located,
    /// The property by which a pop consumer settles it.
    pub pop_receipt: String,
    pub is_half: bool,
}

impl From<Located> for Record {
    fn from(located: Located) -> Self {
        Self { located, pop_receipt: String::new(), is_half: false }
    }
}

impl Record {
    fn properties(&self, store_host: SocketAddr) -> String {
        let message = &self.located.found.message;
        let origin = self.located.found.origin.as_deref();
        // A message that was sent straight to a retry topic has named its first topic itself.
        let first_topic =
            message.reserved.get("RETRY_TOPIC").map(String::as_str).or(origin.map(|origin| &*origin.topic));
        let is_waiting = Role::of(&self.located.found.topic) == Role::Waiting;
        let keys = message.keys.join(" ");
        let origin_id = self.located.origin_physical_offset.map(|origin| offset_id(store_host, origin));
        let own = [
            ("UNIQ_KEY", &*message.id),
            ("POP_CK", &self.pop_receipt),
            (if is_waiting { "REAL_TOPIC" } else { "RETRY_TOPIC" }, first_topic.unwrap_or_default()),
            ("ORIGIN_MESSAGE_ID", origin_id.as_deref().unwrap_or_default()),
            ("CLUSTER", CLUSTER),
            ("TAGS", &message.tag),
            ("__SHARDINGKEY", &message.message_group),
            ("__LITE_TOPIC", &message.lite_topic),
        ];
        let derived = self.derived_properties();
        let is_derived = |name: &str| derived.iter().any(|(other, _)| *other == name);
        let kept = message.reserved.iter().filter(|(name, _)| is_kept(name) && !is_derived(name));
        let sent = kept.chain(&message.properties).map(|(name, value)| (name.as_str(), value.as_str()));
        let last = [("KEYS", &*keys), ("MSG_REGION", REGION), ("TRACE_ON", "true")];
        let derived = derived.iter().map(|(name, value)| (*name, value.as_str()));
        join_properties(own.into_iter().chain(sent).chain(last).chain(derived))
    }

    /// What RocketMQ's broker adds to a message that had a timer, or that is read from a light queue.
    fn derived_properties(&self) -> Vec<(&'static str, String)> {
        let Found { message, topic, address, .. } = &self.located.found;
        let mut properties = Vec::new();
        if message.deliver_at > 0 && !message.reserved.contains_key("DELAY") {
            let due = Time(message.deliver_at).as_millis().to_string();
            // It came by another protocol.
            if !TIMINGS.iter().any(|&name| message.reserved.contains_key(name)) {
                properties.push(("TIMER_DELIVER_MS", due.clone()));
            }
            properties.push(("TIMER_OUT_MS", due));
        }
        if is_light_queue(topic) {
            properties.push((LIGHT_QUEUES, topic.to_string()));
            properties.push(("INNER_MULTI_QUEUE_OFFSET", address.offset.to_string()));
        }
        properties
    }

    fn is_readable_by(&self, reader: &Command) -> bool {
        match self.located.found.message.codec {
            Codec::Identity | Codec::Zlib => true,
            Codec::Lz4 | Codec::Zstd => reader.is_modern(),
            Codec::Gzip => false,
        }
    }

    /// About how much [`Self::encode`] appends.
    pub fn size_for(&self, reader: &Command) -> usize {
        if self.is_readable_by(reader) {
            stored_size(&self.located.found)
        } else {
            plain_size(&self.located.found)
        }
    }

    /// Appends it to `out`, with its body in a form that `reader` can decompress.
    pub fn encode(&mut self, out: &mut Vec<u8>, store_host: SocketAddr, reader: &Command) {
        if !self.is_readable_by(reader) {
            self.located.found.message.decompress();
        }
        let Found { message, address, stored_at, topic, .. } = &self.located.found;
        let start = out.len();
        let born_host = match message.born_host.parse::<SocketAddr>() {
            // The C++ client would misread the rest of a record that has an IPv6 address.
            Ok(host) if host.is_ipv4() || !reader.is_from_cpp() => host,
            _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
        };
        let flags = [
            (self.is_half, PREPARED),
            (message.transactional && !self.is_half, COMMITTED),
            (born_host.is_ipv6(), BORN_HOST_V6),
            (store_host.is_ipv6(), STORE_HOST_V6),
        ];
        out.put_u32(0);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(&message.body) & 0x7FFF_FFFF);
        out.put_u32(address.queue);
        out.put_i32(message.flag);
        out.put_u64(address.offset);
        out.put_u64(self.located.physical_offset);
        out.put_i32(
            flags
                .into_iter()
                .filter(|(is_set, _)| *is_set)
                .fold(codec_flags(message.codec), |all, (_, flag)| all | flag),
        );
        out.put_i64(self.located.found.born_at().as_millis());
        put_host(out, born_host);
        out.put_i64(stored_at.as_millis());
        put_host(out, store_host);
        out.put_u32(self.located.reconsume_times);
        // The offset of a prepared transaction, which no client reads.
        out.put_u64(0);
        put_sized(out, 4, &message.body);
        put_sized(out, 1, topic.as_bytes());
        put_sized(out, 2, self.properties(store_host).as_bytes());
        let size = (out.len() - start) as u32;
        (&mut out[start..]).put_u32(size);
    }
}

pub(super) fn put_all(out: &mut Vec<u8>, mut records: Vec<Record>, store_host: SocketAddr, reader: &Command) {
    out.reserve(records.iter().map(|record| record.located.found.message.body.len() + 320).sum());
    for record in &mut records {
        record.encode(out, store_host, reader);
    }
}

pub(super) fn encode_all(
    records: impl IntoIterator<Item = Record>,
    store_host: SocketAddr,
    reader: &Command,
) -> Vec<u8> {
    let mut out = Vec::new();
    put_all(&mut out, Vec::from_iter(records), store_host, reader);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpp_client_gets_no_ipv6_address() {
        let size_for = |language, born_host: &str| {
            let message = Message { born_host: born_host.into(), ..Message::default() };
            let address = reentry_engine::Address::default();
            let found = Found { message, topic: "t".into(), address, stored_at: Time(1), origin: None };
            let located =
                Located { found, physical_offset: 0, origin_physical_offset: None, reconsume_times: 0 };
            let record = Record::from(located);
            let mut reader = Command::default();
            reader.language = language;
            encode_all([record], (Ipv4Addr::LOCALHOST, 1).into(), &reader).len()
        };
        assert_eq!(size_for("CPP", "[::1]:5"), size_for("CPP", "127.0.0.1:5"));
        assert_eq!(size_for("JAVA", "[::1]:5"), size_for("JAVA", "127.0.0.1:5") + 12);
    }
}
