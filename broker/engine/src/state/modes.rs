//! Applies the steps that move a group's position: those of offset mode, a reset, a switch of mode.

use super::ledger::{Cause, Debt};
use super::topics::{HISTORY_ID, RETRY_PREFIX, Role, SCHEDULE_ID};
use crate::record::{Item, Requeued, Switched};
use crate::{Address, Engine, Filter, Mode, Result, Time};

impl Engine {
    pub(super) fn apply_committed(&mut self, position: Item, now: Time) -> Result<()> {
        let subscription = &self.subscriptions[position.subscription];
        // Which of them a filter wanted cannot be told here.
        let takes_all = |source| Filter::parse(Clone::clone(source)).is_ok_and(|filter| filter.takes_all());
        if self.topics[subscription.topic].role.awaits_handling()
            && subscription.filters.iter().all(takes_all)
        {
            for offset in subscription.cursors[position.queue as usize]..position.offset {
                let (item, address) =
                    (Item { offset, ..position }, self.address_of(Item { offset, ..position }));
                if self.ledger().history(address, item.subscription, u64::MAX)?.is_none() {
                    self.note_success(item)?;
                }
            }
        }
        self.set_cursor(position, now)
    }

    fn set_cursor(&mut self, position: Item, now: Time) -> Result<()> {
        let subscription = &mut self.subscriptions[position.subscription];
        let before = std::mem::replace(&mut subscription.cursors[position.queue as usize], position.offset);
        if position.offset < before {
            subscription.rewound_at = now;
        }
        subscription.active_at = now;
        let topic_id = subscription.topic;
        let topic = &mut self.topics[topic_id];
        topic.was_read = true;
        if topic.role == Role::Retries {
            // A retry that was passed without being sent back again has succeeded.
            for offset in before..position.offset {
                let address = Address { topic: topic_id, queue: position.queue, offset };
                if let Some(item) = self.ledger().cause(address)?.map(Cause::item)
                    && self.ledger().debt(item)?.is_some_and(|debt| debt.shown_at == Some(address))
                {
                    self.note_success(item)?;
                    self.clear_debt(item, now)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn apply_requeued(&mut self, Requeued { item, to }: Requeued, now: Time) -> Result<()> {
        let before = self.ledger().debt(item)?.expect("what was scheduled has a debt");
        let debt = Debt { shown_at: Some(to), ..self.unschedule_debt(item, before)? };
        self.write_debt(item, Some(before), Some(debt))?;
        let (origin, history) = (self.address_of(item), self.end_of(HISTORY_ID, 0).offset.saturating_sub(1));
        self.point(origin, to, now)?;
        let cause = Cause {
            origin,
            subscription: item.subscription,
            failures: debt.failures,
            history,
            is_fleeting: false,
        };
        Ok(self.ledger().set_cause(to, Some(cause))?)
    }

    /// Sets a cursor, and ends all that is owed in its queue but the retries below `keep_below`.
    pub(super) fn move_cursor(&mut self, position: Item, keep_below: u64, now: Time) -> Result<()> {
        for item in self.leased_items(position.subscription, |_| true) {
            if item.queue == position.queue {
                self.end_lease(item);
            }
        }
        let mut from = Item { offset: 0, ..position };
        while let Some((item, debt)) =
            self.ledger().debt_from(from)?.filter(|(item, _)| item.queue == position.queue)
        {
            if !debt.is_retry() || item.offset >= keep_below {
                self.drop_debt(item, debt)?;
            } else if debt.shown_at.is_none_or(|address| address.topic == SCHEDULE_ID) {
                self.schedule_debt(item, &debt, now)?;
            }
            from.offset = item.offset + 1;
        }
        self.forget_skipped(position, true)?;
        self.amqp_queue_mut(position.subscription)
            .into_iter()
            .for_each(|queue| queue.scale = Default::default());
        self.wake(position.subscription);
        self.set_cursor(position, now)
    }

    pub(super) fn apply_switched(&mut self, switched: Switched, now: Time) -> Result<()> {
        let group = &mut self.groups[switched.group];
        group.mode = switched.mode();
        for id in group.subscriptions.clone().into_values() {
            for item in self.leased_items(id, |_| true) {
                if self.end_lease(item).is_some_and(|lease| lease.failures.is_none()) {
                    self.rewind_to(item);
                }
            }
            let mut from = Item { subscription: id, queue: 0, offset: 0 };
            while let Some((item, debt)) = self.ledger().debt_from(from)? {
                self.carry_debt_over(item, debt, now)?;
                from = Item { offset: item.offset + 1, ..item };
            }
        }
        if switched.mode() == Mode::Lease { self.withdraw_requeued(switched.group, now) } else { Ok(()) }
    }

    /// Takes unconsumed retries out of a group's retry topic, as they are back in the schedule. What
    /// was sent straight to that topic stays, for the next client that pulls it.
    fn withdraw_requeued(&mut self, group: u32, now: Time) -> Result<()> {
        let group = &self.groups[group];
        let Some(&topic) = self.topic_ids.get(&*format!("{RETRY_PREFIX}{}", group.name)) else {
            return Ok(());
        };
        let unconsumed = group.subscriptions.get(&topic).map_or(0, |&id| self.subscriptions[id].cursors[0]);
        for offset in unconsumed..self.end_of(topic, 0).offset {
            let address = Address { topic, queue: 0, offset };
            if self.ledger().cause(address)?.is_some() {
                self.remove_message(address, now)?;
            }
        }
        Ok(())
    }

    /// A retry keeps its count, due time and lane. Anything else that is owed falls behind the cursor again.
    fn carry_debt_over(&mut self, item: Item, before: Debt, now: Time) -> Result<()> {
        if !before.is_retry() {
            self.rewind_to(item);
            return self.drop_debt(item, before);
        }
        let shown_at = before.shown_at.filter(|address| address.topic == SCHEDULE_ID);
        let debt = Debt { shown_at, ..before };
        self.write_debt(item, Some(before), Some(debt))?;
        self.schedule_debt(item, &debt, now)
    }

    fn rewind_to(&mut self, item: Item) {
        let cursor = &mut self.subscriptions[item.subscription].cursors[item.queue as usize];
        *cursor = item.offset.min(*cursor);
    }
}
