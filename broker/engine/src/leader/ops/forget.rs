//! Ends the names that the broker makes or remembers by itself, once nothing needs them.

use std::sync::Arc;
use std::time::Duration;

use reentry_store::work::{self, Quota};

use crate::leader::whole::Leader;
use crate::model::names::{COMMON_PREFIX, DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::model::record::{Event, ProducersForgotten};
use crate::model::{Entity, Result, Role, Time, TopicId, micros};
use crate::state::{ScheduleOwner, Topic, WaitsFor};

/// How long a silent producer is remembered. After a start, each has this long to come back.
const PRODUCER_MEMORY: Duration = Duration::from_hours(1);
/// How many rows of producers one record removes or passes.
const PRODUCERS_PER_RECORD: u32 = 8;
/// A name lasts for the retention time, but no less than this.
const LEAST_NAME_MEMORY: Duration = Duration::from_hours(1);
/// Beyond this many, the names of deleted topics are forgotten whatever their age.
const MOST_PAST_NAMES: u64 = 100_000;
/// A small disk has one such name for so many of its bytes, so that they take about a fiftieth of it.
const SPACE_PER_PAST_NAME: u64 = 16 << 10;
/// The work of going on to the next name in a sorted list.
const WORK_OF_NAME: usize = 4;

impl Leader {
    /// Does a bounded share of the work, and gives whether there is more to do at once.
    pub(in crate::leader) fn forget_names(&mut self, quota: Quota, now: Time) -> Result<bool> {
        loop {
            // Each takes one step, so that a long walk does not hold up the others.
            let has_worked = [
                self.visit_next_topic(now)?,
                self.visit_next_past_name(now)?,
                self.visit_next_group(now)?,
                self.visit_next_producer(now)?,
                self.visit_next_lock(now)?,
            ];
            work::count(WORK_OF_NAME);
            let has_more = has_worked.contains(&true);
            if !has_more || quota.is_spent() {
                return Ok(has_more);
            }
        }
    }

    fn name_memory(&self) -> Duration {
        self.config.retention.max(LEAST_NAME_MEMORY)
    }

    fn visit_next_topic(&mut self, now: Time) -> Result<bool> {
        let steady = self.state.steady(now);
        let Some(last) = self.forgetting.topics.position(steady) else { return Ok(false) };
        let names = self.state.catalog().topic_names_from(COMMON_PREFIX.max(&last));
        let next =
            names.take_while(|(name, _)| name.starts_with(COMMON_PREFIX)).find(|(name, _)| **name != last);
        let (name, id) = next.map(|(name, id)| (Arc::clone(name), id)).unzip();
        self.forgetting.topics.go_to(name, steady);
        if let Some(id) = id {
            self.end_topic_if_unneeded(id, now)?;
        }
        Ok(true)
    }

    fn end_topic_if_unneeded(&mut self, id: TopicId, now: Time) -> Result<()> {
        let was_wanted = self.topic_use.get_mut(id).is_some_and(|used| std::mem::take(&mut used.was_wanted));
        let topic = self.state.topic(id);
        let is_unneeded = match topic.role {
            Role::Lite => {
                self.state.catalog().has_lost_parent(topic) || !was_wanted && self.is_idle(topic, now)
            }
            Role::Internal => {
                let checks = ScheduleOwner::Withheld(WaitsFor::Producer(id));
                id != TopicId::HISTORY
                    && !was_wanted
                    && self.state.tables().first_scheduled(checks)?.is_none()
            }
            // One with a limit has been set up by an operator, perhaps for a group that is yet to come.
            Role::DeadLetters | Role::Retries => !topic.is_shrinking() && self.is_orphan(topic),
            Role::Plain | Role::Waiting | Role::Undecided => false,
        };
        match topic.role {
            _ if !is_unneeded => Ok(()),
            Role::Lite if !topic.subscriptions.is_empty() && self.state.catalog().has_lost_parent(topic) => {
                self.delete_in_steps(Entity::Topic(id), true, now)
            }
            Role::Lite => self.delete_lite_topic(id, now),
            _ => self.delete(Entity::Topic(id), now),
        }
    }

    /// Whether it is empty, and no group has been at work in it for long.
    fn is_idle(&self, topic: &Topic, now: Time) -> bool {
        topic.messages() == 0
            && topic.subscriptions.iter().all(|&id| {
                work::count(1);
                !self.dispatches[id].filters.has_members()
                    && self.state.run_time(now).since(self.state.subscription(id).active_at)
                        >= self.name_memory()
            })
    }

    /// Whether it is a retry or dead-letter topic that has no messages, no readers and no group any more.
    pub(super) fn is_orphan(&self, topic: &Topic) -> bool {
        let group =
            [DEAD_LETTER_PREFIX, RETRY_PREFIX].iter().find_map(|prefix| topic.name.strip_prefix(prefix));
        group.is_some_and(|group| self.state.catalog().group_named(group).is_none())
            && !topic.is_deleted
            && topic.messages() == 0
            && topic.withheld == 0
            && topic.subscriptions.is_empty()
    }

    fn most_past_names(&self) -> usize {
        let room = self.state.store().room();
        MOST_PAST_NAMES.min((room.used + room.reserve + room.left) / SPACE_PER_PAST_NAME) as usize
    }

    fn visit_next_past_name(&mut self, now: Time) -> Result<bool> {
        let steady = self.state.steady(now);
        let past = self.state.catalog().past();
        let has_too_many = past.count() > self.most_past_names();
        if has_too_many {
            self.forgetting.past_names.hurry();
        }
        let Some(last) = self.forgetting.past_names.position(steady) else { return Ok(false) };
        let (name, since) = past.after(&last).next().map(|(name, past)| (name.clone(), past.since)).unzip();
        self.forgetting.past_names.go_to(name.clone(), steady);
        let is_old = since.is_some_and(|since| steady.saturating_sub(since) >= micros(self.name_memory()));
        if let Some(name) = name.filter(|_| is_old || has_too_many) {
            self.record(now, Event::NameForgotten(name.to_string()))?;
        }
        Ok(true)
    }

    fn visit_next_group(&mut self, now: Time) -> Result<bool> {
        let steady = self.state.steady(now);
        let Some(last) = self.forgetting.groups.position(steady) else { return Ok(false) };
        let catalog = self.state.catalog();
        let next = catalog.group_names_from(&last).find(|(name, _)| **name != last);
        let (name, id) = next.map(|(name, id)| (Arc::clone(name), id)).unzip();
        self.forgetting.groups.go_to(name, steady);
        let Some(group) = id.map(|id| self.state.group(id)) else { return Ok(true) };
        work::count(group.lost_topics.len());
        let is_forgotten = |name: &Arc<str>| catalog.past().get(name).is_none();
        if !group.lost_topics.is_empty() && group.lost_topics.iter().all(is_forgotten) {
            self.record(now, Event::LostTopicsForgotten(group.id.0))?;
        }
        Ok(true)
    }

    fn visit_next_producer(&mut self, now: Time) -> Result<bool> {
        let steady = self.state.steady(now);
        if steady.saturating_sub(self.forgetting.term_began) < micros(PRODUCER_MEMORY) {
            return Ok(false);
        }
        let Some(from) = self.forgetting.producers.position(steady) else { return Ok(false) };
        let silent_since = now.minus(PRODUCER_MEMORY);
        let next = match self.state.producer_from(from)? {
            Some(silent) if silent.last_heard <= silent_since => {
                let forgotten = ProducersForgotten {
                    user: silent.id.user,
                    producer: silent.id.producer,
                    silent_since: silent_since.0,
                    steps: PRODUCERS_PER_RECORD,
                };
                self.record(now, Event::ProducersForgotten(forgotten))?;
                // It may have more rows than one record removes.
                Some(silent.id)
            }
            other => other.and_then(|producer| producer.id.next()),
        };
        self.forgetting.producers.go_to(next, steady);
        Ok(true)
    }
}
