//! The real network, clock and threads of a node.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reentry_cluster::{Cluster, Host, RelayedClient, Stream};
use reentry_engine::Time;
use reentry_store::disk::with_patience;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::sync::CancellationToken;

use super::key::NODE_NAME;
use crate::Error;
use crate::net::{Arrival, Port, Seldom, Socket};
use crate::node::patience;
use crate::settings::{Settings, host_and_port};

const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
const MOST_HANDSHAKES: usize = 512;
/// The leader must notice a node that has gone silent, as that node's clients hold messages.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(2))
    .with_interval(Duration::from_secs(1))
    .with_retries(3);

pub(super) struct Machine {
    connector: TlsConnector,
    stopping: CancellationToken,
    complaints: Complaints,
}

/// A handshake that fails is tried again many times a second, but logged only now and then.
#[derive(Clone, Default)]
struct Complaints(Seldom);

impl Complaints {
    fn note(&self, other_end: impl std::fmt::Display, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData && self.0.is_time() {
            tracing::warn!("{other_end} is not a node with the same cluster_key: {error}");
        }
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&KEEPALIVE)
}

impl Machine {
    pub fn new(connector: TlsConnector, stopping: CancellationToken) -> Self {
        Self { connector, stopping, complaints: Complaints::default() }
    }
}

impl Host for Machine {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (connector, complaints, address) =
            (self.connector.clone(), self.complaints.clone(), address.to_owned());
        Box::pin(async move {
            let socket = TcpStream::connect(&address).await?;
            tune(&socket)?;
            let secured = connector.connect(NODE_NAME.try_into().expect("it is a name"), socket).await;
            Ok(Box::new(secured.inspect_err(|error| complaints.note(&address, error))?) as Box<dyn Stream>)
        })
    }

    fn wall_clock(&self) -> Time {
        SystemTime::now().into()
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let stopping = self.stopping.clone();
        let running = tokio::task::spawn_blocking(|| with_patience(&patience(stopping), work));
        let finish = async {
            match running.await.map_err(|error| error.try_into_panic()) {
                Ok(()) => {}
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is being shut down, and this task with it.
                Err(Err(_)) => std::future::pending().await,
            }
        };
        finish.boxed()
    }
}

/// Listens at the IP address in `address` if the machine has that, and otherwise on all of them.
pub(super) fn bind(address: &str, settings: &Settings) -> Result<Port, Error> {
    let (host, number) = host_and_port(address).expect("the settings have been checked");
    let bind = |ip: IpAddr| Port::bind("cluster", "other nodes", (ip, number).into());
    let named = if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse() };
    let is_ipv6 = named.as_ref().unwrap_or(&settings.bind).is_ipv6();
    match named.map(bind) {
        Ok(Err(Error::Listen { cause, .. })) if cause.kind() == io::ErrorKind::AddrNotAvailable => {}
        Ok(bound) => return bound,
        Err(_) => {}
    }
    bind(if is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() })
}

/// Serves the other nodes, and passes on the clients that they bring. It never ends.
pub(super) async fn serve_nodes(
    port: Port,
    acceptor: TlsAcceptor,
    cluster: Cluster,
    relayed: mpsc::UnboundedSender<RelayedClient>,
) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    let complaints = Complaints::default();
    loop {
        let handshake = handshakes.clone().acquire_owned().await;
        let Arrival { socket: Socket::Fresh(socket), remote, .. } = port.next_arrival().await else {
            unreachable!("the port has sockets of its own");
        };
        let (acceptor, cluster, relayed) = (acceptor.clone(), cluster.clone(), relayed.clone());
        let complaints = complaints.clone();
        tokio::spawn(async move {
            tune(&socket)?;
            let secured = timeout(HANDSHAKE_TIME, acceptor.accept(socket)).await?;
            let stream = secured.inspect_err(|error| complaints.note(remote.ip(), error))?;
            drop(handshake);
            if let Some(client) = cluster.serve(Box::new(stream)).await? {
                _ = relayed.send(client);
            }
            io::Result::Ok(())
        });
    }
}
