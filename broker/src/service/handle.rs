//! What a listener holds of the broker before it knows who is calling.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use reentry_engine::amqp::DEFAULT_HOST;
use reentry_engine::{Result, Time};

use super::access::Users;
use super::clients::classic::Clients;
use super::clients::replies::Replies;
use super::clients::streams::Streams;
use super::cluster::ClusterDesk;
use super::refusals::Refusals;
use crate::node::{Commit, Node};
use crate::settings::Settings;

/// A handle to the running broker.
#[derive(Clone)]
pub(crate) struct Service(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub node: Node,
    pub users: Users,
    cluster_desk: ClusterDesk,
    refusals: Refusals,
    pub virtual_hosts: BTreeSet<String>,
    /// It may be locked within a call of the engine, but the engine is never called while it is locked.
    pub classic_clients: Mutex<Clients>,
    /// Held while an AMQP connection is being ended.
    pub(super) ending_connection: tokio::sync::Mutex<()>,
    pub streams: Streams,
    pub replies: Replies,
}

/// The wall clock, for what is shown to clients. The engine is told the time by the node's clock.
pub(crate) fn now() -> Time {
    std::time::SystemTime::now().into()
}

impl Service {
    pub fn new(node: Node, cluster_desk: ClusterDesk, settings: &Settings) -> Self {
        let mut virtual_hosts = BTreeSet::from([DEFAULT_HOST.to_owned()]);
        virtual_hosts.extend(settings.amqp_vhosts.iter().cloned());
        for user in settings.users.values() {
            virtual_hosts.extend(user.vhosts.iter().flatten().cloned());
        }
        Self(Arc::new(Shared {
            node,
            users: Users::new(&settings.users),
            cluster_desk,
            refusals: Refusals::default(),
            virtual_hosts,
            classic_clients: Mutex::default(),
            ending_connection: tokio::sync::Mutex::default(),
            streams: Streams::default(),
            replies: Replies::default(),
        }))
    }

    pub(super) fn node(&self) -> &Node {
        &self.0.node
    }

    pub fn cluster_desk(&self) -> &ClusterDesk {
        &self.0.cluster_desk
    }

    /// Whether callers have to sign in.
    pub fn has_users(&self) -> bool {
        self.0.users.anyone().is_none()
    }

    pub fn refusals(&self) -> &Refusals {
        &self.0.refusals
    }

    /// Waits while the disk is far behind. A listener that sends many messages without waiting for
    /// each calls it between batches.
    pub async fn wait_for_room(&self) -> Result<()> {
        self.node().room().await
    }

    /// The point at which all that has been done so far may be acknowledged.
    pub fn commit_point(&self) -> Result<Commit> {
        let ((), commit) = self.node().submit(|_, _| Ok(()))?;
        Ok(commit)
    }

    /// The same for a listener that has more requests waiting, which may then share the sync.
    pub fn unhurried_commit_point(&self) -> Result<Commit> {
        self.node().unhurried_commit()
    }

    pub async fn wait_for_commit(&self) -> Result<()> {
        self.commit_point()?.wait().await
    }

    pub fn is_stopping(&self) -> bool {
        self.node().is_stopping()
    }

    /// Whether the broker has just been paused or cut off, for so long that clients may have given it up.
    pub fn was_lately_away(&self) -> bool {
        self.node().was_lately_away()
    }

    /// Waits until the broker begins to stop.
    pub async fn stopping(&self) {
        self.node().stopping().await;
    }
}
