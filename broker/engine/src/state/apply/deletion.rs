//! Applies a deletion. The name is free at once, and the rows of each subscription go in steps.

use reentry_store::Result;

use super::change::Change;
use super::reworks::Step;
use crate::model::record::Deleted;
use crate::model::snapshot::Clear;
use crate::model::{Entity, GroupId, Item, Role, SubscriptionId, TopicId};
use crate::state::effect::Effect;
use crate::state::parts::reworks::Task;
use crate::state::parts::rows::{Pending, ScheduleOwner};
use crate::state::parts::subscription::Subscription;

impl Change<'_> {
    pub(super) fn apply_deleted(&mut self, deleted: &Deleted) -> Result<()> {
        match self.state.catalog.entity(deleted.id).expect("what is deleted exists") {
            Entity::Topic(id) => self.delete_topic(id, deleted.keeps_offsets),
            Entity::Group(id) => self.delete_group(id),
            Entity::Subscription(id) => self.delete_subscription(id, deleted.keeps_offsets),
        }
    }

    pub(super) fn apply_deletion_begun(&mut self, deleted: &Deleted) {
        let entity = self.state.catalog.entity(deleted.id).expect("what is deleted exists");
        self.call_off_reworks(entity, |task| matches!(task, Task::Dissolve(_)));
        self.rework_later(entity, Task::Dissolve(*deleted));
    }

    fn delete_topic(&mut self, id: TopicId, keeps_offsets: bool) -> Result<()> {
        if keeps_offsets {
            self.remember_ends(id);
        }
        let topic = self.state.topic(id);
        let subscriptions = topic.subscriptions.clone();
        let is_read_by_a_queue = subscriptions.iter().any(|&id| self.state.amqp_queue(id).is_some());
        if !is_read_by_a_queue && !matches!(topic.role, Role::DeadLetters | Role::Lite | Role::Internal) {
            self.remember_name(id).is_deleted = true;
        }
        for subscription in subscriptions {
            self.delete_subscription(subscription, keeps_offsets)?;
        }
        self.call_off_reworks(Entity::Topic(id), |_| true);
        self.state.catalog.mark_deleted(Entity::Topic(id));
        self.emit(Effect::TopicChanged(id));
        self.drop_topic_if_unused(id);
        Ok(())
    }

    fn delete_group(&mut self, id: GroupId) -> Result<()> {
        for subscription in self.state.group(id).subscriptions.clone().into_values() {
            self.delete_subscription(subscription, false)?;
        }
        self.call_off_reworks(Entity::Group(id), |_| true);
        self.state.catalog.mark_deleted(Entity::Group(id));
        self.drop_group_if_unused(id);
        Ok(())
    }

    /// With `is_topic_lost`, its group owes all of a later topic of the same name.
    fn delete_subscription(&mut self, id: SubscriptionId, is_topic_lost: bool) -> Result<()> {
        let Subscription { group, topic, .. } = *self.state.subscription(id);
        if is_topic_lost {
            let name = self.state.topic(topic).name.clone();
            self.state.catalog.note_lost_topic(group, name);
        }
        self.call_off_reworks(Entity::Group(group), |task| task.subscription() == Some(id));
        self.topic_mut(topic).was_read = true;
        self.emit(Effect::Deliverable(id));
        self.remove_amqp_queue(id);
        self.subscription_mut(id).tails.open.clear();
        self.state.catalog.mark_deleted(Entity::Subscription(id));
        let clear = Clear { subscription: id.0, topic: topic.0, queue: 0 };
        self.rework_for(Entity::Subscription(id), Task::Clear(clear))
    }

    /// Removes one lease or row of a deleted subscription. Nothing adds any, so the order is free.
    pub(super) fn step_of_clearing(&mut self, clear: &mut Clear) -> Result<Step> {
        let id = SubscriptionId(clear.subscription);
        let start = Item::start_of(id, 0);
        let subscription = self.state.subscription(id);
        let topic = subscription.topic;
        let first_lease = subscription.leases.iter().next().map(|(item, _)| item);
        if let Some(item) = first_lease {
            self.end_lease(item);
        } else if let Some((item, pending)) = self.pending_in_turn(id, clear.queue)? {
            clear.queue = item.queue;
            self.drop_pending(item, pending)?;
        } else if let Some(item) = self.tables().skipped_from(start)? {
            self.tables_mut().set_skipped(item, false)?;
        } else if let Some(due) = self.tables().first_scheduled(ScheduleOwner::Deadlines(id))? {
            self.tables_mut().unschedule(ScheduleOwner::Deadlines(id), due)?;
        } else if let Some((queue, run)) = self.tables().first_passed_run(id)? {
            self.remove_run(queue, &run)?;
        } else {
            self.drop_subscription_if_unused(id);
            self.drop_topic_if_unused(topic);
            return Ok(Step::Done);
        }
        Ok(Step::GoesOn)
    }

    /// The first pending message from `queue` on. After the last queue it begins again.
    fn pending_in_turn(&self, id: SubscriptionId, queue: u32) -> Result<Option<(Item, Pending)>> {
        match self.tables().pending_from(Item::start_of(id, queue))? {
            None if queue > 0 => self.tables().pending_from(Item::start_of(id, 0)),
            found => Ok(found),
        }
    }

    /// Consumers that keep their own positions do not learn of a deletion. If a new topic of the
    /// same name began at zero, they would skip its first messages.
    fn remember_ends(&mut self, id: TopicId) {
        let topic = self.state.topic(id);
        let ends = Vec::from_iter(topic.queues.iter().map(|queue| queue.end));
        if ends.iter().all(|&end| end == 0) {
            return;
        }
        let remembered = &mut self.remember_name(id).ends;
        // A still earlier topic of that name may have had more queues.
        remembered.resize(remembered.len().max(ends.len()), 0);
        remembered[..ends.len()].copy_from_slice(&ends);
    }

    pub(super) fn drop_subscription_if_unused(&mut self, id: SubscriptionId) {
        if self.state.is_subscription_unused(id) {
            let group = self.state.subscription(id).group;
            self.state.catalog.remove_subscription(id);
            self.emit(Effect::SubscriptionGone(id));
            self.drop_group_if_unused(group);
        }
    }

    fn drop_group_if_unused(&mut self, id: GroupId) {
        if self.state.group(id).is_unused() {
            self.state.catalog.remove_group(id);
            self.emit(Effect::GroupGone(id));
        }
    }

    pub(super) fn drop_topic_if_unused(&mut self, id: TopicId) {
        if self.state.is_topic_unused(id) {
            self.state.catalog.remove_topic(id);
            self.emit(Effect::TopicGone(id));
        }
    }
}
