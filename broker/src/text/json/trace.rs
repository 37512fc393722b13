//! What has become of a message in one group, as JSON.

use reentry_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use super::names::{Event, TraceState};
use crate::text::units::TextTime;

/// What has become of a message in one group.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trace<'a> {
    group: &'a str,
    state: TraceState,
    /// Who holds it, if it is in flight.
    #[schema(required)]
    consumer: Option<&'a str>,
    /// When it comes again, if it waits.
    #[schema(required)]
    due: Option<TextTime>,
    /// Its name among the group's dead letters or waiting retries, if it is in one of those lists.
    #[schema(required)]
    entry: Option<&'a str>,
    /// Whether it is still to be delivered, and the group's breaker is not closed.
    held_by_breaker: bool,
    /// Oldest first. A message that is acked on its first delivery has none.
    steps: Vec<Step<'a>>,
}

/// Something that happened to a message. Only `failed` and `died` have more than the first two fields.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Step<'a> {
    time: TextTime,
    event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    consumer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<&'a str>,
    /// False if the outage breaker has kept the failure from counting.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    counted: Option<bool>,
    // `None` leaves the field out, and `Some(None)` writes null.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<TextTime>)]
    due: Option<Option<TextTime>>,
}

impl<'a> From<&'a v1::Trace> for Trace<'a> {
    fn from(trace: &'a v1::Trace) -> Self {
        Self {
            group: &trace.group,
            state: trace.state().into(),
            consumer: trace.consumer.as_deref(),
            due: trace.due.map(TextTime::from_micros),
            entry: (!trace.entry.is_empty()).then_some(&trace.entry),
            held_by_breaker: trace.held_by_breaker,
            steps: trace.steps.iter().map(Step::from).collect(),
        }
    }
}

impl<'a> From<&'a v1::Step> for Step<'a> {
    fn from(step: &'a v1::Step) -> Self {
        let time = TextTime::from_micros(step.time);
        let event = Event::from(step);
        match event {
            Event::Failed | Event::Died => Self {
                time,
                event,
                consumer: Some(&step.consumer),
                reason: Some(&step.reason),
                counted: Some(!step.forgiven),
                due: Some(step.due.map(TextTime::from_micros)),
            },
            _ => Self { time, event, consumer: None, reason: None, counted: None, due: None },
        }
    }
}
