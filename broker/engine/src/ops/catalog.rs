//! Making and changing topics and groups.

use std::time::Duration;

use crate::error::{quoted, require};
use crate::limits::{
    MAX_DELAY_LEVELS, check_group_name, check_lite_topic_name, check_queue_count, check_topic_name,
};
use crate::record::{Event, GroupSet, TopicSet};
use crate::state::topics::{HALF_ID, LITE_PREFIX, SCHEDULE_ID};
use crate::time::micros;
use crate::{
    DEAD_LETTER_PREFIX, Engine, HALF_TOPIC, MessageType, RETRY_PREFIX, Refusal, Result, Role, SCHEDULE_TOPIC,
    Time, TopicId,
};

/// Names that RocketMQ's clients treat as the broker's own.
const RESERVED_TOPICS: [&str; 5] =
    ["TBW102", "BenchmarkTest", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "RMQ_SYS_TRANS_OP_HALF_TOPIC"];

/// Settings to give a group. What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct GroupChange {
    /// What retries 1, 2, ... wait; the last entry repeats. Empty returns to the delay levels.
    pub backoff: Option<Vec<Duration>>,
    /// How often a message comes back before it is dead.
    pub max_reconsume_times: Option<u32>,
    /// Up to this share of its delay is added to each retry, at random.
    pub jitter_percent: Option<u32>,
    /// Whether each queue is delivered in order, also for messages without a message group.
    pub fifo: Option<bool>,
    /// Whether its members read lite topics, and not the whole of their parent.
    pub lite: Option<bool>,
    /// Whether classic clients that leave it to the broker are told to pop, not to pull.
    pub pop: Option<bool>,
}

/// The rules in force for a group: its own settings, or else the broker's.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRules {
    /// What retries 1, 2, ... wait; the last entry repeats. Never empty.
    pub backoff: Vec<Duration>,
    /// How often a message comes back before it is dead.
    pub max_reconsume_times: u32,
    /// Up to this share of its delay is added to each retry.
    pub jitter_percent: u32,
    /// Whether each queue is delivered in order.
    pub fifo: bool,
    /// Whether its members read lite topics.
    pub lite: bool,
    /// Whether classic clients are told to pop.
    pub pop: bool,
}

fn check_new_topic(name: &str) -> Result<()> {
    check_topic_name(name)?;
    if let Some(group) = name.strip_prefix(DEAD_LETTER_PREFIX).or(name.strip_prefix(RETRY_PREFIX)) {
        return check_group_name(group);
    }
    let reserved = RESERVED_TOPICS.contains(&name) || name.starts_with("rmq_sys_");
    require!(!reserved, IllegalTopic, "the topic name {} is reserved", quoted(name));
    Ok(())
}

impl Engine {
    pub(crate) fn create_system_topics(&mut self, now: Time) -> Result<()> {
        let levels = self.config.delay_levels.len() as u32;
        for (id, name, queues) in [(SCHEDULE_ID, SCHEDULE_TOPIC, levels), (HALF_ID, HALF_TOPIC, 1)] {
            if self.topics.get(id).is_none_or(|topic| (topic.queues.len() as u32) < queues) {
                self.record(
                    now,
                    Event::TopicSet(TopicSet { id, name: name.into(), queues, accepts: 0, first_queues: 1 }),
                )?;
            }
        }
        Ok(())
    }

    /// The topic called `name`, if there is one.
    pub fn find_topic(&self, name: &str) -> Result<TopicId> {
        if let Some(&id) = self.topic_ids.get(name) {
            return Ok(TopicId(id));
        }
        check_new_topic(name)?;
        let advice = match Role::of(name) {
            Role::Plain => format!("create it with `reentry topic create '{name}'`"),
            _ => "the broker makes it with its first message".into(),
        };
        Err(Refusal::TopicNotFound.because(format!("the topic {name} does not exist: {advice}")))
    }

    /// The topic called `name`, which is made now if topics are made on first use.
    pub fn use_topic(&mut self, name: &str, now: Time) -> Result<TopicId> {
        match self.find_topic(name) {
            Err(error)
                if error.refusal() == Some(Refusal::TopicNotFound) && self.config.auto_create_topics =>
            {
                self.set_topic(name, None, None, now)
            }
            found => found,
        }
    }

    /// The lite topic `name` under `parent`, which is always made on first use.
    pub fn use_lite_topic(&mut self, parent: TopicId, name: &str, now: Time) -> Result<TopicId> {
        check_lite_topic_name(name)?;
        self.check_accepts(parent.0, MessageType::Lite)?;
        self.own_topic(&format!("{LITE_PREFIX}{}${name}", self.topics[parent.0].name), now).map(TopicId)
    }

    /// Makes a topic, or changes what is given of one that exists. Queues can only be added.
    pub fn set_topic(
        &mut self,
        name: &str,
        queues: Option<u32>,
        accepts: Option<MessageType>,
        now: Time,
    ) -> Result<TopicId> {
        check_new_topic(name)?;
        let is_plain = Role::of(name) == Role::Plain;
        let existing = self.topic_ids.get(name).map(|&id| self.topics[id].record(id));
        let mut set = existing.clone().unwrap_or_else(|| TopicSet {
            id: self.next_id,
            name: name.into(),
            queues: if is_plain { self.config.default_queues } else { 1 },
            ..TopicSet::default()
        });
        let as_it_is = set.clone();
        set.queues = queues.unwrap_or(set.queues);
        set.accepts = accepts.map_or(set.accepts, i32::from);
        check_queue_count(set.queues)?;
        require!(is_plain || set == as_it_is, IllegalTopic, "the broker alone shapes the topic {name}");
        require!(
            existing.is_none() || set.queues >= as_it_is.queues,
            IllegalSetting,
            "the topic {name} has {} queues, and cannot lose any",
            as_it_is.queues
        );
        set.first_queues = existing.as_ref().map_or(set.queues, |existing| existing.first_queues);
        let id = set.id;
        if existing.as_ref() != Some(&set) {
            self.record(now, Event::TopicSet(set))?;
        }
        Ok(TopicId(id))
    }

    /// A topic of one queue that the engine itself needs.
    pub(crate) fn own_topic(&mut self, name: &str, now: Time) -> Result<u32> {
        if let Some(&id) = self.topic_ids.get(name) {
            return Ok(id);
        }
        let id = self.next_id;
        self.record(
            now,
            Event::TopicSet(TopicSet { id, name: name.into(), queues: 1, accepts: 0, first_queues: 1 }),
        )?;
        Ok(id)
    }

    /// How many queues a topic has, and which messages it takes.
    pub fn topic_shape(&self, topic: TopicId) -> (u32, MessageType) {
        let topic = &self.topics[topic.0];
        (topic.queues.len() as u32, topic.accepts)
    }

    pub(crate) fn check_accepts(&self, topic: u32, sent: MessageType) -> Result<()> {
        let topic = &self.topics[topic];
        require!(
            topic.accepts == MessageType::Any || topic.accepts == sent,
            WrongMessageType,
            "the topic {} takes only messages of type {:?}, not {sent:?}",
            topic.name,
            topic.accepts
        );
        Ok(())
    }

    pub(crate) fn check_queue(&self, topic: u32, queue: u32) -> Result<()> {
        let topic = &self.topics[topic];
        let queues = topic.queues.len();
        require!(
            (queue as usize) < queues,
            IllegalQueue,
            "the topic {} has {queues} queues, so no queue {queue}",
            topic.name
        );
        Ok(())
    }

    pub(crate) fn find_group(&self, name: &str) -> Result<u32> {
        if let Some(&id) = self.group_ids.get(name) {
            return Ok(id);
        }
        check_group_name(name)?;
        Err(Refusal::GroupNotFound.because(format!("the group {name} does not exist")))
    }

    pub(crate) fn use_group(&mut self, name: &str, now: Time) -> Result<u32> {
        if !self.group_ids.contains_key(name) {
            self.set_group(name, GroupChange::default(), now)?;
        }
        self.find_group(name)
    }

    /// Makes a group, or changes it. Retries that already wait keep their due times.
    pub fn set_group(&mut self, name: &str, change: GroupChange, now: Time) -> Result<()> {
        check_group_name(name)?;
        let existing = self.group_ids.get(name).map(|&id| &self.groups[id].settings);
        let new = || GroupSet { id: self.next_id, name: name.into(), ..GroupSet::default() };
        let mut set = existing.cloned().unwrap_or_else(new);
        if let Some(backoff) = change.backoff {
            require!(
                backoff.len() <= MAX_DELAY_LEVELS,
                IllegalSetting,
                "a backoff list has {MAX_DELAY_LEVELS} entries at most; the last one repeats"
            );
            backoff.iter().try_for_each(|&delay| self.check_delay(delay))?;
            set.backoff = backoff.into_iter().map(micros).collect();
        }
        set.max_reconsume_times = change.max_reconsume_times.or(set.max_reconsume_times);
        set.jitter_percent = change.jitter_percent.unwrap_or(set.jitter_percent);
        set.fifo = change.fifo.unwrap_or(set.fifo);
        set.lite = change.lite.unwrap_or(set.lite);
        set.pop = change.pop.unwrap_or(set.pop);
        require!(
            set.jitter_percent <= 100,
            IllegalSetting,
            "jitter is 0 to 100 percent, not {}",
            set.jitter_percent
        );
        if existing == Some(&set) { Ok(()) } else { self.record(now, Event::GroupSet(set)) }
    }

    /// The rules for the group `name`; for one that does not exist yet, the broker's.
    pub fn group_rules(&self, name: &str) -> GroupRules {
        let unset = GroupSet::default();
        let settings = self.group_ids.get(name).map_or(&unset, |&id| &self.groups[id].settings);
        GroupRules {
            backoff: match &settings.backoff[..] {
                [] => self.config.default_backoff().into(),
                own => own.iter().copied().map(Duration::from_micros).collect(),
            },
            max_reconsume_times: settings.max_reconsume_times.unwrap_or(self.config.max_reconsume_times),
            jitter_percent: settings.jitter_percent,
            fifo: settings.fifo,
            lite: settings.lite,
            pop: settings.pop,
        }
    }

    pub(crate) fn check_delay(&self, delay: Duration) -> Result<()> {
        require!(
            delay <= self.config.max_delay,
            IllegalDeliveryTime,
            "the delay is too long: {} s, and max_delay is {} s",
            delay.as_secs(),
            self.config.max_delay.as_secs()
        );
        Ok(())
    }
}
