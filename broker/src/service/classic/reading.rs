//! Who subscribes its group by reading a queue and who only looks, where a new group starts, and
//! the positions that it commits.

use reentry_engine::limits::is_system_group;
use reentry_engine::{Filter, Leader, Mode, Result, Start, SubscriptionId, Time, TopicId};

use super::caller::ClassicCaller;
use super::topics::{topic_to_look_at, topic_to_read};
use crate::service::access::Need;
use crate::service::clients::classic::{FirstStart, Reader, Subscription};
use crate::service::join::{Consumer, Source};

/// One group's interest in one queue.
pub(crate) struct Reading {
    pub(super) group: String,
    pub(super) topic: String,
    pub(super) queue: u32,
    pub(super) reader: Reader,
}

impl Reading {
    pub(super) fn needs(&self) -> [Need<'_>; 2] {
        [Need::Group(&self.group), Need::Consume(&self.topic)]
    }

    /// Whether the reader acts for its group, though this request commits nothing.
    pub(super) fn is_by_member(&self, engine: &Leader) -> bool {
        match self.reader {
            Reader::Push => true,
            Reader::Pull => engine.find_subscription(&self.group, &self.topic).is_some(),
            Reader::Tool | Reader::Unknown | Reader::Broadcast => false,
        }
    }
}

impl ClassicCaller {
    pub fn reading(&self, consumer: &Consumer, queue: u32) -> Reading {
        let reader = if is_system_group(consumer.group) {
            Reader::Tool
        } else {
            self.with_consumer(consumer.group, |_, known| known.reader).unwrap_or(Reader::Unknown)
        };
        Reading { group: consumer.group.into(), topic: consumer.topic.into(), queue, reader }
    }

    /// What the reader's heartbeat says of the topic.
    pub fn subscription_of(&self, reading: &Reading) -> Option<Subscription> {
        self.with_consumer(&reading.group, |_, consumer| consumer.subscriptions.get(&reading.topic).cloned())?
    }

    /// Joins the group and subscribes. Without a `filter`, that of the heartbeat applies.
    pub(super) fn subscribe(
        &self,
        engine: &mut Leader,
        reading: &Reading,
        filter: Option<Filter>,
        now: Time,
    ) -> Result<Source> {
        let Reading { group, topic: name, .. } = reading;
        let topic = topic_to_read(engine, name, now)?;
        let member = self.join(engine, group, Mode::Offset, now)?;
        let filter =
            filter.or_else(|| self.subscription_of(reading)?.filter.ok()).unwrap_or_else(Filter::all);
        let start = match engine.find_subscription(group, name) {
            Some(_) => Some(Start::Oldest),
            None => self.start_of_new_group(engine, reading, topic, now)?,
        };
        let (subscription, _) =
            member.subscribe(engine, topic, filter, start.unwrap_or(Start::Oldest), now)?;
        if start.is_none() {
            let (queues, _) = engine.topic_shape(topic);
            self.clients().leave_undecided(group, subscription, queues);
        }
        Ok((subscription, topic))
    }

    /// A group that is new to a topic starts by the engine's rule for stock clients. That may leave
    /// it to a client that starts at a time which only it knows. Then this gives none, and the group
    /// keeps everything until the client commits.
    fn start_of_new_group(
        &self,
        engine: &Leader,
        reading: &Reading,
        topic: TopicId,
        now: Time,
    ) -> Result<Option<Start>> {
        let told = self.with_consumer(&reading.group, |client, consumer| {
            (consumer.start, client.connection.connected_at)
        });
        let (wanted, connected_at) = told.unwrap_or_default();
        // A pull consumer has been reading for a while when it first commits.
        let began_at = if reading.reader == Reader::Pull { connected_at.min(now) } else { now };
        let is_young = engine.positions(topic, Start::Stock, began_at)?
            == engine.positions(topic, Start::Oldest, now)?;
        Ok(match wanted {
            _ if is_young => Some(Start::Oldest),
            FirstStart::Oldest => Some(Start::Oldest),
            FirstStart::Newest if reading.reader == Reader::Pull => Some(Start::Time(began_at)),
            FirstStart::Newest => Some(Start::Stock),
            FirstStart::ClientChooses => None,
        })
    }

    /// A commit that was on its way when an operator reset the queue must not undo that.
    pub(super) fn commit_unless_reset(
        &self,
        engine: &mut Leader,
        reading: &Reading,
        subscription: SubscriptionId,
        offset: u64,
        now: Time,
    ) -> Result<()> {
        let is_heeded = self.clients().note_commit(&reading.group, (subscription, reading.queue));
        if is_heeded { engine.commit(subscription, reading.queue, offset, now) } else { Ok(()) }
    }

    pub fn commit_position(&self, reading: &Reading, offset: u64) -> Result<()> {
        if reading.reader == Reader::Tool {
            return Ok(());
        }
        self.caller.run(&reading.needs(), |engine, now| {
            engine.require_unused(&reading.group, Mode::Lease)?;
            let (subscription, _) = self.subscribe(engine, reading, None, now)?;
            self.commit_unless_reset(engine, reading, subscription, offset, now)
        })
    }

    /// Where the group stands in the queue. With `may_start`, a new group is told where it begins.
    /// It gives none if the client is to choose.
    pub fn position(&self, reading: &Reading, may_start: bool) -> Result<Option<u64>> {
        let Reading { group, topic: name, queue, .. } = reading;
        self.caller.run(&reading.needs(), |engine, now| {
            if may_start && reading.is_by_member(engine) {
                self.subscribe(engine, reading, None, now)?;
            }
            let Some(topic) = topic_to_look_at(engine, name)? else { return Ok(may_start.then_some(0)) };
            match engine.find_subscription(group, name) {
                Some(known) if self.clients().is_undecided(group, (known, *queue)) => Ok(None),
                Some(_) => engine.progress(group, topic, *queue),
                // One that has not subscribed yet is told the oldest if the rule says so, and else chooses.
                None if may_start => {
                    let oldest = engine.offset_of(topic, *queue, Start::Oldest, now)?;
                    Ok((engine.offset_of(topic, *queue, Start::Stock, now)? == oldest).then_some(oldest))
                }
                None => Ok(None),
            }
        })
    }
}
