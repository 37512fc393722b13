//! AMQP 0-9-1, as RabbitMQ speaks it. A connection is one task, which reads frames, calls the
//! engine and queues what is to be written, so all that a client sees is in the order of its cause.

mod caller;
mod channel;
mod connection;
mod consume;
mod fault;
pub mod frames;
mod handover;
mod handshake;
mod heartbeats;
mod outbox;
mod peer;
mod publish;
mod replies;
mod topology;
mod transaction;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::Settings;
use crate::net::{Gate, Port};
use crate::node::Node;

/// What all connections share.
struct Shared {
    node: Node,
    virtual_hosts: BTreeSet<String>,
    handshake_time: Duration,
    replies: replies::Replies,
}

/// Serves until the broker stops and its connections have ended.
pub(crate) async fn serve(port: Port, gate: Gate, settings: Settings, node: Node) {
    let of_users = settings.users.into_values().flat_map(|user| user.vhosts).flatten();
    let shared = Arc::new(Shared {
        node: node.clone(),
        virtual_hosts: settings
            .amqp_vhosts
            .into_iter()
            .chain(of_users)
            .chain([reentry_engine::amqp::DEFAULT_HOST.into()])
            .collect(),
        handshake_time: gate.handshake_time,
        replies: replies::Replies::default(),
    });
    port.accept(gate, crate::service::Service::new(node), move |connection| {
        connection::serve(connection, shared)
    })
    .await;
}
