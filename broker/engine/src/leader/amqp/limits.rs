//! TTLs and length limits.
//!
//! RabbitMQ hands a message to a waiting consumer before it counts as ready. Here a consumer sees
//! it only once it is committed. So both kinds of limit spare what consumers have room for.

use std::time::Duration;

use reentry_store::work::Quota;

use crate::leader::parts::arrivals::Arrivals;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::record::{DeathReason, Event, Offsets, Overflow};
use crate::model::{Error, Item, Result, SubscriptionId, Time};
use crate::state::{Due, ScheduleOwner};

/// How long a consumer with room has to take a new message, however short its TTL is.
const GRACE: Duration = Duration::from_secs(1);
/// A look at the messages' own TTLs passes over this many that are in their grace, and no more.
const MOST_IN_GRACE: usize = 1024;

/// Messages that are about to be added to a queue.
#[derive(Clone, Copy, Default)]
pub(in crate::leader) struct Load {
    messages: u64,
    bytes: u64,
}

impl Load {
    pub fn one(size: usize) -> Self {
        Self { messages: 1, bytes: size as u64 }
    }

    pub fn add(&mut self, size: usize) {
        self.messages += 1;
        self.bytes += size as u64;
    }
}

/// The ready message of a queue that has waited longest.
struct Head {
    item: Item,
    /// When its TTL began.
    since: Time,
    is_unread: bool,
}

impl Leader {
    /// What a queue's alarm is for: the limits of its messages, its waiting dead letters, and its own
    /// `x-expires`. It sets the alarm again if there is more to do.
    pub(in crate::leader) fn tend_queue(
        &mut self,
        id: SubscriptionId,
        quota: Quota,
        now: Time,
    ) -> Result<()> {
        if self.state.amqp_queue(id).is_none() {
            return Ok(());
        }
        if self.rules_of(id).max_bytes.is_some() {
            self.weigh_ready_messages(id)?;
        }
        self.enforce_limits_within(id, quota, now)?;
        self.offer_waiting_letters(id, quota, now)?;
        if let Some(expires) = self.rules_of(id).expires
            && self.count_consumers(id) == 0
        {
            let last_used =
                *self.dispatches.queue_mut(id).consumers.last_used.get_or_insert(self.state.run_time(now));
            let deadline = self.state.wall_time(last_used) + Duration::from_micros(expires);
            if deadline <= now {
                self.drop_queue(id, now)?;
            } else {
                self.wakeups.arm(Alarm::AmqpQueue(id), deadline);
            }
        }
        Ok(())
    }

    /// How a queue refuses `load`, if it is too full for all of it even without what has expired.
    /// All queues that one call asks share its `quota`.
    pub(in crate::leader) fn overflow_with(
        &mut self,
        id: SubscriptionId,
        load: Load,
        quota: Quota,
        now: Time,
    ) -> Result<Option<Overflow>> {
        if self.refusal_by(id, load)?.is_none() {
            return Ok(None);
        }
        self.enforce_limits_within(id, quota, now)?;
        self.refusal_by(id, load)
    }

    /// The same, for the queue as it is.
    pub(in crate::leader) fn refusal_by(
        &mut self,
        id: SubscriptionId,
        load: Load,
    ) -> Result<Option<Overflow>> {
        let Some(queue) = self.state.amqp_queue(id) else { return Ok(None) };
        let overflow = queue.rules().overflow();
        let refuses = overflow != Overflow::DropHead && self.is_too_long(id, load)?;
        Ok(refuses.then_some(overflow))
    }

    /// Whether a queue would be over a length limit with `extra` added.
    fn is_too_long(&mut self, id: SubscriptionId, extra: Load) -> Result<bool> {
        let rules = self.rules_of(id);
        if rules.max_length.is_none() && rules.max_bytes.is_none() {
            return Ok(false);
        }
        let ready = self.state.count_ready(id) + extra.messages;
        let waiting = ready.saturating_sub(self.room_of_consumers(id));
        if waiting == 0 {
            return Ok(false);
        }
        if rules.max_length.is_some_and(|most| waiting > most) {
            return Ok(true);
        }
        let Some(most) = rules.max_bytes else { return Ok(false) };
        let Some(ready_bytes) = self.weigh_ready_messages(id)? else { return Ok(false) };
        // Those that will wait are taken to be of the average size.
        let waiting_bytes = u128::from(ready_bytes + extra.bytes) * u128::from(waiting) / u128::from(ready);
        Ok(waiting_bytes > most.into())
    }

    /// Gives `None` while a long queue is still being weighed. Its limit of bytes applies only after that.
    fn weigh_ready_messages(&mut self, id: SubscriptionId) -> Result<Option<u64>> {
        let bytes = self.dispatches.queue_mut(id).scale.ready_bytes(&self.state, id)?;
        if bytes.is_none() {
            self.wakeups.arm_at_once(Alarm::AmqpQueue(id));
        }
        Ok(bytes)
    }

    /// Dead-letters some of what has expired or is over the length, if the subscription is an AMQP
    /// queue. Gives whether there is more to do at once. There is not while that waits for room.
    pub(in crate::leader) fn enforce_limits(&mut self, id: SubscriptionId, now: Time) -> Result<bool> {
        self.enforce_limits_within(id, self.quota().part(2), now)
    }

    fn enforce_limits_within(&mut self, id: SubscriptionId, quota: Quota, now: Time) -> Result<bool> {
        if self.waits_for_rework(id) || self.state.amqp_queue(id).is_none() {
            return Ok(false);
        }
        self.dispatches[id].throttle.has_expired_head = false;
        let grace = if self.room_of_consumers(id) > 0 { GRACE } else { Duration::ZERO };
        let mut has_more = self.expire_by_own_deadlines(id, grace, quota, now);
        if let Ok(false) = has_more {
            has_more = self.drop_from_head(id, grace, quota, now);
        }
        let has_more = self.wait_if_full(Alarm::AmqpQueue(id), has_more)?.unwrap_or(false);
        if has_more {
            self.wakeups.arm(Alarm::AmqpQueue(id), now);
        }
        Ok(has_more)
    }

    /// Applies the TTL of the queue and its length limits. Gives whether there may be more to do.
    fn drop_from_head(
        &mut self,
        id: SubscriptionId,
        grace: Duration,
        quota: Quota,
        now: Time,
    ) -> Result<bool> {
        let ttl = self.rules_of(id).message_ttl.map(Duration::from_micros);
        let drops_head = self.rules_of(id).overflow() == Overflow::DropHead;
        loop {
            let is_too_long = drops_head && self.is_too_long(id, Load::default())?;
            if !is_too_long && ttl.is_none() {
                return Ok(false);
            }
            let Some(head) = self.head_of(id)? else { return Ok(false) };
            let deadline = ttl.map(|ttl| head.since + if head.is_unread { ttl.max(grace) } else { ttl });
            if deadline.is_some_and(|deadline| deadline <= now) {
                self.expire(head.item, now)?;
            } else if is_too_long {
                self.dead_letter(head.item, DeathReason::MaxLength, now)?;
            } else {
                if let Some(deadline) = deadline {
                    self.wakeups.arm(Alarm::AmqpQueue(id), deadline);
                }
                return Ok(false);
            }
            if quota.is_spent() {
                return Ok(true);
            }
        }
    }

    /// If the disk has no room for that, the queue delivers nothing until it has.
    fn expire(&mut self, item: Item, now: Time) -> Result<()> {
        let expired = self.dead_letter(item, DeathReason::Expired, now);
        self.dispatches[item.subscription].throttle.has_expired_head = expired.is_err();
        expired
    }

    fn head_of(&self, id: SubscriptionId) -> Result<Option<Head>> {
        let returned = self.first_returned(id)?;
        let unread = self.first_unread(id)?;
        Ok(returned.into_iter().chain(unread).min_by_key(|head| head.since))
    }

    fn first_unread(&self, id: SubscriptionId) -> Result<Option<Head>> {
        let mut arrivals = Arrivals::from_cursors(&self.state, &self.commits, id)?;
        while let Some((address, slot)) = arrivals.peek() {
            let item = address.owed_to(id);
            if self.state.is_unread(item)? {
                return Ok(Some(Head { item, since: self.state.arrived_at(address, slot), is_unread: true }));
            }
            arrivals.advance()?;
        }
        Ok(None)
    }

    fn first_returned(&self, id: SubscriptionId) -> Result<Option<Head>> {
        let tables = self.state.tables();
        let Some(due) = tables.first_scheduled(ScheduleOwner::Deliveries(id))? else { return Ok(None) };
        let item = due.item();
        let address = self.state.address_of(item);
        // A backoff does not start its TTL anew, but a redrive does.
        let is_redriven = tables.pending(item)?.is_some_and(|pending| pending.is_redriven);
        let since = match self.state.slot_at(address)? {
            Some(slot) if !is_redriven => due.time.min(self.state.arrived_at(address, slot)),
            _ => due.time,
        };
        Ok(Some(Head { item, since, is_unread: false }))
    }

    /// Acts on some of the messages' own TTLs that have ended. Gives whether there may be more.
    fn expire_by_own_deadlines(
        &mut self,
        id: SubscriptionId,
        grace: Duration,
        quota: Quota,
        now: Time,
    ) -> Result<bool> {
        let mut passed = Vec::new();
        let has_more = self.pass_deadlines(id, grace, &mut passed, quota.part(2), now);
        if let Err(Error::Store(_)) = has_more {
            return has_more;
        }
        // This comes last, so that after a crash in between the messages still expire.
        for items in Offsets::of_items(passed) {
            self.record(now, Event::DeadlinesPassed(items))?;
        }
        has_more
    }

    fn pass_deadlines(
        &mut self,
        id: SubscriptionId,
        grace: Duration,
        passed: &mut Vec<Item>,
        quota: Quota,
        now: Time,
    ) -> Result<bool> {
        let mut from = Due::default();
        let mut in_grace = 0;
        while let Some(due) = self.state.tables().scheduled_from(ScheduleOwner::Deadlines(id), from)? {
            from = due.next();
            let item = due.item();
            let is_unread = self.state.is_unread(item)?;
            let deadline = if is_unread { self.with_grace(due, grace)? } else { due.time };
            if deadline > now {
                self.wakeups.arm(Alarm::AmqpQueue(id), deadline);
                in_grace += 1;
                if due.time > now || in_grace == MOST_IN_GRACE {
                    break;
                }
                continue;
            }
            let is_ready =
                is_unread || self.state.lease(item).is_none() && self.state.tables().pending(item)?.is_some();
            if is_ready {
                self.expire(item, now)?;
            }
            passed.push(item);
            if quota.is_spent() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The deadline of an unread message, which is no sooner than `grace` after its arrival.
    fn with_grace(&self, due: Due, grace: Duration) -> Result<Time> {
        let address = self.state.address_of(due.item());
        Ok(match self.state.slot_at(address)? {
            Some(slot) if !grace.is_zero() => due.time.max(self.state.arrived_at(address, slot) + grace),
            _ => due.time,
        })
    }
}
