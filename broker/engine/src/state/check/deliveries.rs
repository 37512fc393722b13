//! The invariants of what subscriptions owe, and of the schedule.

use std::collections::BTreeMap;

use foldhash::HashMap;
use reentry_store::Result;

use super::checker::{Checker, invariant};
use crate::model::{Item, MemberId, SubscriptionId};
use crate::state::parts::rows::{Due, Pending, ScheduleOwner};
use crate::state::parts::subscription::PendingCounts;

/// The rows of one subscription, counted anew.
#[derive(Debug, Default, PartialEq)]
struct RowCounts {
    pending: PendingCounts,
    skipped: u64,
    passed_runs: u64,
}

impl Checker<'_> {
    pub(super) fn check_deliveries(&mut self) -> Result<()> {
        let tables = self.state.tables();
        let mut counts = BTreeMap::<SubscriptionId, RowCounts>::new();
        for row in tables.all_pending() {
            let (item, pending) = row?;
            counts.entry(item.subscription).or_default().pending.add(&pending);
            self.check_pending(item, &pending)?;
        }
        for row in tables.all_in_fifos() {
            let (item, fifo_key) = row?;
            let belongs = tables.pending(item)?.is_some_and(|pending| pending.fifo_key == fifo_key);
            invariant!(self, belongs, "{item:?} is in a FIFO queue in which it is not pending");
        }
        for item in tables.all_skipped() {
            let item = item?;
            if self.state.is_being_cleared(item.subscription) {
                continue;
            }
            counts.entry(item.subscription).or_default().skipped += 1;
            let subscription = self.state.catalog.subscription(item.subscription);
            let cursor = subscription.and_then(|it| it.cursors.get(item.queue as usize));
            let is_reworked = self.state.rework_holding_up(item.subscription).is_some();
            let is_ahead =
                cursor.is_some_and(|&cursor| item.offset > cursor || item.offset == cursor && is_reworked);
            invariant!(self, is_ahead, "{item:?} is marked as skipped, but is not ahead of its cursor");
        }
        let mut last_end = None;
        for row in tables.all_passed_runs() {
            let (queue, run) = row?;
            counts.entry(queue.subscription).or_default().passed_runs += 1;
            let stands_apart = !run.is_empty() && last_end < Some(queue.at(run.start));
            invariant!(
                self,
                stands_apart,
                "the passed run {run:?} from {queue:?} is empty or touches another"
            );
            last_end = Some(queue.at(run.end));
        }
        self.compare_counts(counts);
        self.check_tails()?;
        self.check_leases()?;
        self.check_schedule()
    }

    fn compare_counts(&mut self, mut counts: BTreeMap<SubscriptionId, RowCounts>) {
        for subscription in self.state.catalog.subscriptions() {
            let id = subscription.id;
            let found = counts.remove(&id).unwrap_or_default();
            let kept = RowCounts {
                pending: subscription.pending,
                skipped: subscription.skipped(),
                passed_runs: subscription.passed_runs,
            };
            invariant!(self, kept == found, "{id:?} counts {kept:?}, and has {found:?}");
        }
        for id in counts.into_keys() {
            self.report(format!("{id:?} has rows, but does not exist"));
        }
    }

    fn check_pending(&mut self, item: Item, pending: &Pending) -> Result<()> {
        if self.state.is_being_cleared(item.subscription) {
            return Ok(());
        }
        if !self.can_owe(item)? {
            self.report(format!("{item:?} is pending, but its message or its subscription has gone"));
            return Ok(());
        }
        let tables = self.state.tables();
        if pending.fifo_key != 0 {
            let is_in_fifo = tables.fifo_from(item, pending.fifo_key)? == Some(item);
            invariant!(self, is_in_fifo, "{item:?} is missing from its FIFO queue");
        }
        if let Some(address) = pending.waiting_at() {
            let is_shown = tables.waiting_retry(address)?.is_some_and(|retry| retry.item == item);
            invariant!(self, is_shown, "{item:?} does not show in the schedule topic, though it should");
        }
        // This is the invariant by which no owed message is ever forgotten.
        if self.can_be_scheduled(item, pending) && tables.is_first_in_fifo(item, pending.fifo_key)? {
            let owner = ScheduleOwner::Deliveries(item.subscription);
            let is_scheduled = tables.is_scheduled(owner, Due::of_item(item, pending.due))?;
            invariant!(self, is_scheduled, "{item:?} is pending, but nothing will deliver it");
        }
        Ok(())
    }

    fn can_be_scheduled(&self, item: Item, pending: &Pending) -> bool {
        let subscription = self.state.catalog.subscription(item.subscription);
        let is_leased = subscription.is_some_and(|subscription| subscription.leases.get(item).is_some());
        !is_leased && !pending.is_parked && pending.requeued_at().is_none()
    }

    fn check_tails(&mut self) -> Result<()> {
        for subscription in self.state.catalog.subscriptions() {
            let tails = &subscription.tails.open;
            let are_sorted = tails.is_sorted_by(|a, b| (a.queue, a.fifo_key) < (b.queue, b.fifo_key));
            invariant!(self, are_sorted, "the tails of {:?} are out of order", subscription.id);
            for tail in tails {
                let is_behind =
                    subscription.cursors.get(tail.queue as usize).is_some_and(|&it| tail.from < it);
                invariant!(self, is_behind, "{tail:?} of {:?} is not behind its cursor", subscription.id);
                // If this is wrong, nothing will ever read the tail.
                let head = self
                    .state
                    .tables()
                    .fifo_head(Item::start_of(subscription.id, tail.queue), tail.fifo_key)?;
                invariant!(self, tail.is_unblocked == head.is_none(), "{tail:?} has the head {head:?}");
            }
        }
        Ok(())
    }

    fn check_leases(&mut self) -> Result<()> {
        let mut in_flight = HashMap::<MemberId, u32>::default();
        for subscription in self.state.catalog.subscriptions() {
            for (item, lease) in subscription.leases.iter() {
                let may_be_leased = self.can_owe(item)? || self.state.is_being_cleared(subscription.id);
                invariant!(self, may_be_leased, "{item:?} is leased, but its message has gone");
                let pending = self.state.tables().pending(item)?;
                let agrees = lease.failures == pending.map(|pending| pending.failures)
                    && lease.was_forgiven == pending.is_some_and(|pending| pending.was_forgiven);
                invariant!(self, agrees, "the lease of {item:?} disagrees with its pending row");
                if lease.acked {
                    let keeps_order = pending.is_some_and(|pending| pending.fifo_key != 0);
                    invariant!(
                        self,
                        keeps_order,
                        "{item:?} is acked and keeps no order, but is still leased"
                    );
                } else {
                    *in_flight.entry(lease.terms.member).or_default() += 1;
                }
            }
        }
        invariant!(self, in_flight == self.state.in_flight, "the counts of the members' leases are wrong");
        let all: u64 = in_flight.values().map(|&count| u64::from(count)).sum();
        invariant!(self, all == self.state.all_in_flight, "the count of all leases is wrong");
        Ok(())
    }

    fn check_schedule(&mut self) -> Result<()> {
        let state = self.state;
        let tables = state.tables();
        let mut scheduled_outcomes = 0;
        for row in tables.all_scheduled(|id| state.catalog.subscription(id).is_some()) {
            let (owner, due) = row?;
            let item = due.item();
            let has_reason = match owner {
                ScheduleOwner::Deliveries(id) => {
                    let pending = tables.pending(item)?;
                    item.subscription == id
                        && pending.is_some_and(|pending| {
                            pending.due == due.time && self.can_be_scheduled(item, &pending)
                        })
                }
                ScheduleOwner::Withheld(waits_for) => {
                    let withheld = tables.withheld(due.address())?;
                    withheld
                        .is_some_and(|withheld| withheld.waits_for == waits_for && withheld.due == due.time)
                }
                ScheduleOwner::Deadlines(id) if state.is_being_cleared(id) => true,
                ScheduleOwner::Deadlines(id) => {
                    item.subscription == id
                        && state.amqp_queue(id).is_some()
                        && tables.deadline(state.address_of(item))? == Some(due.time)
                }
                ScheduleOwner::Outcomes => {
                    scheduled_outcomes += 1;
                    tables.outcome(due.address())?.is_some()
                }
            };
            invariant!(
                self,
                has_reason,
                "the schedule has a row of {owner:?} that stands for nothing: {due:?}"
            );
        }
        let mut outcomes = 0;
        for address in tables.all_with_outcome() {
            let address = address?;
            outcomes += 1;
            invariant!(
                self,
                tables.withheld(address)?.is_none(),
                "{address:?} has an outcome, but is still withheld"
            );
        }
        invariant!(
            self,
            outcomes == scheduled_outcomes,
            "{outcomes} outcomes are kept, and {scheduled_outcomes} will be forgotten"
        );
        Ok(())
    }
}
