//! Listing, changing, resetting and deleting consumer groups.

use axum::Json;
use axum::response::Response;
use reentry_proto::v1::{self, micros};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{JsonBody, NoBody, Path, Query};
use super::listing::json_array;
use crate::service::Caller;
use crate::text::json::Group;
use crate::text::units::{TextDuration, TextTime, parse_start};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default()
        .routes(routes!(show_group, set_group, delete_group))
        .routes(routes!(reset_group))
        .routes(routes!(unsubscribe_group))
}

pub(super) fn routes_with_query() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(list_groups)).routes(routes!(preview_reset))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
struct GroupChoice {
    /// Only the names that follow this one. To get the next page, give the last name of a page.
    after: String,
    /// The most groups. Zero is no limit.
    limit: u32,
    /// Text in the name, in upper or lower case.
    search: String,
    /// Only the AMQP queues, or only the other groups.
    amqp: Option<bool>,
}

/// A setting that is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GroupSettings {
    /// How long retries 1, 2 and so on wait. The last delay repeats. An empty list means the delay levels.
    #[schema(nullable = false)]
    backoff: Option<Vec<TextDuration>>,
    #[schema(nullable = false)]
    max_reconsume_times: Option<u32>,
    /// Up to this percentage of its delay is added to each retry, at random.
    #[schema(nullable = false)]
    jitter: Option<u32>,
    #[schema(nullable = false)]
    fifo: Option<bool>,
    #[schema(nullable = false)]
    paused: Option<bool>,
    /// For an AMQP queue: whether a nack backs off by the group's delays.
    #[schema(nullable = false)]
    amqp_retry: Option<bool>,
    /// Whether it has the outage breaker.
    #[schema(nullable = false)]
    breaker: Option<bool>,
    /// The most deliveries a second. Zero means no limit.
    #[schema(nullable = false)]
    rate: Option<u32>,
}

/// Where a group is to read from.
#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Reset {
    /// One of oldest, newest, a duration ago or a time.
    to: String,
    /// Without it, the group is reset in all of its topics.
    #[schema(nullable = false)]
    topic: Option<String>,
}

impl Reset {
    fn request(&self, name: String) -> Result<v1::ResetGroupRequest, ApiError> {
        if self.topic.as_deref() == Some("") {
            return Err(ApiError::invalid(
                "topic is empty; leave it out to reset the group in all of its topics",
            ));
        }
        let start = parse_start(&self.to).map_err(ApiError::invalid)?;
        Ok(v1::ResetGroupRequest {
            name,
            topic: self.topic.clone().unwrap_or_default(),
            start: Some(start.into()),
        })
    }
}

/// What a reset would do. It counts the messages that a filter would pass over too.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResetPreview {
    /// Messages that the group has yet to consume, and would then never get.
    skipped: u64,
    /// Messages that it is past, and would get again.
    repeated: u64,
    /// What to give the reset. A duration ago has become a fixed time.
    to: String,
}

/// The topic that a group is to stop reading.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Unsubscription {
    topic: String,
}

/// List groups by name, AMQP queues among them
#[utoipa::path(
    get,
    path = "/groups",
    params(GroupChoice),
    responses((status = OK, description = "The groups", body = Vec<Group>)),
)]
async fn list_groups(caller: Caller, Query(choice): Query<GroupChoice>) -> Response {
    let GroupChoice { after, limit, search, amqp } = choice;
    json_array::<Group, _>(caller.groups(v1::ListGroupsRequest { after, limit, search, amqp }))
}

/// Show a group
#[utoipa::path(
    get,
    path = "/groups/{group}",
    params(("group" = String, Path)),
    responses((status = OK, description = "The group", body = Group)),
)]
async fn show_group(caller: Caller, Path(name): Path<String>) -> Result<Json<Group>, ApiError> {
    Ok(Json(caller.group(&name).await?.into()))
}

/// Create, change, pause or resume a group
#[utoipa::path(
    put,
    path = "/groups/{group}",
    params(("group" = String, Path)),
    request_body = GroupSettings,
    responses((status = OK, description = "The group after the change", body = Group)),
)]
async fn set_group(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(settings): JsonBody<GroupSettings>,
) -> Result<Json<Group>, ApiError> {
    let backoff = settings
        .backoff
        .map(|delays| v1::Backoff { delays: delays.into_iter().map(|delay| micros(delay.0)).collect() });
    let request = v1::SetGroupRequest {
        name,
        backoff,
        max_reconsume_times: settings.max_reconsume_times,
        jitter_percent: settings.jitter,
        fifo: settings.fifo,
        paused: settings.paused,
        amqp_retry: settings.amqp_retry,
        breaker: settings.breaker,
        rate: settings.rate,
    };
    Ok(Json(caller.set_group(request).await?.into()))
}

/// Have a group begin anew
#[utoipa::path(
    post,
    path = "/groups/{group}/reset",
    params(("group" = String, Path)),
    request_body = Reset,
    responses((status = OK, description = "The group after the reset", body = Group)),
)]
async fn reset_group(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(reset): JsonBody<Reset>,
) -> Result<Json<Group>, ApiError> {
    Ok(Json(caller.reset_group(reset.request(name)?).await?.into()))
}

/// Count what a reset would skip and repeat
#[utoipa::path(
    get,
    path = "/groups/{group}/reset",
    params(("group" = String, Path), Reset),
    responses((status = OK, description = "The counts", body = ResetPreview)),
)]
async fn preview_reset(
    caller: Caller,
    Path(name): Path<String>,
    Query(reset): Query<Reset>,
) -> Result<Json<ResetPreview>, ApiError> {
    let request = reset.request(name)?;
    let to = match request.start.and_then(|start| start.from) {
        Some(v1::start::From::Time(time)) => format!("{:.6}", TextTime::from_micros(time)),
        _ => reset.to,
    };
    let v1::ResetPreview { skipped, repeated } = caller.preview_reset(request).await?;
    Ok(Json(ResetPreview { skipped, repeated, to }))
}

/// Delete a group's position and waiting retries in one topic
#[utoipa::path(
    post,
    path = "/groups/{group}/unsubscribe",
    params(("group" = String, Path)),
    request_body = Unsubscription,
    responses((status = OK, description = "The group without that topic", body = Group)),
)]
async fn unsubscribe_group(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(Unsubscription { topic }): JsonBody<Unsubscription>,
) -> Result<Json<Group>, ApiError> {
    Ok(Json(caller.unsubscribe_group(&name, &topic).await?.into()))
}

/// Delete a group
#[utoipa::path(
    delete,
    path = "/groups/{group}",
    params(("group" = String, Path)),
    responses((status = OK, description = "The group is deleted", body = NoBody)),
)]
async fn delete_group(
    caller: Caller,
    Path(name): Path<String>,
    _: JsonBody<NoBody>,
) -> Result<Json<NoBody>, ApiError> {
    caller.delete_group(&name).await?;
    Ok(Json(NoBody {}))
}
