//! Listing the producers that the broker remembers.

use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, future};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use super::extract::Query;
use super::listing::json_array;
use crate::service::Caller;
use crate::service::admin::{has_text, limited};
use crate::text::json::RememberedProducer;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(list_producers))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
struct ProducerChoice {
    /// The most producers. Zero is no limit.
    limit: u32,
    /// Text in the id, in upper or lower case.
    search: String,
}

/// List the producers whose resends are stored once
#[utoipa::path(
    get,
    path = "/producers",
    params(ProducerChoice),
    responses((status = OK, description = "The producers", body = Vec<RememberedProducer>)),
)]
async fn list_producers(caller: Caller, Query(choice): Query<ProducerChoice>) -> Result<Response, ApiError> {
    let all = caller.remembered_producers()?.map_ok(RememberedProducer::from);
    let matching = all.try_filter(move |producer| future::ready(has_text(&producer.id, &choice.search)));
    Ok(json_array::<RememberedProducer, _>(limited(matching.boxed(), choice.limit)))
}
