//! All ports of a broker.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use tokio::sync::mpsc;

use super::balancers::Balancers;
use super::port::{Arrival, Port};
use crate::{Error, Settings};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PortName {
    Grpc,
    Classic,
    Namesrv,
    Vip,
    Amqp,
    Http,
}

impl PortName {
    pub const ALL: [Self; 6] = [Self::Grpc, Self::Classic, Self::Namesrv, Self::Vip, Self::Amqp, Self::Http];

    /// What the nodes of a cluster call it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::Classic => "classic",
            Self::Namesrv => "namesrv",
            Self::Vip => "vip",
            Self::Amqp => "amqp",
            Self::Http => "http",
        }
    }

    pub fn is_classic(self) -> bool {
        matches!(self, Self::Classic | Self::Namesrv | Self::Vip)
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|name| name.as_str() == text)
    }

    fn bind(self, settings: &Settings) -> Result<Option<Port>, Error> {
        let classic = settings.classic_port;
        let (protocol, purpose, number) = match self {
            Self::Grpc => ("grpc", "gRPC", settings.grpc_port),
            Self::Classic => ("classic", "classic clients", classic),
            Self::Namesrv => ("classic", "the name server", classic.and(settings.namesrv_port)),
            Self::Vip => ("classic", "the VIP channel", classic.and_then(|port| port.checked_sub(2))),
            Self::Amqp => ("amqp", "AMQP", settings.amqp_port),
            Self::Http => ("http", "HTTP", settings.http_port),
        };
        let Some(number) = number else { return Ok(None) };
        let port = Port::bind(protocol, purpose, (settings.bind, number).into())?;
        Ok(Some(port.behind(Balancers::of(settings))))
    }
}

/// Those that are turned on.
pub(crate) struct Ports(pub BTreeMap<PortName, Port>);

/// The ways into some [`Ports`] that have no sockets of their own.
pub(crate) type Doors = BTreeMap<PortName, mpsc::UnboundedSender<Arrival>>;

impl Ports {
    pub fn bind(settings: &Settings) -> Result<Self, Error> {
        let mut ports = BTreeMap::new();
        for name in PortName::ALL {
            ports.extend(name.bind(settings)?.map(|port| (name, port)));
        }
        Ok(Self(ports))
    }

    pub fn address(&self, name: PortName) -> Option<SocketAddr> {
        self.0.get(&name).map(Port::address)
    }

    pub fn take(&mut self, name: PortName) -> Option<Port> {
        self.0.remove(&name)
    }

    /// Ports like these, which get only the connections that are handed to them.
    pub fn stand_ins(&self) -> (Self, Doors) {
        let stand_in = |(&name, port): (&PortName, &Port)| {
            let (port, door) = port.stand_in();
            ((name, port), (name, door))
        };
        let (ports, doors) = self.0.iter().map(stand_in).unzip();
        (Self(ports), doors)
    }
}
