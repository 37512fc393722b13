//! The sockets that one protocol listens on.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio_rustls::TlsAcceptor;

use super::balancers::Balancers;
use super::socket::Socket;
use crate::{Advertise, Error};

const BACKLOG: u32 = 4096;
/// How many free ports of IPv4 are tried, to find one that is free on `::1` too.
const MOST_TRIES: usize = 16;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

pub(crate) struct Port {
    /// Its name in the log of refusals.
    pub(super) protocol: &'static str,
    source: Source,
    address: SocketAddr,
    balancers: Option<Balancers>,
}

enum Source {
    Sockets(Sockets),
    /// In a cluster, the sockets outlast the listeners.
    Handed(Mutex<mpsc::UnboundedReceiver<Arrival>>),
}

struct Sockets {
    listener: TcpListener,
    /// For clients that resolve `localhost` to `::1`.
    ipv6_loopback: Option<TcpListener>,
}

/// A connection that has just arrived.
pub(crate) struct Arrival {
    pub socket: Socket,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub relay: Option<Relay>,
}

/// Another node, which passes a connection on.
pub(crate) struct Relay {
    /// Where it tells classic clients that the broker is.
    pub broker_address: Advertise,
    pub was_lately_away: Box<dyn Fn() -> bool + Send + Sync>,
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        // Whether `::` takes IPv4 too would otherwise be a setting of the machine.
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn reaches_ipv4_loopback(bind: IpAddr) -> bool {
    bind == Ipv4Addr::LOCALHOST || bind.is_unspecified()
}

impl Sockets {
    async fn accept(&self, address: SocketAddr) -> (TcpStream, SocketAddr) {
        loop {
            let accepted = match &self.ipv6_loopback {
                None => self.listener.accept().await,
                Some(twin) => tokio::select! {
                    accepted = self.listener.accept() => accepted,
                    accepted = twin.accept() => accepted,
                },
            };
            match accepted {
                Ok(accepted) => return accepted,
                Err(error) => {
                    // Out of file descriptors, most likely: trying again at once would only spin.
                    tracing::warn!("cannot accept a connection on {address}: {error}");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}

impl Port {
    /// `purpose` names the port in an error.
    pub fn bind(protocol: &'static str, purpose: &'static str, wanted: SocketAddr) -> Result<Self, Error> {
        let failure = |address, cause| Error::Listen { protocol: purpose, address, cause };
        let mut tries = 0;
        loop {
            tries += 1;
            let listener = listen(wanted).map_err(|cause| failure(wanted, cause))?;
            let address = listener.local_addr().map_err(|cause| failure(wanted, cause))?;
            let port = |ipv6_loopback| Self {
                protocol,
                source: Source::Sockets(Sockets { listener, ipv6_loopback }),
                address,
                balancers: None,
            };
            if address.is_ipv6() || !reaches_ipv4_loopback(address.ip()) {
                return Ok(port(None));
            }
            let twin = SocketAddr::from((Ipv6Addr::LOCALHOST, address.port()));
            match listen(twin) {
                Ok(listener) => return Ok(port(Some(listener))),
                // Clients of `localhost` would reach the program that has it.
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                    if wanted.port() == 0 && tries < MOST_TRIES {
                        continue;
                    }
                    return Err(failure(twin, cause));
                }
                // The machine has no IPv6.
                Err(_) => return Ok(port(None)),
            }
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A port like this one, and the way to hand it its connections.
    pub(super) fn stand_in(&self) -> (Self, mpsc::UnboundedSender<Arrival>) {
        let (door, arrivals) = mpsc::unbounded_channel();
        let source = Source::Handed(arrivals.into());
        (Self { protocol: self.protocol, source, address: self.address, balancers: None }, door)
    }

    pub(super) fn behind(self, balancers: Option<Balancers>) -> Self {
        Self { balancers, ..self }
    }

    /// Some protocols must be agreed on in the handshake.
    pub fn acceptor(&self, mut tls: ServerConfig) -> TlsAcceptor {
        tls.alpn_protocols = match self.protocol {
            "grpc" => vec![b"h2".into()],
            "http" => vec![b"http/1.1".into()],
            _ => Vec::new(),
        };
        Arc::new(tls).into()
    }

    pub async fn next_arrival(&self) -> Arrival {
        let sockets = match &self.source {
            Source::Sockets(sockets) => sockets,
            Source::Handed(arrivals) => match arrivals.lock().await.recv().await {
                Some(arrival) => return arrival,
                None => return std::future::pending().await,
            },
        };
        loop {
            let (socket, remote) = match &self.balancers {
                Some(balancers) => balancers.next(|| sockets.accept(self.address)).await,
                None => sockets.accept(self.address).await,
            };
            if let Ok(local) = socket.local_addr() {
                let [local, remote] = [local, remote].map(|address| self.as_ipv4_if_possible(address));
                return Arrival { socket: Socket::Fresh(socket), local, remote, relay: None };
            }
        }
    }

    /// These addresses go into classic routes, ids and records, where many clients can read only IPv4.
    /// A client at `::1` is on this machine, so it reaches the port at 127.0.0.1 as well.
    fn as_ipv4_if_possible(&self, address: SocketAddr) -> SocketAddr {
        if address.ip() == Ipv6Addr::LOCALHOST && reaches_ipv4_loopback(self.address.ip()) {
            return (Ipv4Addr::LOCALHOST, address.port()).into();
        }
        (address.ip().to_canonical(), address.port()).into()
    }
}
