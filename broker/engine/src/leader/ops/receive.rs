//! Hands messages out under leases. `gather.rs` chooses them, and this logs the choice.

use std::time::Duration;

use super::gather::{Batch, Gatherer, Request, Undeliverable};
use super::received::{Delivery, Received};
use crate::leader::parts::members::Attempted;
use crate::leader::parts::wakeups::{Alarm, Interest};
use crate::leader::whole::Leader;
use crate::model::limits::MAX_IN_FLIGHT;
use crate::model::record::{Event, Leased};
use crate::model::{
    Budget, Hold, MemberId, Mode, Result, SubscriptionId, Time, require, shown_name, stable_hash,
    unless_fatal,
};
use crate::state::{ATTEMPTS_SHOWN, LeaseTerms, Unopened};

/// What a consumer asks for.
#[derive(Clone, Copy, Debug)]
pub struct Want<'a> {
    /// How much.
    pub budget: Budget,
    /// What keeps the leases alive.
    pub hold: Hold,
    /// How long they last at most.
    pub lease: Option<Duration>,
    /// Whether the consumer works through a batch in order. Only then does a batch hold more than
    /// one message of a message group.
    pub in_order: bool,
    /// The same in a request that is repeated because its reply was lost. It gets the same batch.
    pub attempt_id: Option<&'a str>,
}

impl Default for Want<'_> {
    fn default() -> Self {
        Self {
            budget: Budget::default(),
            hold: Hold::Connection,
            lease: None,
            in_order: false,
            attempt_id: None,
        }
    }
}

impl Received {
    /// The call has used up its steps on other work, and should be made again at once.
    const TRY_AGAIN: Self = Self { deliveries: Vec::new(), more: true };
}

impl Leader {
    /// Leases messages to `member`. They may be sent to it at once, without waiting for a commit.
    pub fn receive(
        &mut self,
        member: MemberId,
        id: SubscriptionId,
        want: &Want,
        now: Time,
    ) -> Result<Received> {
        require!(
            self.members.require(member)?.subscriptions.contains(&id),
            NotAMember,
            "the consumer is not subscribed to the topic"
        );
        self.state.require_topic(self.state.subscription(id).topic)?;
        if self.enforce_limits(id, now)? {
            return Ok(Received::TRY_AGAIN);
        }
        if self.waits_for_rework(id) {
            return Ok(Received::default());
        }
        let attempt = want.attempt_id.map(|attempt| stable_hash(attempt.as_bytes()));
        if let Some(attempt) = attempt {
            let deliveries = self.repeat_batch(member, id, attempt)?;
            if !deliveries.is_empty() {
                return Ok(Received { deliveries, more: false });
            }
        }
        let group = self.state.group_of(id);
        let is_busy_with_suspect =
            self.members.require(member)?.has_suspect && self.state.in_flight(member) > 0;
        if is_busy_with_suspect || group.settings.paused {
            return Ok(Received::default());
        }
        require!(group.mode == Mode::Lease, ModeInUse, "the group pulls by offset");
        if self.bring_filters_up_to_date(id, now)? {
            return Ok(Received::TRY_AGAIN);
        }
        let allowed = self.allowed_now(id, None, now);
        if allowed == 0 {
            return Ok(Received::default());
        }

        let has_unread_tails =
            self.read_tails(id, if want.in_order { want.budget.messages } else { 1 }, now)?;
        let terms = LeaseTerms {
            token: self.unique_number(),
            hold: want.hold,
            until: want.lease.map(|lease| self.state.run_time(now) + lease),
            member,
            consumer: shown_name(self.members.require(member)?.name()).into(),
        };
        let most = want.budget.messages.min(allowed).min(self.leases_left(id));
        let spare_rows = self.rows_to_spare(id);
        let fifo_rows = self.config.fifo_rows;
        let request = Request {
            subscription: id,
            member,
            token: terms.token,
            budget: self.state.affordable(Budget { messages: most, ..want.budget }),
            quota: self.quota(),
            in_order: want.in_order,
            prefers_unread: self.prefers_unread(id),
            // A tail takes no space, so on a full disk one begins at the first chance.
            fifo_rows: if spare_rows < 2 * fifo_rows * fifo_rows { 1 } else { fifo_rows },
            spare_rows,
            crashed_before: self.state.crashed_before(),
            now,
        };
        let mut batch =
            Gatherer::new(&self.state, &self.commits, &self.dispatches[id].filters, request).gather()?;
        if batch.is_out_of_room {
            self.look_again_for_room(id, now);
        }
        batch.is_out_of_work |= has_unread_tails;
        self.note_batch(member, id, &batch);
        self.pass_valve(id, batch.deliveries.len(), now);
        if let Some(attempt) = attempt
            && !batch.deliveries.is_empty()
            && let Some(found) = self.members.get_mut(member)
        {
            found.remember(Attempted { attempt, subscription: id, token: terms.token });
            self.wakeups.wake(Interest::Attempt(member, attempt));
        }
        self.record_batch(id, batch, &terms, now)
    }

    /// How many more leases a subscription may have.
    pub(in crate::leader) fn leases_left(&self, id: SubscriptionId) -> usize {
        MAX_IN_FLIGHT.saturating_sub(self.state.subscription(id).leases.len())
    }

    /// Takes from a batch what matters for this term only.
    fn note_batch(&mut self, member: MemberId, id: SubscriptionId, batch: &Batch) {
        if let Some(next_due) = batch.next_due {
            self.wakeups.arm(Alarm::Deliveries(id), next_due);
        }
        if batch.met_hidden_retry {
            self.commits.await_retries(id);
        }
        let is_congested = &mut self.dispatches[id].is_congested;
        if batch.has_taken_pending && *is_congested {
            *is_congested = false;
            self.wakeups.wake(Interest::Subscription(id));
        } else if batch.is_blocked {
            *is_congested = true;
        }
        let has_none = self.state.in_flight(member) == 0;
        if let Some(member) = self.members.get_mut(member) {
            if has_none {
                member.leased.clear();
            }
            for leased in batch.by_queue.values() {
                member.leased.add(&leased.items);
            }
            member.must_drain = batch.met_suspect;
            member.has_suspect = batch.took_suspect;
        }
        for &lateness in &batch.lateness_of_retries {
            self.traffic.note_retry(lateness);
        }
        self.traffic.delivered += batch.deliveries.len() as u64;
    }

    fn record_batch(
        &mut self,
        id: SubscriptionId,
        batch: Batch,
        terms: &LeaseTerms,
        now: Time,
    ) -> Result<Received> {
        for leased in batch.by_queue.into_values() {
            self.record(
                now,
                Event::Leased(Leased { terms: terms.to_record(self.state.lost_time()), ..leased }),
            )?;
        }
        self.record_parking(batch.to_park, true, now)?;
        self.record_acks(batch.unwanted, now)?;
        for Undeliverable { item, failures, reason } in batch.undeliverable {
            self.give_up_on(item, failures, reason, now)?;
        }
        if !batch.deliveries.is_empty() {
            // The consumer has less room now, so what it left may be over a limit.
            self.enforce_limits(id, now)?;
        }
        Ok(Received { deliveries: batch.deliveries, more: batch.is_out_of_work })
    }

    /// Gives again what is still leased of the batch that `member` asked for with `attempt`.
    fn repeat_batch(
        &self,
        member: MemberId,
        id: SubscriptionId,
        attempt: u64,
    ) -> Result<Vec<Delivery<Unopened>>> {
        let asking = self.members.require(member)?;
        let Some(token) = asking.token_of(attempt, id) else { return Ok(Vec::new()) };
        let mut deliveries = Vec::new();
        for (item, lease) in self.leases_of(member) {
            let address = self.state.address_of(item);
            if lease.terms.token == token
                && let Some(slot) = self.state.slot_at(address)?
                && let Ok(found) = unless_fatal(self.state.locate(address, slot, ATTEMPTS_SHOWN))?
            {
                deliveries.push(Delivery {
                    found,
                    handle: self.state.seal().handle(item, token),
                    reconsume_times: lease.failures.unwrap_or(0),
                    is_redelivery: true,
                });
            }
        }
        Ok(deliveries)
    }
}
