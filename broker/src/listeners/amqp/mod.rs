//! AMQP 0-9-1, as RabbitMQ speaks it. A connection is one task, which reads frames, calls the
//! service and queues what is to be written, so all that a client sees is in the order of its cause.

mod channel;
mod connection;
mod consume;
mod dispatch;
mod fault;
pub mod frames;
mod handshake;
mod heartbeats;
mod outbox;
mod peer;
mod publish;
mod session;
mod step;
mod topology;
mod transaction;

use crate::net::{Gate, Port};
use crate::service::Service;

/// Serves until the broker stops and its connections have ended.
pub(crate) async fn serve(port: Port, gate: Gate, service: Service) {
    let handshake_time = gate.handshake_time;
    port.accept(gate, service.clone(), move |socket| connection::serve(socket, service, handshake_time))
        .await;
}
