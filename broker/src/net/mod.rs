//! Ports that take TLS and cleartext alike, and the limits on their connections.

mod balancers;
mod connection;
pub(crate) mod memory;
mod port;
mod ports;
mod seldom;
mod socket;
pub(crate) mod tls;
mod way;

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

pub(crate) use connection::Connection;
use memory::{Cause, Pool};
pub(crate) use port::{Arrival, Port, Relay};
pub(crate) use ports::{Doors, PortName, Ports};
pub(crate) use seldom::Seldom;
use socket::NotOpened;
pub(crate) use socket::Socket;
pub(crate) use way::Way;

use crate::service::{Client, Service};
use crate::{Error, Settings};

/// Descriptors that connections leave for the store, which must never run out of them.
const OTHER_DESCRIPTORS: u64 = 64;

// The kinds of refusal that come before any protocol.
const TOO_MANY_CONNECTIONS: &str = "TooManyConnections";
const SILENT: &str = "Silent";
const TLS_HANDSHAKE: &str = "TlsHandshake";

/// What all ports share.
#[derive(Clone)]
pub(crate) struct Gate {
    tls: ServerConfig,
    places: Arc<Semaphore>,
    max_connections: usize,
    pub handshake_time: Duration,
    pub memory: Arc<Pool>,
}

/// How many connections the settings and the system allow, if each takes so many descriptors.
pub(crate) fn most_connections(settings: &Settings, descriptors_for_each: usize) -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let has_balancers = !settings.proxy_protocol_from.is_empty();
    let for_headers = if has_balancers { PortName::ALL.len() * balancers::MOST_WAITING } else { 0 };
    let others = OTHER_DESCRIPTORS + for_headers as u64;
    let possible = descriptors.map_or(u64::MAX, |limit| limit.saturating_sub(others));
    settings.max_connections.min(possible as usize / descriptors_for_each).min(Semaphore::MAX_PERMITS)
}

impl Gate {
    pub fn new(settings: &Settings, service: Service) -> Result<Self, Error> {
        let max_connections = most_connections(settings, 1);
        let tls = tls::load(settings)?;
        let places = Semaphore::new(max_connections).into();
        let memory = Pool::new(settings.max_buffer_memory, move |protocol, address, cause: Cause| {
            let client = Client { protocol, address, language: "", version: "" };
            service.refusals().note(&client, cause.kind(), cause.explanation());
        });
        Ok(Self { tls, places, max_connections, handshake_time: settings.handshake_time, memory })
    }

    /// Closes the clients that hold memory without progress, until the broker stops.
    pub async fn keep_watch(self, service: Service) {
        memory::keep_watch(self.memory, service).await;
    }
}

impl Port {
    /// Hands each connection to `serve`, on a task of its own, until the broker stops and those have ended.
    pub async fn accept<F>(
        self,
        gate: Gate,
        service: Service,
        serve: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let tls = self.acceptor(gate.tls);
        let connections = TaskTracker::new();
        // A count that starts at zero lets Prometheus see the first refusal as an increase.
        for kind in
            [TOO_MANY_CONNECTIONS, SILENT, TLS_HANDSHAKE].into_iter().chain(Cause::ALL.map(Cause::kind))
        {
            let labels = [("protocol", self.protocol.into()), ("kind", kind.into())];
            drop(service.refusals().counts().get_or_create(&labels));
        }
        loop {
            let arrival = tokio::select! {
                arrival = self.next_arrival() => arrival,
                () = service.stopping() => break,
            };
            let client =
                Client { protocol: self.protocol, address: arrival.remote, language: "", version: "" };
            let Ok(place) = gate.places.clone().try_acquire_owned() else {
                let most = gate.max_connections;
                let cause = format!(
                    "{most} connections are open, which is max_connections or what the limit on open files allows"
                );
                service.refusals().note(&client, TOO_MANY_CONNECTIONS, &cause);
                continue;
            };
            let flows = memory::open(&gate.memory, self.protocol, arrival.remote);
            let opening = Connection::open(arrival, tls.clone(), place, flows, gate.handshake_time);
            let serve = serve.clone();
            let service = service.clone();
            connections.spawn(async move {
                let opened = tokio::select! {
                    opened = opening => opened,
                    () = service.stopping() => return,
                };
                match opened {
                    Ok(connection) => serve(connection).await,
                    Err(NotOpened::Gone) => {}
                    Err(NotOpened::Silent) => {
                        service.refusals().note(&client, SILENT, "it sent nothing within handshake_time");
                    }
                    Err(NotOpened::Tls(cause)) => {
                        service.refusals().note(&client, TLS_HANDSHAKE, &cause.to_string());
                    }
                }
            });
        }
        drop((self, serve));
        connections.close();
        connections.wait().await;
    }
}
