//! The operator's calls on the cluster, and the only service of a node that has no leader.

use std::pin::pin;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use reentry_cluster::Stream;
use reentry_proto::v1::cluster_server::{Cluster, ClusterServer};
use reentry_proto::v1::{self, Empty};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Status};

use super::calls::{CallResult, Signature};
use super::link::Link;
use super::native::convert::{respond, status};
use crate::service::{ClusterDesk, Operator};

/// An address, and no more.
const LARGEST_REQUEST: usize = 4 << 10;
const MOST_CALLS_WITHOUT_LEADER: u32 = 16;
/// A stream may send nothing until it is answered.
const TIME_FOR_BODY: Duration = Duration::from_millis(50);

pub(super) struct Listener {
    desk: ClusterDesk,
    /// Why the node cannot reach a leader, if it cannot.
    lack: Option<&'static str>,
}

pub(super) fn server(desk: ClusterDesk, lack: Option<&'static str>) -> ClusterServer<Listener> {
    ClusterServer::new(Listener { desk, lack }).max_decoding_message_size(LARGEST_REQUEST)
}

impl Listener {
    fn operator<T>(&self, request: &Request<T>) -> Result<Operator, Status> {
        let Signature { name, signed, signature } = Signature::of(request.metadata());
        self.desk.sign_in_with_signature(name, signed, &signature).map_err(status)
    }
}

#[tonic::async_trait]
impl Cluster for Listener {
    async fn get_nodes(&self, request: Request<Empty>) -> CallResult<v1::ClusterNodes> {
        respond(self.operator(&request)?.status().await)
    }

    async fn init(&self, request: Request<Empty>) -> CallResult<Empty> {
        respond(self.operator(&request)?.init().await.map(|()| Empty {}))
    }

    async fn transfer(&self, request: Request<v1::Name>) -> CallResult<v1::Name> {
        let address = Some(&*request.get_ref().name).filter(|name| !name.is_empty());
        respond(self.operator(&request)?.transfer(address).await.map(|name| v1::Name { name }))
    }

    async fn remove_node(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.operator(&request)?.remove(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn drain_node(&self, request: Request<v1::DrainNodeRequest>) -> CallResult<Empty> {
        let (operator, v1::DrainNodeRequest { address, undo }) =
            (self.operator(&request)?, request.get_ref());
        let done = if *undo { operator.undo_drain(address).await } else { operator.drain(address).await };
        respond(done.map(|()| Empty {}))
    }

    async fn replace_node(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.operator(&request)?.replace(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn check(&self, request: Request<Empty>) -> CallResult<v1::ClusterCheck> {
        respond(self.operator(&request)?.check().await)
    }

    async fn locate(&self, request: Request<Empty>) -> CallResult<v1::Located> {
        self.operator(&request)?;
        if let Some(why) = self.lack {
            return Err(Status::unavailable(why));
        }
        Ok(v1::Located { is_relayed: Link::of(request.extensions()).is_relayed() }.into())
    }
}

/// Refuses all other calls with `why`. The connection ends after such a call, so that the next one finds a
/// leader if there is one by then, or tries another node. After an operator's call it stays, as the next of
/// those may not be safe to repeat.
pub(crate) async fn serve_without_leader(
    stream: impl Stream + 'static,
    desk: ClusterDesk,
    why: &'static str,
    life: Duration,
) {
    let has_refused = CancellationToken::new();
    let note_refusal = has_refused.clone();
    let refuse = move |request: axum::extract::Request| async move {
        // If the connection began to close before its body, hyper's client would report that instead of `why`.
        _ = timeout(TIME_FOR_BODY, request.into_body().frame()).await;
        note_refusal.cancel();
        Status::unavailable(why).into_http::<tonic::body::Body>()
    };
    let routes = Routes::new(server(desk, Some(why))).into_axum_router().fallback(refuse);
    let mut server = http2::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MOST_CALLS_WITHOUT_LEADER);
    let mut serving = pin!(server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    let serve = async {
        if has_refused.run_until_cancelled(&mut serving).await.is_none() {
            serving.as_mut().graceful_shutdown();
            _ = serving.await;
        }
    };
    _ = timeout(life, serve).await;
}
