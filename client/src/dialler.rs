//! Opens connections to a broker, or to the nodes of a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reentry_proto::v1::Empty;
use reentry_proto::v1::cluster_client::ClusterClient;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::transport::{Channel, Endpoint};

use crate::credentials::{Signed, Signer};
use crate::error::{Error, Result};
use crate::nodes::Nodes;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the leader has to answer once a follower has. It may not be in the list, or be out of reach.
const TIME_FOR_LEADER: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Dialler {
    /// As the user has given it.
    pub address: String,
    pub endpoint: Endpoint,
    /// If it was given several addresses.
    pub nodes: Option<Arc<Nodes>>,
}

impl Dialler {
    async fn dial_among(&self, nodes: Option<Arc<Nodes>>) -> Result<Channel> {
        let connecting = async {
            let Some(nodes) = nodes else { return self.endpoint.connect().await };
            self.endpoint.connect_with_connector(tower::service_fn(move |_| nodes.clone().connect())).await
        };
        match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(result) => result.map_err(|error| Error::unavailable(&self.address, &error)),
            Err(elapsed) => Err(Error::unavailable(&self.address, &elapsed)),
        }
    }

    /// If the connection breaks, the channel goes on to the next node.
    pub async fn dial(&self) -> Result<Channel> {
        self.dial_among(self.nodes.clone()).await
    }

    /// Also gives whether the node relays to another.
    async fn locate(&self, node: Arc<Nodes>, signer: &Signer) -> Result<(Channel, bool)> {
        let channel = self.dial_among(Some(node)).await?;
        let located = ClusterClient::new(Signed::new(channel.clone(), signer.clone())).locate(Empty {}).await;
        let located = located.map_err(|status| Error::from_status(&self.address, &status))?;
        Ok((channel, located.get_ref().is_relayed))
    }

    /// It asks all nodes at once, so a silent one costs no time. The channel stays with its node.
    pub async fn dial_leader(&self, signer: &Signer) -> Result<Channel> {
        let Some(nodes) = &self.nodes else { return self.dial().await };
        let mut answers = FuturesUnordered::from_iter(nodes.each().map(|node| self.locate(node, signer)));
        let mut give_up_at = Instant::now() + CONNECT_TIMEOUT;
        let mut best = Err(Error::unavailable(&self.address, &std::io::Error::other("no node has answered")));
        while let Ok(Some(answer)) = timeout_at(give_up_at, answers.next()).await {
            match answer {
                Ok((channel, false)) => return Ok(channel),
                _ if best.is_ok() => {}
                Ok((channel, true)) => {
                    best = Ok(channel);
                    give_up_at = Instant::now() + TIME_FOR_LEADER;
                }
                Err(error @ Error::Unavailable { .. }) => best = Err(error),
                Err(refusal) => return Err(refusal),
            }
        }
        best
    }
}
