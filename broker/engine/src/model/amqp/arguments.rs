//! The arguments of declarations and consumers. As on RabbitMQ an unknown one is passed over, but
//! one that would change delivery there, and would not here, is refused.

use amq_protocol::types::{AMQPValue, FieldTable};

use super::content::{MAX_TTL_MILLIS, as_integer, as_text};
use crate::model::error::{Refusal, Result, require};
use crate::model::record::{Overflow, QueueRules};

const NOT_IMPLEMENTED_FOR_QUEUES: [&str; 9] = [
    "x-max-priority",
    "x-consumer-timeout",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-message-deduplication",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
];
const NOT_IMPLEMENTED_FOR_CONSUMERS: [&str; 4] =
    ["x-priority", "x-consumer-timeout", "x-stream-offset", "x-stream-filter"];
const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const TOPIC: &str = "x-reentry-topic";
pub(crate) const ALTERNATE: &str = "alternate-exchange";

/// The arguments of `subject`, which errors name.
pub(crate) struct Arguments<'a> {
    table: &'a FieldTable,
    subject: String,
}

/// Something else that a declaration's arguments reach, for a listener that checks rights.
pub enum Named<'a> {
    /// An exchange that messages will be sent on to, and the routing key if that is fixed.
    Exchange(&'a str, Option<&'a str>),
    /// A topic that the queue will read.
    Topic(&'a str),
}

/// What the arguments of a queue or an exchange reach.
pub fn names_in_arguments(table: &FieldTable) -> impl Iterator<Item = Named<'_>> {
    let text = |name| table.inner().get(name).and_then(as_text);
    let dead_letters = text(DEAD_LETTER_EXCHANGE).map(|name| Named::Exchange(name, text(DEAD_LETTER_KEY)));
    let alternate = text(ALTERNATE).map(|name| Named::Exchange(name, None));
    [dead_letters, alternate, text(TOPIC).map(Named::Topic)].into_iter().flatten()
}

impl<'a> Arguments<'a> {
    pub fn new(table: &'a FieldTable, subject: String) -> Self {
        Self { table, subject }
    }

    fn refuse_any_of(&self, names: &[&str]) -> Result<()> {
        for &name in names {
            let Some(value) = self.table.inner().get(name) else { continue };
            let asks_for_nothing = match name {
                // Spring sends a consumer priority of zero.
                "x-priority" | "x-max-priority" => as_integer(value) == Some(0),
                "x-message-deduplication" => value.as_bool() == Some(false),
                "x-delayed-retry-type" => as_text(value) == Some("disabled"),
                _ => false,
            };
            require!(
                asks_for_nothing,
                Unmet,
                "invalid arg '{name}' for {}: Reentry does not implement it",
                self.subject
            );
        }
        Ok(())
    }

    pub fn check_for_consumer(&self) -> Result<()> {
        self.refuse_any_of(&NOT_IMPLEMENTED_FOR_CONSUMERS)
    }

    fn get<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl Fn(&'a AMQPValue) -> Option<T>,
    ) -> Result<Option<T>> {
        let invalid = || {
            Refusal::Unmet.because(format!("invalid arg '{name}' for {}: expected {expected}", self.subject))
        };
        self.table.inner().get(name).map(|value| read(value).ok_or_else(invalid)).transpose()
    }

    pub fn name(&self, name: &str) -> Result<Option<String>> {
        let is_name = |text: &&str| amq_protocol::types::is_sendable_short_string(text);
        self.get(name, "a string of up to 255 bytes", |value| {
            as_text(value).filter(is_name).map(String::from)
        })
    }

    pub fn choice(&self, name: &str, choices: &[&str]) -> Result<Option<usize>> {
        let read = |value| choices.iter().position(|choice| Some(*choice) == as_text(value));
        self.get(name, &format!("one of {}", choices.join(", ")), read)
    }

    fn count(&self, name: &str) -> Result<Option<u64>> {
        self.get(name, "an integer, 0 or more", |value| as_integer(value)?.try_into().ok())
    }

    fn micros(&self, name: &str, least: i64) -> Result<Option<u64>> {
        let read =
            |value| as_integer(value).filter(|millis| (least..=MAX_TTL_MILLIS as i64).contains(millis));
        let millis =
            self.get(name, &format!("milliseconds as an integer, from {least} to ten years"), read)?;
        Ok(millis.map(|millis| millis as u64 * 1000))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name, "a boolean", AMQPValue::as_bool)?.unwrap_or_default())
    }

    pub fn queue_rules(&self) -> Result<QueueRules> {
        self.refuse_any_of(&NOT_IMPLEMENTED_FOR_QUEUES)?;
        let overflow = self.choice("x-overflow", &["drop-head", "reject-publish", "reject-publish-dlx"])?;
        let rules = QueueRules {
            message_ttl: self.micros("x-message-ttl", 0)?,
            expires: self.micros("x-expires", 1)?,
            dead_letter_exchange: self.name(DEAD_LETTER_EXCHANGE)?,
            dead_letter_key: self.name(DEAD_LETTER_KEY)?,
            max_length: self.count("x-max-length")?,
            max_bytes: self.count("x-max-length-bytes")?,
            overflow: overflow.unwrap_or_default() as i32,
            quorum: self.choice("x-queue-type", &["classic", "quorum"])? == Some(1),
            delivery_limit: self.get("x-delivery-limit", "an integer", as_integer)?,
            single_active_consumer: self.flag("x-single-active-consumer")?,
            retry: self.flag("x-reentry-retry")?,
            topic: self.name(TOPIC)?,
            at_least_once: self.choice(DEAD_LETTER_STRATEGY, &["at-most-once", "at-least-once"])? == Some(1),
        };
        let conflicts = [
            (
                DEAD_LETTER_KEY,
                rules.dead_letter_key.is_some() && rules.dead_letter_exchange.is_none(),
                "needs x-dead-letter-exchange",
            ),
            (
                "x-delivery-limit",
                rules.delivery_limit.is_some() && !rules.quorum,
                "needs x-queue-type quorum",
            ),
            (
                "x-overflow",
                rules.topic.is_some() && rules.overflow() != Overflow::DropHead,
                "cannot refuse the sends to a topic",
            ),
        ];
        for (name, is_conflict, why) in conflicts {
            require!(!is_conflict, Unmet, "invalid arg '{name}' for {}: it {why}", self.subject);
        }
        Ok(rules)
    }
}

impl QueueRules {
    /// Whether messages can leave the queue because of their age or its length.
    pub(crate) fn limits_messages(&self) -> bool {
        self.message_ttl.is_some() || self.max_length.is_some() || self.max_bytes.is_some()
    }

    /// The first argument in which `other` differs. It may ask for at-least-once dead-lettering
    /// anew, since earlier releases did not keep that argument.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            ("x-message-ttl", self.message_ttl != other.message_ttl),
            ("x-expires", self.expires != other.expires),
            (DEAD_LETTER_EXCHANGE, self.dead_letter_exchange != other.dead_letter_exchange),
            (DEAD_LETTER_KEY, self.dead_letter_key != other.dead_letter_key),
            (DEAD_LETTER_STRATEGY, self.at_least_once && !other.at_least_once),
            ("x-max-length", self.max_length != other.max_length),
            ("x-max-length-bytes", self.max_bytes != other.max_bytes),
            ("x-overflow", self.overflow != other.overflow),
            ("x-queue-type", self.quorum != other.quorum),
            ("x-delivery-limit", self.delivery_limit != other.delivery_limit),
            ("x-single-active-consumer", self.single_active_consumer != other.single_active_consumer),
            ("x-reentry-retry", self.retry != other.retry),
            (TOPIC, self.topic != other.topic),
        ];
        differences.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }
}

/// Refuses a declaration that differs from what exists, in the first of `flags` that is set.
pub(crate) fn require_equivalent<'a>(
    subject: &str,
    flags: impl IntoIterator<Item = (&'a str, bool)>,
) -> Result<()> {
    for (name, differs) in flags {
        require!(
            !differs,
            Unmet,
            "inequivalent arg '{name}' for {subject}: it was declared with another value"
        );
    }
    Ok(())
}
