//! What members subscribe to, and where a group begins.

use std::time::Duration;

use crate::leader::whole::Leader;
use crate::model::names::RETRY_PREFIX;
use crate::model::record::{Event, Subscribed};
use crate::model::{
    Address, Filter, GroupId, MemberId, Mode, Result, Role, SubscriptionId, Time, TopicId, require,
};
use crate::state::Topic;

/// A topic whose oldest message is younger than this is read from its start by a new stock group.
const YOUNG_TOPIC: Duration = Duration::from_hours(1);

/// Where a group begins in a topic that it has not read before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// At the oldest message.
    #[default]
    Oldest,
    /// After the newest message.
    Newest,
    /// At the first message that was stored at this time or later.
    Time(Time),
    /// As stock RocketMQ clients expect. That is at the oldest message if no group has read the
    /// topic, or if that message is under an hour old. Otherwise it is after the newest.
    Stock,
}

impl Leader {
    /// Lets `member` read `topic` through `filter`. `start` applies only if its group is new there.
    pub fn subscribe(
        &mut self,
        member: MemberId,
        topic: TopicId,
        filter: Filter,
        start: Start,
        now: Time,
    ) -> Result<SubscriptionId> {
        let group = self.members.require(member)?.group();
        let id = self.use_subscription(group, topic, &filter, start, now)?;
        require!(
            self.state.amqp_queue(id).is_none() || filter.takes_all(),
            IllegalFilter,
            "the group is an AMQP queue, which takes no filter; use another group"
        );
        if self.dispatches[id].filters.of(member) != Some(&filter) {
            let is_logged = self.state.subscription(id).keeping_filters().contains(filter.source());
            self.admit_filter(id, &filter, is_logged)?;
            self.change_filter(member, id, Some(filter), now);
            // Otherwise a restart before its first receive would forget what it wants.
            if !is_logged && self.state.group(group).mode == Mode::Lease {
                self.log_filters(id, now)?;
            }
        }
        Ok(id)
    }

    /// Ends a member's interest in a topic. Its group keeps its position there.
    pub fn unsubscribe(&mut self, member: MemberId, subscription: SubscriptionId) {
        self.set_filter(member, subscription, None);
    }

    /// The subscriptions of `member`, each with its topic.
    pub fn subscriptions_of(&self, member: MemberId) -> Result<Vec<(SubscriptionId, TopicId)>> {
        let ids = self.members.require(member)?.subscriptions.iter();
        Ok(ids.map(|&id| (id, self.state.subscription(id).topic)).collect())
    }

    /// Those of them that are to lite topics under the topic `parent`.
    pub fn lite_subscriptions_of(
        &self,
        member: MemberId,
        parent: &str,
    ) -> Result<Vec<(SubscriptionId, TopicId)>> {
        let mut all = self.subscriptions_of(member)?;
        all.retain(|&(_, topic)| *self.state.topic(topic).name_for_senders() == *parent);
        Ok(all)
    }

    /// The subscription of `group` to `topic`, for an operator. If there is none, it is made at `start`.
    pub fn subscription(
        &mut self,
        group: &str,
        topic: TopicId,
        start: Start,
        now: Time,
    ) -> Result<SubscriptionId> {
        let group = self.state.find_group(group)?.id;
        self.use_subscription(group, topic, &Filter::all(), start, now)
    }

    pub(in crate::leader) fn use_subscription(
        &mut self,
        group: GroupId,
        topic: TopicId,
        filter: &Filter,
        start: Start,
        now: Time,
    ) -> Result<SubscriptionId> {
        let group = self.state.group(group);
        if let Some(&id) = group.subscriptions.get(&topic) {
            return Ok(id);
        }
        let Topic { name, role, is_deleted, .. } = self.state.require_topic(topic)?;
        require!(!is_deleted, TopicNotFound, "the topic {name} has been deleted");
        require!(
            !matches!(role, Role::Waiting | Role::Internal),
            IllegalTopic,
            "{name} can be read, but not by a consumer group"
        );
        require!(
            *role != Role::Retries || name.strip_prefix(RETRY_PREFIX) == Some(&group.name),
            IllegalTopic,
            "{name} holds the retries of another group"
        );
        let owes_all = *role == Role::Retries || self.state.catalog().has_lost(group, name);
        let id = self.state.next_id();
        let subscribed = Subscribed {
            id,
            group: group.id.0,
            topic: topic.0,
            cursors: self.positions(topic, if owes_all { Start::Oldest } else { start }, now)?,
            filters: vec![filter.source().clone().into()],
        };
        self.record(now, Event::Subscribed(subscribed))?;
        Ok(SubscriptionId(id))
    }

    /// For each queue of `topic`, the offset that `start` stands for.
    pub fn positions(&self, topic: TopicId, start: Start, now: Time) -> Result<Vec<u64>> {
        let topic = self.state.require_topic(topic)?;
        let from = match start {
            Start::Oldest => Time(0),
            Start::Newest => Time(u64::MAX),
            Start::Time(time) => time,
            Start::Stock if topic.was_read && self.age_of(topic, now)? >= YOUNG_TOPIC => Time(u64::MAX),
            Start::Stock => Time(0),
        };
        let mut positions = Vec::new();
        for queue in 0..topic.queue_count() {
            let end = Address { topic: topic.id, queue, offset: self.commits.visible_end(topic, queue) };
            let first = self.state.slot_from(end.at(self.state.offset_at(end, from)?))?;
            positions.push(first.map_or(end.offset, |first| first.offset.min(end.offset)));
        }
        Ok(positions)
    }

    /// The offset that `start` stands for in one queue.
    pub fn offset_of(&self, topic: TopicId, queue: u32, start: Start, now: Time) -> Result<u64> {
        self.state.check_queue(topic, queue)?;
        Ok(self.positions(topic, start, now)?[queue as usize])
    }

    /// The age of a topic's oldest message, or zero if it has none.
    fn age_of(&self, topic: &Topic, now: Time) -> Result<Duration> {
        let mut oldest = now;
        for queue in 0..topic.queue_count() {
            let start = Address::start_of(topic.id, queue);
            if let Some(slot) = self.state.slot_from(start)? {
                oldest = oldest.min(self.state.arrived_at(start, slot));
            }
        }
        Ok(now.since(oldest))
    }
}
