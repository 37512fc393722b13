//! What operators ask: the state of topics and groups, waiting retries and dead letters.

use std::sync::Arc;

use crate::engine::STEP_LIMIT;
use crate::record::Item;
use crate::{
    Address, Budget, DEAD_LETTER_PREFIX, Engine, FilterSource, Found, GroupRules, Message, MessageType, Mode,
    Result, Role, unless_fatal,
};

/// A topic as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicReport {
    /// Its name.
    pub name: Arc<str>,
    /// The messages that it takes.
    pub accepts: MessageType,
    /// Its queues, from number 0.
    pub queues: Vec<QueueReport>,
    /// The groups that read it.
    pub groups: Vec<Arc<str>>,
}

/// A queue as it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueReport {
    /// The offset of its oldest message.
    pub first: u64,
    /// The offset that its next message will have.
    pub end: u64,
    /// How many messages it holds.
    pub messages: u64,
}

/// A group as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupReport {
    /// Its name.
    pub name: Arc<str>,
    /// How it consumes.
    pub mode: Mode,
    /// The rules in force.
    pub rules: GroupRules,
    /// The topics that it reads.
    pub subscriptions: Vec<SubscriptionReport>,
    /// Its live consumers.
    pub members: Vec<MemberReport>,
    /// How many dead letters it has.
    pub dead_letters: u64,
}

/// A group's progress through a topic.
#[derive(Clone, Debug, PartialEq)]
pub struct SubscriptionReport {
    /// The topic.
    pub topic: Arc<str>,
    /// The filters of its members. More than one is a conflict.
    pub filters: Vec<FilterSource>,
    /// Messages that wait for their first delivery, or for the filter to pass them over.
    pub lag: u64,
    /// Messages in consumers' hands.
    pub in_flight: u64,
    /// Messages that wait for a retry.
    pub retrying: u64,
}

/// A live consumer.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberReport {
    /// What it calls itself.
    pub name: Arc<str>,
    /// How many messages it holds.
    pub in_flight: u32,
}

/// How many messages have passed since the engine was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Into it.
    pub stored: u64,
    /// Out of it, to consumers and readers.
    pub delivered: u64,
}

/// A part of a long list.
#[derive(Debug, Default)]
pub struct Page {
    /// The messages, each with its origin. A damaged one has no id or body.
    pub messages: Vec<Found>,
    /// Where the next part begins, if there is one. It starts as zeros.
    pub next: Option<[u64; 2]>,
}

impl Engine {
    /// How many messages have passed since the engine was opened.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// The names of all topics, sorted, without lite topics.
    pub fn topic_names(&self) -> Vec<Arc<str>> {
        self.topic_ids
            .keys()
            .filter(|name| !matches!(Role::of(name), Role::Lite | Role::Checker))
            .cloned()
            .collect()
    }

    /// The names of all groups, sorted.
    pub fn group_names(&self) -> Vec<Arc<str>> {
        self.group_ids.keys().cloned().collect()
    }

    /// Describes a topic.
    pub fn topic_report(&mut self, name: &str) -> Result<TopicReport> {
        let id = self.find_topic(name)?.0;
        let topic = &self.topics[id];
        let mut queues = Vec::new();
        for (number, queue) in (0..).zip(&topic.queues) {
            let oldest = self
                .store
                .index()
                .slot_from(Address { topic: id, queue: number, offset: 0 }.queue_key(), 0)?;
            let first = oldest.map_or(queue.end, |slot| slot.offset);
            queues.push(QueueReport { first, end: queue.end, messages: queue.count });
        }
        let groups = topic.subscriptions.iter().map(|&id| self.group_of(id).name.clone()).collect();
        Ok(TopicReport { name: topic.name.clone(), accepts: topic.accepts, queues, groups })
    }

    /// Describes a group.
    pub fn group_report(&self, name: &str) -> Result<GroupReport> {
        let group = &self.groups[self.find_group(name)?];
        let subscriptions = group.subscriptions.values().filter_map(|&id| self.subscription_report(id));
        let members = group.members.iter().map(|id| &self.members[id]);
        let dead_letters = self.topic_ids.get(&*format!("{DEAD_LETTER_PREFIX}{name}"));
        Ok(GroupReport {
            name: group.name.clone(),
            mode: group.mode,
            rules: self.group_rules(name),
            subscriptions: subscriptions.collect(),
            members: members
                .map(|member| MemberReport { name: member.name.clone(), in_flight: member.held })
                .collect(),
            dead_letters: dead_letters.map_or(0, |&id| self.topics[id].queues[0].count),
        })
    }

    /// None for the retry topic, whose messages count under the topics that they came from.
    fn subscription_report(&self, id: u32) -> Option<SubscriptionReport> {
        let subscription = &self.subscriptions[id];
        let topic = Some(&self.topics[subscription.topic]).filter(|topic| topic.role != Role::Retries)?;
        let unread = topic.queues.iter().zip(&subscription.cursors).map(|(queue, cursor)| queue.end - cursor);
        let leases = subscription.leases.values();
        let leased_unfailed = leases.clone().filter(|lease| lease.failures == Some(0)).count() as u64;
        let leased_failed = leases.clone().filter(|lease| lease.failures > Some(0)).count() as u64;
        Some(SubscriptionReport {
            topic: topic.name.clone(),
            filters: match &subscription.live_filters[..] {
                [] => subscription.filters.clone(),
                live => live.iter().map(|filter| filter.source().clone()).collect(),
            },
            lag: unread.sum::<u64>() + subscription.debts - subscription.failed_debts - leased_unfailed,
            in_flight: leases.filter(|lease| !lease.acked).count() as u64,
            retrying: subscription.failed_debts - leased_failed,
        })
    }

    /// Lists the messages that wait for a retry by `group`.
    pub fn retries(&mut self, group: &str, from: [u64; 2], mut budget: Budget) -> Result<Page> {
        let mut ids: Vec<u32> =
            self.groups[self.find_group(group)?].subscriptions.values().copied().collect();
        ids.sort_unstable();
        let (mut page, mut steps) = (Page::default(), 0);
        for subscription in ids.into_iter().filter(|&id| id >= Item::from_key(from).subscription) {
            let mut from = Item::from_key(from).max(Item { subscription, queue: 0, offset: 0 });
            while let Some((item, debt)) = self.ledger().debt_from(from)? {
                if budget.is_spent() || steps == STEP_LIMIT {
                    return Ok(Page { next: Some(item.key()), ..page });
                }
                if debt.failures > 0 && self.lease(item).is_none() {
                    let found = self.load_for_listing(self.address_of(item))?;
                    let origin = self.origin(item, debt.failures, Some(debt.due), None)?;
                    let found = Found { origin: Some(origin.into()), ..found };
                    budget.spend(&found);
                    page.messages.push(found);
                }
                (from, steps) = (Item { offset: item.offset + 1, ..item }, steps + 1);
            }
        }
        Ok(page)
    }

    /// Lists the dead letters of `group`, oldest first.
    pub fn dead_letters(&mut self, group: &str, from: [u64; 2], mut budget: Budget) -> Result<Page> {
        self.find_group(group)?;
        let mut page = Page::default();
        let Some(&topic) = self.topic_ids.get(&*format!("{DEAD_LETTER_PREFIX}{group}")) else {
            return Ok(page);
        };
        let mut address = Address { topic, queue: 0, offset: from[1] };
        while let Some(slot) = self.store.index().slot_from(address.queue_key(), address.offset)? {
            if budget.is_spent() {
                return Ok(Page { next: Some([0, slot.offset]), ..page });
            }
            let found = self.load_for_listing(Address { offset: slot.offset, ..address })?;
            budget.spend(&found);
            page.messages.push(found);
            address.offset = slot.offset + 1;
        }
        Ok(page)
    }

    /// An operator must see that a damaged message is there, though it cannot be read.
    fn load_for_listing(&mut self, address: Address) -> Result<Found> {
        let slot =
            self.store.index().slot(address.queue_key(), address.offset)?.expect("what is listed has a slot");
        unless_fatal(self.load(address, slot))?.or_else(|_| self.found(Message::default(), address, slot))
    }
}
