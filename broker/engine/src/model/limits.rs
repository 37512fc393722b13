//! What a name or a message must be like. The figures are RocketMQ's where it has one.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashSet;

use super::error::{Refusal, Result, quoted, require};
pub use super::message::LIGHT_QUEUES;
use super::message::Message;
use super::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, Role, namespace_of_reasons};

/// The largest body, in bytes.
pub const MAX_BODY: usize = 4 << 20;
/// The most user properties on a message.
pub const MAX_PROPERTIES: usize = 128;
/// The most bytes in a message's user properties, tag and keys together.
pub const MAX_PROPERTY_BYTES: usize = 16 << 10;
/// The longest lite topic name.
pub const MAX_LITE_TOPIC: usize = 64;
/// The most queues in a topic.
pub const MAX_QUEUES: u32 = 1024;
/// The longest that one call may hide a message from the rest of its group.
pub const MAX_LEASE: Duration = Duration::from_hours(12);

const MAX_TOPIC: usize = 127;
const MAX_GROUP: usize = 120;
const MAX_MESSAGE_GROUP: usize = 63;
const MAX_MESSAGE_ID: usize = 128;
const MAX_LABEL: usize = 1024;
/// The most leases that a subscription has at once. They are kept in memory.
pub(crate) const MAX_IN_FLIGHT: usize = 100_000;
pub(crate) const MAX_BINDINGS: usize = 1_000_000;
pub(crate) const MAX_DELAY_LEVELS: usize = 64;
pub(crate) const MAX_DELAY_SETTING: Duration = Duration::from_hours(3653 * 24);

/// Property names to which RocketMQ's brokers or classic clients give a meaning of their own.
const RESERVED_PROPERTIES: &str = "ARRIVE_TIME __BORNHOST BORN_TIMESTAMP BUYER_ID \
    CLUSTER CONSUME_START_TIME CORRELATION_ID DELAY DLQ_ORIGIN_MESSAGE_ID DLQ_ORIGIN_TOPIC DUP_INFO \
    EXTEND_UNIQ_INFO INNER_MULTI_DISPATCH INNER_MULTI_QUEUE_OFFSET INSTANCE_ID KEYS MAX_OFFSET \
    MAX_RECONSUME_TIMES MIN_OFFSET MQ2_FLAG MSG_REGION MSG_TYPE ORIGIN_MESSAGE_ID PGROUP POP_CK \
    POP_CK_OFFSET PUSH_REPLY_TIME REAL_QID REAL_TOPIC RECONSUME_TIME REPLY_TO_CLIENT RETRY_TOPIC TAGS \
    TIMER_DELAY_LEVEL TIMER_DELAY_MS TIMER_DELAY_SEC TIMER_DELIVER_MS TIMER_DEL_UNIQKEY TIMER_DEQUEUE_MS \
    TIMER_ENQUEUE_MS TIMER_OUT_MS TIMER_ROLL_TIMES TRACE_ON TRANSFER_FLAG CORRECTION_FLAG TRAN_MSG \
    TRAN_PREPARED_QUEUE_OFFSET TTL UNIQ_KEY WAIT 1ST_POP_TIME __CRC32#";

/// Names that RocketMQ's clients treat as the broker's own.
const RESERVED_TOPICS: [&str; 5] =
    ["TBW102", "BenchmarkTest", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "RMQ_SYS_TRANS_OP_HALF_TOPIC"];

/// The groups in which RocketMQ's own tools read.
const SYSTEM_GROUPS: [&str; 9] = [
    "TOOLS_CONSUMER",
    "SCHEDULE_CONSUMER",
    "FILTERSRV_CONSUMER",
    "__MONITOR_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_ONSAPI_PULL",
];

/// With a name after it, one of RocketMQ's light queues: a topic of one queue, made on first use.
const LIGHT_QUEUE_PREFIX: &str = "%LMQ%";

/// Whether the topic is a light queue.
pub fn is_light_queue(name: &str) -> bool {
    name.starts_with(LIGHT_QUEUE_PREFIX) && Role::of(name) == Role::Plain
}

/// Whether the name is that of a group of RocketMQ's tools. No such group is ever made, so none owes.
pub fn is_system_group(name: &str) -> bool {
    SYSTEM_GROUPS.contains(&name) || name.starts_with("CID_RMQ_SYS_")
}

pub(crate) fn is_reserved_topic(name: &str) -> bool {
    RESERVED_TOPICS.contains(&name) || name.starts_with("rmq_sys_")
}

fn name_problem(name: &str, longest: usize, also_allowed: &str) -> Option<String> {
    if name.is_empty() {
        return Some("it is empty".into());
    }
    if let Some(bad) = name.chars().find(|&c| !c.is_ascii_alphanumeric() && !also_allowed.contains(c)) {
        return Some(format!(
            "it has {bad:?}, and may have only ASCII letters, digits and any of {also_allowed}"
        ));
    }
    (name.len() > longest).then(|| format!("it has {} characters, and may have {longest}", name.len()))
}

macro_rules! check_name {
    ($name:expr, $what:literal, $reason:ident, $longest:expr, $also_allowed:literal) => {
        match name_problem($name, $longest, $also_allowed) {
            None => Ok(()),
            Some(problem) => {
                Err(Refusal::$reason.because(format!("illegal {} name {}: {problem}", $what, quoted($name))))
            }
        }
    };
}

/// Checks the form of a topic's name.
pub fn check_topic_name(name: &str) -> Result<()> {
    check_name!(name, "topic", IllegalTopic, MAX_TOPIC, "%|_-")
}

/// Checks that a topic of this name may be made.
pub(crate) fn check_new_topic_name(name: &str) -> Result<()> {
    check_topic_name(name)?;
    if let Some(group) = name.strip_prefix(DEAD_LETTER_PREFIX).or(name.strip_prefix(RETRY_PREFIX)) {
        return check_group_name(group);
    }
    require!(!is_reserved_topic(name), IllegalTopic, "the topic name {} is reserved", quoted(name));
    check_not_for_reasons(name)
}

pub(crate) fn check_not_for_reasons(name: &str) -> Result<()> {
    require!(
        namespace_of_reasons(name).is_none(),
        IllegalTopic,
        "{name} holds no messages; it only takes the reasons for failures, sent one by one"
    );
    Ok(())
}

/// Checks the form of a lite topic's name.
pub fn check_lite_topic_name(name: &str) -> Result<()> {
    check_name!(name, "lite topic", IllegalLiteTopic, MAX_LITE_TOPIC, "_-")
}

/// Checks the form of a consumer group's name.
pub fn check_group_name(name: &str) -> Result<()> {
    require!(
        !is_system_group(name),
        IllegalGroup,
        "the group name {} is reserved for RocketMQ's tools",
        quoted(name)
    );
    check_name!(name, "group", IllegalGroup, MAX_GROUP, "%|_-")
}

pub(crate) fn check_queue_count(queues: u32) -> Result<()> {
    require!(
        (1..=MAX_QUEUES).contains(&queues),
        IllegalSetting,
        "a topic has 1 to {MAX_QUEUES} queues, not {queues}"
    );
    Ok(())
}

/// Whether `name` is one of RocketMQ's own property names.
pub fn is_reserved_property(name: &str) -> bool {
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| RESERVED_PROPERTIES.split(' ').collect());
    RESERVED.contains(name)
}

fn has_control(text: &str) -> bool {
    text.chars().any(char::is_control)
}

fn is_blank_or_has_control(text: &str) -> bool {
    text.trim().is_empty() || has_control(text)
}

pub(crate) fn is_legal_id(id: &str) -> bool {
    !is_blank_or_has_control(id) && id.len() <= MAX_MESSAGE_ID
}

pub(crate) fn is_legal_tag(tag: &str) -> bool {
    !is_blank_or_has_control(tag) && !tag.contains('|')
}

pub(crate) fn is_legal_property(name: &str, value: &str) -> bool {
    !is_reserved_property(name) && !has_control(name) && !has_control(value)
}

/// Checks the size of a body.
pub fn check_body(body: &[u8]) -> Result<()> {
    require!(!body.is_empty(), BodyEmpty, "the message body is empty");
    require!(
        body.len() <= MAX_BODY,
        BodyTooLarge,
        "the message body is too large: {} bytes, and the limit is {MAX_BODY} (4 MiB)",
        body.len()
    );
    Ok(())
}

/// Checks a message against the limits that every RocketMQ client expects.
pub fn check_message(message: &Message) -> Result<()> {
    let Message { id, body, tag, keys, properties, message_group, .. } = message;
    // AMQP allows an empty body, and such a message may be exported and sent back.
    if !body.is_empty() || message.envelope.is_none() {
        check_body(body)?;
    }
    require!(
        id.is_empty() || is_legal_id(id),
        IllegalMessageId,
        "illegal message id {}: it is blank, has a control character or is over {MAX_MESSAGE_ID} bytes",
        quoted(id)
    );
    require!(
        tag.is_empty() || is_legal_tag(tag),
        IllegalTag,
        "illegal tag {}: it is blank, or has a vertical bar or a control character",
        quoted(tag)
    );
    for key in keys {
        require!(
            !is_blank_or_has_control(key),
            IllegalKey,
            "illegal key {}: it is blank or has a control character",
            quoted(key)
        );
    }
    require!(
        message_group.is_empty()
            || !is_blank_or_has_control(message_group) && message_group.len() <= MAX_MESSAGE_GROUP,
        IllegalMessageGroup,
        "illegal message group {}: it is blank, has a control character or is over {MAX_MESSAGE_GROUP} bytes",
        quoted(message_group)
    );
    if !message.lite_topic.is_empty() {
        check_lite_topic_name(&message.lite_topic)?;
    }
    require!(
        properties.len() <= MAX_PROPERTIES,
        PropertiesTooLarge,
        "the message has {} properties, and the limit is {MAX_PROPERTIES}",
        properties.len()
    );
    let mut bytes = tag.len() + keys.iter().map(String::len).sum::<usize>();
    for (name, value) in properties {
        require!(
            !is_reserved_property(name),
            IllegalProperty,
            "the property name {} is reserved",
            quoted(name)
        );
        require!(
            !has_control(name) && !has_control(value),
            IllegalProperty,
            "the property {} has a control character in its name or value",
            quoted(name)
        );
        bytes += name.len() + value.len();
    }
    require!(
        bytes <= MAX_PROPERTY_BYTES,
        PropertiesTooLarge,
        "the properties, tag and keys have {bytes} bytes together, and the limit is {MAX_PROPERTY_BYTES}"
    );
    require!(
        message.born_host.len().max(message.trace_context.len()) <= MAX_LABEL,
        PropertiesTooLarge,
        "the born host and the trace context may have {MAX_LABEL} bytes each"
    );
    Ok(())
}

/// Cuts a consumer's name or a failure's reason to the length that is kept.
pub(crate) fn label(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_LABEL)]
}
