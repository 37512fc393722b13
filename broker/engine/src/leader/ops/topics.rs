//! Making and changing topics.

use std::time::Duration;

use crate::leader::whole::Leader;
use crate::model::limits::{
    check_lite_topic_name, check_new_topic_name, check_queue_count, is_light_queue, label,
};
use crate::model::record::{self, Event, TopicSet};
use crate::model::{MessageType, Refusal, Result, Role, Time, TopicId, micros, names, require};

impl Leader {
    /// The topic called `name`. If it is missing, it is made if topics are made on first use.
    pub fn use_topic(&mut self, name: &str, now: Time) -> Result<TopicId> {
        let may_make = || self.config.auto_create_topics || is_light_queue(name);
        match self.state.find_topic(name) {
            Err(error) if error.refusal() == Some(Refusal::TopicNotFound) && may_make() => {
                let limit = self.config.default_topic_max_size.filter(|_| Role::of(name) == Role::Plain);
                let new = TopicSet { max_bytes: limit.unwrap_or(0), ..self.new_topic(name)? };
                let id = TopicId(new.id);
                self.record(now, Event::TopicSet(new))?;
                Ok(id)
            }
            found => found,
        }
    }

    /// The lite topic `name` under `parent`, which is always made on first use.
    pub fn use_lite_topic(&mut self, parent: TopicId, name: &str, now: Time) -> Result<TopicId> {
        let full_name = self.full_lite_topic_name(parent, name)?;
        match self.state.catalog().topic_id(&full_name) {
            // It is left from an earlier parent of the same name.
            Some(id) if self.state.catalog().has_lost_parent(self.state.topic(id)) => {
                self.delete_lite_topic(id, now)?
            }
            Some(_) => {}
            None => self.check_room_for_topic()?,
        }
        self.use_hidden_topic(&full_name, now)
    }

    /// A *checker* is what the producers of a classic producer group wait on for checks, in place of
    /// a topic. Each user has its own. On a broker without users, `user` is empty.
    pub fn use_checker(&mut self, user: &str, producer_group: &str, now: Time) -> Result<TopicId> {
        let name = names::checker_topic(user, label(producer_group));
        let catalog = self.state.catalog();
        let most = self.config.max_groups;
        require!(
            catalog.checker_count() < most || catalog.topic_id(&name).is_some(),
            TooMany,
            "{most} producer groups have sent transactions lately, which is the limit (max_groups)"
        );
        self.use_hidden_topic(&name, now)
    }

    /// The same as [`Leader::use_own_topic`], for a topic that ends when nobody has asked for it for a while.
    fn use_hidden_topic(&mut self, name: &str, now: Time) -> Result<TopicId> {
        let id = self.use_own_topic(name, now)?;
        self.topic_use.get_or_default(id).was_wanted = true;
        Ok(id)
    }

    /// Refuses if `parent` cannot have a lite topic of this name.
    pub(super) fn full_lite_topic_name(&self, parent: TopicId, name: &str) -> Result<String> {
        check_lite_topic_name(name)?;
        self.state.check_accepts(parent, MessageType::Lite)?;
        Ok(names::lite_topic(&self.state.topic(parent).name, name))
    }

    /// A topic of one queue that the engine itself needs. It is made whatever the settings say.
    pub(in crate::leader) fn use_own_topic(&mut self, name: &str, now: Time) -> Result<TopicId> {
        if let Some(id) = self.state.catalog().topic_id(name) {
            return Ok(id);
        }
        let id = self.state.next_id();
        let set = TopicSet { id, name: name.into(), queues: 1, first_queues: 1, ..TopicSet::default() };
        self.record(now, Event::TopicSet(set))?;
        Ok(TopicId(id))
    }

    /// Makes a topic, or changes what is given of one that exists. Queues can only be added.
    pub fn set_topic(
        &mut self,
        name: &str,
        queues: Option<u32>,
        accepts: Option<MessageType>,
        now: Time,
    ) -> Result<TopicId> {
        let existing = self.state.find_topic(name).ok().map(|id| self.state.topic(id).settings());
        let unchanged = existing.clone().map_or_else(|| self.new_topic(name), Ok)?;
        let mut set = unchanged.clone();
        if let Some(queues) = queues {
            set.queues = queues;
        }
        if let Some(accepts) = accepts {
            set.set_accepts(record::MessageType::from(accepts));
        }
        check_queue_count(set.queues)?;
        require!(
            Role::of(name) == Role::Plain || set == unchanged,
            IllegalTopic,
            "the broker alone shapes the topic {name}"
        );
        match &existing {
            Some(TopicSet { queues: had, .. }) => {
                require!(
                    set.queues >= *had,
                    IllegalSetting,
                    "the topic {name} has {had} queues, and cannot lose any"
                );
            }
            None => set.first_queues = set.queues,
        }
        let id = TopicId(set.id);
        if existing.as_ref() != Some(&set) {
            self.record(now, Event::TopicSet(set))?;
        }
        Ok(id)
    }

    /// The record that makes a topic with the default settings. It refuses if none can be made.
    fn new_topic(&self, name: &str) -> Result<TopicSet> {
        check_new_topic_name(name)?;
        self.check_room_for_topic()?;
        let is_ordinary = Role::of(name) == Role::Plain && !is_light_queue(name);
        let queues = if is_ordinary { self.config.default_queues } else { 1 };
        let id = self.state.next_id();
        Ok(TopicSet { id, name: name.into(), queues, first_queues: queues, ..TopicSet::default() })
    }

    /// Refuses if [`Leader::limit_topic`] would, so that a topic is not made for a request that then fails.
    pub fn check_topic_limits(name: &str, max_age: Option<Duration>, max_bytes: Option<u64>) -> Result<()> {
        let has_limit = max_age.is_some_and(|age| !age.is_zero()) || max_bytes.is_some_and(|bytes| bytes > 0);
        let may_drop = matches!(Role::of(name), Role::Plain | Role::DeadLetters | Role::Undecided);
        require!(may_drop || !has_limit, IllegalTopic, "the broker alone shapes the topic {name}");
        Ok(())
    }

    /// Lets a topic drop messages beyond an age or a size, even unread ones. Zero is no limit, and
    /// what is `None` stays as it is.
    pub fn limit_topic(
        &mut self,
        name: &str,
        max_age: Option<Duration>,
        max_bytes: Option<u64>,
        now: Time,
    ) -> Result<()> {
        let topic = self.state.topic(self.state.find_topic(name)?);
        Self::check_topic_limits(name, max_age, max_bytes)?;
        let set = TopicSet {
            max_age: max_age.map_or(topic.max_age, micros),
            max_bytes: max_bytes.unwrap_or(topic.max_bytes),
            ..topic.settings()
        };
        if set == topic.settings() {
            return Ok(());
        }
        self.record(now, Event::TopicSet(set))
    }

    pub(in crate::leader) fn check_room_for_topic(&self) -> Result<()> {
        let most = self.config.max_topics;
        let topics = self.state.catalog().topic_count();
        require!(topics < most, TooMany, "there are {most} topics, which is the limit (max_topics)");
        Ok(())
    }
}
