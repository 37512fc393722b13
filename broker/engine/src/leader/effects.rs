//! Logs a decision, and takes what follows from it for this term.

use super::parts::wakeups::{Alarm, Interest};
use super::whole::Leader;
use crate::model::record::Event;
use crate::model::{MemberId, Result, Time};
use crate::state::Effect;

/// After a record with more effects than this, their memory is given back.
const EFFECTS_KEPT: usize = 1024;

impl Leader {
    /// Takes one step: into the log, then into the state, and then into the leader's own parts.
    /// It refuses a record that needs room on a full disk. See `leader/room`.
    pub(super) fn record(&mut self, now: Time, event: Event) -> Result<()> {
        self.admit_record(&event, now)?;
        let mut effects = std::mem::take(&mut self.effects);
        self.state.append_and_apply(now, &event, &mut effects)?;
        for effect in effects.drain(..) {
            self.take_effect(effect, now);
        }
        effects.shrink_to(EFFECTS_KEPT);
        self.effects = effects;
        Ok(())
    }

    pub(super) fn take_effect(&mut self, effect: Effect, now: Time) {
        match effect {
            Effect::Arrived(address) => self.commits.hide(address, self.state.last_entry()),
            Effect::Deliverable(id) => self.wakeups.wake(Interest::Subscription(id)),
            Effect::TopicChanged(id) => {
                self.wakeups.wake(Interest::Topic(id));
                self.wakeups.wake(Interest::TopicChanged(id));
            }
            Effect::Scheduled(owner, time) => self.wakeups.arm_for(owner, time),
            Effect::LeaseEnds(id, time) => self.wakeups.arm(Alarm::Leases(id), time),
            Effect::LeasesBegan(member, id) => self.update_room(member, id),
            Effect::LeaseEnded(member, id) => {
                self.update_room(member, id);
                self.wake_member_with_room(member);
            }
            Effect::Acked(id) => self.note_success(id),
            Effect::LimitsDue(id, time) => self.wakeups.arm(Alarm::AmqpQueue(id), time),
            Effect::Weight(id, change) => self.dispatches.queue_mut(id).scale.follow(change),
            Effect::JobChanged => self.wakeups.arm_at_once(Alarm::Jobs),
            Effect::ReworkWaits => self.wakeups.arm(Alarm::Reworks, now),
            Effect::ReworksEnded(owner) => self.resume_after_reworks(owner, now),
            Effect::GroupSet(id) => self.fit_valve(id, now),
            Effect::SubscriptionMade(id) => self.dispatches.insert(id),
            Effect::QueueMade(id) => {
                self.dispatches.add_queue(id, self.state.subscription(id).topic);
                self.wakeups.arm_at_once(Alarm::AmqpQueue(id));
            }
            Effect::QueueRemoved(id) => self.dispatches.remove_queue(id),
            Effect::BindingsLeft => self.wakeups.arm_at_once(Alarm::Bindings),
            Effect::SubscriptionGone(id) => self.dispatches.remove(id),
            Effect::TopicGone(id) => {
                self.topic_use.remove(id);
                self.sweeper.shedding.fronts.remove(&id);
            }
            Effect::GroupGone(id) => {
                self.deaths.remove(&id);
                self.valves.remove(&id);
                self.limits_of_consumers.remove(&id);
            }
        }
    }

    /// Wakes a member that has waited to have fewer messages, or none.
    fn wake_member_with_room(&mut self, id: MemberId) {
        let Some(member) = self.members.get_mut(id) else { return };
        if std::mem::take(&mut member.awaits_room) {
            self.wakeups.wake(Interest::Member(id));
        }
        if member.must_drain && self.state.in_flight(id) == 0 {
            for &subscription in &member.subscriptions {
                self.wakeups.wake(Interest::Subscription(subscription));
            }
        }
    }
}
