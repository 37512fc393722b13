//! The HTTP port: the operator's calls as JSON, sending, health, metrics and the console.

mod catalog;
mod console;
mod failed;
mod fault;
mod guard;
mod metrics;
mod send;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use reentry_engine::Failing;

use crate::Settings;
use crate::net::{Gate, Port};
use crate::runtime::Runtime;
use fault::Fault;

/// What all requests share.
struct Shared {
    runtime: Runtime,
    /// The names by which it may be reached, beside `localhost` and any address.
    hosts: Vec<String>,
}

fn routes(shared: Arc<Shared>) -> Router {
    let mut guarded = Router::new()
        .route("/overview", get(metrics::overview))
        .route("/metrics", get(metrics::scrape))
        .route("/topics", get(catalog::topics))
        .route("/topics/{topic}", get(catalog::topic).put(catalog::set_topic).delete(catalog::delete_topic))
        .route("/topics/{topic}/messages", post(send::send).layer(DefaultBodyLimit::max(send::MAX_REQUEST)))
        .route("/groups", get(catalog::groups))
        .route("/groups/{group}", get(catalog::group).put(catalog::set_group).delete(catalog::delete_group))
        .route("/groups/{group}/reset", post(catalog::reset_group))
        .route("/groups/{group}/jobs", post(failed::start_job))
        .route("/jobs", get(failed::jobs))
        .route("/jobs/{id}", get(failed::job))
        .route("/jobs/{id}/cancel", post(failed::cancel_job))
        .route("/messages", get(failed::find))
        .merge(console::routes());
    for (name, list) in [("dead-letters", Failing::Dead), ("retries", Failing::Waiting)] {
        let views = Router::new()
            .route("/", get(failed::list))
            .route("/reasons", get(failed::reasons))
            .route("/export", get(failed::export));
        guarded = guarded.nest(&format!("/groups/{{group}}/{name}"), views.with_state(list));
    }
    guarded
        .fallback(async || {
            Fault::new(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them")
        })
        .layer(middleware::from_fn_with_state(shared.clone(), guard::admit))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness).with_state(shared))
}

/// A full disk does not count: consumers must still reach the broker, to make room.
async fn readiness(State(shared): State<Arc<Shared>>) -> Result<&'static str, Fault> {
    if shared.runtime.is_stopping() {
        return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping"));
    }
    Ok(shared.runtime.commit(|_, _| Ok("ready\n")).await?)
}

/// Serves until the broker stops and the requests under way have ended.
pub(crate) async fn serve(port: Port, gate: Gate, settings: Settings, runtime: Runtime) {
    let hosts = settings.http_hosts.into_iter().chain(settings.advertise.map(|it| it.host)).collect();
    let (routes, stopping) = (routes(Shared { runtime: runtime.clone(), hosts }.into()), runtime.clone());
    let serve = async move |connection| {
        let mut server = hyper::server::conn::http1::Builder::new();
        // The timer ends a connection whose next request does not come.
        let served = server
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(connection), TowerToHyperService::new(routes));
        let mut served = std::pin::pin!(served);
        tokio::select! {
            _ = &mut served => return,
            () = stopping.stopping() => served.as_mut().graceful_shutdown(),
        }
        _ = served.await;
    };
    port.accept(gate.offering(b"http/1.1"), runtime, serve).await;
}
