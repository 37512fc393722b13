//! Offset mode: clients pull from queues that they own, commit a position, and send back failures.

use reentry_store::work::Quota;

use super::failures::{FailedDelivery, Failure, Fate};
use super::subscribe::Start;
use crate::leader::parts::breaker::Rank;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::record::{Event, Positions, Requeued};
use crate::model::{
    Address, Budget, Filter, Item, Mode, Result, Role, RunTime, SubscriptionId, Time, names, require,
    shown_name, unless_fatal,
};
use crate::state::{Group, ScheduleOwner};

fn require_offset_mode(group: &Group) -> Result<()> {
    require!(
        group.mode == Mode::Offset,
        ModeInUse,
        "the group {} acks each message and has no offsets",
        group.name
    );
    Ok(())
}

impl Leader {
    /// What a pull by a member of the subscription's group may take. While that is paused, it is nothing.
    pub fn allowance(&mut self, id: SubscriptionId, queue: u32, budget: Budget, now: Time) -> Budget {
        if self.state.require_subscription(id).is_err() {
            return budget;
        }
        let must_wait = self.state.group_of(id).settings.paused || self.waits_for_rework(id);
        let most = if must_wait { 0 } else { self.allowed_now(id, Some(queue), now) };
        Budget { messages: budget.messages.min(most), ..budget }
    }

    /// Sets the group's position in a queue. It may move back, but not over what lease mode has
    /// lately finished.
    pub fn commit(&mut self, id: SubscriptionId, queue: u32, offset: u64, now: Time) -> Result<()> {
        let wanted = self.check_position(id, queue, offset)?;
        require_offset_mode(self.state.group_of(id))?;
        if self.dispatches[id].filters.has_members() {
            // A commit frees space, so it goes on even if the filters have no room.
            _ = unless_fatal(self.log_filters(id, now))?;
        }
        let subscription = self.state.subscription(id);
        let before = subscription.position(queue);
        let lowest = before.min(subscription.finished_below(queue));
        let position = wanted.at(offset.max(lowest));
        if position.offset != self.state.position(id, queue)? {
            self.record(now, Event::Committed(position.into()))?;
        }
        self.credit_commit(position, now);
        Ok(())
    }

    /// Makes the group begin anew at `offset`, in either mode. Of what it owed in that queue, only
    /// the retries of earlier messages stay. If there are many, it goes on in [`Leader::tick`].
    pub fn reset(&mut self, id: SubscriptionId, queue: u32, offset: u64, now: Time) -> Result<()> {
        self.reset_queues(id, &[(queue, offset)], now)
    }

    /// The same for several queues, each with its offset. Either all are reset or none is.
    pub fn reset_queues(&mut self, id: SubscriptionId, offsets: &[(u32, u64)], now: Time) -> Result<()> {
        let mut items = Vec::new();
        for &(queue, offset) in offsets {
            items.push(self.check_position(id, queue, offset)?.into());
        }
        if let Some(valve) = self.valve_of(id) {
            valve.forget_pulled();
        }
        self.record(now, Event::Resets(Positions { items }))
    }

    fn check_position(&self, id: SubscriptionId, queue: u32, offset: u64) -> Result<Item> {
        let topic = self.state.require_subscription(id)?.topic;
        self.state.check_queue(topic, queue)?;
        let end = self.commits.visible_end(self.state.topic(topic), queue);
        require!(
            offset <= end,
            IllegalOffset,
            "offset {offset} is past the end of queue {queue}, which is {end}"
        );
        Ok(Item { subscription: id, queue, offset })
    }

    /// Counts a failure of the message that `group` pulled from `address`. A later delivery can also
    /// be named by the message's first address and [`Failure::failures`].
    ///
    /// A delivery that has been sent back before is left alone, and gives no fate. But a dead message
    /// that the group has since gone back to fails anew.
    pub fn send_back(
        &mut self,
        group: &str,
        consumer: &str,
        address: Address,
        failure: &Failure,
        now: Time,
    ) -> Result<Option<Fate>> {
        let group = self.state.find_group(group)?;
        require_offset_mode(group)?;
        let exists = self.state.slot_at(address)?.is_some() && !self.state.topic(address.topic).is_deleted;
        require!(exists, MessageNotFound, "there is no such message to send back");
        let pulled_by = self.use_subscription(group.id, address.topic, &Filter::all(), Start::Stock, now)?;
        let (item, earlier_failures) = self.identify_delivery(address.owed_to(pulled_by), failure)?;

        let pulled_as = self.note_sent_back(address.owed_to(pulled_by), item, failure)?;
        let is_counted = self.has_taken_failure(item, address, earlier_failures, failure)?;
        let is_since_rewind =
            self.state.last_history_of(item)? >= Some(self.state.subscription(pulled_by).history_at_rewind);
        let is_repeat = is_counted || is_since_rewind && self.state.death_of(item)?.is_some();
        if is_repeat || self.state.subscription(item.subscription).is_deleted {
            return Ok(None);
        }
        let delivery = FailedDelivery {
            item,
            earlier_failures,
            consumer: shown_name(consumer).into(),
            vanished: false,
            pulled_as,
        };
        self.fail_item(delivery, failure, now).map(Some)
    }

    /// Whether the delivery of `item` from `address` has been sent back before, and waits for its retry.
    fn has_taken_failure(
        &self,
        item: Item,
        address: Address,
        earlier_failures: u32,
        failure: &Failure,
    ) -> Result<bool> {
        let Some(pending) = self.state.tables().pending(item)? else { return Ok(false) };
        // A failure that was forgiven leaves the count as it is. But only a retry in the retry topic can fail again.
        let names_its_retry =
            pending.requeued_at().is_some_and(|copy| copy == address || failure.failures.is_some());
        Ok(pending.failures > earlier_failures || pending.was_forgiven && !names_its_retry)
    }

    /// `pulled` is what the consumer has named, and `item` is the message that this stands for.
    fn note_sent_back(&mut self, pulled: Item, item: Item, failure: &Failure) -> Result<Option<Rank>> {
        let group = self.state.group_of(pulled.subscription);
        match failure.limit {
            Some(limit) => self.limits_of_consumers.insert(group.id, limit),
            None => self.limits_of_consumers.remove(&group.id),
        };
        let Some(valve) = self.valves.get_mut(&group.id) else { return Ok(None) };
        let mut rank = valve.note_sent_back(pulled);
        if let Some(copy) = self.state.tables().pending(item)?.and_then(|pending| pending.requeued_at())
            && let Some(&retries) = group.subscriptions.get(&copy.topic)
        {
            rank = rank.or(valve.note_sent_back(copy.owed_to(retries)));
        }
        Ok(rank)
    }

    /// The message that a pulled item stands for, and how often it had failed before that delivery.
    fn identify_delivery(&self, pulled: Item, failure: &Failure) -> Result<(Item, u32)> {
        let address = self.state.address_of(pulled);
        let is_from_retry_topic = self.state.topic(address.topic).role == Role::Retries;
        if is_from_retry_topic && let Some(cause) = self.state.tables().cause(address)? {
            return Ok((cause.item(), cause.failures));
        }
        let earlier_failures = match failure.failures {
            Some(with_this_one) => with_this_one.saturating_sub(1),
            None if is_from_retry_topic => {
                self.state.load_at(address)?.message.failures_elsewhere().unwrap_or(0)
            }
            None => 0,
        };
        Ok((pulled, earlier_failures))
    }

    /// Lets pulls and commits go back again in the queues that caught up long enough ago.
    pub(in crate::leader) fn end_handovers(&mut self, id: SubscriptionId, now: Time) -> Result<()> {
        if self.first_handover_end(id).is_some_and(|end| end <= now) {
            self.record(now, Event::HandoversEnded(id.0))?;
        }
        if let Some(end) = self.first_handover_end(id) {
            self.wakeups.arm(Alarm::Deliveries(id), end);
        }
        Ok(())
    }

    fn first_handover_end(&self, id: SubscriptionId) -> Option<Time> {
        self.state
            .subscription(id)
            .caught_up
            .iter()
            .map(|caught_up| self.state.wall_time(RunTime(caught_up.until)))
            .min()
    }

    /// Moves some of the due retries to the group's retry topic, where its clients pull them.
    pub(in crate::leader) fn requeue_retries(
        &mut self,
        id: SubscriptionId,
        quota: Quota,
        now: Time,
    ) -> Result<()> {
        let name = names::retry_topic(&self.state.group_of(id).name);
        while let Some(due) = self.wakeups.first_due(&self.state, ScheduleOwner::Deliveries(id), now)? {
            let retry_topic = self.use_own_topic(&name, now)?;
            let requeued = Requeued { item: due.item().into(), to: self.state.end_of(retry_topic, 0).into() };
            self.record(now, Event::Requeued(requeued))?;
            if quota.is_spent() {
                self.wakeups.arm(Alarm::Deliveries(id), now);
                break;
            }
        }
        Ok(())
    }
}
