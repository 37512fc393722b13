//! Keeps a pending row, the schedule, its FIFO queue and the schedule topic in step with each other.

use reentry_store::Result;

use super::change::Change;
use crate::model::{Address, Item, Mode};
use crate::state::effect::{Effect, WeightChange};
use crate::state::parts::rows::{Due, Pending, ScheduleOwner, WaitingRetry};

impl Change<'_> {
    /// Replaces the pending row of `item`, and keeps the counters right.
    pub(super) fn write_pending(
        &mut self,
        item: Item,
        before: Option<Pending>,
        after: Option<Pending>,
    ) -> Result<()> {
        let counts = &mut self.subscription_mut(item.subscription).pending;
        if let Some(before) = &before {
            counts.remove(before);
        }
        if let Some(after) = &after {
            counts.add(after);
        }
        match (before, after) {
            (None, Some(_)) => self.emit_weight(item, |bytes| WeightChange::BecamePending(item, bytes))?,
            (Some(_), None) => self.emit_weight(item, |bytes| WeightChange::NoLongerPending(item, bytes))?,
            _ => {}
        }
        self.tables_mut().set_pending(item, after)
    }

    /// Puts `item` in line for delivery at its due time. It stays out if it is parked, is in a retry
    /// topic already, or is behind another message of its FIFO queue.
    pub(super) fn schedule(&mut self, item: Item, pending: &Pending) -> Result<()> {
        if pending.is_parked
            || pending.requeued_at().is_some()
            || !self.tables().is_first_in_fifo(item, pending.fifo_key)?
        {
            return Ok(());
        }
        let id = item.subscription;
        let owner = ScheduleOwner::Deliveries(id);
        self.tables_mut().schedule(owner, Due::of_item(item, pending.due))?;
        if self.state.amqp_queue(id).is_some_and(|queue| queue.rules().limits_messages()) {
            self.emit(Effect::LimitsDue(id, self.now()));
        }
        if pending.due <= self.now() && self.state.group_of(id).mode == Mode::Lease {
            self.emit(Effect::Deliverable(id));
        } else {
            self.emit(Effect::Scheduled(owner, pending.due));
        }
        Ok(())
    }

    /// Has the retry of `item` show at `address` in the schedule topic.
    pub(super) fn show_as_waiting(&mut self, item: Item, address: Address) -> Result<()> {
        let slot = self.state.slot_at(self.state.address_of(item))?.expect("a message that fails has a slot");
        let retry = WaitingRetry { item, failed_at: self.now(), body_size: slot.weight };
        self.tables_mut().add_waiting_retry(address, retry)?;
        self.count_arrival(address, retry.body_size)
    }

    /// Takes `item` out of the schedule and the schedule topic. Gives its row as it should now be,
    /// for the caller to write.
    pub(super) fn unschedule(&mut self, item: Item, pending: Pending) -> Result<Pending> {
        let owner = ScheduleOwner::Deliveries(item.subscription);
        self.tables_mut().unschedule(owner, Due::of_item(item, pending.due))?;
        if let Some(address) = pending.waiting_at() {
            let retry = self.tables_mut().take_waiting_retry(address)?;
            self.count_departure(address, retry.expect("it shows where its row says").body_size);
        }
        Ok(Pending { shown_at: None, is_parked: false, ..pending })
    }

    /// Writes the row of a message that is not in the schedule, and schedules it.
    pub(super) fn write_and_schedule(
        &mut self,
        item: Item,
        before: Option<Pending>,
        after: Pending,
    ) -> Result<()> {
        self.write_pending(item, before, Some(after))?;
        self.schedule(item, &after)
    }

    pub(super) fn set_parked(&mut self, item: Item, before: Pending, is_parked: bool) -> Result<()> {
        let after = Pending { is_parked, ..self.unschedule(item, before)? };
        self.write_and_schedule(item, Some(before), after)
    }

    /// Removes a pending message from all tables. The rest of its FIFO queue stays as it is.
    pub(super) fn drop_pending(&mut self, item: Item, pending: Pending) -> Result<()> {
        self.unschedule(item, pending)?;
        if pending.fifo_key != 0 {
            self.tables_mut().set_in_fifo(item, pending.fifo_key, false)?;
            self.follow_head(item, pending.fifo_key)?;
        }
        self.write_pending(item, Some(pending), None)
    }

    /// Removes a pending message that has no lease, and lets its FIFO queue move up. The messages
    /// behind it that are acked already go too.
    pub(super) fn finish_pending(&mut self, mut item: Item) -> Result<()> {
        while let Some(pending) = self.tables().pending(item)? {
            self.drop_pending(item, pending)?;
            if pending.fifo_key == 0 {
                break;
            }
            let Some(head) = self.tables().fifo_head(item, pending.fifo_key)? else { break };
            let Some(lease) = self.state.lease(head) else {
                let pending = self.tables().pending(head)?.expect("what is in a FIFO queue is pending");
                return self.schedule(head, &pending);
            };
            if !lease.acked {
                break;
            }
            self.end_lease(head);
            item = head;
        }
        Ok(())
    }

    /// Ends whatever a subscription owes of a message: leased, pending or, in an AMQP queue, unread.
    pub(super) fn finish(&mut self, item: Item) -> Result<()> {
        self.end_lease(item);
        self.finish_pending(item)?;
        self.skip_if_unread(item)
    }
}
