//! Applies the making and changing of topics, groups and subscriptions.

use reentry_store::Result;

use super::change::Change;
use crate::model::record::{GroupSet, Subscribed, TopicSet};
use crate::model::{GroupId, SubscriptionId, TopicId};
use crate::state::effect::Effect;
use crate::state::parts::ids::next_free_id;
use crate::state::parts::past::PastName;

impl Change<'_> {
    pub(in crate::state) fn apply_topic_set(&mut self, set: &TopicSet) {
        let is_new = self.state.catalog.topic(TopicId(set.id)).is_none();
        self.state.catalog.set_topic(set);
        if is_new {
            self.note_new_id(set.id);
        }
    }

    pub(super) fn apply_group_set(&mut self, set: &GroupSet) {
        let id = GroupId(set.id);
        let was_paused = self.state.catalog.group(id).map(|group| group.settings.paused);
        self.state.catalog.set_group(set);
        self.emit(Effect::GroupSet(id));
        match was_paused {
            None => self.note_new_id(set.id),
            Some(true) if !set.paused => {
                for (topic, subscription) in self.state.group(id).subscriptions.clone() {
                    self.emit(Effect::Deliverable(subscription));
                    self.emit(Effect::TopicChanged(topic));
                }
            }
            Some(_) => {}
        }
    }

    pub(super) fn apply_subscribed(&mut self, subscribed: &Subscribed) -> Result<()> {
        let id = SubscriptionId(subscribed.id);
        let topic_name = self.state.topic(TopicId(subscribed.topic)).name.clone();
        let group = self.state.catalog.group_mut(GroupId(subscribed.group));
        if group.lost_topics.contains(&topic_name) {
            group.lost_topics.remove(&topic_name);
        }
        self.state.catalog.add_subscription(subscribed, self.run_time());
        self.note_new_id(subscribed.id);
        self.emit(Effect::SubscriptionMade(id));
        self.note_start_passed(id)
    }

    /// What is remembered under the name of a topic that is being deleted.
    pub(super) fn remember_name(&mut self, id: TopicId) -> &mut PastName {
        let name = self.state.topic(id).name.clone();
        let now = self.state.skew.steady(self.now());
        self.state.catalog.past.remember(&name, now)
    }

    /// Moves the counter of ids on, after `id` has been given to something new.
    pub(super) fn note_new_id(&mut self, id: u32) {
        self.state.next_id = next_free_id(self.state.next_id, id, |id| self.state.is_id_in_use(id));
    }
}
