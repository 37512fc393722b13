//! Who comes to owe messages by reading a queue, and who only looks.

use reentry_engine::limits::is_system_group;
use reentry_engine::{Engine, Filter, Mode, Refusal, Result, Role, Start, SubscriptionId, Time, TopicId};

use super::Session;
use super::clients::{FIRST_OFFSET, LAST_OFFSET};
use super::request::Outcome;
use super::routes::shape;
use super::wire::Command;

/// One group's interest in one queue.
pub(super) struct Reading {
    pub group: String,
    pub topic: String,
    pub queue: u32,
    pub reader: Reader,
}

/// What kind of program reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    /// One of RocketMQ's own tools. It never owes, even if it commits.
    Tool,
    /// It has sent no heartbeat.
    Unknown,
    /// It keeps its own offsets.
    Broadcast,
    /// It may only be looking, so its group owes from its first commit.
    Pull,
    Push,
}

/// Consumers find their retry topic whatever the settings, and do not bring a deleted topic back.
pub(super) fn topic_to_read(engine: &mut Engine, name: &str, now: Time) -> Result<TopicId> {
    match engine.find_topic(name) {
        Err(_) if Role::of(name) == Role::Retries => engine.set_topic(name, None, None, now),
        Err(_) if !engine.was_deleted(name) => engine.use_topic(name, now),
        found => found,
    }
}

/// Makes no topic. It gives none for one that has a route but has not been made yet, and so is empty.
pub(super) fn topic_to_look_at(engine: &Engine, name: &str) -> Result<Option<TopicId>> {
    match engine.find_topic(name) {
        Err(error) if error.refusal() == Some(Refusal::TopicNotFound) => shape(engine, name).map(|_| None),
        found => found.map(Some),
    }
}

impl Reading {
    /// Whether the reader acts for its group, though this request commits nothing.
    pub fn is_by_member(&self, engine: &Engine) -> bool {
        match self.reader {
            Reader::Push => true,
            Reader::Pull => engine.find_subscription(&self.group, &self.topic).is_some(),
            Reader::Tool | Reader::Unknown | Reader::Broadcast => false,
        }
    }
}

impl Session {
    pub(super) fn reading(&self, request: &Command) -> Outcome<Reading> {
        let group = request.text("consumerGroup")?;
        let reader = if is_system_group(group) {
            Reader::Tool
        } else {
            self.with_consumer(group, |_, consumer| consumer.reader()).unwrap_or(Reader::Unknown)
        };
        Ok(Reading {
            group: group.into(),
            topic: request.text("topic")?.into(),
            queue: request.parsed("queueId")?,
            reader,
        })
    }

    /// Joins the group and subscribes. Without a `filter`, that of the heartbeat applies.
    pub(super) fn subscribe(
        &self,
        engine: &mut Engine,
        reading: &Reading,
        filter: Option<Filter>,
        now: Time,
    ) -> Result<(TopicId, SubscriptionId)> {
        let Reading { group, topic: name, .. } = reading;
        let topic = topic_to_read(engine, name, now)?;
        let member = self.join(engine, group, Mode::Offset, now)?;
        let filter =
            filter.or_else(|| self.subscription_of(reading)?.filter.ok()).unwrap_or_else(Filter::all);
        let start = match engine.find_subscription(group, name) {
            Some(_) => Some(Start::Oldest),
            None => self.start_of_new_group(engine, reading, topic, now)?,
        };
        let subscription = engine.subscribe(member, topic, filter, start.unwrap_or(Start::Oldest), now)?;
        if start.is_none() {
            let queues = engine.topic_shape(topic).0;
            self.shared.clients.lock().leave_undecided(group, subscription, queues);
        }
        Ok((topic, subscription))
    }

    /// A group that is new to a topic starts by the engine's rule for stock clients. That may leave
    /// it to a client that starts at a time which only it knows. Then this gives none, and the group
    /// keeps everything until the client commits.
    fn start_of_new_group(
        &self,
        engine: &mut Engine,
        reading: &Reading,
        topic: TopicId,
        now: Time,
    ) -> Result<Option<Start>> {
        let told = self.with_consumer(&reading.group, |client, consumer| {
            (consumer.consume_from_where, client.peer.connected_at)
        });
        let (from, connected_at) = told.unwrap_or_default();
        // A pull consumer has been reading for a while when it first commits.
        let began_at = if reading.reader == Reader::Pull { connected_at.min(now) } else { now };
        let is_young = engine.positions(topic, Start::Stock, began_at)?
            == engine.positions(topic, Start::Oldest, now)?;
        Ok(match from {
            _ if is_young => Some(Start::Oldest),
            FIRST_OFFSET => Some(Start::Oldest),
            LAST_OFFSET if reading.reader == Reader::Pull => Some(Start::Time(began_at)),
            LAST_OFFSET => Some(Start::Stock),
            _ => None,
        })
    }
}
