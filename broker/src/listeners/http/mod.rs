//! The HTTP port: the operator's calls as JSON, sending, health, metrics and the console.

mod catalog;
mod console;
mod failed;
mod fault;
mod guard;
mod metrics;
mod refusals;
mod send;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use reentry_engine::{Failing, quoted};

use crate::Settings;
use crate::net::{Connection, Gate, Port};
use crate::service::Service;
use fault::Fault;
use refusals::Remote;

/// What all requests share.
struct Shared {
    service: Service,
    /// The names by which it may be reached, beside `localhost` and any address.
    hosts: Vec<String>,
}

fn routes(shared: Arc<Shared>) -> Router {
    let without_query = Router::new()
        .route("/overview", get(metrics::overview))
        .route("/topics", get(catalog::topics))
        .route("/topics/{topic}", get(catalog::topic).put(catalog::set_topic).delete(catalog::delete_topic))
        .route("/groups", get(catalog::groups))
        .route("/groups/{group}", get(catalog::group).put(catalog::set_group).delete(catalog::delete_group))
        .route("/groups/{group}/reset", post(catalog::reset_group))
        .route("/groups/{group}/jobs", post(failed::start_job))
        .route("/jobs", get(failed::jobs))
        .route("/jobs/{id}", get(failed::job))
        .route("/jobs/{id}/cancel", post(failed::cancel_job))
        .route_layer(middleware::map_request(refuse_query));
    let large_body = DefaultBodyLimit::max(send::MAX_REQUEST);
    let mut guarded = without_query
        .route("/metrics", get(metrics::scrape))
        .route("/topics/{topic}/messages", post(send::send).layer(large_body))
        .route("/import", post(send::import).layer(large_body))
        .route("/messages", get(failed::find))
        .merge(console::routes());
    for (name, list) in [("dead-letters", Failing::Dead), ("retries", Failing::Waiting)] {
        let views = Router::new()
            .route("/", get(failed::list))
            .route("/reasons", get(failed::reasons))
            .route("/count", get(failed::count))
            .route("/export", get(failed::export));
        guarded = guarded.nest(&format!("/groups/{{group}}/{name}"), views.with_state(list));
    }
    guarded
        .fallback(async || {
            Fault::new(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Fault::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path takes other methods; /openapi.json lists them",
            )
        })
        .layer(middleware::from_fn_with_state(shared.clone(), guard::admit))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness).with_state(shared.clone()))
        .layer(middleware::from_fn_with_state(shared.service.clone(), refusals::log_refusal))
}

/// A parameter such as `?dry_run` or `?reason=timeout` would be ignored, and the request would do more than was meant.
async fn refuse_query(request: Request) -> Result<Request, Fault> {
    match request.uri().query() {
        None | Some("") => Ok(request),
        Some(query) => {
            Err(Fault::invalid(format!("this path takes no parameters, and was given {}", quoted(query))))
        }
    }
}

/// A full disk does not count: consumers must still reach the broker, to make room.
async fn readiness(State(shared): State<Arc<Shared>>) -> Result<&'static str, Fault> {
    if shared.service.is_stopping() {
        return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping"));
    }
    shared.service.wait_for_commit().await?;
    Ok("ready\n")
}

/// Serves until the broker stops and the requests under way have ended.
pub(crate) async fn serve(port: Port, gate: Gate, settings: Settings, service: Service) {
    let hosts = settings.http_hosts.into_iter().chain(settings.advertise.map(|it| it.host)).collect();
    let (routes, stopping) = (routes(Shared { service: service.clone(), hosts }.into()), service.clone());
    let serve = async move |connection: Connection| {
        let remote = Remote(connection.remote);
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(remote);
            routes.call(request)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        // The timer ends a connection whose next request does not come.
        let served = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(connection), service);
        let mut served = std::pin::pin!(served);
        let ended = tokio::select! {
            ended = &mut served => ended,
            () = stopping.stopping() => {
                served.as_mut().graceful_shutdown();
                served.await
            }
        };
        if let Err(error) = ended {
            refusals::log_if_malformed(&stopping, remote, &error);
        }
    };
    port.accept(gate.offering(b"http/1.1"), service, serve).await;
}
