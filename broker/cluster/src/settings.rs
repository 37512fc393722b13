use std::collections::BTreeMap;
use std::time::Duration;

use reentry_store::Options;

/// How a node takes part in a cluster.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The `host:port` at which other nodes reach this one. It is also the node's name.
    pub address: String,
    /// The nodes through which an empty directory joins.
    pub peers: Vec<String>,
    /// The lease of a leader, and the longest wait before an election once that has run out.
    pub election_timeout: Duration,
    /// The bytes a second at which a node is seeded, beside the rate of new writes.
    pub catch_up_rate: u64,
    /// The time in which a node reads all of its files, to find damage.
    pub scrub_every: Duration,
    /// A new leader keeps the time of the last one if its own clock is no further from that.
    pub max_clock_skew: Duration,
    /// The `host:port` at which classic clients reach this node, if it knows that.
    pub broker_address: Option<String>,
    /// A checksum of each of the owner's settings that all nodes should share, by its name.
    pub shared: BTreeMap<String, u32>,
    /// The sizes of the store.
    pub store: Options,
}
