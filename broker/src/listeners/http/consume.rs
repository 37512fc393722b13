//! Receiving and settling messages, for scripts.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use reentry_engine::{Error, Handle};
use reentry_proto::v1::{self, micros};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{JsonBody, NoBody, Path, Query, parse_count, parse_switch};
use super::filters::{parse_beginning, parse_filter};
use super::room::room_for_json;
use crate::listeners::portions::release_what_does_not_fit;
use crate::net::memory::Outflow;
use crate::service::admin::delivery;
use crate::service::{Caller, LeaseTime, Subscriptions, Unsettled};
use crate::text::json::Message;
use crate::text::units::TextDuration;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) fn receive_route() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(receive))
}

pub(super) fn settle_route() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(settle))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wish {
    topic: String,
    /// The most messages. An answer has up to 1,024, and fewer if they are large.
    #[param(default = 1, minimum = 1)]
    max: Option<u32>,
    /// How long to wait for the first message, up to a minute. By default it does not wait.
    wait: Option<TextDuration>,
    /// A message that is not settled in this time has failed. The default is 30s.
    lease: Option<TextDuration>,
    /// Where a group begins that is new to the topic: oldest, newest, a duration ago or a time.
    start: Option<String>,
    /// One tag, or several with || between them. The group passes over other messages for good.
    tag: Option<String>,
    /// The same with an SQL92 test of the properties.
    sql: Option<String>,
    /// Give the group this filter, or none, though it has another. Without this, that is refused.
    #[param(value_type = Option<bool>)]
    change_filter: Option<String>,
    /// The name that operators see. The default is http.
    consumer: Option<String>,
}

/// What has become of some messages, each named by its handle.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Settlement {
    /// These are done.
    #[serde(default)]
    ack: Vec<String>,
    /// These come back after the group's backoff, or become dead letters.
    #[serde(default)]
    fail: Vec<Failure>,
    /// These come back at once, with no failure counted.
    #[serde(default)]
    release: Vec<String>,
    /// These get a new lease, from now.
    #[serde(default)]
    extend: Vec<Renewal>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Failure {
    handle: String,
    #[serde(default)]
    reason: String,
    /// In place of the group's backoff.
    #[schema(nullable = false)]
    delay: Option<TextDuration>,
    /// Makes it a dead letter at once.
    #[serde(default)]
    dead_letter: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Renewal {
    handle: String,
    lease: TextDuration,
}

/// The answer if a part of a settlement did not take effect. All other parts did.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PartlySettled {
    error: String,
    refused: Vec<RefusedPart>,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RefusedPart {
    handle: String,
    error: String,
}

fn parse_lease(asked: Duration) -> Result<LeaseTime, ApiError> {
    Ok(LeaseTime::new(asked).map_err(Error::from)?)
}

fn parse_handle(text: &str) -> Result<Bytes, ApiError> {
    Ok(Bytes::copy_from_slice(&text.parse::<Handle>()?.to_bytes()))
}

impl Failure {
    fn into_wire(self) -> Result<v1::Failure, ApiError> {
        let retry = match (self.delay, self.dead_letter) {
            (None, false) => None,
            (None, true) => Some(v1::failure::Retry::DeadLetter(v1::Empty {})),
            (Some(delay), false) => Some(v1::failure::Retry::Delay(micros(delay.0))),
            (Some(_), true) => {
                return Err(ApiError::invalid("a failure takes either delay or dead_letter, not both"));
            }
        };
        Ok(v1::Failure { handle: parse_handle(&self.handle)?, reason: self.reason, retry })
    }
}

impl Renewal {
    fn into_wire(self) -> Result<v1::Extension, ApiError> {
        Ok(v1::Extension {
            handle: parse_handle(&self.handle)?,
            lease: micros(parse_lease(self.lease.0)?.duration()),
        })
    }
}

impl Settlement {
    fn into_wire(self) -> Result<v1::Settlement, ApiError> {
        let handles =
            |texts: Vec<String>| texts.iter().map(|text| parse_handle(text)).collect::<Result<_, _>>();
        Ok(v1::Settlement {
            acks: handles(self.ack)?,
            failures: self.fail.into_iter().map(Failure::into_wire).collect::<Result<_, _>>()?,
            releases: handles(self.release)?,
            extensions: self.extend.into_iter().map(Renewal::into_wire).collect::<Result<_, _>>()?,
        })
    }
}

/// Take messages under leases. Each has a handle, with which it must be settled
#[utoipa::path(
    post,
    path = "/groups/{group}/receive",
    params(("group" = String, Path), Wish),
    responses((status = OK, description = "The messages, or none if the wait is over", body = Vec<Message>)),
)]
async fn receive(
    caller: Caller,
    Path(group): Path<String>,
    Query(wish): Query<Wish>,
    Extension(outflow): Extension<Outflow>,
    _: JsonBody<NoBody>,
) -> Result<Response, ApiError> {
    let lease = parse_lease(wish.lease.map_or(DEFAULT_LEASE, |lease| lease.0))?;
    let most = parse_count("max", wish.max.unwrap_or(1))?;
    let wait = wish.wait.map_or(Duration::ZERO, |wait| wait.0);
    if wait > LONGEST_WAIT {
        return Err(ApiError::invalid("wait may be a minute at most"));
    }
    let wanted = Subscriptions {
        group: group.clone(),
        client_id: wish.consumer.unwrap_or_else(|| "http".into()),
        topics: vec![(wish.topic, parse_filter(wish.tag, wish.sql)?)],
        start: parse_beginning(wish.start.as_deref())?,
        keep_filter: !parse_switch("change_filter", wish.change_filter.as_deref())?.unwrap_or(false),
    };
    let mut received = caller.receive(wanted, lease, most, Instant::now() + wait).await?;
    release_what_does_not_fit(&caller, &group, &mut received)?;
    room_for_json(&outflow, received.iter().map(|it| &it.found)).await?;
    let handles = Vec::from_iter(received.iter().map(|it| it.handle.to_string()));
    let messages =
        Vec::from_iter(received.into_iter().map(|it| reentry_client::Delivery::from(delivery(it))));
    let shown =
        messages.iter().zip(&handles).map(|(message, handle)| Message::from(message).with_handle(handle));
    Ok(Json(Vec::from_iter(shown)).into_response())
}

/// Ack, fail, release or extend messages that were received
#[utoipa::path(
    post,
    path = "/groups/{group}/settle",
    params(("group" = String, Path)),
    request_body = Settlement,
    responses(
        (status = OK, description = "All of it is on disk", body = NoBody),
        (status = CONFLICT, description = "Some parts were refused, as when a lease is over", body = PartlySettled),
    ),
)]
async fn settle(
    caller: Caller,
    Path(group): Path<String>,
    JsonBody(settlement): JsonBody<Settlement>,
) -> Result<Response, ApiError> {
    caller.check_joining(&group)?;
    let (unsettled, commit) = caller.settle(&group, settlement.into_wire()?)?;
    commit.wait().await?;
    let Some(first) = unsettled.first() else { return Ok(Json(NoBody {}).into_response()) };
    let error = format!(
        "{} of the messages could not be settled, and any others were: {}",
        unsettled.len(),
        first.refusal
    );
    let refused = unsettled.into_iter().map(|Unsettled { handle, refusal }| RefusedPart {
        handle: handle.map(|handle| handle.to_string()).unwrap_or_default(),
        error: refusal.to_string(),
    });
    Ok((StatusCode::CONFLICT, Json(PartlySettled { error, refused: refused.collect() })).into_response())
}
