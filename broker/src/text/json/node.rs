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
    /// Whether it has been taken out of routes and readiness.
    pub is_drained: bool,
    /// Whether it has no room for what the leader sends.
    pub is_full: bool,
    /// The names of the settings in which it differs from the leader. `users` stands for all users.
    pub differing_settings: Vec<String>,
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
            is_drained: node.is_drained,
            is_full: node.is_full,
            differing_settings: node.differing_settings,
        }
    }
}

/// What `reentry cluster check` has found on one node.
#[derive(Serialize)]
pub struct NodeCheck {
    /// Its `cluster_address`.
    pub address: String,
    /// How many of its segments were read, and are intact.
    pub segments: u64,
    /// How many damaged entries and headers were written again.
    pub repairs: u64,
    /// The checksum of its state, in hex. The leader gives none.
    pub state: Option<String>,
    /// What is wrong with it.
    pub problems: Vec<String>,
}

impl From<v1::NodeCheck> for NodeCheck {
    fn from(v1::NodeCheck { address, segments, repairs, state, problems }: v1::NodeCheck) -> Self {
        Self { address, segments, repairs, state: state.map(|checksum| format!("{checksum:016x}")), problems }
    }
}
