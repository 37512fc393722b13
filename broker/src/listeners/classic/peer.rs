//! The client at the other end of a connection, and the broker's own requests to it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::codes::{NOTIFY_CONSUMERS_CHANGED, SYSTEM_ERROR, refusal_kind};
use super::request::{Fault, Outcome};
use super::wire::Command;
use crate::Advertise;
use crate::net;
use crate::net::memory::{Inflow, Outflow, Parcel};
use crate::service::classic::Connection;
use crate::service::{Client, Service};

/// The language and the version that a request gives.
pub(super) type Software = (&'static str, i32);

pub(super) struct Peer {
    service: Service,
    pub connection: Arc<Connection>,
    /// The broker's address as this client can dial it, for a message's id, which has no room for a name.
    pub store_host: SocketAddr,
    /// The address of the node that relays it, if one does.
    pub relay: Option<Advertise>,
    pub inflow: Inflow,
    pub outflow: Outflow,
    outbox: mpsc::Sender<Parcel>,
    next_opaque: AtomicI32,
    asked: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

fn frame(command: &Command) -> Vec<u8> {
    let mut frame = Vec::new();
    command.encode(&mut frame);
    frame
}

impl Peer {
    pub fn new(
        service: Service,
        socket: &net::Connection,
        is_vip: bool,
        store_host: SocketAddr,
        outbox: mpsc::Sender<Parcel>,
    ) -> Self {
        let (hints, outflow) = (outbox.clone(), socket.outflow.clone());
        // The client can do without this, so one that is behind with its reading is not told.
        let ask_to_rebalance = move |group: &str| {
            let request = Command::new(NOTIFY_CONSUMERS_CHANGED).with("consumerGroup", group);
            _ = hints.try_send(outflow.parcel(frame(&request.oneway())));
        };
        let connection = service.open_classic_connection(socket.remote, is_vip, ask_to_rebalance);
        Self {
            service,
            connection,
            store_host,
            relay: socket.way.relay_address().cloned(),
            inflow: socket.inflow.clone(),
            outflow: socket.outflow.clone(),
            outbox,
            next_opaque: AtomicI32::new(0),
            asked: Mutex::default(),
        }
    }

    pub async fn tell(&self, request: Command) {
        _ = self.send_request(&request.oneway()).await;
    }

    /// Gives none if the client has gone.
    async fn send_request(&self, request: &Command) -> Option<()> {
        self.outflow.room_for(request.body.len()).await.ok()?;
        self.outbox.send(self.outflow.parcel(frame(request))).await.ok()
    }

    pub async fn send(&self, frames: Vec<u8>) {
        if !frames.is_empty() {
            _ = self.outbox.send(self.outflow.parcel(frames)).await;
        }
    }

    pub async fn ask(&self, mut request: Command, patience: Duration) -> Outcome {
        let (answer, answered) = oneshot::channel();
        request.opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
        self.asked.lock().insert(request.opaque, answer);
        let exchange = async {
            self.send_request(&request).await?;
            answered.await.ok()
        };
        let response = timeout(patience, exchange).await;
        self.asked.lock().remove(&request.opaque);
        response.ok().flatten().ok_or_else(Self::no_answer)
    }

    pub fn no_answer() -> Fault {
        Fault(SYSTEM_ERROR, "the client did not answer".into())
    }

    /// Passes the client's response to whoever has asked.
    pub fn take_response(&self, response: Command) {
        if let Some(asker) = self.asked.lock().remove(&response.opaque) {
            _ = asker.send(response);
        }
    }

    pub fn note_refusal(&self, software: Option<Software>, kind: &str, message: &str) {
        let (language, version) = match software {
            Some((language, version)) => (language, version.to_string()),
            None => ("unknown", "unknown".into()),
        };
        let client =
            Client { protocol: "classic", address: self.connection.remote, language, version: &version };
        self.service.refusals().note(&client, kind, message);
    }

    pub fn note_fault(&self, request: &Command, Fault(code, cause): &Fault) {
        if let Some(kind) = refusal_kind(*code) {
            let message = format!("request {}: {cause}", request.code);
            self.note_refusal(Some((request.language, request.version)), kind, &message);
        }
    }

    /// Logs a refusal, and gives its response.
    pub fn refuse(&self, request: &Command, fault: Fault) -> Command {
        self.note_fault(request, &fault);
        fault.into()
    }
}
