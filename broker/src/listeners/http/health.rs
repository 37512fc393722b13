//! The probes for an orchestrator or a load balancer.

use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use crate::service::Service;

pub(super) const READY: &str = "ready\n";
pub(super) const DRAINED: &str = "this node is drained; see `reentry cluster drain`";

pub(super) fn routes(service: Service) -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(liveness)).routes(routes!(readiness)).with_state(service)
}

/// Whether the process answers
#[utoipa::path(
    get,
    path = "/healthz",
    security(),
    responses((status = OK, description = "It answers", content_type = "text/plain")),
)]
pub(super) async fn liveness() -> &'static str {
    "ok\n"
}

/// Whether the log takes writes, and the broker is neither stopping nor drained
///
/// A broker with a full disk is still ready, because consumers must reach it to make room.
#[utoipa::path(
    get,
    path = "/readyz",
    security(),
    responses((status = OK, description = "It is ready", content_type = "text/plain")),
)]
async fn readiness(State(service): State<Service>) -> Result<&'static str, ApiError> {
    if service.is_stopping() {
        return Err(ApiError::stopping());
    }
    if service.cluster_desk().is_drained() {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, DRAINED));
    }
    service.wait_for_commit().await?;
    Ok(READY)
}
