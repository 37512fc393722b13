//! One group's progress through one topic.

use std::collections::BTreeMap;

use super::exchanges::AmqpQueue;
use super::leases::Leases;
use super::rewinds::Rewinds;
use super::rows::Pending;
use super::tails::Tails;
use crate::model::record::{self, Subscribed};
use crate::model::snapshot::{CaughtUp, PastFilters};
use crate::model::{FilterSource, GroupId, Item, Rare, RunTime, SubscriptionId, TopicId};

/// A message from before so many changes of filter is traced by the oldest filters that are known.
pub(in crate::state) const CHANGES_REMEMBERED: usize = 64;

/// A message at or above the cursor of its queue is *unread*. A message below the cursor is owed only
/// if it has a lease here, has a [`Pending`] row in the tables, or is in a tail. So acks need no table
/// of their own.
pub(crate) struct Subscription {
    pub id: SubscriptionId,
    pub group: GroupId,
    pub topic: TopicId,
    /// For each queue, the first offset that has not been looked at.
    pub cursors: Vec<u64>,
    /// In offset mode, the committed position of each queue in which that is still behind the
    /// cursor that lease mode left.
    pub positions: Rare<BTreeMap<u32, u64>>,
    /// The queues whose position has reached that cursor only lately.
    pub caught_up: Rare<Vec<CaughtUp>>,
    /// The end of the history when any cursor last moved back. A message that died before then can
    /// be sent back again.
    pub history_at_rewind: u64,
    pub rewinds: Rare<Rewinds>,
    pub leases: Leases,
    pub pending: PendingCounts,
    pub tails: Rare<Tails>,
    /// How many runs of messages it has passed without consuming them.
    pub passed_runs: u64,
    /// How many rows of the history name it.
    pub history_rows: u64,
    /// When it last took or passed a message.
    pub active_at: RunTime,
    pub is_deleted: bool,
    pub amqp_queue: Option<Box<AmqpQueue>>,
    /// The filters of its members, as last logged. More than one is a conflict.
    pub filters: Vec<FilterSource>,
    /// The filters of members that have left and may come back, as last logged.
    pub absent_filters: Rare<Vec<FilterSource>>,
    /// Oldest first. A trace uses them to tell what was filtered out.
    pub past_filters: Rare<Vec<PastFilters>>,
}

/// How many [`Pending`] rows a subscription has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PendingCounts {
    pub all: u64,
    /// Those that have failed before.
    pub failed: u64,
    pub parked: u64,
}

impl PendingCounts {
    pub(in crate::state) fn add(&mut self, pending: &Pending) {
        self.all += 1;
        self.failed += u64::from(pending.has_failed());
        self.parked += u64::from(pending.is_parked);
    }

    pub(in crate::state) fn remove(&mut self, pending: &Pending) {
        self.all -= 1;
        self.failed -= u64::from(pending.has_failed());
        self.parked -= u64::from(pending.is_parked);
    }
}

pub(crate) fn filters_from_record(filters: &[record::FilterSource]) -> Vec<FilterSource> {
    filters.iter().cloned().map(Into::into).collect()
}

pub(crate) fn filters_for_record(filters: &[FilterSource]) -> Vec<record::FilterSource> {
    filters.iter().cloned().map(Into::into).collect()
}

impl Subscription {
    pub(super) fn new(subscribed: &Subscribed, now: RunTime) -> Self {
        let id = SubscriptionId(subscribed.id);
        Self {
            id,
            group: GroupId(subscribed.group),
            topic: TopicId(subscribed.topic),
            cursors: subscribed.cursors.clone(),
            positions: Rare::default(),
            caught_up: Rare::default(),
            history_at_rewind: 0,
            rewinds: Rare::default(),
            leases: Leases::new(id),
            pending: PendingCounts::default(),
            tails: Rare::default(),
            passed_runs: 0,
            history_rows: 0,
            active_at: now,
            is_deleted: false,
            amqp_queue: None,
            filters: filters_from_record(&subscribed.filters),
            absent_filters: Rare::default(),
            past_filters: Rare::default(),
        }
    }

    /// About how many bytes its lists take when it is saved, without its leases.
    pub(super) fn size_of_lists(&self) -> usize {
        let filters = self.filters.iter().chain(self.absent_filters.iter());
        let past_filters = self.past_filters.iter().flat_map(|past| &past.filters);
        let texts = filters.map(|it| it.expression.len()).chain(past_filters.map(|it| it.expression.len()));
        let cursors = self.cursors.len() * (1 + self.past_filters.len());
        let of_queues = self.positions.len() + self.caught_up.len() + self.rewinds.rewinds.len();
        let tails = self.tails.open.len() + self.tails.passed.len();
        texts.sum::<usize>() + 8 * cursors + 24 * (of_queues + tails)
    }

    pub fn cursor(&self, queue: u32) -> u64 {
        self.cursors[queue as usize]
    }

    /// The item at the cursor of each queue.
    pub fn cursor_items(&self) -> impl Iterator<Item = Item> {
        (0..).zip(&self.cursors).map(|(queue, &offset)| Item { subscription: self.id, queue, offset })
    }

    /// Where a pull goes on in a queue.
    pub fn position(&self, queue: u32) -> u64 {
        self.positions.get(&queue).copied().unwrap_or(self.cursor(queue))
    }

    /// The offset below which a pull gives only what is parked, and to which no commit goes back.
    pub fn finished_below(&self, queue: u32) -> u64 {
        if self.positions.contains_key(&queue) {
            return self.cursor(queue);
        }
        let caught_up = self.caught_up.iter().find(|caught_up| caught_up.queue == queue);
        caught_up.map_or(0, |caught_up| caught_up.cursor)
    }

    /// How many messages ahead of its cursors have left an AMQP queue already.
    pub fn skipped(&self) -> u64 {
        self.amqp_queue.as_ref().map_or(0, |queue| queue.skipped)
    }

    /// How many pending messages no consumer has.
    pub fn unleased_pending(&self) -> u64 {
        self.pending.all - self.leases.of_pending()
    }

    /// The logged filters that keep messages, of live and absent members alike, sorted.
    pub fn keeping_filters(&self) -> Vec<FilterSource> {
        let mut all = [&self.filters[..], &self.absent_filters[..]].concat();
        all.sort();
        all
    }

    /// The filters by which the cursor judged `item`, or will judge it.
    pub fn filters_at(&self, item: Item) -> Vec<FilterSource> {
        for past in self.past_filters.iter() {
            if past.cursors.get(item.queue as usize).is_some_and(|&end| item.offset < end) {
                return filters_from_record(&past.filters);
            }
        }
        self.keeping_filters()
    }

    /// Whether it is deleted, and no message's history names it any more.
    pub fn is_unused(&self) -> bool {
        self.is_deleted && self.history_rows == 0
    }
}
