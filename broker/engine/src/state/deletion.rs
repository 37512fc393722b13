//! Applies a deletion. What is deleted stays in the state without its name, since dead letters and
//! timers may still point at it.

use crate::record::Item;
use crate::{Engine, Result, Time};

impl Engine {
    pub(super) fn apply_deleted(&mut self, id: u32, now: Time) -> Result<()> {
        let subscriptions = match self.topics.get(id) {
            Some(topic) => topic.subscriptions.clone(),
            None => self.groups[id].subscriptions.values().copied().collect(),
        };
        for subscription in subscriptions {
            let topic = self.subscriptions[subscription].topic;
            for queue in 0..self.topics[topic].queues.len() as u32 {
                let end = Item { subscription, queue, offset: self.end_of(topic, queue).offset };
                self.move_cursor(end, 0, now)?;
            }
        }
        self.forget(id);
        Ok(())
    }

    /// Takes a topic or group out of every list by which it could be found.
    pub(super) fn forget(&mut self, id: u32) {
        let subscriptions = if self.topics.get(id).is_some() {
            let topic = &mut self.topics[id];
            topic.is_deleted = true;
            if self.topic_ids.get(&topic.name) == Some(&id) {
                self.topic_ids.remove(&topic.name);
                self.deleted_topics.insert(topic.name.clone());
            }
            topic.subscriptions.clone()
        } else {
            let group = &mut self.groups[id];
            group.is_deleted = true;
            if self.group_ids.get(&group.name) == Some(&id) {
                self.group_ids.remove(&group.name);
            }
            group.subscriptions.values().copied().collect()
        };
        for subscription in subscriptions {
            let (group, topic) =
                (self.subscriptions[subscription].group, self.subscriptions[subscription].topic);
            self.groups[group].subscriptions.remove(&topic);
            self.topics[topic].subscriptions.retain(|&other| other != subscription);
        }
    }
}
