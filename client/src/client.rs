//! The entry point, from which producers, consumers, readers and the admin calls are made.

use tonic::transport::{Certificate, ClientTlsConfig};

use crate::admin::Admin;
use crate::consumer::ConsumerBuilder;
use crate::credentials::Credentials;
use crate::error::{Error, Result};
use crate::producer::{Producer, ProducerOptions};
use crate::reader::Reader;
use crate::subscription::{Filter, Start};
use crate::transport::Transport;

/// Where a broker listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8081";

/// Whom to trust on a TLS connection.
#[derive(Clone, Debug)]
pub enum Tls {
    /// The certificate authorities of this machine.
    SystemRoots,
    /// The certificate in this PEM text: an authority's, or the broker's own self-signed one.
    Certificate(Vec<u8>),
}

/// A broker that has been reached. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) transport: Transport,
}

impl Client {
    /// Connects to the broker at `host:port`, in cleartext. For a cluster, give the addresses of its nodes
    /// with commas between.
    pub async fn connect(address: &str) -> Result<Self> {
        Ok(Self { transport: Transport::connect(address, None).await? })
    }

    /// Connects to the broker at `host:port`, over TLS. With several addresses, the certificate of each node
    /// must be valid for the first.
    pub async fn connect_tls(address: &str, tls: Tls) -> Result<Self> {
        let config = match tls {
            Tls::SystemRoots => ClientTlsConfig::new().with_native_roots(),
            Tls::Certificate(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        };
        Ok(Self { transport: Transport::connect(address, Some(config)).await? })
    }

    /// The same broker, called as a user. A wrong secret shows at the first call.
    pub fn with_credentials(self, credentials: Credentials) -> Result<Self> {
        if !credentials.fits_in_header() {
            return Err(Error::invalid("a user's name has only visible ASCII characters".into()));
        }
        Ok(Self { transport: self.transport.with_credentials(credentials) })
    }

    /// A producer with the default options.
    pub fn producer(&self) -> Producer {
        self.producer_with(ProducerOptions::default())
    }

    /// A producer.
    pub fn producer_with(&self, options: ProducerOptions) -> Producer {
        Producer::start(self.transport.clone(), options)
    }

    /// Begins a consumer in `group`. The consumers of a group share its messages.
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.transport.clone(), group.into())
    }

    /// Reads `topic`, which must exist, without a group: nothing is acked, retried or remembered.
    pub async fn reader(&self, topic: impl Into<String>, filter: Filter, start: Start) -> Result<Reader> {
        Reader::start(self.transport.clone(), filter.into_subscription(topic.into()), start).await
    }

    /// The operator's calls.
    pub fn admin(&self) -> Admin {
        Admin::new(self.transport.clone())
    }
}
