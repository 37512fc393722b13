//! Paging through the messages of a topic.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use reentry_client::Delivery;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::{Path, Query, parse_count};
use super::filters::{parse_beginning, parse_filter};
use super::lists::{DEFAULT_PAGE_SIZE, Page};
use super::room::room_for_json;
use crate::net::memory::Outflow;
use crate::service::admin::stored;
use crate::service::{Browsing, Caller};
use crate::text::json::Message;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(browse_topic))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Choice {
    /// Where the first page begins: oldest, newest, a duration ago or a time.
    start: Option<String>,
    /// The next of the last page.
    from: Option<String>,
    #[param(default = 100, minimum = 1)]
    limit: Option<u32>,
    /// One tag, or several with || between them.
    tag: Option<String>,
    /// An SQL92 test of the properties.
    sql: Option<String>,
    /// Text in the body.
    #[serde(default)]
    body: String,
}

fn parse_positions(text: &str) -> Result<Vec<u64>, ApiError> {
    let positions: Result<_, _> = text.split('.').map(str::parse).collect();
    positions.map_err(|_| ApiError::invalid("from is not the next of a page"))
}

fn format_positions(positions: Vec<u64>) -> String {
    Vec::from_iter(positions.iter().map(u64::to_string)).join(".")
}

/// List a topic's messages, oldest first. A page that has a next may be short or empty
#[utoipa::path(
    get,
    path = "/topics/{topic}/messages",
    params(("topic" = String, Path), Choice),
    responses((status = OK, description = "A page of the topic", body = Page)),
)]
async fn browse_topic(
    caller: Caller,
    Path(topic): Path<String>,
    Query(choice): Query<Choice>,
    Extension(outflow): Extension<Outflow>,
) -> Result<Response, ApiError> {
    let browsing = Browsing {
        positions: choice.from.as_deref().map(parse_positions).transpose()?,
        start: parse_beginning(choice.start.as_deref())?,
        filter: parse_filter(choice.tag, choice.sql)?,
        text: choice.body,
        limit: parse_count("limit", choice.limit.unwrap_or(DEFAULT_PAGE_SIZE))?,
    };
    let (found, next) = caller.browse(&topic, browsing).await?;
    room_for_json(&outflow, found.iter()).await?;
    let listed = Vec::from_iter(found.into_iter().map(|found| Delivery::from(stored(found))));
    let messages = listed.iter().map(Message::from).collect();
    Ok(Json(Page { messages, next: next.map(format_positions) }).into_response())
}
