use reentry_proto::v1::{self, NodeRole};
use serde::Serialize;
use utoipa::ToSchema;

/// A node of a cluster. Only its address, id and role are known unless it answers.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterNode {
    /// Its `cluster_address`.
    pub address: String,
    /// In hex. It changes when the node's directory is emptied.
    pub id: String,
    /// `leader`, `follower`, `learner`, `unreachable`, or `outside` for a broker that is in no cluster.
    pub role: &'static str,
    /// How many log entries it has fewer than the node with the most.
    #[schema(required)]
    pub lag: Option<u64>,
    /// The term of the last log entry on its disk.
    #[schema(required)]
    pub last_term: Option<u64>,
    /// The index of that entry.
    #[schema(required)]
    pub last_index: Option<u64>,
    /// The free space of its file system.
    #[schema(required)]
    pub free_bytes: Option<u64>,
    /// How far its clock is ahead of that of the node which was asked.
    #[schema(required)]
    pub clock_offset_ms: Option<i64>,
    /// Its release.
    #[schema(required)]
    pub version: Option<String>,
}

impl From<v1::ClusterNode> for ClusterNode {
    fn from(node: v1::ClusterNode) -> Self {
        let answers = node.role() != NodeRole::Unreachable;
        let role = match node.role() {
            NodeRole::Leader => "leader",
            NodeRole::Follower => "follower",
            NodeRole::Learner => "learner",
            NodeRole::Unreachable => "unreachable",
            NodeRole::Outside => "outside",
        };
        Self {
            address: node.address,
            id: format!("{:016x}", node.id),
            role,
            lag: answers.then_some(node.lag),
            last_term: answers.then_some(node.last_term),
            last_index: answers.then_some(node.last_index),
            free_bytes: answers.then_some(node.free_bytes),
            clock_offset_ms: answers.then_some(node.clock_offset / 1000),
            version: answers.then_some(node.version),
        }
    }
}
