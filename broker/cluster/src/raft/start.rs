//! Configures Raft, and starts it.

use std::sync::Arc;
use std::time::Duration;

use openraft::network::NetSnapshot;
use openraft::{Config, RaftNetworkFactory, SnapshotPolicy};

use super::log::Log;
use super::machine::{ArrivedSeed, Machine};
use super::types::Types;
use crate::error::{Error, Result};
use crate::replica::Replica;

pub(crate) type Raft = openraft::Raft<Types, Machine>;

const HEARTBEATS_PER_TIMEOUT: u64 = 5;

fn config(election_timeout: Duration) -> Config {
    let timeout = election_timeout.as_millis() as u64;
    Config {
        cluster_name: "reentry".into(),
        heartbeat_interval: timeout / HEARTBEATS_PER_TIMEOUT,
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        quorum_loss_probe_interval: Some(2 * timeout),
        // A node campaigns only once its engine has caught up.
        enable_elect: false,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // A node that comes back must hear of the leader before it begins an election.
        backoff: Some("20ms 40ms 80ms ...100ms".into()),
        // Retention orders every purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: Duration::from_hours(24 * 7).as_millis() as u64,
        // A follower whose disk has lost entries is sent them again, which is the most that can be done.
        allow_log_reversion: Some(true),
        // The entries go to the followers while the leader's own disk takes them.
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 4096,
        ..Config::default()
    }
}

pub(crate) async fn start<N>(replica: Arc<Replica>, network: N) -> Result<Raft>
where
    N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = Option<ArrivedSeed>>>,
{
    let config = config(replica.settings.election_timeout).validate();
    let config = config.map_err(|problem| Error::Refused(problem.to_string()))?;
    let (log, machine) = (Log::new(replica.clone()), Machine::new(replica.clone()));
    let started = Raft::new(replica.identity.node, config.into(), network, log, machine).await;
    started.map_err(|halt| replica.cause_of(halt))
}
