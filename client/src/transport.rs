//! The gRPC channel to a broker, and the retries of a call that cannot reach it.

use std::sync::Arc;
use std::time::Duration;

use reentry_proto::v1::admin_client::AdminClient;
use reentry_proto::v1::broker_client::BrokerClient;
use reentry_proto::v1::cluster_client::ClusterClient;
use tokio::time::{Instant, timeout};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Response, Status};

use crate::credentials::{Credentials, Signed, Signer};
use crate::dialler::{CONNECT_TIMEOUT, Dialler};
use crate::error::{Error, Result};
use crate::nodes::Nodes;

/// How long a call may take, beyond the time that it was asked to wait.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that one call waits for a message.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(60);
/// How often a quiet connection is pinged, and how long the answer may take.
const PINGS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(10));
/// With other nodes to turn to, it pays to give one up sooner.
const PINGS_TO_NODES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(1500));

/// The way to one broker or cluster, as one user. Clones share a connection.
#[derive(Clone, Debug)]
pub(crate) struct Transport {
    dialler: Arc<Dialler>,
    channel: Channel,
    signer: Signer,
}

impl Transport {
    pub async fn connect(address: &str, tls: Option<ClientTlsConfig>) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let addresses = Vec::from_iter(address.split(',').map(|address| address.trim().to_owned()));
        let endpoints: Vec<_> =
            addresses.iter().map(|it| parse_address(scheme, it)).collect::<Result<_>>()?;
        let nodes = (addresses.len() > 1).then(|| Arc::new(Nodes::new(addresses)));
        let (ping_every, ping_time) = if nodes.is_some() { PINGS_TO_NODES } else { PINGS };
        let mut endpoint = endpoints[0]
            .clone()
            .user_agent(concat!("reentry-client/", env!("CARGO_PKG_VERSION")))
            .expect("the user agent is a valid header")
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(ping_every)
            .keep_alive_timeout(ping_time)
            .initial_stream_window_size(8 << 20)
            .initial_connection_window_size(16 << 20)
            .max_frame_size(1 << 20);
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls).map_err(|error| Error::unavailable(address, &error))?;
        }
        let dialler = Arc::new(Dialler { address: address.into(), endpoint, nodes });
        let channel = dialler.dial().await?;
        Ok(Self { dialler, channel, signer: Signer(None) })
    }

    pub fn with_credentials(self, credentials: Credentials) -> Self {
        Self { signer: Signer(Some(credentials)), ..self }
    }

    fn signed(&self) -> Signed {
        Signed::new(self.channel.clone(), self.signer.clone())
    }

    pub fn admin(&self) -> AdminClient<Signed> {
        AdminClient::new(self.signed()).max_decoding_message_size(usize::MAX)
    }

    pub fn cluster(&self) -> ClusterClient<Signed> {
        ClusterClient::new(self.signed())
    }

    pub fn broker(&self) -> BrokerClient<Signed> {
        BrokerClient::new(self.signed()).max_decoding_message_size(usize::MAX)
    }

    /// A stream has a connection of its own, so that it can drop one that has stopped responding. In a
    /// cluster, it goes to the leader if it can.
    pub async fn broker_on_new_connection(&self) -> Result<BrokerClient<Signed>> {
        let channel = self.dialler.dial_leader(&self.signer).await?;
        Ok(Self { channel, ..self.clone() }.broker())
    }

    pub fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.dialler.address, status)
    }

    pub fn stream_ended(&self) -> Error {
        self.error(&Status::unavailable("it ended the stream"))
    }

    /// Waits for `call`, but for no longer than `limit`.
    pub async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        match timeout(limit, call).await {
            Ok(result) => result.map_err(|status| self.error(&status)),
            Err(_) => Err(Error::TimedOut(limit)),
        }
    }

    /// Makes a call that is safe to repeat, and repeats it while the broker cannot be reached.
    /// `wait` is how long the broker was asked to wait before it responds.
    pub async fn call<T, F>(&self, wait: Duration, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(wait, wait + CONNECT_TIMEOUT, call).await
    }

    /// The same for a call whose work may take `time`. That gives a broker which is away no more time to come back.
    pub async fn call_that_takes<T, F>(&self, time: Duration, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(time, CONNECT_TIMEOUT, call).await
    }

    async fn repeat<T, F>(&self, wait: Duration, patience: Duration, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let attempt = || self.within(wait + CALL_TIMEOUT, call());
        self.keep_trying(patience, attempt).await.map(Response::into_inner)
    }

    /// Makes attempts while the broker cannot be reached, for about the time of `patience`.
    pub async fn keep_trying<T, F>(&self, patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut give_up_at = Instant::now() + patience;
        if self.dialler.nodes.is_some() {
            // The time to find out that one node is frozen must not be taken from the next.
            give_up_at += PINGS_TO_NODES.0 + PINGS_TO_NODES.1;
        }
        let mut backoff = Backoff::default();
        loop {
            match attempt().await {
                Err(error @ Error::Unavailable { .. }) if Instant::now() < give_up_at => {
                    if backoff.tries == 0 {
                        tracing::warn!("trying again: {error}");
                    }
                    backoff.wait().await
                }
                result => return result,
            }
        }
    }
}

fn parse_address(scheme: &str, address: &str) -> Result<Endpoint> {
    match Endpoint::from_shared(format!("{scheme}://{address}")) {
        Ok(endpoint) if endpoint.uri().port().is_some() && endpoint.uri().path() == "/" => Ok(endpoint),
        _ => Err(Error::invalid(format!("the broker's address {address:?} is not of the form host:port"))),
    }
}

/// The wait between tries to reach the broker. It doubles from 10 ms to 320 ms, and a random part of up
/// to half is taken off, so that many clients do not all come back at once.
#[derive(Default)]
pub(crate) struct Backoff {
    tries: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        let longest_millis = 10 << self.tries.min(5);
        self.tries += 1;
        let millis = fastrand::u64(longest_millis / 2..=longest_millis);
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}
