//! A message leaves its queue unconsumed, through the dead-letter exchange.
//!
//! What no queue takes from that exchange waits among the dead letters of its group, where an
//! operator sees it. With at-least-once dead-lettering it is offered to the exchange again.

use reentry_store::work::Quota;

use super::limits::Load;
use crate::leader::parts::offers::OfferStep;
use crate::leader::parts::wakeups::Alarm;
use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::amqp::death::after_death;
use crate::model::amqp::host::full_name;
use crate::model::record::{DeathReason, Event, Failed, Forwarded, QueueSet};
use crate::model::{Envelope, Item, Refusal, Result, SubscriptionId, Time, require, unless_fatal};
use crate::state::Entry;

impl Leader {
    /// Ends a queue's dealings with a message. It is kept among the dead letters of the queue's group
    /// if it was meant to go somewhere and cannot, or if a consumer gave it up. Unless it is leased,
    /// a full disk may refuse that.
    pub(super) fn dead_letter(&mut self, item: Item, reason: DeathReason, now: Time) -> Result<()> {
        let id = item.subscription;
        let queue = &self.state.amqp_queue(id).expect("only a queue has dead letters").set;
        let has_exchange = queue.rules.dead_letter_exchange.is_some();
        let is_offered_again = has_exchange && queue.rules.at_least_once;
        let problem = if has_exchange {
            let queue = queue.record();
            match unless_fatal(self.forward(item, &queue, reason, now))? {
                Ok(()) => return Ok(()),
                Err(full) if full.refusal() == Some(Refusal::DiskFull) => {
                    return if self.state.lease(item).is_some() {
                        self.release_for_lack_of_room(item, now).map(drop)
                    } else {
                        Err(full)
                    };
                }
                Err(problem) => problem.to_string(),
            }
        } else if matches!(reason, DeathReason::Expired | DeathReason::MaxLength) {
            return self.record_acks(vec![item], now);
        } else {
            "the queue has no dead-letter exchange".into()
        };
        if self.state.lease(item).is_none() {
            self.require_room(Tier::Growth, Some(self.state.subscription(id).topic), 0)?;
        }
        if is_offered_again {
            let next_step = self.dispatches.queue_mut(id).offers.note_letter(self.state.run_time(now));
            self.wakeups.arm(Alarm::AmqpQueue(id), self.state.wall_time(next_step));
        }
        let (failures, consumer) = self.failures_and_consumer(item)?;
        // What is wrong with a dead-letter exchange matters more than why the message has failed.
        let carried = if has_exchange { None } else { self.reason_carried_by(item)? };
        let failed = Failed {
            item: item.into(),
            failures: failures.saturating_add(self.state.lease(item).is_some().into()),
            consumer,
            reason: carried.unwrap_or_else(|| format!("{}, and {problem}", reason.name())),
            shown_at: self.address_for_dead_letter(item, now)?.map(Into::into),
            is_transient: !is_offered_again,
            forward_as: is_offered_again.then_some(reason.into()),
            ..Failed::default()
        };
        self.record_failure(failed, now)
    }

    /// Routes a message through the dead-letter exchange of `queue`, or refuses and says why not.
    fn forward(&mut self, item: Item, queue: &QueueSet, reason: DeathReason, now: Time) -> Result<()> {
        let mut found = self.state.load_at(self.state.address_of(item))?;
        let (envelope, headers) = after_death(Envelope::of(&mut found, &queue.name), queue, reason, now)?;
        let mut to = Vec::new();
        for id in self.state.queues_for(&queue.virtual_host, &envelope, &headers) {
            if self.would_circle(&envelope, id) {
                continue;
            }
            if self.refusal_by(id, Load::one(found.message.body.len()))?.is_none() {
                to.push(self.state.tail_of(id).into());
            } else {
                // The other queues wait with it, so that none of them gets it twice.
                require!(!queue.rules.at_least_once, QueueFull, "a queue that it is bound for is full");
            }
        }
        let exchange = envelope.exchange.escape_debug();
        let exists = envelope.exchange.is_empty()
            || self.state.exchanges().get(&full_name(&queue.virtual_host, &envelope.exchange)).is_some();
        require!(exists, Missing, "the dead-letter exchange '{exchange}' does not exist");
        require!(
            !to.is_empty(),
            Missing,
            "no queue took it from the dead-letter exchange '{exchange}' with the key '{}'",
            envelope.routing_key.escape_debug()
        );
        self.record(now, Event::Forwarded(Forwarded { item: item.into(), envelope: envelope.into(), to }))
    }

    /// Whether a message has died in the queue `id` with no act of a client since, and so would circle
    /// for ever. Other queues may read the same topic and pass it on again, so they count too.
    fn would_circle(&self, envelope: &Envelope, id: SubscriptionId) -> bool {
        let readers = self.state.topic_of(id).limited_by.iter().chain([&id]);
        readers
            .filter_map(|&id| self.state.amqp_queue(id))
            .any(|queue| envelope.died_in.iter().any(|name| **name == *queue.set.name))
    }

    /// Takes a step of the round through the waiting letters, if one is due.
    pub(super) fn offer_waiting_letters(
        &mut self,
        id: SubscriptionId,
        quota: Quota,
        now: Time,
    ) -> Result<()> {
        if !self.rules_of(id).at_least_once || self.waits_for_rework(id) {
            return Ok(());
        }
        if self.dispatches.queue(id).offers.next_step().is_some_and(|due| due <= self.state.run_time(now)) {
            let step = self.offer_some(id, quota, now)?;
            self.dispatches.queue_mut(id).offers.note_step(step, self.state.run_time(now));
        }
        if let Some(next_step) = self.dispatches.queue(id).offers.next_step() {
            self.wakeups.arm(Alarm::AmqpQueue(id), self.state.wall_time(next_step));
        }
        Ok(())
    }

    fn offer_some(&mut self, id: SubscriptionId, quota: Quota, now: Time) -> Result<OfferStep> {
        let queue = self.state.amqp_queue(id).expect("only a queue has offers").set.record();
        let group = self.state.group_of(id).name.clone();
        let first = self.dispatches.queue(id).offers.offset();
        let mut offset = first;
        let mut step = OfferStep::default();
        while let Some(letter) = self.state.dead_letter_from(&group, offset)? {
            if offset > first && quota.is_spent() {
                step.next_offset = Some(offset);
                break;
            }
            offset = letter.address.offset + 1;
            let Some((item, reason)) = self.awaited_forward(id, letter)? else { continue };
            if unless_fatal(self.forward(item, &queue, reason, now))?.is_ok() {
                self.record_expired(vec![letter.address], now)?;
                step.has_placed_any = true;
            } else {
                step.has_left_any = true;
            }
        }
        Ok(step)
    }

    /// If a dead letter waits for the exchange of the queue `id`: its message, and why that died.
    fn awaited_forward(&self, id: SubscriptionId, letter: Entry) -> Result<Option<(Item, DeathReason)>> {
        let Some((item, death)) = letter.failure.filter(|(item, _)| item.subscription == id) else {
            return Ok(None);
        };
        let waiting = self.state.failure_at(death)?.filter(|failed| failed.forward_as.is_some());
        Ok(waiting.map(|failed| (item, failed.forward_as())))
    }
}
