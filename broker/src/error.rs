//! Why a broker could not start, or had to stop.

use std::io;
use std::net::{IpAddr, SocketAddr};

/// Why a broker could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It would have been open to strangers without being told to be.
    #[error(
        "on {0} anyone who reaches the port could send, read and delete: configure users, or pass --allow-anonymous if that is meant"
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
    /// It cannot take part in its cluster.
    #[error("{0}")]
    Cluster(String),
    /// A setting is out of range, or the store failed.
    #[error(transparent)]
    Leader(#[from] reentry_engine::Error),
    /// The engine found one of its own rules broken, and stopped before it could do harm.
    #[error("the broker stopped on a fault of its own; the panic above has the cause")]
    Panicked,
}

impl From<reentry_store::Error> for Error {
    fn from(error: reentry_store::Error) -> Self {
        Self::Leader(error.into())
    }
}

impl From<reentry_cluster::Error> for Error {
    fn from(error: reentry_cluster::Error) -> Self {
        match error {
            reentry_cluster::Error::Store(failure) => failure.into(),
            other => Self::Cluster(other.to_string()),
        }
    }
}

impl Error {
    /// Whether it says no more than that the engine has been stopped.
    pub(crate) fn is_end_of_term(&self) -> bool {
        matches!(self, Self::Leader(reentry_engine::Error::Store(reentry_store::Error::Stopped)))
    }

    /// Whether starting again mends it, because only an index was damaged.
    pub fn is_mended_by_restart(&self) -> bool {
        matches!(self, Self::Leader(reentry_engine::Error::Store(reentry_store::Error::IndexDamaged { .. })))
    }
}
