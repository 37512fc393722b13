//! What is sent to the topic of reasons. It is not stored, but explains a failure.

use reentry_engine::{Leader, Outgoing, REASONS_TOPIC, Refusal, Result, Time, Timing};

use super::access::{Need, Principal};

/// Why a group has failed a message, or is about to.
pub(super) struct Explanation {
    pub group: String,
    pub message_id: String,
    pub reason: String,
}

impl Explanation {
    /// A classic client adds its `namespace` to the names of topics and groups, but not to a tag.
    pub fn new(namespace: &str, Outgoing { mut message, timing, .. }: Outgoing) -> Result<Self> {
        if timing != Timing::Now {
            return Err(
                Refusal::WrongMessageType.because("a reason can be neither timed nor in a transaction")
            );
        }
        if message.tag.is_empty() {
            return Err(Refusal::IllegalTag
                .because(format!("a message to {REASONS_TOPIC} needs the consumer group as its tag")));
        }
        message.decompress();
        let Ok([message_id]) = <[String; 1]>::try_from(message.keys) else {
            return Err(Refusal::IllegalKey.because(format!(
                "a message to {REASONS_TOPIC} needs the id of the failed message as its one key"
            )));
        };
        let group = format!("{namespace}{}", message.tag.strip_prefix(namespace).unwrap_or(&message.tag));
        Ok(Self { group, message_id, reason: String::from_utf8_lossy(&message.body).into() })
    }

    /// The same for all of a batch, which can have only one: a search for each might take too long.
    pub fn of_batch(namespace: &str, batch: Vec<Outgoing>) -> Result<Self> {
        match <[Outgoing; 1]>::try_from(batch) {
            Ok([outgoing]) => Self::new(namespace, outgoing),
            Err(_) => Err(Refusal::WrongMessageType
                .because(format!("send to {REASONS_TOPIC} one by one, not in a batch"))),
        }
    }

    /// It takes the rights that consuming the message in that group takes.
    pub fn give(&self, engine: &mut Leader, giver: &Principal, now: Time) -> Result<()> {
        giver.check(engine, &[Need::Group(&self.group)])?;
        let attempts = engine.attempts_at(&self.group, &self.message_id)?;
        for topic in engine.topics_of_attempts(&attempts) {
            giver.check(engine, &[Need::Consume(&topic)])?;
        }
        engine.give_reason(attempts, &self.reason, now)
    }
}
