//! Applies the steps that move a group's position: those of offset mode, and a reset.

use std::time::Duration;

use reentry_store::Result;

use super::change::Change;
use crate::model::record::Requeued;
use crate::model::snapshot::CaughtUp;
use crate::model::{Address, Filter, FilterSource, Item, Role, SubscriptionId, Time};
use crate::state::effect::{Effect, WeightChange};
use crate::state::parts::rows::{Cause, Pending, ScheduleOwner};

/// When a queue changes hands, its old and its new owner may each pull and commit from a position
/// that the other has left. Only its timing tells that from a wish to read again.
const HANDOVER_TIME: Duration = Duration::from_mins(10);

impl Change<'_> {
    pub(super) fn apply_committed(&mut self, position: Item) -> Result<()> {
        let subscription = self.state.subscription(position.subscription);
        let before = position.at(subscription.position(position.queue));
        let cursor = subscription.cursor(position.queue);
        self.note_letters_consumed(before, position.offset)?;
        if before.offset == cursor {
            return self.set_cursor(position);
        }

        // The position is behind the cursor that lease mode left, among the parked messages.
        let mut from = before;
        while let Some((item, pending)) = self.tables().pending_in_queue_from(from)?
            && item.offset < position.offset
        {
            if !pending.is_retry() {
                self.finish_pending(item)?;
            }
            from = item.next();
        }
        let now = self.now();
        let subscription = self.subscription_mut(position.subscription);
        if position.offset < cursor {
            subscription.positions.insert(position.queue, position.offset);
            subscription.active_at = now;
            return Ok(());
        }
        let until = now + HANDOVER_TIME;
        subscription.caught_up.retain(|caught_up| caught_up.queue != position.queue);
        subscription.caught_up.push(CaughtUp { queue: position.queue, cursor, until: until.0 });
        self.emit(Effect::Scheduled(ScheduleOwner::Deliveries(position.subscription), until));
        self.set_cursor(position)
    }

    /// Notes the dead letters that a commit passes, from `first` up to the offset `end`.
    fn note_letters_consumed(&mut self, first: Item, end: u64) -> Result<()> {
        let subscription = self.state.subscription(first.subscription);
        // With a filter, a commit does not tell which of the letters the consumer wanted.
        let takes_all =
            |source: &FilterSource| Filter::parse(source.clone()).is_ok_and(|filter| filter.takes_all());
        if !self.state.topic(subscription.topic).role.awaits_handling()
            || !subscription.filters.iter().all(takes_all)
        {
            return Ok(());
        }
        let cursor = subscription.cursor(first.queue);
        for item in (first.offset..end).map(|offset| first.at(offset)) {
            let was_pulled = item.offset >= cursor || self.tables().pending(item)?.is_some();
            if was_pulled && self.state.last_history_of(item)?.is_none() {
                self.note_consumed(item)?;
            }
        }
        Ok(())
    }

    pub(super) fn apply_handovers_ended(&mut self, id: SubscriptionId) {
        let now = self.now();
        self.subscription_mut(id).caught_up.retain(|caught_up| Time(caught_up.until) > now);
    }

    fn set_cursor(&mut self, position: Item) -> Result<()> {
        let before = self.state.subscription(position.subscription).cursor(position.queue);
        if position.offset < before {
            self.note_rewind(position)?;
        }
        let now = self.now();
        let subscription = self.subscription_mut(position.subscription);
        subscription.cursors[position.queue as usize] = position.offset;
        subscription.positions.remove(&position.queue);
        subscription.active_at = now;
        let topic = subscription.topic;
        self.topic_mut(topic).was_read = true;
        if self.state.topic(topic).role == Role::Retries {
            for offset in before..position.offset {
                self.finish_requeued(position.at(offset).in_topic(topic))?;
            }
        }
        Ok(())
    }

    /// A retry that a commit passes has succeeded, unless it has been sent back again.
    fn finish_requeued(&mut self, address: Address) -> Result<()> {
        if let Some(item) = self.tables().cause(address)?.map(Cause::item)
            && self.tables().pending(item)?.is_some_and(|pending| pending.shown_at == Some(address))
        {
            self.note_consumed(item)?;
            self.finish_pending(item)?;
        }
        Ok(())
    }

    /// All from `position` on is to be judged and delivered anew.
    fn note_rewind(&mut self, position: Item) -> Result<()> {
        let history_end = self.state.end_of_history();
        let subscription = self.subscription_mut(position.subscription);
        subscription.history_at_rewind = history_end;
        if subscription.history_rows > 0 {
            subscription.rewinds.add(position, history_end);
        }
        for past in &mut subscription.past_filters {
            if let Some(cursor) = past.cursors.get_mut(position.queue as usize) {
                *cursor = position.offset.min(*cursor);
            }
        }
        self.forget_passed_from(position)
    }

    pub(super) fn apply_requeued(&mut self, requeued: &Requeued) -> Result<()> {
        let item = Item::from(requeued.item);
        let to = Address::from(requeued.to);
        let before = self.tables().pending(item)?.expect("what was scheduled is pending");
        let after = Pending { shown_at: Some(to), ..self.unschedule(item, before)? };
        self.write_pending(item, Some(before), Some(after))?;
        let cause = Cause {
            origin: self.state.address_of(item),
            subscription: item.subscription,
            failures: after.failures,
            history: self.state.end_of_history().saturating_sub(1),
            is_transient: false,
        };
        self.add_address(cause.origin, to)?;
        self.tables_mut().set_cause(to, Some(cause))
    }

    pub(super) fn apply_reset(&mut self, position: Item) -> Result<()> {
        let subscription = self.subscription_mut(position.subscription);
        subscription.caught_up.retain(|caught_up| caught_up.queue != position.queue);
        let cursor = subscription.cursor(position.queue);
        let first_deliveries = subscription.leases.items(|lease| !lease.is_of_pending());

        // An AMQP queue may have dropped messages ahead of its cursor, which it now owes again.
        self.forget_passed_from(position)?;
        self.note_run_passed(position, cursor..position.offset)?;
        for item in first_deliveries {
            if item.queue == position.queue && item.offset < position.offset {
                self.note_passed(item)?;
            }
        }
        let mut from = position.at(0);
        while let Some((item, pending)) = self.tables().pending_in_queue_from(from)?
            && item.offset < position.offset
        {
            let is_acked = self.state.lease(item).is_some_and(|lease| lease.acked);
            if !pending.is_retry() && !is_acked {
                self.note_passed(item)?;
            }
            from = item.next();
        }
        self.move_cursor(position, position.offset)
    }

    /// Sets a cursor, and ends all that is owed in its queue except the retries below `keep_below`.
    pub(super) fn move_cursor(&mut self, position: Item, keep_below: u64) -> Result<()> {
        let id = position.subscription;
        for item in self.state.subscription(id).leases.items(|_| true) {
            if item.queue == position.queue {
                self.end_lease(item);
            }
        }
        let mut from = position.at(0);
        while let Some((item, pending)) = self.tables().pending_in_queue_from(from)? {
            if pending.is_retry() && item.offset < keep_below {
                self.schedule(item, &pending)?;
            } else {
                self.drop_pending(item, pending)?;
            }
            from = item.next();
        }
        self.forget_skipped(position)?;
        self.emit_if_weighed(id, WeightChange::Unknown);
        self.emit(Effect::Deliverable(id));
        self.set_cursor(position)
    }
}
