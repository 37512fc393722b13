//! Starts and stops a broker, alone or in a cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reentry_store::disk::OsDisk;

use crate::clustered::Supervised;
use crate::error::Error;
use crate::net::{PortName, Ports};
use crate::node::Origin;
use crate::service::ClusterDesk;
use crate::serving::Serving;
use crate::settings::Settings;

/// How long connections get to finish their calls when the broker stops.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Where a broker listens. What is turned off is `None`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    /// For gRPC clients, ours among them.
    pub grpc: Option<SocketAddr>,
    /// What classic clients take as their name server's address.
    pub namesrv: Option<SocketAddr>,
    /// What the name server sends them on to.
    pub classic: Option<SocketAddr>,
    /// For AMQP clients.
    pub amqp: Option<SocketAddr>,
    /// For the JSON API, metrics and the console.
    pub http: Option<SocketAddr>,
}

/// A running broker. Dropping it stops it without waiting, which loses nothing acknowledged.
pub struct Broker {
    addresses: Addresses,
    kind: Kind,
}

enum Kind {
    Alone(Serving),
    InCluster(Supervised),
}

impl Broker {
    /// Recovers the data directory, and returns once every port accepts connections.
    pub async fn start(mut settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        settings.load_secrets()?;
        let ports = Ports::bind(&settings)?;
        let addresses = Addresses {
            grpc: ports.address(PortName::Grpc),
            namesrv: ports.address(PortName::Namesrv),
            classic: ports.address(PortName::Classic),
            amqp: ports.address(PortName::Amqp),
            http: ports.address(PortName::Http),
        };
        let path = settings.data_dir.clone();
        let locked = tokio::task::spawn_blocking(move || OsDisk::lock(&path)).await;
        let disk = Arc::new(locked.map_err(|_| Error::Panicked)??);
        let kind = match settings.cluster.clone() {
            Some(own) => Kind::InCluster(Supervised::start(disk, ports, &own, settings).await?),
            None => {
                let desk = ClusterDesk::new(None, &settings);
                Kind::Alone(Serving::start(Origin::Directory(disk), ports, desk, settings).await?)
            }
        };
        Ok(Self { addresses, kind })
    }

    /// Where it listens.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Where it serves gRPC.
    ///
    /// # Panics
    /// If gRPC is turned off.
    pub fn grpc_address(&self) -> SocketAddr {
        self.addresses.grpc.expect("gRPC is on")
    }

    /// Waits until it stops by itself, as when the disk fails. [`Broker::shutdown`] then says why.
    pub async fn failed(&self) {
        match &self.kind {
            Kind::Alone(serving) => serving.node.stopping().await,
            Kind::InCluster(node) => node.failed().await,
        }
    }

    /// Lets calls finish, syncs the log, saves a checkpoint and frees the data directory.
    pub async fn shutdown(self) -> Result<(), Error> {
        match self.kind {
            Kind::Alone(serving) => serving.shutdown(DRAIN_TIME).await,
            Kind::InCluster(node) => node.shutdown().await,
        }
    }
}
