//! The fixed sets of words in the JSON. The command line's tables show the same words.

use std::fmt;

use reentry_proto::v1::{self, breaker, step, trace};
use serde::Serialize;
use utoipa::ToSchema;

/// The messages that a topic takes.
#[derive(Clone, Copy, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum TopicType {
    Any,
    Normal,
    Fifo,
    Delay,
    Transaction,
    Lite,
}

/// Whether the consumers of a group ack each message, or pull by offset.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupMode {
    Lease,
    Offset,
}

/// Where an outage breaker stands. While it is open there are only probes, and then deliveries speed up.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    Closed,
    Open,
    Recovering,
}

/// Whose limit of reconsumes applies: the group's, a classic consumer's own, or an AMQP queue's.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitSetter {
    Group,
    Consumer,
    Queue,
}

/// Why consumers cannot have a message yet.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    Timer,
    Transaction,
}

/// What a job does to each message that it selects.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Redrive,
    Purge,
    RetryNow,
    CancelRetry,
    CancelTimer,
    Commit,
    Rollback,
    /// An action of a newer broker. The attribute keeps it out of the OpenAPI document.
    #[serde(skip_deserializing)]
    Unspecified,
}

/// Whether a job still runs, and if not, how it ended.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Finished,
    Cancelled,
}

/// Where a message stands with one group.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TraceState {
    Unread,
    InFlight,
    Waiting,
    Dead,
    Purged,
    FilteredOut,
    Consumed,
    Skipped,
    Cancelled,
    Moved,
}

/// What happened to a message at one step of its life.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Failed,
    Died,
    Redriven,
    Moved,
    Hurried,
    Cancelled,
    Acked,
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}
display_as_serialized!(TopicType, BreakerState, GroupMode, JobAction, JobState, TraceState, Event);

impl From<v1::TopicType> for TopicType {
    fn from(topic_type: v1::TopicType) -> Self {
        match topic_type {
            v1::TopicType::Any => Self::Any,
            v1::TopicType::Normal => Self::Normal,
            v1::TopicType::Fifo => Self::Fifo,
            v1::TopicType::Delay => Self::Delay,
            v1::TopicType::Transaction => Self::Transaction,
            v1::TopicType::Lite => Self::Lite,
        }
    }
}

impl From<TopicType> for v1::TopicType {
    fn from(topic_type: TopicType) -> Self {
        match topic_type {
            TopicType::Any => Self::Any,
            TopicType::Normal => Self::Normal,
            TopicType::Fifo => Self::Fifo,
            TopicType::Delay => Self::Delay,
            TopicType::Transaction => Self::Transaction,
            TopicType::Lite => Self::Lite,
        }
    }
}

impl From<breaker::State> for BreakerState {
    fn from(state: breaker::State) -> Self {
        match state {
            breaker::State::Closed => Self::Closed,
            breaker::State::Open => Self::Open,
            breaker::State::Recovering => Self::Recovering,
        }
    }
}

impl From<v1::LimitSetter> for LimitSetter {
    fn from(setter: v1::LimitSetter) -> Self {
        match setter {
            v1::LimitSetter::Group => Self::Group,
            v1::LimitSetter::Consumer => Self::Consumer,
            v1::LimitSetter::Queue => Self::Queue,
        }
    }
}

impl From<v1::Action> for JobAction {
    fn from(action: v1::Action) -> Self {
        match action {
            v1::Action::Redrive | v1::Action::Move => Self::Redrive,
            v1::Action::CancelTimer => Self::CancelTimer,
            v1::Action::Commit => Self::Commit,
            v1::Action::Rollback => Self::Rollback,
            v1::Action::Purge => Self::Purge,
            v1::Action::RetryNow => Self::RetryNow,
            v1::Action::CancelRetry => Self::CancelRetry,
            v1::Action::Unspecified => Self::Unspecified,
        }
    }
}

impl From<&v1::Job> for JobState {
    fn from(job: &v1::Job) -> Self {
        if job.ended_at.is_none() {
            Self::Running
        } else if job.cancelled {
            Self::Cancelled
        } else {
            Self::Finished
        }
    }
}

impl From<trace::State> for TraceState {
    fn from(state: trace::State) -> Self {
        match state {
            trace::State::Unread => Self::Unread,
            trace::State::InFlight => Self::InFlight,
            trace::State::Waiting => Self::Waiting,
            trace::State::Dead => Self::Dead,
            trace::State::Purged => Self::Purged,
            trace::State::FilteredOut => Self::FilteredOut,
            trace::State::Consumed => Self::Consumed,
            trace::State::Skipped => Self::Skipped,
            trace::State::Cancelled => Self::Cancelled,
            trace::State::Moved => Self::Moved,
        }
    }
}

impl From<&v1::Step> for Event {
    fn from(step: &v1::Step) -> Self {
        match (step.kind(), step.action()) {
            (step::Kind::Failed, _) => Self::Failed,
            (step::Kind::Died, _) => Self::Died,
            (step::Kind::Acked, _) => Self::Acked,
            (step::Kind::Job, v1::Action::Redrive) => Self::Redriven,
            (step::Kind::Job, v1::Action::Move) => Self::Moved,
            (step::Kind::Job, v1::Action::RetryNow) => Self::Hurried,
            (step::Kind::Job, _) => Self::Cancelled,
        }
    }
}
