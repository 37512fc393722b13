//! The HTTP port: the operator's calls as JSON, sending, consuming, health, metrics and the console.
//!
//! To add a call, write a handler with a `#[utoipa::path]` attribute, and list it in the `routes`
//! function of its file. That serves it and puts it into `/openapi.json`. The first paragraph of the
//! handler's doc comment becomes the summary there.

mod browse;
mod cluster;
mod console;
mod consume;
mod document;
mod error;
mod extract;
mod filters;
mod find;
mod groups;
mod guard;
mod health;
mod jobs;
mod listing;
mod lists;
mod metrics;
mod metrics_by_name;
mod nodes;
mod overview;
mod producers;
mod refusals;
mod room;
mod router;
mod send;
mod topics;
mod upload;

use std::convert::Infallible;

use axum::{Extension, Router};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use crate::net::{Connection, Gate, Port};
use crate::service::Service;
use crate::settings::Settings;
pub(crate) use cluster::{asks_this_node, serve_without_engine};
use refusals::RemoteAddress;
use upload::Upload;

/// It limits the headers of a request, and is kept for as long as the connection is.
const LARGEST_READ: usize = 128 << 10;

/// Serves until the broker stops and the requests under way have ended.
pub(crate) async fn serve(port: Port, gate: Gate, settings: Settings, service: Service) {
    let mut hosts = settings.http_hosts;
    if let Some(advertised) = settings.advertise {
        hosts.push(advertised.host);
    }
    let router = router::build(service.clone(), hosts).layer(Extension(gate.memory.clone()));
    let serve_one = {
        let service = service.clone();
        async move |connection| serve_connection(connection, router, service).await
    };
    port.accept(gate, service, serve_one).await;
}

async fn serve_connection(connection: Connection, router: Router, service: Service) {
    let remote = RemoteAddress(connection.remote);
    let router = TowerToHyperService::new(router);
    let (inflow, outflow) = (connection.inflow.clone(), connection.outflow.clone());
    let handler = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(remote);
        request.extensions_mut().insert(inflow.clone());
        request.extensions_mut().insert(outflow.clone());
        let responding = router.call(request.map(|body| Upload::new(body, inflow.clone())));
        let (inflow, outflow) = (inflow.clone(), outflow.clone());
        async move {
            let response = responding.await?;
            inflow.keep(0);
            Ok::<_, Infallible>(response.map(|body| outflow.metered(body)))
        }
    });
    let mut server = http1::Builder::new();
    // The timer ends a connection whose next request does not come.
    server.timer(TokioTimer::new());
    server.max_buf_size(LARGEST_READ);
    let mut serving = std::pin::pin!(server.serve_connection(TokioIo::new(connection), handler));
    let result = tokio::select! {
        result = &mut serving => result,
        () = service.stopping() => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = result {
        refusals::log_if_malformed(&service, remote, &error);
    }
}
