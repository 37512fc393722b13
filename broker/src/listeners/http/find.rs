//! Finding messages by id or key.

use axum::Json;
use axum::response::{IntoResponse, Response};
use reentry_proto::v1;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::Query;
use crate::service::Caller;
use crate::text::json::{Life, Message};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(find_messages))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Search {
    /// An id or a key.
    key: String,
    /// Without it, all topics are searched.
    #[serde(default)]
    topic: String,
}

/// The messages that were found, newest first.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Found<'a> {
    messages: Vec<Message<'a>>,
    /// Whether the search stopped early, so that there may be more.
    more: bool,
}

/// Find messages, each with its life in every group
#[utoipa::path(
    get,
    path = "/messages",
    params(Search),
    responses((status = OK, description = "The messages", body = Found)),
)]
async fn find_messages(caller: Caller, Query(search): Query<Search>) -> Result<Response, ApiError> {
    let found = caller.find(v1::FindRequest { key: search.key, topic: search.topic }).await?;
    let lives: Vec<_> = found.lives.into_iter().map(Life::from).collect();
    let messages = lives.iter().map(Message::from).collect();
    Ok(Json(Found { messages, more: found.more }).into_response())
}
