//! Listing the nodes of a cluster.

use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ApiError;
use crate::service::Caller;
use crate::text::json::ClusterNode;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(list_nodes))
}

/// List the nodes of the cluster
#[utoipa::path(
    get,
    path = "/cluster/nodes",
    responses((status = OK, description = "The nodes. A lone broker has none", body = Vec<ClusterNode>)),
)]
async fn list_nodes(caller: Caller) -> Result<Json<Vec<ClusterNode>>, ApiError> {
    Ok(Json(caller.cluster_nodes().await?.into_iter().map(ClusterNode::from).collect()))
}
