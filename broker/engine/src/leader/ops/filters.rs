//! Which messages a subscription keeps: those that a member wants, or that one wanted until lately.
//!
//! What only an absent member wants is *parked*: it stays owed, but out of the other members' way.
//! When a filter comes or ends, all that is parked returns to the schedule and is judged anew.

use crate::leader::parts::wakeups::{Alarm, Interest};
use crate::leader::whole::Leader;
use crate::model::record::{Event, Filtered, Offsets, Parked};
use crate::model::{
    Filter, FilterSource, Item, MemberId, Mode, Refusal, Result, SubscriptionId, Time, TopicId, quoted,
    require,
};

/// Each change logs all filters of a subscription, so those of its members may take only so much.
const MOST_BYTES_OF_FILTERS: usize = 256 << 10;
const MOST_LISTED: usize = 4;

fn listed(filters: &[FilterSource]) -> String {
    let mut parts = Vec::from_iter(filters.iter().take(MOST_LISTED).map(|filter| quoted(&filter.expression)));
    if filters.len() > MOST_LISTED {
        parts.push(format!("{} more", filters.len() - MOST_LISTED));
    }
    parts.join(" and ")
}

impl Leader {
    /// Refuses if a member with `filter` would change what `group` keeps of `topic`.
    pub fn require_same_filter(&self, group: &str, topic: TopicId, filter: &Filter, now: Time) -> Result<()> {
        let Some(id) = self.state.subscription_to(group, topic) else { return Ok(()) };
        let filters = &self.dispatches[id].filters;
        let current = filters.current(&self.state.subscription(id).filters);
        let wanted = filter.source();
        let is_known = current.contains(wanted) || filters.keeps(wanted, self.state.run_time(now));
        let others_stay =
            current.iter().all(|other| other == wanted || filters.keeps(other, self.state.run_time(now)));
        if is_known && others_stay {
            return Ok(());
        }
        Err(Refusal::IllegalFilter.because(format!(
            "the group {group} reads {} with the filter {}, and this consumer has {}. \
             Use the same filter or another group, or pass --change-filter to change the group's",
            self.state.topic(topic).name,
            listed(&current),
            quoted(&wanted.expression)
        )))
    }

    /// Refuses a filter that no member has, unless there is room for one more.
    pub(super) fn admit_filter(
        &mut self,
        id: SubscriptionId,
        filter: &Filter,
        is_logged: bool,
    ) -> Result<()> {
        let filters = &self.dispatches[id].filters;
        if filters.is_live(filter) {
            return Ok(());
        }
        let size_of = |filter: &Filter| filter.source().size();
        let live = filters.live().iter().map(size_of).sum::<usize>() + size_of(filter);
        let absent: usize = filters.absent().map(size_of).sum();
        require!(
            live <= MOST_BYTES_OF_FILTERS,
            TooMany,
            "the members of the group {} have different filters, which may take {} KiB together; \
             give each filter a group of its own",
            self.state.group_of(id).name,
            MOST_BYTES_OF_FILTERS >> 10
        );
        if is_logged { Ok(()) } else { self.require_room_for_filters(live + absent) }
    }

    /// As [`Leader::set_filter`], but the member's old filter keeps its messages for a while.
    pub(super) fn change_filter(
        &mut self,
        member: MemberId,
        id: SubscriptionId,
        filter: Option<Filter>,
        now: Time,
    ) {
        let Some(dispatch) = self.dispatches.get_mut(id) else { return };
        let old_filter = dispatch.filters.of(member).cloned();
        dispatch.filters.note_change(self.state.run_time(now));
        self.set_filter(member, id, filter);
        if let Some(old_filter) = old_filter {
            self.expect_filter_back(id, old_filter, now);
        }
    }

    /// Subscribes a member with a filter, or with `None` unsubscribes it.
    pub(super) fn set_filter(&mut self, member: MemberId, id: SubscriptionId, filter: Option<Filter>) {
        self.wakeups.wake(Interest::Member(member));
        let Some(dispatch) = self.dispatches.get_mut(id) else { return };
        let mut successor = None;
        if filter.is_none()
            && let Some(queue) = &mut dispatch.queue
        {
            queue.consumers.remove(member);
            successor = queue.consumers.oldest();
            self.wakeups.arm_at_once(Alarm::AmqpQueue(id));
            self.wakeups.wake(Interest::Subscription(id));
        }
        if let Some(member) = self.members.get_mut(member) {
            if filter.is_some() {
                member.subscriptions.insert(id);
            } else {
                member.subscriptions.remove(&id);
            }
        }
        if dispatch.filters.set(member, filter) {
            self.wakeups.wake(Interest::Subscription(id));
        }
        if let Some(successor) = successor {
            // It may have become the queue's single active consumer.
            self.update_room(successor, id);
        }
    }

    fn expect_filter_back(&mut self, id: SubscriptionId, filter: Filter, now: Time) {
        // An AMQP queue keeps every message in any case.
        if self.state.amqp_queue(id).is_none() {
            self.dispatches[id].filters.expect_back(filter, self.state.run_time(now));
        }
    }

    /// At the start of a term, every member that the log knows of is absent.
    pub(in crate::leader) fn expect_filters_back(&mut self, now: Time) {
        for id in self.state.catalog().subscription_ids() {
            for filter in self.state.subscription(id).keeping_filters().into_iter().flat_map(Filter::parse) {
                self.expect_filter_back(id, filter, now);
            }
            self.begin_unparking(id);
        }
    }

    /// Comes before messages are judged. Gives whether it has used up the call.
    pub(super) fn bring_filters_up_to_date(&mut self, id: SubscriptionId, now: Time) -> Result<bool> {
        self.log_filters(id, now)?;
        if let Some(next_expiry) = self.dispatches[id].filters.next_expiry() {
            self.wakeups.arm(Alarm::Deliveries(id), self.state.wall_time(next_expiry));
        }
        self.unpark_some(id, now)
    }

    /// Logs the filters if they have changed. It is not called as members leave, so a group whose
    /// members have all left keeps what they wanted.
    pub(super) fn log_filters(&mut self, id: SubscriptionId, now: Time) -> Result<()> {
        let filters = &mut self.dispatches[id].filters;
        filters.forget_expired(self.state.run_time(now));
        let subscription = self.state.subscription(id);
        let group = self.state.group(subscription.group);
        let live = filters.live().iter().map(Filter::source);
        // In offset mode only the filter of a queue's owner counts.
        let absent_that_count = if group.mode == Mode::Lease { usize::MAX } else { 0 };
        let absent = filters.absent().take(absent_that_count).map(Filter::source);
        let live_are_logged = live.clone().eq(&subscription.filters);
        if live_are_logged && absent.clone().eq(subscription.absent_filters.iter()) {
            return Ok(());
        }

        let live = Vec::from_iter(live.cloned());
        let absent = Vec::from_iter(absent.cloned());
        if live.len() > 1 && !live_are_logged {
            let topic = &self.state.topic(subscription.topic).name;
            tracing::warn!("members of {} disagree on the filter for {topic}: {}", group.name, listed(&live));
        }
        // A member that merely leaves changes nothing for what is parked.
        let has_new_filter = live.iter().any(|filter| subscription.filters.binary_search(filter).is_err());
        let has_ended_filter = subscription.absent_filters.iter().any(|filter| !absent.contains(filter));
        let filtered = Filtered {
            subscription: id.0,
            filters: live.into_iter().map(Into::into).collect(),
            absent: absent.into_iter().map(Into::into).collect(),
        };
        self.record(now, Event::Filtered(filtered))?;
        if has_new_filter || has_ended_filter {
            self.begin_unparking(id);
        }
        Ok(())
    }

    fn begin_unparking(&mut self, id: SubscriptionId) {
        self.dispatches[id].unpark_from = Some(Item::start_of(id, 0));
    }

    /// Gives whether there is more. Nothing is delivered until all are back, so they keep their order.
    fn unpark_some(&mut self, id: SubscriptionId, now: Time) -> Result<bool> {
        let Some(mut from) = self.dispatches[id].unpark_from.take() else { return Ok(false) };
        if self.state.subscription(id).pending.parked == 0 {
            return Ok(false);
        }
        let mut parked = Vec::new();
        let mut has_more = true;
        for _ in 0..self.config.rows_per_record() {
            let Some((item, pending)) = self.state.tables().pending_from(from)? else {
                has_more = false;
                break;
            };
            if pending.is_parked {
                parked.push(item);
            }
            from = item.next();
        }
        self.record_parking(parked, false, now)?;
        self.dispatches[id].unpark_from = has_more.then_some(from);
        Ok(has_more)
    }

    pub(super) fn record_parking(&mut self, items: Vec<Item>, is_parked: bool, now: Time) -> Result<()> {
        for items in Offsets::of_items(items) {
            self.record(now, Event::Parked(Parked { items, is_parked }))?;
        }
        Ok(())
    }
}
