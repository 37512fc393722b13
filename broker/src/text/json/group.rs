//! A consumer group as JSON.

use std::time::Duration;

use reentry_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use super::names::{BreakerState, GroupMode, LimitSetter};
use crate::text::units::{TextDuration, TextTime};

/// A consumer group as it stands, with the settings that are in force.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub mode: GroupMode,
    /// How long retries 1, 2 and so on wait. The last delay repeats.
    pub backoff: Vec<TextDuration>,
    pub max_reconsume_times: u32,
    /// The limit that really applies. A classic consumer's own wins over the group's.
    pub effective_max_reconsume_times: u32,
    pub limit_set_by: LimitSetter,
    /// The most deliveries a second. Null means no limit.
    #[schema(required)]
    pub rate: Option<u32>,
    /// Null unless the group has the outage breaker.
    #[schema(required)]
    pub breaker: Option<Breaker>,
    /// It has been deleted, and only its dead letters are left.
    pub deleted: bool,
    /// Up to this percentage of its delay is added to each retry, at random.
    pub jitter: u32,
    pub fifo: bool,
    pub paused: bool,
    /// It has pending messages, and has had no consumer for longer than retention.
    pub absent: bool,
    /// Messages that wait for their first delivery, in all of its topics.
    pub lag: u64,
    /// Messages that its consumers hold, in all of its topics.
    pub in_flight: u64,
    /// Messages that wait for a retry, in all of its topics.
    pub retrying: u64,
    pub dead_letters: u64,
    pub topics: Vec<Progress>,
    pub members: Vec<Member>,
    /// Null unless the group is an AMQP queue.
    #[schema(required)]
    pub amqp: Option<AmqpQueue>,
}

/// A group's progress through one topic.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub topic: String,
    /// Messages that wait for their first delivery.
    pub lag: u64,
    /// About what those messages take in the log.
    pub lag_bytes: u64,
    /// The age of the oldest of those messages.
    pub lag_seconds: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub filters: Vec<String>,
    /// Whether the members disagree on the filter.
    pub filter_conflict: bool,
    /// Messages wait here while the group has consumers, none of which has read this topic lately.
    /// `reentry group unsubscribe` frees them.
    pub abandoned: bool,
}

/// A group's outage breaker. Unless it is closed, no failure counts.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    pub state: BreakerState,
    /// Null while it is closed.
    #[schema(required)]
    pub opened_at: Option<TextTime>,
    /// Unless it is closed: the reason of the last failure, if that is known.
    #[schema(required)]
    pub reason: Option<String>,
}

/// A live consumer.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub name: String,
    pub in_flight: u32,
}

/// What a group has if it is an AMQP queue.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AmqpQueue {
    pub vhost: String,
    pub queue: String,
    pub durable: bool,
    /// Whether a nack backs off by the group's delays.
    pub retries: bool,
    #[schema(required)]
    pub dead_letter_exchange: Option<String>,
    pub bindings: Vec<Binding>,
}

/// An exchange that feeds a queue.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub exchange: String,
    pub key: String,
}

impl From<v1::Group> for Group {
    fn from(group: v1::Group) -> Self {
        Self {
            limit_set_by: group.limit_set_by().into(),
            effective_max_reconsume_times: group.effective_max_reconsume_times,
            rate: (group.rate > 0).then_some(group.rate),
            breaker: group.breaker.map(Breaker::from),
            deleted: group.deleted,
            name: group.name,
            mode: if group.offset_mode { GroupMode::Offset } else { GroupMode::Lease },
            backoff: group.backoff.into_iter().map(TextDuration::from_micros).collect(),
            max_reconsume_times: group.max_reconsume_times,
            jitter: group.jitter_percent,
            fifo: group.fifo,
            paused: group.paused,
            absent: group.absent,
            lag: group.topics.iter().map(|topic| topic.lag).sum(),
            in_flight: group.topics.iter().map(|topic| topic.in_flight).sum(),
            retrying: group.topics.iter().map(|topic| topic.retrying).sum(),
            dead_letters: group.dead_letters,
            topics: group.topics.into_iter().map(Progress::from).collect(),
            members: group.members.into_iter().map(Member::from).collect(),
            amqp: group.amqp.map(AmqpQueue::from),
        }
    }
}

impl From<v1::Progress> for Progress {
    fn from(progress: v1::Progress) -> Self {
        Self {
            topic: progress.topic,
            lag: progress.lag,
            lag_bytes: progress.lag_bytes,
            lag_seconds: Duration::from_micros(progress.lag_age).as_secs(),
            in_flight: progress.in_flight,
            retrying: progress.retrying,
            abandoned: progress.abandoned,
            filter_conflict: progress.filters.len() > 1,
            filters: progress.filters.into_iter().map(|filter| filter.expression).collect(),
        }
    }
}

impl From<v1::Breaker> for Breaker {
    fn from(breaker: v1::Breaker) -> Self {
        Self {
            state: breaker.state().into(),
            opened_at: breaker.opened_at.map(TextTime::from_micros),
            reason: breaker.reason,
        }
    }
}

impl From<v1::Member> for Member {
    fn from(member: v1::Member) -> Self {
        Self { name: member.name, in_flight: member.in_flight }
    }
}

impl From<v1::AmqpQueue> for AmqpQueue {
    fn from(queue: v1::AmqpQueue) -> Self {
        Self {
            vhost: queue.virtual_host,
            queue: queue.name,
            durable: queue.durable,
            retries: queue.retries,
            dead_letter_exchange: queue.dead_letter_exchange,
            bindings: queue.bindings.into_iter().map(Binding::from).collect(),
        }
    }
}

impl From<v1::Binding> for Binding {
    fn from(binding: v1::Binding) -> Self {
        Self { exchange: binding.exchange, key: binding.key }
    }
}
