//! Lets the consumers of a queue take turns. `parts/turns.rs` keeps their shares.

use reentry_store::work::{self, Quota};

use crate::leader::ops::received::Received;
use crate::leader::parts::turns::{Shares, Turns};
use crate::leader::parts::wakeups::{Alarm, Interest};
use crate::leader::whole::Leader;
use crate::model::amqp::host::Host;
use crate::model::{MemberId, Result, SubscriptionId, Time};
use crate::state::ScheduleOwner;

/// The messages that were on their way to a queue's consumers at one moment.
pub struct Handover {
    queue: SubscriptionId,
    shares: Shares,
}

impl Leader {
    /// Deals out the messages of the AMQP queues that have been woken, and wakes the consumers that
    /// get some. It must come before each [`Leader::take_woken`], or those consumers sleep on.
    pub fn deal_turns(&mut self, now: Time) -> Result<()> {
        let quota = self.quota();
        let has_consumers = |&id: &SubscriptionId| self.dispatches.has_consumers(id);
        let mut queues = Vec::from_iter(self.wakeups.woken_subscriptions().filter(has_consumers));
        queues.sort_unstable();
        for (nth, id) in queues.into_iter().enumerate() {
            self.turns(id).note_news();
            if nth > 0 && quota.is_spent() {
                self.wakeups.arm_at_once(Alarm::Deliveries(id));
            } else {
                self.deal_within(quota, id, None, now)?;
            }
        }
        Ok(())
    }

    /// Tells some of the queues whose topics have new messages, and sets an alarm for the rest.
    pub(in crate::leader) fn alert_readers(&mut self) {
        // Each of them is dealt in the same hold of the lock, which is the greater part of the work.
        let quota = self.quota().part(32);
        while !self.dispatches.readers.have_all_heard() {
            if let Some(id) = self.dispatches.readers.step() {
                if self.state.amqp_queue(id).is_some_and(|queue| queue.rules().limits_messages()) {
                    self.wakeups.arm_at_once(Alarm::AmqpQueue(id));
                }
                if self.dispatches.has_consumers(id) {
                    self.wakeups.wake(Interest::Subscription(id));
                }
            }
            if quota.is_spent() {
                self.wakeups.arm_at_once(Alarm::Readers);
                return;
            }
        }
    }

    /// How many messages a consumer may take now. If none, it will be woken when that changes.
    pub(super) fn begin_turn(&mut self, member: MemberId, id: SubscriptionId, now: Time) -> Result<usize> {
        let run_time = self.state.run_time(now);
        self.turns(id).note_present(member, run_time);
        let has_undealt = self.deal(id, Some(member), now)?;
        let turns = self.turns(id);
        let share = turns.share_of(member);
        let others_are_owed_some = turns.has_rivals() && share > 0 && (has_undealt || turns.is_at_limit());
        if share == turns.outstanding() && !others_are_owed_some {
            return Ok(usize::MAX);
        }
        Ok(share as usize)
    }

    /// Notes what a consumer has received.
    pub(super) fn end_turn(
        &mut self,
        member: MemberId,
        id: SubscriptionId,
        received: &Received,
        now: Time,
    ) -> Result<()> {
        let taken = received.deliveries.len() as u64;
        let gives_up_the_rest = self.must_finish_first(member);
        if taken == 0 {
            // With no new lease, nothing else tells that it has met a suspect, or that this has gone.
            self.update_room(member, id);
        }
        let turns = self.turns(id);
        let is_awaited = turns.settle(member, taken) && std::mem::take(&mut turns.is_watched);
        let has_given_up = gives_up_the_rest && turns.take_back_share(member);
        let has_come_in_vain = taken == 0 && !received.more && turns.share_of(member) > 0;
        let is_limited = turns.is_limited();
        if is_awaited || has_given_up {
            self.wakeups.wake(Interest::Subscription(id));
        }
        if has_come_in_vain {
            self.take_back_all_shares(id);
        } else if taken > 0 && (is_limited || self.state.subscription(id).unleased_pending() > 0) {
            // The limit has grown, or the next retry needs its alarm. This consumer may not come again.
            self.deal(id, Some(member), now)?;
        }
        Ok(())
    }

    /// Learns that a consumer can take no messages for now, as when its socket is full, or that it
    /// can again. Its share goes to the others.
    pub fn set_stalled(&mut self, member: MemberId, is_stalled: bool) {
        let Ok(id) = self.queue_of(member) else { return };
        let turns = self.turns(id);
        turns.set_stalled(member, is_stalled);
        if !is_stalled || turns.take_back_share(member) {
            self.wakeups.wake(Interest::Subscription(id));
        }
    }

    /// Whether a queue has ready messages, committed or not, and consumers with room for some.
    pub fn expects_handover(&self, host: &Host, queue: &str) -> bool {
        let Ok(queue) = self.state.queue_named(host, queue) else { return false };
        self.state.count_ready(queue.id()) > 0 && self.room_of_consumers(queue.id()) > 0
    }

    /// Notes which of a queue's committed messages are on their way to its consumers.
    pub fn begin_handover(&mut self, host: &Host, queue: &str, now: Time) -> Result<Option<Handover>> {
        let Ok(queue) = self.state.queue_named(host, queue) else { return Ok(None) };
        let id = queue.id();
        self.turns(id).lift_limit();
        self.deal(id, None, now)?;
        Ok(Some(Handover { queue: id, shares: self.turns(id).shares() }))
    }

    /// What to wait for, unless the consumers have taken or lost all of `handover`.
    pub fn watch_handover(&mut self, handover: &Handover, now: Time) -> Result<Option<Interest>> {
        let id = handover.queue;
        if self.state.amqp_queue(id).is_none() {
            return Ok(None);
        }
        self.deal(id, None, now)?;
        let turns = self.turns(id);
        if turns.has_settled(&handover.shares) {
            return Ok(None);
        }
        turns.is_watched = true;
        self.wake_when_a_share_is_overdue(id);
        Ok(Some(Interest::Subscription(id)))
    }

    fn turns(&mut self, id: SubscriptionId) -> &mut Turns {
        self.dispatches.queue_mut(id).consumers.turns()
    }

    fn wake_when_a_share_is_overdue(&mut self, id: SubscriptionId) {
        if let Some(deadline) = self.turns(id).next_deadline() {
            self.wakeups.arm(Alarm::Deliveries(id), self.state.wall_time(deadline));
        }
    }

    fn take_back_all_shares(&mut self, id: SubscriptionId) {
        let turns = self.turns(id);
        turns.take_back_all_shares();
        if std::mem::take(&mut turns.is_watched) {
            self.wakeups.wake(Interest::Subscription(id));
        }
    }

    fn deal(&mut self, id: SubscriptionId, caller: Option<MemberId>, now: Time) -> Result<bool> {
        self.deal_within(self.quota().part(4), id, caller, now)
    }

    /// Deals out the messages that are in no share yet. It wakes those who get some, except `caller`.
    /// Gives whether it has left some of that for an alarm.
    fn deal_within(
        &mut self,
        quota: Quota,
        id: SubscriptionId,
        caller: Option<MemberId>,
        now: Time,
    ) -> Result<bool> {
        let deliverable = self.count_deliverable(id, now)?;
        if deliverable == 0 {
            if self.turns(id).outstanding() > 0 {
                self.take_back_all_shares(id);
            }
            if self.state.subscription(id).unleased_pending() == 0 {
                self.turns(id).lift_limit();
            }
            return Ok(false);
        }
        let turns = self.dispatches.queue_mut(id).consumers.turns();
        let now = self.state.run_time(now);
        turns.take_back_overdue_shares(now);
        let has_undealt = turns.deal(deliverable, quota, now, |member| {
            if Some(member) != caller {
                self.wakeups.wake(Interest::Member(member));
            }
        });
        if has_undealt {
            self.wakeups.arm_at_once(Alarm::Deliveries(id));
        } else if turns.has_rivals() {
            self.wake_when_a_share_is_overdue(id);
        }
        Ok(has_undealt)
    }

    /// How many messages consumers could be given now. It is too high while only some retries are due.
    fn count_deliverable(&mut self, id: SubscriptionId, now: Time) -> Result<u64> {
        if self.state.group_of(id).settings.paused {
            return Ok(0);
        }
        let subscription = self.state.subscription(id);
        work::count(4 + subscription.cursors.len());
        // A skipped message need not be committed, so it cannot be taken off those that are.
        let mut ready = self.count_ahead_of_cursors(id).min(self.state.count_unskipped(id));
        if subscription.tails.first_unblocked().is_some() {
            ready += subscription.tails.messages().max(1);
        }
        let returned = subscription.unleased_pending();
        if returned > 0 && self.wakeups.first_due(&self.state, ScheduleOwner::Deliveries(id), now)?.is_some()
        {
            ready += returned;
        }
        let allowed = self.leases_left(id).min(self.allowed_now(id, None, now));
        Ok(ready.min(allowed as u64))
    }
}
