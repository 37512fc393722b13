//! Listing, changing and deleting topics.

use axum::Json;
use reentry_proto::v1::{self, micros};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{JsonBody, NoBody, Path};
use crate::service::Caller;
use crate::text::json::{Topic, TopicType};
use crate::text::units::TextDuration;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(list_topics)).routes(routes!(show_topic, set_topic, delete_topic))
}

/// A setting that is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TopicSettings {
    #[schema(nullable = false)]
    queues: Option<u32>,
    #[schema(value_type = Option<TopicType>, nullable = false)]
    r#type: Option<String>,
    /// Messages are dropped at this age, even unread. `0s` means no limit.
    #[schema(nullable = false)]
    max_age: Option<TextDuration>,
    /// The oldest messages are dropped beyond this size, even unread. Zero means no limit.
    #[schema(nullable = false)]
    max_bytes: Option<u64>,
}

/// The name may be in upper or lower case.
fn parse_topic_type(name: &str) -> Result<v1::TopicType, ApiError> {
    v1::TopicType::from_str_name(&format!("TOPIC_TYPE_{}", name.to_uppercase()))
        .ok_or_else(|| ApiError::invalid("type is one of any, normal, fifo, delay, transaction, lite"))
}

/// List topics
#[utoipa::path(get, path = "/topics", responses((status = OK, description = "The topics", body = Vec<Topic>)))]
async fn list_topics(caller: Caller) -> Result<Json<Vec<Topic>>, ApiError> {
    let topics = caller.topics().await?;
    Ok(Json(topics.into_iter().map(Topic::from).collect()))
}

/// Show a topic
#[utoipa::path(
    get,
    path = "/topics/{topic}",
    params(("topic" = String, Path)),
    responses((status = OK, description = "The topic", body = Topic)),
)]
async fn show_topic(caller: Caller, Path(name): Path<String>) -> Result<Json<Topic>, ApiError> {
    Ok(Json(caller.topic(&name).await?.into()))
}

/// Create a topic, or change what is given of one
#[utoipa::path(
    put,
    path = "/topics/{topic}",
    params(("topic" = String, Path)),
    request_body = TopicSettings,
    responses((status = OK, description = "The topic after the change", body = Topic)),
)]
async fn set_topic(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(settings): JsonBody<TopicSettings>,
) -> Result<Json<Topic>, ApiError> {
    let topic_type = settings.r#type.as_deref().map(parse_topic_type).transpose()?;
    let request = v1::SetTopicRequest {
        name,
        queues: settings.queues,
        topic_type: topic_type.map(i32::from),
        max_age: settings.max_age.map(|age| micros(age.0)),
        max_bytes: settings.max_bytes,
    };
    Ok(Json(caller.set_topic(request).await?.into()))
}

/// Delete a topic
#[utoipa::path(
    delete,
    path = "/topics/{topic}",
    params(("topic" = String, Path)),
    responses((status = OK, description = "The topic is deleted", body = NoBody)),
)]
async fn delete_topic(
    caller: Caller,
    Path(name): Path<String>,
    _: JsonBody<NoBody>,
) -> Result<Json<NoBody>, ApiError> {
    caller.delete_topic(&name).await?;
    Ok(Json(NoBody {}))
}
