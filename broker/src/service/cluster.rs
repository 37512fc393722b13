//! The operations on the cluster. They need no engine, so a node that has no leader can serve them too.

use std::sync::Arc;

use reentry_cluster::{Cluster, Figures, Member, NodeCheck, NodeStatus, Role, Route};
use reentry_engine::{Error, Refusal, Result};
use reentry_proto::v1;
use tokio_util::sync::CancellationToken;

use super::access::{Principal, Users};
use crate::settings::Settings;

/// Signs operators in.
#[derive(Clone)]
pub(crate) struct ClusterDesk {
    users: Arc<Users>,
    /// None on a broker without `cluster_address`.
    cluster: Option<Cluster>,
    asked_to_found: CancellationToken,
}

/// A user who has signed in. Its methods are the operations.
pub(crate) struct Operator {
    desk: ClusterDesk,
    principal: Principal,
}

fn refusal(error: impl ToString) -> Error {
    Refusal::IllegalSetting.because(error.to_string())
}

fn describe(node: NodeStatus) -> v1::ClusterNode {
    let role = match node.role {
        Role::Leader => v1::NodeRole::Leader,
        Role::Follower => v1::NodeRole::Follower,
        Role::Learner => v1::NodeRole::Learner,
        Role::Unreachable => v1::NodeRole::Unreachable,
        Role::Outside => v1::NodeRole::Outside,
    };
    let NodeStatus { address, id, lag, last_entry, free_bytes, clock_offset, version, .. } = node;
    v1::ClusterNode {
        address,
        id,
        role: role.into(),
        lag,
        free_bytes,
        clock_offset: clock_offset.0,
        version,
        last_term: last_entry.term,
        last_index: last_entry.index,
        is_drained: node.is_drained,
        is_full: node.is_full,
        differing_settings: node.differing_settings,
    }
}

impl ClusterDesk {
    pub fn new(cluster: Option<Cluster>, settings: &Settings) -> Self {
        Self { users: Users::new(&settings.users).into(), cluster, asked_to_found: CancellationToken::new() }
    }

    pub fn sign_in_with_password(&self, name: &str, password: &[u8]) -> Result<Operator> {
        Ok(Operator { desk: self.clone(), principal: self.users.by_password(name, password)? })
    }

    pub fn sign_in_with_signature(&self, name: &str, signed: &[u8], signature: &[u8]) -> Result<Operator> {
        Ok(Operator { desk: self.clone(), principal: self.users.by_signature(name, signed, signature)? })
    }

    pub fn is_asked_to_found(&self) -> bool {
        self.asked_to_found.is_cancelled()
    }

    /// Waits until an operator has asked this node to found a cluster.
    pub async fn asked_to_found(&self) {
        self.asked_to_found.cancelled().await;
    }

    fn member(&self) -> Option<Member> {
        self.cluster.as_ref()?.member()
    }

    /// Whether an operator has asked that clients leave this node.
    pub fn is_drained(&self) -> bool {
        self.member().is_some_and(|member| member.is_drained())
    }

    /// For a classic client whose own node has the classic port `dialled`.
    pub fn route(&self, dialled: String) -> Route {
        match self.member() {
            Some(member) => member.route(dialled),
            None => Route { main: dialled, spare: None },
        }
    }

    /// There are none on a broker without `cluster_address`.
    pub(in crate::service) async fn nodes(&self) -> Vec<v1::ClusterNode> {
        let Some(cluster) = &self.cluster else { return Vec::new() };
        cluster.status().await.into_iter().map(describe).collect()
    }

    pub(in crate::service) fn figures(&self) -> Option<Figures> {
        Some(self.cluster.as_ref()?.member().map(|member| member.figures()).unwrap_or_default())
    }
}

impl Operator {
    fn cluster(&self) -> Result<&Cluster> {
        self.principal.check_administering_all()?;
        let alone =
            || refusal("this broker is in no cluster, and cannot be: it was started without cluster_address");
        self.desk.cluster.as_ref().ok_or_else(alone)
    }

    fn member(&self) -> Result<Member> {
        self.cluster()?
            .member()
            .ok_or_else(|| refusal("this node is in no cluster yet; see `reentry cluster init`"))
    }

    pub async fn status(&self) -> Result<v1::ClusterNodes> {
        self.cluster()?;
        Ok(v1::ClusterNodes { nodes: self.desk.nodes().await })
    }

    pub fn figures(&self) -> Result<Option<Figures>> {
        self.principal.check_administering_all().map(|()| self.desk.figures())
    }

    /// It returns before the cluster has been founded, as the broker that serves the call must stop for that.
    pub async fn init(&self) -> Result<()> {
        self.cluster()?.begin_founding().await.map_err(refusal)?;
        self.desk.asked_to_found.cancel();
        Ok(())
    }

    /// It returns before the handover, for the same reason. Gives the address of the next leader.
    pub async fn transfer(&self, address: Option<&str>) -> Result<String> {
        self.member()?.transfer(address).await.map_err(refusal)
    }

    pub async fn remove(&self, address: &str) -> Result<()> {
        self.member()?.remove_node(address).await.map_err(refusal)
    }

    pub async fn drain(&self, address: &str) -> Result<()> {
        self.member()?.drain_node(address).await.map_err(refusal)
    }

    pub async fn undo_drain(&self, address: &str) -> Result<()> {
        self.member()?.undo_drain(address).await.map_err(refusal)
    }

    pub async fn replace(&self, address: &str) -> Result<()> {
        self.member()?.replace_node(address).await.map_err(refusal)
    }

    pub async fn check(&self) -> Result<v1::ClusterCheck> {
        let comparison = self.member()?.check().await.map_err(refusal)?;
        let describe = |NodeCheck { address, segments, repairs, state, problems }| v1::NodeCheck {
            address,
            segments,
            repairs,
            state,
            problems,
        };
        Ok(v1::ClusterCheck {
            entry: comparison.entry,
            nodes: comparison.nodes.into_iter().map(describe).collect(),
        })
    }
}
