//! Applies what happens to a message that a consumer has.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use reentry_store::Result;

use super::change::Change;
use super::reworks::Step;
use crate::model::limits::MAX_IN_FLIGHT;
use crate::model::record::{Extended, Failed, Kept, Leased, Offsets, Released};
use crate::model::snapshot::Release;
use crate::model::{Address, Entity, Hold, Item, RunTime, Time, TopicId};
use crate::state::effect::{Effect, WeightChange};
use crate::state::parts::leases::{Lease, LeaseTerms};
use crate::state::parts::reworks::Task;
use crate::state::parts::rows::{Cause, Pending};

/// How long a client that outlived the broker has to come back and settle its messages.
const RESTART_GRACE: Duration = Duration::from_secs(5);

impl Change<'_> {
    pub(in crate::state) fn start_lease(&mut self, item: Item, lease: Lease) {
        if lease.is_of_pending() {
            self.emit_if_weighed(item.subscription, WeightChange::Leased(item));
        }
        if let Some(until) = lease.deadline() {
            self.emit(Effect::LeaseEnds(item.subscription, self.state.wall_time(until)));
        }
        if !lease.acked {
            *self.state.in_flight.entry(lease.terms.member).or_default() += 1;
            self.state.all_in_flight += 1;
        }
        self.state.catalog.leases_mut(item).insert(item, lease);
    }

    pub(in crate::state) fn end_lease(&mut self, item: Item) -> Option<Lease> {
        let leases = self.state.catalog.leases_mut(item);
        let was_full = leases.len() >= MAX_IN_FLIGHT;
        let lease = leases.remove(item)?;
        if was_full {
            self.emit(Effect::Deliverable(item.subscription));
        }
        if lease.is_of_pending() {
            self.emit_if_weighed(item.subscription, WeightChange::NoLongerLeased(item));
        }
        if !lease.acked {
            let Entry::Occupied(mut count) = self.state.in_flight.entry(lease.terms.member) else {
                panic!("an unacked lease counts for its member");
            };
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
            self.state.all_in_flight -= 1;
            self.emit(Effect::LeaseEnded(lease.terms.member, item.subscription));
        }
        Some(lease)
    }

    pub(super) fn apply_leased(&mut self, leased: &Leased) -> Result<()> {
        let queue = leased.items.start();
        let old_cursor = self.state.subscription(queue.subscription).cursor(queue.queue);
        self.advance_cursor(queue.at(old_cursor), leased.cursor)?;
        for kept in &leased.kept {
            self.keep(queue.at(kept.offset), kept)?;
        }
        for growth in &leased.tails {
            self.grow_tail(queue, growth)?;
        }
        let terms = Arc::new(LeaseTerms::from_record(&leased.terms, self.state.lost_time));
        self.emit(Effect::LeasesBegan(terms.member, queue.subscription));
        let has_pending = self.state.subscription(queue.subscription).pending.all > 0;
        for item in leased.items.items() {
            let pending = if has_pending { self.tables().pending(item)? } else { None };
            if let Some(before) = pending {
                let after = self.unschedule(item, before)?;
                self.write_pending(item, Some(before), Some(after))?;
            }
            let failures = pending.map(|pending| pending.failures);
            let was_forgiven = pending.is_some_and(|pending| pending.was_forgiven);
            self.start_lease(
                item,
                Lease { terms: terms.clone(), failures, was_forgiven, acked: false, excused: false },
            );
        }
        Ok(())
    }

    fn advance_cursor(&mut self, from: Item, to: u64) -> Result<()> {
        if self.is_weighed(from.subscription) {
            for item in (from.offset..to).map(|offset| from.at(offset)) {
                if self.state.is_unread(item)? {
                    self.emit_weight(item, |bytes| WeightChange::NoLongerUnread(item, bytes))?;
                }
            }
        }
        let now = self.run_time();
        let subscription = self.subscription_mut(from.subscription);
        subscription.cursors[from.queue as usize] = to;
        subscription.active_at = now;
        let topic = subscription.topic;
        self.topic_mut(topic).was_read = true;
        self.pass_skipped(from)
    }

    /// Makes a message pending that the cursor has just passed.
    pub(super) fn keep(&mut self, item: Item, kept: &Kept) -> Result<()> {
        if kept.fifo_key != 0 {
            self.tables_mut().set_in_fifo(item, kept.fifo_key, true)?;
        }
        let due = self.state.due_at_once(item, self.now())?;
        let pending =
            Pending { due, fifo_key: kept.fifo_key, is_parked: kept.is_parked, ..Pending::default() };
        self.write_and_schedule(item, None, pending)
    }

    /// The ack of a message that has failed goes into its history. An ack of a first delivery
    /// touches no table.
    pub(super) fn apply_acked(&mut self, acked: &Offsets) -> Result<()> {
        let id = acked.start().subscription;
        self.emit(Effect::Acked(id));
        let mut retried = Vec::new();
        for item in acked.items() {
            self.note_consumed(item)?;
            if self.state.subscription(id).pending.all > 0
                && self.state.lease(item).is_some_and(Lease::is_of_pending)
                && self.tables().pending(item)?.is_some_and(|pending| pending.is_retry())
            {
                retried.push(item);
            }
            self.ack(item)?;
        }
        for item in retried {
            self.add_to_history_of(item)?;
        }
        Ok(())
    }

    fn ack(&mut self, item: Item) -> Result<()> {
        match self.end_lease(item) {
            Some(lease) if !lease.is_of_pending() => return Ok(()),
            Some(lease) if self.is_behind_another(item)? => {
                self.start_lease(item, Lease { acked: true, ..lease });
                return Ok(());
            }
            Some(_) => {}
            // No consumer has it, so it is the broker that drops it.
            None => self.note_passed(item)?,
        }
        self.finish_pending(item)?;
        self.skip_if_unread(item)
    }

    fn is_behind_another(&self, item: Item) -> Result<bool> {
        let fifo_key = self.tables().pending(item)?.map_or(0, |pending| pending.fifo_key);
        Ok(!self.tables().is_first_in_fifo(item, fifo_key)?)
    }

    pub(super) fn apply_failed(&mut self, failed: &Failed) -> Result<()> {
        let item = Item::from(failed.item);
        let shown_at = failed.shown_at.map(Address::from);
        let failures = failed.failures;
        self.end_lease(item);
        let history = self.add_to_history_of(item)?;
        if let Some(address) = shown_at.filter(|address| address.topic == TopicId::SCHEDULE) {
            self.show_as_waiting(item, address)?;
        } else if let Some(address) = shown_at {
            let origin = self.state.address_of(item);
            self.add_address(origin, address)?;
            let is_transient = failed.is_transient;
            let cause = Cause { origin, subscription: item.subscription, failures, history, is_transient };
            self.tables_mut().set_cause(address, Some(cause))?;
        }
        match failed.due.map(Time) {
            Some(due) => self.put_back(item, failed.vanished, |pending| {
                let was_forgiven = pending.was_forgiven || failed.is_forgiven;
                Pending { failures, was_forgiven, due, shown_at, ..pending }
            }),
            None => self.finish(item),
        }
    }

    pub(super) fn apply_released(&mut self, released: &Released) -> Result<()> {
        let queue = released.items.start();
        let mut offsets = Vec::from_iter(released.items.items().map(|item| item.offset));
        offsets.reverse();
        let Released { due, vanished, .. } = *released;
        let task = Task::Release(Release { queue: queue.into(), offsets, due, vanished });
        if released.is_deferred {
            self.rework_later(Entity::Group(self.state.subscription(queue.subscription).group), task);
            return Ok(());
        }
        self.rework(queue.subscription, task)
    }

    pub(super) fn step_of_release(&mut self, release: &mut Release) -> Result<Step> {
        if let Some(offset) = release.offsets.pop() {
            self.release(Item::from(release.queue).at(offset), release.due.map(Time), release.vanished)?;
        }
        Ok(if release.offsets.is_empty() { Step::Done } else { Step::GoesOn })
    }

    /// Ends a lease and counts no failure. Without a `due` time the message returns at once.
    pub(super) fn release(&mut self, item: Item, due: Option<Time>, vanished: bool) -> Result<()> {
        // The release of an earlier message of its FIFO queue has taken it back already.
        if self.end_lease(item).is_none() {
            return Ok(());
        }
        let due = match due {
            Some(due) => due,
            None => self.state.due_at_once(item, self.now())?,
        };
        self.put_back(item, vanished, |pending| Pending { due, ..pending })
    }

    /// Makes `item` wait for another delivery. What followed it in its FIFO queue must follow it again.
    fn put_back(
        &mut self,
        item: Item,
        vanished: bool,
        change: impl FnOnce(Pending) -> Pending,
    ) -> Result<()> {
        let before = self.tables().pending(item)?;
        let mut after = change(match before {
            Some(before) => self.unschedule(item, before)?,
            None => Pending::default(),
        });
        after.vanishes = after.vanishes.saturating_add(vanished.into());
        after.was_delivered = true;
        self.watch_deadline(item)?;
        let mut last = item;
        while after.fifo_key != 0
            && let Some(follower) = self.tables().fifo_after(last, after.fifo_key)?
            && self.end_lease(follower).is_some()
        {
            last = follower;
        }
        self.write_and_schedule(item, before, after)
    }

    pub(super) fn apply_extended(&mut self, extended: &Extended) {
        let until = self.state.run_time(Time(extended.until));
        self.amend_lease(extended.item.into(), Some(until), extended.excused);
    }

    fn amend_lease(&mut self, item: Item, until: Option<RunTime>, excused: bool) {
        if let Some(mut lease) = self.end_lease(item) {
            if lease.terms.until != until {
                Arc::make_mut(&mut lease.terms).until = until;
            }
            self.start_lease(item, Lease { excused, ..lease });
        }
    }

    /// A new leader counts nothing against any message, and keeps each lease whose consumer may
    /// still be at work.
    pub(super) fn inherit_leases(&mut self) -> Result<()> {
        let grace_ends = self.run_time() + RESTART_GRACE;
        for id in self.state.catalog.subscription_ids() {
            if self.state.is_being_cleared(id) {
                continue;
            }
            for item in self.state.subscription(id).leases.items(|lease| !lease.acked) {
                // It may have gone back with an earlier message of its FIFO queue.
                let Some(lease) = self.state.lease(item) else { continue };
                let until = lease.terms.until;
                match lease.terms.hold {
                    Hold::Connection => self.release(item, None, false)?,
                    Hold::Timed => self.amend_lease(item, until, true),
                    Hold::Renewed => {
                        let until = until.map_or(grace_ends, |until| until.min(grace_ends));
                        self.amend_lease(item, Some(until), true);
                    }
                }
            }
        }
        Ok(())
    }
}
