//! The fixed sets of words in the JSON. The command line's tables show the same words.

use std::fmt;

use reentry_proto::v1::{self, step, trace};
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

/// What a job does to each message that it selects.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Redrive,
    Purge,
    RetryNow,
    CancelRetry,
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
}

/// What happened to a message at one step of its life.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Failed,
    Died,
    Redriven,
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
display_as_serialized!(TopicType, GroupMode, JobAction, JobState, TraceState, Event);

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

impl From<v1::Action> for JobAction {
    fn from(action: v1::Action) -> Self {
        match action {
            v1::Action::Redrive => Self::Redrive,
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
            (step::Kind::Job, v1::Action::RetryNow) => Self::Hurried,
            (step::Kind::Job, _) => Self::Cancelled,
        }
    }
}
