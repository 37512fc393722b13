use std::path::PathBuf;
use std::time::Duration;

use tonic::codegen::http::uri::Authority;

const ELECTION_TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_mins(1);
const LEAST_CATCH_UP_RATE: u64 = 1 << 20;

/// How a broker takes part in a cluster. `docs/cluster.md` describes each setting.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSettings {
    /// The `host:port` at which other nodes reach this one. It is also its name, and must stay the same.
    pub address: String,
    /// The nodes through which an empty directory joins. It may include this one.
    pub peers: Vec<String>,
    /// The file with the key and the certificate that all nodes share.
    pub key: PathBuf,
    /// The lease of a leader, and the longest wait before an election once that has run out.
    pub election_timeout: Duration,
    /// The bytes a second at which a node is seeded, beside the rate of new writes.
    pub catch_up_rate: u64,
    /// The time in which a node reads all of its files, to find damage and repair it.
    pub scrub_every: Duration,
    /// A new leader keeps the time of the last one if its own clock is no further from that.
    pub max_clock_skew: Duration,
}

/// The host and the port, if `address` is nothing but those.
pub(crate) fn host_and_port(address: &str) -> Option<(String, u16)> {
    let authority: Authority = address.parse().ok()?;
    let (host, port) = (authority.host(), authority.port_u16().filter(|&port| port != 0)?);
    let is_all_of_it = !host.is_empty() && address == format!("{host}:{port}");
    is_all_of_it.then(|| (host.trim_matches(['[', ']']).into(), port))
}

impl ClusterSettings {
    /// The defaults, with no peers.
    pub fn new(address: impl Into<String>, key: impl Into<PathBuf>) -> Self {
        Self {
            address: address.into(),
            peers: Vec::new(),
            key: key.into(),
            election_timeout: Duration::from_millis(500),
            catch_up_rate: 100 << 20,
            scrub_every: Duration::from_hours(7 * 24),
            max_clock_skew: Duration::from_secs(2),
        }
    }

    pub(super) fn problem(&self) -> Option<String> {
        let Some((host, _)) = host_and_port(&self.address) else {
            return Some(format!("cluster_address must be host:port, not {:?}", self.address));
        };
        if host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
            Some(format!("cluster_address must be one that other nodes can dial, not {host}"))
        } else if let Some(peer) = self.peers.iter().find(|peer| host_and_port(peer).is_none()) {
            Some(format!("each of cluster_peers must be host:port, not {peer:?}"))
        } else if !ELECTION_TIMEOUTS.contains(&self.election_timeout) {
            Some("election_timeout must be from 100ms to 1m".into())
        } else if self.catch_up_rate < LEAST_CATCH_UP_RATE {
            Some("catch_up_rate must be 1MiB or more".into())
        } else if self.scrub_every < Duration::from_secs(1) {
            Some("scrub_every must be 1s or more".into())
        } else {
            None
        }
    }
}
