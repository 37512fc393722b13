//! Ports that take TLS and cleartext alike.

mod connection;
pub(crate) mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

pub(crate) use connection::Connection;

use crate::runtime::Runtime;
use crate::{Error, Settings};

/// Descriptors that connections leave for the store, which must never run out of them.
const OTHER_DESCRIPTORS: u64 = 64;
const WARNING_EVERY: Duration = Duration::from_secs(10);

/// What all ports share.
#[derive(Clone)]
pub(crate) struct Gate {
    tls: ServerConfig,
    places: Arc<Semaphore>,
    max_connections: usize,
    pub handshake_time: Duration,
}

pub(crate) struct Port {
    listener: TcpListener,
    address: SocketAddr,
}

impl Gate {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let possible = descriptors.map_or(u64::MAX, |limit| limit.saturating_sub(OTHER_DESCRIPTORS));
        let max_connections = settings.max_connections.min(possible as usize).min(Semaphore::MAX_PERMITS);
        let (tls, places) = (tls::load(settings)?, Semaphore::new(max_connections).into());
        Ok(Self { tls, places, max_connections, handshake_time: settings.handshake_time })
    }

    /// For a protocol that TLS must agree on.
    pub fn offering(mut self, protocol: &[u8]) -> Self {
        self.tls.alpn_protocols = vec![protocol.into()];
        self
    }
}

impl Port {
    pub fn bind(protocol: &'static str, address: SocketAddr) -> Result<Self, Error> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(4096)?;
            Ok(Self { address: listener.local_addr()?, listener })
        };
        bind().map_err(|cause| Error::Listen { protocol, address, cause })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hands each connection to `serve`, on a task of its own, until the broker stops and those have ended.
    pub async fn accept<F>(
        self,
        gate: Gate,
        runtime: Runtime,
        serve: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let (tls, connections) = (TlsAcceptor::from(Arc::new(gate.tls)), TaskTracker::new());
        let mut quiet_until = Instant::now();
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                () = runtime.stopping() => break,
            };
            match (accepted, gate.places.clone().try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    let opening = Connection::open(socket, tls.clone(), place, gate.handshake_time);
                    let (serve, runtime) = (serve.clone(), runtime.clone());
                    connections.spawn(async move {
                        let opened = tokio::select! {
                            opened = opening => opened.ok(),
                            () = runtime.stopping() => None,
                        };
                        if let Some(connection) = opened {
                            serve(connection).await;
                        }
                    });
                }
                (Ok(_), Err(_)) if Instant::now() < quiet_until => {}
                (Ok((_, remote)), Err(_)) => {
                    let most = gate.max_connections;
                    tracing::warn!(
                        "turning {remote} and others away: {most} connections are open, which is max_connections or what the limit on open files allows"
                    );
                    quiet_until = Instant::now() + WARNING_EVERY;
                }
                (Err(error), _) => {
                    // Out of file descriptors, most likely: trying again at once would only spin.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
        drop((self, serve));
        connections.close();
        connections.wait().await;
    }
}
