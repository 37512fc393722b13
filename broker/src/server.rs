//! Starts and stops a broker: its store, its runtime and its listeners.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reentry_store::disk::OsDisk;
use tokio::task::JoinSet;

use crate::runtime::{Running, Runtime};
use crate::{Settings, grpc, net};

/// How long connections get to finish their calls when the broker stops.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Why a broker could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It would have been open to strangers without being told to be.
    #[error(
        "on {0} anyone who reaches the port could send, read and delete: pass --allow-anonymous if that is meant"
    )]
    OpenToAll(IpAddr),
    /// A port could not be had.
    #[error("cannot listen for {protocol} on {address}: {cause}")]
    Listen {
        /// What the port is for.
        protocol: &'static str,
        /// The port.
        address: SocketAddr,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The certificate or its key is of no use.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    /// A setting is out of range, or the store failed.
    #[error(transparent)]
    Engine(#[from] reentry_engine::Error),
    /// The engine found one of its own rules broken, and stopped before it could do harm.
    #[error("the broker stopped on a fault of its own; the panic above has the cause")]
    Panicked,
}

impl From<reentry_store::Error> for Error {
    fn from(error: reentry_store::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl Error {
    /// Whether starting again mends it, because only an index was damaged.
    pub fn is_mended_by_restart(&self) -> bool {
        matches!(self, Self::Engine(reentry_engine::Error::Store(reentry_store::Error::IndexDamaged { .. })))
    }
}

/// A running broker. Dropping it stops it without waiting, which loses nothing acknowledged.
pub struct Broker {
    grpc_address: SocketAddr,
    runtime: Runtime,
    running: Running,
    listeners: JoinSet<()>,
}

impl Broker {
    /// Recovers the data directory, and returns once every port accepts connections.
    pub async fn start(settings: Settings) -> Result<Self, Error> {
        if !settings.bind.is_loopback() && !settings.allow_anonymous {
            return Err(Error::OpenToAll(settings.bind));
        }
        settings.engine.check()?;
        let grpc_port = net::Port::bind("gRPC", (settings.bind, settings.grpc_port).into())?;
        let grpc_address = grpc_port.address();
        let open = move || {
            let disk = Arc::new(OsDisk::lock(&settings.data_dir)?);
            let started = Runtime::start(disk, settings.engine.clone())?;
            Ok::<_, Error>((net::tls::load(&settings)?, started))
        };
        let (tls, (runtime, running)) =
            tokio::task::spawn_blocking(open).await.map_err(|_| Error::Panicked)??;
        let mut listeners = JoinSet::new();
        listeners.spawn(grpc::serve(grpc_port, tls, runtime.clone()));
        Ok(Self { grpc_address, runtime, running, listeners })
    }

    /// Where it serves gRPC.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }

    /// Waits until it stops by itself, as when the disk fails. [`Broker::shutdown`] then says why.
    pub async fn failed(&self) {
        self.runtime.stopping().await;
    }

    /// Lets calls finish, syncs the log, saves a checkpoint and frees the data directory.
    pub async fn shutdown(self) -> Result<(), Error> {
        self.runtime.begin_stopping();
        _ = tokio::time::timeout(DRAIN_TIME, self.listeners.join_all()).await;
        self.running.finish().await
    }
}
