//! RocketMQ's classic protocol, Remoting: the name server and the broker. Every one of its ports
//! serves every request.

mod admin;
pub mod codes;
mod connection;
mod dispatch;
mod fields;
mod following;
mod groups;
mod lenient;
mod meter;
mod offsets;
mod peer;
mod pop;
mod pull;
mod queue;
mod recall;
mod record;
mod reply;
mod request;
mod responses;
mod routes;
mod send;
mod send_back;
mod session;
mod signature;
mod transactions;
pub mod wire;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::net::{Gate, Port};
use crate::service::Service;
use crate::settings::Settings;
pub(crate) use following::{Conversation, Framing, Resumption};
pub(crate) use responses::IDLE_LIMIT;
use session::Shared;

/// Serves until the broker stops and its connections have ended.
pub(crate) async fn serve(broker: Port, others: Vec<Port>, gate: Gate, settings: Settings, service: Service) {
    let shared = Arc::new(Shared {
        service: service.clone(),
        peers: Mutex::default(),
        meter: Mutex::default(),
        broker_port: broker.address().port(),
        advertise: settings.advertise,
        data_dir: settings.data_dir,
    });
    let ports = others.into_iter().map(|port| (port, true)).chain([(broker, false)]);
    let accepting = ports.map(|(port, is_vip)| {
        let shared = shared.clone();
        port.accept(gate.clone(), service.clone(), move |socket| connection::serve(socket, is_vip, shared))
    });
    tokio::join!(futures_util::future::join_all(accepting), meter::keep_metering(&service, &shared.meter));
}
