//! A group's figures, each worked out only when it is asked for.

use std::sync::Arc;
use std::time::Duration;

use reentry_store::work;

use super::subscribe::Start;
use crate::leader::whole::Leader;
use crate::model::{Address, FilterSource, Result, Role, Time, TopicId};
use crate::state::{Group, Subscription};

/// How long a live group may leave a topic alone before that is flagged, unless retention is shorter.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);

/// A group at one moment.
#[derive(Clone, Copy)]
pub struct GroupView<'a> {
    engine: &'a Leader,
    pub(super) group: &'a Group,
    now: Time,
}

/// A group's progress through one topic, at one moment.
#[derive(Clone, Copy)]
pub struct SubscriptionView<'a> {
    engine: &'a Leader,
    subscription: &'a Subscription,
    now: Time,
}

/// What a reset would do. It counts the messages that a filter would pass over too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResetEffect {
    /// Messages that the group has yet to consume, and would then never get.
    pub skipped: u64,
    /// Messages that it is past, and would get again.
    pub repeated: u64,
}

impl Leader {
    /// Looks at a group.
    pub fn view_group(&self, name: &str, now: Time) -> Result<GroupView<'_>> {
        Ok(GroupView { engine: self, group: self.state.find_group(name)?, now })
    }
}

impl<'a> GroupView<'a> {
    /// The topics that it reads. The messages of its retry topic count under the topics that they came from.
    pub fn subscriptions(self) -> impl Iterator<Item = SubscriptionView<'a>> {
        let Self { engine, now, .. } = self;
        let own = self.all_subscriptions().filter(|it| engine.state.topic(it.topic).role != Role::Retries);
        own.map(move |subscription| SubscriptionView { engine, subscription, now })
    }

    /// How many topics it reads, with its retry topic.
    pub fn topic_count(self) -> usize {
        self.group.subscriptions.len()
    }

    /// Calls `visit` for a bounded share of [`Self::subscriptions`]. Unless those were the last, it gives
    /// the `from` for the next share.
    pub fn visit_subscriptions(
        self,
        from: TopicId,
        mut visit: impl FnMut(SubscriptionView<'a>) -> Result<()>,
    ) -> Result<Option<TopicId>> {
        let Self { engine, group, now } = self;
        let quota = engine.quota();
        for (&topic, &id) in group.subscriptions.range(from..) {
            if topic > from && quota.is_spent() {
                return Ok(Some(topic));
            }
            work::count(4);
            if engine.state.topic(topic).role != Role::Retries {
                visit(SubscriptionView { engine, subscription: engine.state.subscription(id), now })?;
            }
        }
        Ok(None)
    }

    fn all_subscriptions(self) -> impl Iterator<Item = &'a Subscription> {
        self.group.subscriptions.values().map(move |&id| {
            work::count(4);
            self.engine.state.subscription(id)
        })
    }

    /// How many consumers it has.
    pub fn members(self) -> usize {
        self.engine.members.of_group(self.group.id).inspect(|_| work::count(1)).count()
    }

    /// How many dead letters it has.
    pub fn dead_letters(self) -> u64 {
        self.engine.state.count_dead_letters(&self.group.name)
    }

    /// How many dead letters it has made in this term.
    pub fn deaths(self) -> u64 {
        self.engine.deaths.get(&self.group.id).copied().unwrap_or(0)
    }

    /// Whether its consumers get nothing for now.
    pub fn is_paused(self) -> bool {
        self.group.settings.paused
    }

    /// Whether its outage breaker is open, or has yet to recover.
    pub fn is_tripped(self) -> bool {
        self.group.settings.breaker_opened_at.is_some()
    }

    /// Whether it is an AMQP queue.
    pub fn is_queue(self) -> bool {
        self.group.amqp_queue.is_some()
    }

    /// Whether it has had no consumer for longer than retention, while it owes messages.
    pub fn is_absent(self) -> Result<bool> {
        let is_idle = |it: &Subscription| {
            self.engine.state.run_time(self.now).since(it.active_at) > self.engine.config.retention
        };
        if self.engine.members.of_group(self.group.id).next().is_some()
            || !self.all_subscriptions().all(is_idle)
        {
            return Ok(false);
        }
        for subscription in self.subscriptions() {
            if subscription.has_waiting_messages()? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl<'a> SubscriptionView<'a> {
    /// The name of the topic.
    pub fn topic(self) -> &'a Arc<str> {
        &self.engine.state.topic(self.subscription.topic).name
    }

    /// The filters of its members. More than one is a conflict.
    pub fn filters(self) -> Vec<FilterSource> {
        self.engine.dispatches[self.subscription.id].filters.current(&self.subscription.filters)
    }

    /// Messages that wait for their first delivery, or for the filter to pass them over.
    pub fn lag(self) -> Result<u64> {
        let unread = self.engine.state.backlog(self.subscription.id)?.unread;
        Ok(unread + self.subscription.unleased_pending() - self.retrying())
    }

    /// About how many bytes the lag takes in the log.
    pub fn lag_bytes(self) -> u64 {
        let topic = self.engine.state.topic(self.subscription.topic);
        let average_size = topic.bytes() / topic.messages().max(1);
        work::count(topic.queues.len());
        self.engine.state.unread_bytes(self.subscription.id) + average_size * self.subscription.pending.parked
    }

    /// When the oldest message that it has not reached, or has parked, was stored.
    pub fn oldest_unread(self) -> Result<Option<Time>> {
        Ok(self.engine.state.backlog(self.subscription.id)?.oldest)
    }

    /// The age of that message, or zero if there is none.
    pub fn lag_age(self) -> Result<Duration> {
        Ok(self.oldest_unread()?.map_or(Duration::ZERO, |time| self.now.since(time)))
    }

    /// Messages that consumers have.
    pub fn in_flight(self) -> u64 {
        work::count(self.subscription.leases.len() / 16);
        self.subscription.leases.iter().filter(|(_, lease)| !lease.acked).count() as u64
    }

    /// Messages that wait for a retry.
    pub fn retrying(self) -> u64 {
        work::count(self.subscription.leases.len() / 16);
        self.engine.state.count_retrying(self.subscription.id)
    }

    /// Whether messages wait here while the group has consumers, none of which has read this topic lately.
    pub fn is_abandoned(self) -> Result<bool> {
        let Self { engine, subscription, now } = self;
        let is_left_alone = engine.state.run_time(now).since(subscription.active_at)
            > ABANDONED_AFTER.min(engine.config.retention)
            && engine.members.of_group(subscription.group).next().is_some()
            && !engine.dispatches[subscription.id].filters.has_members()
            && engine.state.amqp_queue(subscription.id).is_none();
        Ok(is_left_alone && self.has_waiting_messages()?)
    }

    /// What a reset to `start` would do.
    pub fn effect_of_reset(self, start: Start) -> Result<ResetEffect> {
        let Self { engine, subscription, now } = self;
        let topic = engine.state.topic(subscription.topic);
        let count_from = |queue: u32, offset: u64| -> Result<u64> {
            let first = engine.state.slot_from(Address { topic: topic.id, queue, offset })?;
            let queue = &topic.queues[queue as usize];
            Ok(first.map_or(0, |first| (queue.end - first.offset).min(queue.count)))
        };
        let mut effect = ResetEffect::default();
        let mut ahead = 0;
        for (queue, position) in (0..).zip(engine.positions(topic.id, start, now)?) {
            let (before, after) =
                (count_from(queue, subscription.cursor(queue))?, count_from(queue, position)?);
            effect.skipped += before.saturating_sub(after);
            effect.repeated += after.saturating_sub(before);
            ahead += before;
        }
        // What is owed behind the cursors is the last that they passed, so a reset goes back to that first.
        let first_deliveries =
            subscription.leases.iter().filter(|(_, lease)| !lease.acked && !lease.has_failed());
        let behind = (self.lag()? + first_deliveries.count() as u64).saturating_sub(ahead);
        let owed_anyway = behind.min(effect.repeated);
        Ok(ResetEffect {
            skipped: effect.skipped + behind - owed_anyway,
            repeated: effect.repeated - owed_anyway,
        })
    }

    fn has_waiting_messages(self) -> Result<bool> {
        Ok(self.lag()? + self.retrying() > 0)
    }
}
