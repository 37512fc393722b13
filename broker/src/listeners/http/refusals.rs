//! Gives every refused request to the broker's log of refusals.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::error::ApiError;
use crate::service::{Client, Service};

/// The address that a request came from.
#[derive(Clone, Copy)]
pub(super) struct RemoteAddress(pub SocketAddr);

fn note(
    service: &Service,
    RemoteAddress(address): RemoteAddress,
    agent: &str,
    status: StatusCode,
    message: &str,
) {
    // A user agent is a product, a slash and a version, or several of those. All of it is logged in
    // the place where other protocols have the client's language.
    let language = agent;
    let version = agent.split_once('/').and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
    let kind = status.canonical_reason().unwrap_or_default();
    service.refusals().note(&Client { protocol: "http", address, language, version }, kind, message);
}

pub(super) async fn log_refusal(
    State(service): State<Service>,
    Extension(remote): Extension<RemoteAddress>,
    request: Request,
    next: Next,
) -> Response {
    let agent = request.headers().get(header::USER_AGENT).cloned();
    let method = request.method().clone();
    let uri = request.uri().clone();
    let response = next.run(request).await;
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let agent = agent.as_ref().map(|agent| String::from_utf8_lossy(agent.as_bytes())).unwrap_or_default();
        let cause = response.extensions().get::<ApiError>().map_or("", ApiError::message);
        // The query is left out, because it may have a key or a part of a body.
        note(&service, remote, &agent, status, &format!("{method} {}: {cause}", uri.path()));
    }
    response
}

/// Logs a connection that ended because its bytes were not HTTP. Those never reach the router.
pub(super) fn log_if_malformed(service: &Service, remote: RemoteAddress, error: &hyper::Error) {
    if error.is_parse() {
        note(service, remote, "", StatusCode::BAD_REQUEST, &format!("it did not speak HTTP/1: {error}"));
    }
}
