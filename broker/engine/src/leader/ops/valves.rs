//! A group's rate and its outage breaker. `parts/breaker.rs` judges, and this tells it what happens.

use std::time::Duration;

use reentry_store::work;

use crate::leader::parts::breaker::Rank;
use crate::leader::parts::valve::{BreakerState, Valve};
use crate::leader::parts::wakeups::{Alarm, Interest};
use crate::leader::whole::Leader;
use crate::model::record::Event;
use crate::model::{GroupId, Item, Result, SubscriptionId, Time, headline, micros};
use crate::state::Group;

/// How often a breaker is looked at while it may be about to trip or to close.
const BETWEEN_REVIEWS: Duration = Duration::from_millis(250);
const BETWEEN_REVIEWS_WHILE_OPEN: Duration = Duration::from_secs(5);
/// The topics and the pulled queues of a group are woken up to this much apart, at random, so that none is always first.
const SPREAD_OF_LOOKS: Duration = Duration::from_millis(20);

/// An outage breaker as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct BreakerReport {
    /// What it lets through.
    pub state: BreakerState,
    /// Since when it has been tripped.
    pub opened_at: Option<Time>,
    /// While it is, the reason of the group's last failure in this term, or else nothing.
    pub reason: String,
}

/// What the breaker says of a failure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blame {
    /// It counts.
    Message,
    /// It counts, unless that would make a dead letter.
    Doubtful,
    /// It does not count.
    Outage,
}

impl Leader {
    /// Gives a group the valve that its settings ask for.
    pub(in crate::leader) fn fit_valve(&mut self, id: GroupId, now: Time) {
        let Some(group) = self.state.catalog().group(id) else { return };
        if group.settings.breaker || group.settings.rate > 0 {
            self.valves.entry(id).or_default().follow(&group.settings, self.state.run_time(now));
        } else {
            self.valves.remove(&id);
        }
        if group.settings.breaker_opened_at.is_some() {
            self.review_soon(id, now);
        }
    }

    #[inline]
    pub(in crate::leader) fn valve_of(&mut self, id: SubscriptionId) -> Option<&mut Valve> {
        if self.valves.is_empty() {
            return None;
        }
        self.valves.get_mut(&self.state.catalog().subscription(id)?.group)
    }

    /// How many more messages a subscription may have now, or a pull from one `queue`. If none, it will be woken.
    pub(in crate::leader) fn allowed_now(
        &mut self,
        id: SubscriptionId,
        queue: Option<u32>,
        now: Time,
    ) -> usize {
        let by_disk = self.allowed_by_throttle(id, now);
        let run_time = self.state.run_time(now);
        let Some(valve) = self.valve_of(id) else { return by_disk };
        let allowed = valve.allowed(run_time);
        if allowed == 0 {
            let next_look = valve.next_look(run_time);
            if !self.wakeups.is_armed(Alarm::Valve(id, queue)) {
                let spread = Duration::from_micros(self.random.u64(..micros(SPREAD_OF_LOOKS)));
                self.wakeups.arm(Alarm::Valve(id, queue), self.state.wall_time(next_look) + spread);
            }
        }
        allowed.min(by_disk)
    }

    pub(super) fn pass_valve(&mut self, id: SubscriptionId, count: usize, now: Time) {
        let run_time = self.state.run_time(now);
        if let Some(valve) = self.valve_of(id) {
            valve.take(count, run_time);
        }
    }

    pub(super) fn prefers_unread(&mut self, id: SubscriptionId) -> bool {
        self.valve_of(id).is_some_and(|valve| valve.prefers_unread())
    }

    pub(in crate::leader) fn wake_at_valve(&mut self, id: SubscriptionId, queue: Option<u32>) {
        let Some(subscription) = self.state.catalog().subscription(id) else { return };
        self.wakeups.wake(match queue {
            Some(queue) => Interest::Queue(subscription.topic, queue),
            None => Interest::Subscription(id),
        });
    }

    fn has_breaker(&mut self, id: SubscriptionId) -> bool {
        self.valve_of(id).is_some_and(|valve| valve.breaker_state().is_some())
    }

    /// If `item` has no lease, it counts as delivered just now.
    fn rank_of(&mut self, item: Item) -> Result<Rank> {
        let arrived = self.state.slot_at(self.state.address_of(item))?.map_or(0, |slot| slot.time);
        Ok(Rank::new(self.token_of(item).unwrap_or_else(|| self.unique_number()), Time(arrived), item))
    }

    /// Tells the breakers of what consumers have acked, which is not logged yet.
    pub(in crate::leader) fn credit_acks(&mut self, items: &[Item], now: Time) -> Result<()> {
        if self.valves.is_empty() {
            return Ok(());
        }
        for of_one in items.chunk_by(|item, next| item.subscription == next.subscription) {
            if self.has_breaker(of_one[0].subscription) {
                let ranks = of_one.iter().map(|&item| self.rank_of(item)).collect::<Result<Vec<_>>>()?;
                self.credit_successes(of_one[0].subscription, &ranks, now);
            }
        }
        Ok(())
    }

    /// The same for a commit in offset mode.
    pub(super) fn credit_commit(&mut self, position: Item, now: Time) {
        let Some(valve) = self.valve_of(position.subscription) else { return };
        let ranks = valve.take_committed(position);
        work::count(ranks.len() / 16);
        if !ranks.is_empty() {
            self.credit_successes(position.subscription, &ranks, now);
        }
    }

    fn credit_successes(&mut self, id: SubscriptionId, ranks: &[Rank], now: Time) {
        let run_time = self.state.run_time(now);
        let Some(valve) = self.valve_of(id) else { return };
        valve.note_successes(ranks, run_time);
        if valve.is_tripped() {
            self.wakeups.wake(Interest::Subscription(id));
            self.wakeups.arm(Alarm::Breaker(self.state.subscription(id).group), now);
        }
    }

    /// Tells the breaker of a failure, which is not logged yet. A message that was pulled comes with its rank.
    pub(super) fn blame(&mut self, item: Item, pulled_as: Option<Rank>, now: Time) -> Result<Blame> {
        let id = item.subscription;
        if !self.has_breaker(id) {
            return Ok(Blame::Message);
        }
        let rank = pulled_as.map_or_else(|| self.rank_of(item), Ok)?;
        // Failures within the consumer's own process are news to the broker.
        let before = self.state.tables().pending(item)?.unwrap_or_default();
        let run_time = self.state.run_time(now);
        let Some(valve) = self.valve_of(id) else { return Ok(Blame::Message) };
        // After a trial, what has failed only during it has yet to show whether it is bad.
        let is_first = before.failures == 0 && !(valve.is_tripped() && before.was_forgiven);
        valve.note_failure(rank, is_first, run_time);
        let blame = match (valve.is_tripped(), valve.is_in_doubt()) {
            (true, _) => Blame::Outage,
            (false, true) => Blame::Doubtful,
            (false, false) => return Ok(Blame::Message),
        };
        self.review_soon(self.state.subscription(id).group, now);
        Ok(blame)
    }

    pub(super) fn show_reason_at_breaker(&mut self, id: SubscriptionId, reason: &str) {
        if let Some(valve) = self.valve_of(id) {
            headline(reason).clone_into(&mut valve.last_reason);
        }
    }

    fn review_soon(&mut self, id: GroupId, now: Time) {
        self.wakeups.arm(Alarm::Breaker(id), now + BETWEEN_REVIEWS);
    }

    /// Trips or closes a group's breaker if the time has come, and logs where it stands.
    pub(in crate::leader) fn review_breaker(&mut self, id: GroupId, now: Time) -> Result<()> {
        let group = self.state.catalog().group(id).filter(|group| !group.is_deleted);
        let (Some(group), Some(valve)) = (group, self.valves.get(&id)) else { return Ok(()) };
        let run_time = self.state.run_time(now);
        let mut set = group.record();
        if valve.should_trip(run_time) {
            let reason = &valve.last_reason;
            tracing::warn!(
                "the breaker of the group {} is open, as nearly all deliveries fail: {reason:?}",
                group.name
            );
            set.breaker_opened_at = Some(now.0);
        } else if valve.has_recovered(run_time) || valve.is_probing() && !self.has_failed_messages(group) {
            tracing::info!("the breaker of the group {} has closed", group.name);
            set.breaker_opened_at = None;
        }
        set.breaker_is_recovering =
            set.breaker_opened_at.is_some() && valve.breaker_state() == Some(BreakerState::Recovering);
        let has_changed = set != group.record();
        if valve.is_in_doubt() || set.breaker_is_recovering {
            self.review_soon(id, now);
        } else if set.breaker_opened_at.is_some() {
            self.wakeups.arm(Alarm::Breaker(id), now + BETWEEN_REVIEWS_WHILE_OPEN);
        }
        if has_changed { self.record(now, Event::GroupSet(set)) } else { Ok(()) }
    }

    /// Whether any message that has failed is still owed. An operator may have cancelled them all.
    fn has_failed_messages(&self, group: &Group) -> bool {
        work::count(group.subscriptions.len() / 4);
        group.subscriptions.values().any(|&id| self.state.subscription(id).pending.failed > 0)
    }

    pub(super) fn breaker_report(&self, id: GroupId) -> Option<BreakerReport> {
        let valve = self.valves.get(&id)?;
        Some(BreakerReport {
            state: valve.breaker_state()?,
            opened_at: self.state.group(id).settings.breaker_opened_at.map(Time),
            reason: if valve.is_tripped() { valve.last_reason.clone() } else { String::new() },
        })
    }
}
