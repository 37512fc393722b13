//! The gRPC port: RocketMQ 5's API, Reentry's own, health and reflection.

mod buffers;
mod calls;
mod cluster;
mod direct;
mod link;
mod messages;
mod metering;
mod methods;
mod native;
mod refusals;
mod rocketmq;
mod streams;

use std::convert::Infallible;
use std::time::Duration;

use reentry_proto::rocketmq::messaging_service_server::MessagingServiceServer;
use reentry_proto::v1::MAX_REQUEST_BYTES;
use reentry_proto::v1::admin_server::AdminServer;
use reentry_proto::v1::broker_server::BrokerServer;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;

pub(crate) use self::cluster::serve_without_leader;
use self::link::{CONNECTION_WINDOW, Socket};
use self::metering::Metering;
use self::methods::MAX_STOCK_REQUEST_BYTES;
use crate::net::{Connection, Gate, Port};
use crate::service::Service;

const MAX_CALLS_PER_CONNECTION: u32 = 10_000;

/// The broker's HTTP/2 settings, so that a benchmark's baseline server can have the same.
#[doc(hidden)]
pub fn server_builder() -> Server {
    Server::builder()
        .initial_stream_window_size(8 << 20)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // HTTP/2 keeps a buffer of the largest frame for as long as the connection lasts. A frame of a
        // whole 64 KiB would just miss the largest packet that a system builds, and take two.
        .max_frame_size(63 << 10)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        // After a stall, all of a connection's calls may have timed out before the broker reads any.
        .http2_max_pending_accept_reset_streams(Some(MAX_CALLS_PER_CONNECTION as usize))
        .http2_keepalive_interval(Some(Duration::from_secs(20)))
        .http2_keepalive_timeout(Some(Duration::from_secs(20)))
}

async fn routes(service: &Service, stock: rocketmq::Listener) -> Routes {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<MessagingServiceServer<rocketmq::Listener>>().await;
    reporter.set_serving::<BrokerServer<native::Listener>>().await;
    reporter.set_serving::<AdminServer<native::Listener>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(reentry_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::new(MessagingServiceServer::new(stock).max_decoding_message_size(MAX_STOCK_REQUEST_BYTES))
        .add_service(
            BrokerServer::new(native::Listener(service.clone())).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(AdminServer::new(native::Listener(service.clone())))
        .add_service(cluster::server(service.cluster_desk().clone(), None))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors were made by the build"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were made by the build"))
}

/// Serves until the broker stops and the calls under way have ended.
pub(crate) async fn serve(port: Port, gate: Gate, service: Service) {
    let stock = rocketmq::Listener::new(service.clone(), port.address().to_string());
    let routes = routes(&service, stock.clone()).await;
    let (accepted, queue) = mpsc::channel(64);
    let accept = port.accept(gate, service.clone(), async move |connection: Connection| {
        _ = accepted.send(Socket::new(connection)).await
    });
    let incoming = ReceiverStream::new(queue).map(Ok::<_, Infallible>);
    let metering = Metering::new(routes.prepare(), stock, service.clone());
    let serving = server_builder().serve_with_incoming_shutdown(metering, incoming, service.stopping());
    if let ((), Err(error)) = tokio::join!(accept, serving) {
        tracing::error!("the gRPC server failed: {error}");
    }
}
