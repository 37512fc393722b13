//! A node's own metrics of the cluster, and all that a node answers itself while another one leads, or none.

use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use reentry_cluster::{Figures, Stream};

use super::error::ApiError;
use super::guard::basic_credentials;
use super::health::{DRAINED, READY, liveness};
use crate::service::ClusterDesk;

pub(super) const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const OWN_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
const LARGEST_REQUEST: usize = 16 << 10;

/// The registry adds the full stop to each text.
pub(super) fn register_figures(registry: &mut Registry, figures: Figures) {
    let gauges = [
        (
            "cluster_leader",
            "1 on the node that leads and serves, and 0 on the others",
            figures.is_serving.into(),
        ),
        ("cluster_has_leader", "1 if this node serves, or hears from a leader", figures.has_leader.into()),
        ("cluster_term", "The number of the latest election that this node knows of", figures.term),
        ("cluster_voters", "How many nodes vote", figures.voters),
        ("cluster_voters_missing", "On the leader: how many voters do not answer", figures.voters_missing),
        ("cluster_committed", "The last entry that is committed and on this node's disk", figures.settled),
        (
            "cluster_damaged_segments",
            "How many of this node's segments have damage of which no node has a good copy",
            figures.damaged_segments,
        ),
        ("cluster_full", "1 if this node has no room for what the leader sends", figures.is_full.into()),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
    let help = "Damaged entries and headers that this node has written again from the copies of other nodes";
    registry.register("cluster_repairs", help, ConstCounter::new(figures.repairs));
}

/// Whether a connection that begins so asks for something that each node answers itself.
pub(crate) fn asks_this_node(start: &[u8]) -> bool {
    let target = start.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
    let path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
    OWN_PATHS.iter().any(|own| own.as_bytes() == path)
}

fn metrics(desk: &ClusterDesk, headers: &HeaderMap) -> Result<String, ApiError> {
    let (name, password) = basic_credentials(headers).unwrap_or_default();
    let mut registry = Registry::with_prefix("reentry");
    if let Some(figures) = desk.sign_in_with_password(&name, password.as_bytes())?.figures()? {
        register_figures(&mut registry, figures);
    }
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("writing to a string cannot fail");
    Ok(body)
}

/// Answers one request. `lack` says why the node cannot reach a leader, if it cannot.
pub(crate) async fn serve_without_engine(
    stream: impl Stream + 'static,
    desk: ClusterDesk,
    lack: Option<&'static str>,
    life: Duration,
) {
    let unavailable = |why: &str| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let unready = lack.or(desk.is_drained().then_some(DRAINED));
    let scrape = async move |headers: HeaderMap| {
        metrics(&desk, &headers).map(|body| ([("content-type", METRICS_TYPE)], body))
    };
    let router = Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(async move || unready.map_or(Ok(READY), |why| Err(unavailable(why)))))
        .route("/metrics", get(scrape))
        .fallback(async move || unavailable(lack.unwrap_or("try again")));
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(LARGEST_REQUEST);
    let serving = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    _ = tokio::time::timeout(life, serving).await;
}
