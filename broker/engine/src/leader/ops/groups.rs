//! Making and changing groups.

use std::time::Duration;

use crate::leader::whole::Leader;
use crate::model::limits::{MAX_DELAY_LEVELS, check_group_name};
use crate::model::record::{Event, GroupSet};
use crate::model::{GroupId, Mode, Result, Time, micros, require};
use crate::state::Group;

/// Settings to give a group. What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct GroupChange {
    /// What retries 1, 2, ... wait. The last entry repeats. An empty list means the delay levels.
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
    /// For an AMQP queue: whether a nack backs off. Unless this is set, it does once a backoff, a
    /// limit or the breaker is.
    pub amqp_retry: Option<bool>,
    /// Whether its consumers get nothing for now.
    pub paused: Option<bool>,
    /// Whether it has the outage breaker.
    pub breaker: Option<bool>,
    /// The most deliveries a second. Zero is no limit.
    pub rate: Option<u32>,
}

/// The rules in force for a group: its own settings, or else the broker's.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRules {
    /// What retries 1, 2, ... wait. The last entry repeats. It is never empty.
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
    /// Whether its consumers get nothing for now.
    pub paused: bool,
    /// The most deliveries a second. Zero is no limit.
    pub rate: u32,
}

/// Whose limit of reconsumes applies to a group's messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitSetter {
    /// The group's, or else the broker's.
    Group,
    /// That of the classic consumer which has failed a message last.
    Consumer,
    /// The delivery limit that the AMQP queue was declared with.
    Queue,
}

impl Leader {
    /// Makes a group, or changes it. Retries that wait already keep their due times.
    pub fn set_group(&mut self, name: &str, change: GroupChange, now: Time) -> Result<()> {
        let existing = self.state.catalog().group_named(name).map(Group::record);
        let mut set = match &existing {
            Some(settings) => settings.clone(),
            None => {
                check_group_name(name)?;
                self.check_room_for_group()?;
                self.default_group(name)
            }
        };
        if let Some(backoff) = change.backoff {
            require!(
                backoff.len() <= MAX_DELAY_LEVELS,
                IllegalSetting,
                "a backoff list has {MAX_DELAY_LEVELS} entries at most; the last one repeats"
            );
            for &delay in &backoff {
                self.config.check_delay(delay)?;
            }
            set.backoff = backoff.into_iter().map(micros).collect();
        }
        set.max_reconsume_times = change.max_reconsume_times.or(set.max_reconsume_times);
        set.jitter_percent = change.jitter_percent.unwrap_or(set.jitter_percent);
        set.fifo = change.fifo.unwrap_or(set.fifo);
        set.lite = change.lite.unwrap_or(set.lite);
        set.pop = change.pop.unwrap_or(set.pop);
        set.amqp_retry = change.amqp_retry.or(set.amqp_retry);
        set.paused = change.paused.unwrap_or(set.paused);
        set.rate = change.rate.unwrap_or(set.rate);
        set.breaker = change.breaker.unwrap_or(set.breaker);
        set.breaker_opened_at = set.breaker_opened_at.filter(|_| set.breaker);
        set.breaker_is_recovering &= set.breaker;
        require!(
            !set.breaker || set.amqp_retry != Some(false),
            IllegalSetting,
            "the breaker works only in an AMQP queue whose nacks back off; turn amqp-retry on, or the breaker off"
        );
        require!(
            set.jitter_percent <= 100,
            IllegalSetting,
            "jitter is 0 to 100 percent, not {}",
            set.jitter_percent
        );
        if existing.as_ref() != Some(&set) {
            self.record(now, Event::GroupSet(set))?;
        }
        Ok(())
    }

    /// The rules for the group `name`. For one that does not exist yet, they are the broker's.
    pub fn group_rules(&self, name: &str) -> GroupRules {
        let unset = GroupSet::default();
        let settings = self.state.catalog().group_named(name).map_or(&unset, |group| &*group.settings);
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
            paused: settings.paused,
            rate: settings.rate,
        }
    }

    /// How often a message of the group really comes back, and whose limit that is.
    pub(super) fn limit_in_force(&self, group: &Group) -> (u32, LimitSetter) {
        if group.mode == Mode::Offset
            && let Some(&limit) = self.limits_of_consumers.get(&group.id)
        {
            return (limit, LimitSetter::Consumer);
        }
        match group.amqp_queue.and_then(|id| self.limit_of_queue(id)) {
            Some(limit) => (limit, LimitSetter::Queue),
            None => (
                group.settings.max_reconsume_times.unwrap_or(self.config.max_reconsume_times),
                LimitSetter::Group,
            ),
        }
    }

    /// The group called `name`, which is made if it is missing.
    pub(super) fn use_group(&mut self, name: &str, now: Time) -> Result<GroupId> {
        if self.state.catalog().group_named(name).is_none() {
            self.set_group(name, GroupChange::default(), now)?;
        }
        Ok(self.state.find_group(name)?.id)
    }

    /// The record that makes a group with no settings of its own.
    pub(in crate::leader) fn default_group(&self, name: &str) -> GroupSet {
        GroupSet { id: self.state.next_id(), name: name.into(), ..GroupSet::default() }
    }

    pub(in crate::leader) fn check_room_for_group(&self) -> Result<()> {
        let most = self.config.max_groups;
        let groups = self.state.catalog().group_names().len();
        require!(groups < most, TooMany, "there are {most} groups, which is the limit (max_groups)");
        Ok(())
    }
}
