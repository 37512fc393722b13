//! Reads a line of an export, which is a [`json::Message`](super::json::Message), to send it again.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use reentry_engine::Role;
use reentry_engine::limits::MAX_BODY;
use reentry_proto::v1;
use reentry_proto::v1::outgoing::Timing;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::content::message_of;
use super::units::{micros_since_1970, parse_time};

/// JSON may need six bytes to write one byte of a body, and a line also has the attempts.
pub const LONGEST_LINE: usize = 8 * MAX_BODY;

/// These fields describe the stored message, and do not apply to the copy that is sent. Any other
/// unknown field is refused, because it is probably a misspelling.
const NOT_SENT_AGAIN: [&str; 11] = [
    "id",
    "entry",
    "reconsume_times",
    "queue",
    "offset",
    "group",
    "attempts",
    "groups",
    "handle",
    "reason",
    "withheld",
];

/// A line of an export, or one that a user has written in the same form.
#[derive(Deserialize)]
struct ExportedMessage {
    topic: Option<String>,
    origin_topic: Option<String>,
    due: Option<String>,
    stored_at: Option<IgnoredAny>,
    body: Option<String>,
    body_base64: Option<String>,
    tag: Option<String>,
    keys: Option<Vec<String>>,
    properties: Option<BTreeMap<String, String>>,
    message_group: Option<String>,
    amqp_properties: Option<String>,
    amqp_exchange: Option<String>,
    amqp_routing_key: Option<String>,
    lite_topic: Option<String>,
    trace_context: Option<String>,
    flag: Option<i32>,
    classic_properties: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// Where the lines are to go.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// With `None`, each line goes to the topic that it names.
    pub topic: Option<&'a str>,
    /// Whether a line goes to `topic` though it names another.
    pub changes_topic: bool,
    /// The name of the flag or parameter that sets `changes_topic`, for an error message.
    pub option: &'static str,
}

/// A line that is ready to be sent.
pub struct Imported {
    pub topic: String,
    pub outgoing: v1::Outgoing,
}

impl ExportedMessage {
    /// A message that was read from the schedule, a retry topic or a dead-letter topic belongs to the
    /// topic that it was first sent to.
    fn own_topic(&self) -> Option<&str> {
        let named = self.topic.as_deref();
        match named {
            Some(topic) if Role::of(topic) == Role::Plain => named,
            _ => self.origin_topic.as_deref().or(named),
        }
    }

    fn topic_for(&self, destination: Destination) -> Result<String> {
        let Some(given) = destination.topic else {
            return Ok(self.own_topic().context("it names no topic, and none was given")?.into());
        };
        if let Some(own) = self.own_topic() {
            ensure!(
                destination.changes_topic || own == given || self.topic.as_deref() == Some(given),
                "it is for the topic {own:?}, not {given:?}; give no topic, or add {}",
                destination.option
            );
        }
        Ok(given.into())
    }

    /// Whether `topic` has stored this message before. Then the topic's type is not checked again.
    fn returns_to(&self, topic: &str) -> bool {
        self.stored_at.is_some() && self.origin_topic.as_deref().or(self.topic.as_deref()) == Some(topic)
    }

    fn timing(&self) -> Result<Option<Timing>> {
        let Some(due) = &self.due else { return Ok(None) };
        let due = parse_time(due).map_err(|problem| anyhow!("its due {problem}"))?;
        // A retry that is due already goes back as a plain message, not as a timed one.
        if self.stored_at.is_some() && due <= SystemTime::now() {
            return Ok(None);
        }
        Ok(Some(Timing::DeliverAt(micros_since_1970(due))))
    }

    fn content(self) -> Result<v1::Content> {
        let body = match (self.body, self.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => BASE64.decode(encoded).context("its body_base64 is not Base64")?,
            _ => bail!("it needs either body or body_base64"),
        };
        let amqp_properties = BASE64
            .decode(self.amqp_properties.unwrap_or_default())
            .context("its amqp_properties are not Base64")?;
        let extras = v1::Extras {
            lite_topic: self.lite_topic.unwrap_or_default(),
            trace_context: self.trace_context.unwrap_or_default(),
            flag: self.flag.unwrap_or_default(),
            classic_properties: self.classic_properties.unwrap_or_default(),
            amqp_exchange: self.amqp_exchange.unwrap_or_default(),
            amqp_routing_key: self.amqp_routing_key.unwrap_or_default(),
        };
        Ok(v1::Content {
            body: body.into(),
            tag: self.tag.unwrap_or_default(),
            keys: self.keys.unwrap_or_default(),
            properties: self.properties.unwrap_or_default(),
            message_group: self.message_group.unwrap_or_default(),
            amqp_properties: amqp_properties.into(),
            extras: (extras != v1::Extras::default()).then(|| Box::new(extras)),
        })
    }
}

/// Parses one line of a file. The parser would call it line 1, so an error names only the column.
pub fn from_line<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        anyhow!("bad JSON: {}", error.to_string().replace(" at line 1 column ", " at column "))
    })
}

pub fn parse_line(text: &[u8], destination: Destination) -> Result<Imported> {
    ensure!(text.trim_ascii().starts_with(b"{"), "each line must be one JSON object, as `jq -c` writes it");
    let line: ExportedMessage = from_line(text)?;
    if let Some(name) = line.others.keys().find(|name| !NOT_SENT_AGAIN.contains(&name.as_str())) {
        bail!(
            "it has the field {name:?}, and a message has topic, body, tag, keys, properties, message_group and due"
        );
    }
    let topic = line.topic_for(destination)?;
    let any_type = line.returns_to(&topic);
    let timing = line.timing()?;
    let content = line.content()?;
    // The broker checks it too, but its refusal of one line would stop the rest.
    message_of(content.clone(), true)?;
    Ok(Imported { topic, outgoing: v1::Outgoing { content: Some(content), timing, lenient: true, any_type } })
}
