//! A job as JSON, and the counts by reason that help to choose its messages.

use reentry_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use super::names::{JobAction, JobState};
use crate::text::units::TextTime;

/// Work on a list of messages, as it stands.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub id: u32,
    /// Null for a job on timers or transactions, which has a `topic`.
    #[schema(required)]
    pub group: Option<String>,
    #[schema(required)]
    pub topic: Option<String>,
    pub action: JobAction,
    /// Where a redrive takes the messages, unless they return to their group.
    #[schema(required)]
    pub to_topic: Option<String>,
    /// Which messages it acts on, in words. It is empty if that is all.
    pub filter: String,
    /// Who began it. Null on a broker without users.
    #[schema(required)]
    pub user: Option<String>,
    pub state: JobState,
    /// The most messages a second. Null means no limit.
    #[schema(required)]
    pub rate: Option<u32>,
    /// How many there were to look at.
    pub total: u64,
    /// How many it has looked at.
    pub seen: u64,
    /// How many it has acted on.
    pub done: u64,
    /// How many could not be redriven.
    pub left: u64,
    pub began_at: TextTime,
    #[schema(required)]
    pub ended_at: Option<TextTime>,
}

/// How many messages last failed for one reason.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    pub reason: String,
    pub count: u64,
}

fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

impl From<v1::Job> for Job {
    fn from(job: v1::Job) -> Self {
        Self {
            id: job.id,
            action: job.action().into(),
            state: JobState::from(&job),
            group: unless_empty(job.group),
            topic: unless_empty(job.topic),
            to_topic: unless_empty(job.to_topic),
            filter: job.filter,
            user: unless_empty(job.user),
            rate: (job.rate > 0).then_some(job.rate),
            total: job.total,
            seen: job.seen,
            done: job.done,
            left: job.left,
            began_at: TextTime::from_micros(job.began_at),
            ended_at: job.ended_at.map(TextTime::from_micros),
        }
    }
}

impl From<v1::Reason> for Reason {
    fn from(reason: v1::Reason) -> Self {
        Self { reason: reason.reason, count: reason.count }
    }
}
