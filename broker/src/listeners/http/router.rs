//! Puts all routes together, with the checks that a request passes on its way to them.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::{Router, middleware};
use reentry_engine::{MessageList, quoted};
use utoipa_axum::router::OpenApiRouter;

use super::error::ApiError;
use super::guard::{self, Guard};
use super::{
    browse, console, consume, document, find, groups, health, jobs, lists, metrics, nodes, overview,
    producers, refusals, send, topics,
};
use crate::service::Service;

/// `hosts` are the names by which the broker may be reached, beside `localhost` and any address.
pub(super) fn build(service: Service, hosts: Vec<String>) -> Router {
    let (health_routes, health_paths) = health::routes(service.clone()).split_for_parts();
    let (api_routes, api_paths) = api_routes().split_for_parts();
    let document = document::to_json([health_paths, api_paths]);
    let guard = Arc::new(Guard::new(service.clone(), hosts));
    api_routes
        .merge(console::routes(document))
        .fallback(no_such_path)
        .method_not_allowed_fallback(no_such_method)
        // A layer applies only to the routes before it, so anyone may ask for the broker's health.
        .layer(middleware::from_fn_with_state(guard, guard::admit))
        .merge(health_routes)
        .layer(middleware::from_fn_with_state(service, refusals::log_refusal))
}

fn api_routes() -> OpenApiRouter {
    let without_query = OpenApiRouter::default()
        .merge(overview::routes())
        .merge(topics::routes())
        .merge(groups::routes())
        .merge(jobs::routes())
        .merge(nodes::routes())
        .merge(consume::settle_route())
        .route_layer(middleware::map_request(refuse_query));
    without_query
        .merge(topics::list_route())
        .merge(groups::routes_with_query())
        .merge(producers::routes())
        .merge(browse::routes())
        .merge(consume::receive_route())
        .merge(metrics::routes())
        .merge(send::routes())
        .merge(find::routes())
        .nest("/groups/{group}/dead-letters", lists::routes(MessageList::Dead))
        .nest("/groups/{group}/retries", lists::routes(MessageList::Waiting))
        .nest("/topics/{topic}/timers", lists::routes(MessageList::Timers))
        .nest("/topics/{topic}/transactions", lists::routes(MessageList::Transactions))
}

/// If a parameter such as `?dry_run` or `?reason=timeout` were ignored, the request would do more than was meant.
async fn refuse_query(request: Request) -> Result<Request, ApiError> {
    match request.uri().query() {
        None | Some("") => Ok(request),
        Some(query) => {
            Err(ApiError::invalid(format!("this path takes no parameters, and was given {}", quoted(query))))
        }
    }
}

async fn no_such_path() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them")
}

async fn no_such_method() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes other methods; /openapi.json lists them")
}
