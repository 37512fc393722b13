//! How far a subscription has come, and what it still owes.

use std::ops::Range;

use crate::model::{Address, Item, Mode, Result, SubscriptionId, Time, TopicId};
use crate::state::parts::clock::OLDEST_ROW;
use crate::state::parts::rows::Pending;
use crate::state::whole::State;

/// A report looks for parked messages among this many pending messages of each queue.
const PENDING_LOOKED_AT: usize = 16;

/// The messages that a subscription has not reached.
pub(crate) struct Backlog {
    pub unread: u64,
    /// When the oldest message that is unread or parked arrived.
    pub oldest: Option<Time>,
}

impl State {
    /// The group's position in a queue. Below it, everything is consumed or waits for a retry.
    pub fn position(&self, subscription: SubscriptionId, queue: u32) -> Result<u64> {
        let subscription = self.require_subscription(subscription)?;
        self.check_queue(subscription.topic, queue)?;
        Ok(self.position_after_reworks(subscription.id, queue)?)
    }

    /// The offset below which `group` owes nothing in a queue, if it reads the topic. In offset mode
    /// that is its position.
    pub fn progress(&self, group: &str, topic: TopicId, queue: u32) -> Result<Option<u64>> {
        let Some(id) = self.subscription_to(group, topic) else { return Ok(None) };
        let position = self.position(id, queue)?;
        Ok(Some(match self.group_of(id).mode {
            Mode::Offset => position,
            Mode::Lease => position.min(self.first_owed(id, queue)?),
        }))
    }

    /// The lowest offset of a queue that is leased, pending, in a tail or at the cursor.
    pub(crate) fn first_owed(&self, id: SubscriptionId, queue: u32) -> reentry_store::Result<u64> {
        let subscription = self.subscription(id);
        let leased = subscription.leases.first_in(queue);
        let pending =
            self.tables().pending_in_queue_from(Item::start_of(id, queue))?.map(|(item, _)| item.offset);
        let in_tail = subscription.tails.first_in(queue);
        Ok(leased.into_iter().chain(pending).chain(in_tail).fold(subscription.cursor(queue), u64::min))
    }

    /// Whether the cursor has yet to reach `item`, and it has not left an AMQP queue out of turn.
    pub(crate) fn is_unread(&self, item: Item) -> reentry_store::Result<bool> {
        let subscription = self.subscription(item.subscription);
        if item.offset < subscription.cursor(item.queue) {
            return Ok(false);
        }
        Ok(subscription.skipped() == 0 || !self.tables().is_skipped(item)?)
    }

    /// Whether a pull is to leave out `item`, because lease mode has dealt with it.
    pub(crate) fn was_finished_in_lease_mode(&self, item: Item) -> Result<bool> {
        Ok(item.offset < self.subscription(item.subscription).finished_below(item.queue)
            && match self.tables().pending(item)? {
                Some(pending) => pending.is_retry(),
                None => !self.is_in_tail(item)?,
            })
    }

    /// The due time that means "at once". It is when the message arrived or was last due, so that
    /// messages which return together keep their order.
    pub(crate) fn due_at_once(&self, item: Item, now: Time) -> reentry_store::Result<Time> {
        if let Some(retry) = self.tables().pending(item)?.filter(Pending::is_retry) {
            return Ok(now.min(retry.due));
        }
        let address = self.address_of(item);
        let arrived = self.slot_at(address)?.map_or(now, |slot| self.arrived_at(address, slot));
        Ok(arrived.clamp(now.minus(OLDEST_ROW), now))
    }

    /// How many pending messages of a subscription wait for a retry, and are with no consumer.
    pub(crate) fn count_retrying(&self, id: SubscriptionId) -> u64 {
        let subscription = self.subscription(id);
        let leased = subscription.leases.iter().filter(|(_, lease)| lease.has_failed());
        subscription.pending.failed - leased.count() as u64
    }

    pub(crate) fn backlog(&self, id: SubscriptionId) -> reentry_store::Result<Backlog> {
        let subscription = self.subscription(id);
        let topic = self.topic(subscription.topic);
        let mut unread = subscription.tails.messages();
        let mut arrivals = Vec::new();
        for (cursor, queue) in subscription.cursor_items().zip(&topic.queues) {
            let address = cursor.in_topic(topic.id);
            if let Some(first) = self.slot_from(address)? {
                unread += (queue.end - first.offset).min(queue.count);
                arrivals.push(self.arrived_at(address, first));
            }
            if let Some(offset) = subscription.tails.first_in(cursor.queue)
                && let Some(first) = self.slot_from(address.at(offset))?
            {
                arrivals.push(self.arrived_at(address, first));
            }
            if subscription.pending.parked > 0
                && let Some(parked) = self.first_parked(cursor.at(0))?
            {
                arrivals.extend(self.slot_at(parked)?.map(|slot| self.arrived_at(parked, slot)));
            }
        }
        Ok(Backlog {
            unread: unread.saturating_sub(subscription.skipped()),
            oldest: arrivals.into_iter().min(),
        })
    }

    fn first_parked(&self, mut from: Item) -> reentry_store::Result<Option<Address>> {
        for _ in 0..PENDING_LOOKED_AT {
            let Some((item, pending)) = self.tables().pending_in_queue_from(from)? else { break };
            if pending.is_parked && !pending.is_retry() {
                return Ok(Some(self.address_of(item)));
            }
            from = item.next();
        }
        Ok(None)
    }

    /// About how many bytes of the log a subscription has yet to reach.
    pub(crate) fn unread_bytes(&self, id: SubscriptionId) -> u64 {
        let topic = self.topic_of(id);
        let mut bytes = topic.bytes() / topic.messages().max(1) * self.subscription(id).tails.messages();
        for (queue, cursor) in topic.queues.iter().zip(&self.subscription(id).cursors) {
            let average_size = queue.bytes / queue.count.max(1);
            bytes += average_size * (queue.end - cursor).min(queue.count);
        }
        bytes
    }

    /// The run of offsets, passed without being consumed, that `item` is in.
    pub(in crate::state) fn passed_run_of(&self, item: Item) -> reentry_store::Result<Option<Range<u64>>> {
        Ok(self.passed_run_ending_from(item.next())?.filter(|run| run.start <= item.offset))
    }

    /// The first such run in the queue of `end` that ends at its offset or later.
    pub(in crate::state) fn passed_run_ending_from(
        &self,
        end: Item,
    ) -> reentry_store::Result<Option<Range<u64>>> {
        if self.subscription(end.subscription).passed_runs == 0 {
            return Ok(None);
        }
        self.tables().passed_run_ending_from(end)
    }

    /// Whether the queue of the item `queue` still has a message among the offsets `run`.
    pub(in crate::state) fn has_messages_in_run(
        &self,
        queue: Item,
        run: &Range<u64>,
    ) -> reentry_store::Result<bool> {
        self.has_messages_in(self.address_of(queue.at(run.start)), run.end)
    }
}
