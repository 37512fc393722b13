//! What the handler of a request has at hand.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::meter::Meter;
use super::peer::Peer;
use super::record::Record;
use super::request::Outcome;
use super::wire::Command;
use crate::net::Connection;
use crate::service::classic::ClassicCaller;
use crate::service::{Caller, Service};
use crate::settings::Advertise;

/// What all connections share.
pub(super) struct Shared {
    pub service: Service,
    /// By the ids of their connections.
    pub peers: Mutex<HashMap<u64, Arc<Peer>>>,
    pub meter: Mutex<Meter>,
    pub broker_port: u16,
    pub advertise: Option<Advertise>,
    pub data_dir: PathBuf,
}

/// One connection's view of the broker, and who makes the request that is being served.
#[derive(Clone)]
pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub peer: Arc<Peer>,
    pub classic: ClassicCaller,
}

/// A response, or what will give one after a wait.
pub(super) enum Response {
    Now(Command),
    /// With the records for its body, which are encoded only once the socket can take them.
    Later(BoxFuture<'static, Outcome<(Command, Vec<Record>)>>),
}

impl Shared {
    /// The address that a client has reached, unless the operator knows better.
    pub fn store_host(&self, connection: &Connection) -> SocketAddr {
        let advertise = connection.way.relay_address().or(self.advertise.as_ref());
        let ip = advertise.and_then(Advertise::ip).unwrap_or(connection.local.ip().to_canonical());
        (ip, advertise.and_then(|advertise| advertise.port).unwrap_or(self.broker_port)).into()
    }

    /// A client that the service has named may have gone since.
    pub fn peer(&self, connection_id: u64) -> Outcome<Arc<Peer>> {
        self.peers.lock().get(&connection_id).cloned().ok_or_else(Peer::no_answer)
    }
}

impl Session {
    pub fn new(shared: &Arc<Shared>, peer: &Arc<Peer>, caller: Caller) -> Self {
        let classic = ClassicCaller::new(caller, peer.connection.clone());
        Self { shared: shared.clone(), peer: peer.clone(), classic }
    }

    pub fn caller(&self) -> &Caller {
        self.classic.caller()
    }

    /// The broker's address as this client can dial it.
    pub fn broker_address(&self) -> String {
        match self.peer.relay.as_ref().or(self.shared.advertise.as_ref()) {
            Some(advertise) => format!("{}:{}", advertise.host, self.peer.store_host.port()),
            None => self.peer.store_host.to_string(),
        }
    }

    /// For a handler that may wait. It runs up to its first wait before the next request is handled.
    pub fn later<F>(&self, request: &Command, work: impl FnOnce(Self, Command) -> F) -> Outcome<Response>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let claim = self.peer.inflow.claim(request.body.len());
        let working = work(self.clone(), request.clone());
        let responding = async move {
            let _claim = claim;
            Ok((working.await?, Vec::new()))
        };
        Ok(Response::Later(responding.boxed()))
    }
}
