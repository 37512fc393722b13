//! What an operator sees of a cluster.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use reentry_engine::{ClockStep, Time};
use reentry_store::EntryId;

use crate::joining::report_of;
use crate::member::{Leadership, Member};
use crate::raft::convert::raft_membership;

/// What a node is to its cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It runs the engine, and serves all clients.
    Leader,
    /// It votes, and counts towards a commit.
    Follower,
    /// It gets the log, but does not vote yet.
    Learner,
    /// It is a member, and does not answer.
    Unreachable,
    /// It is in no cluster.
    Outside,
}

/// One node, as `reentry cluster status` shows it.
#[derive(Clone, Debug)]
pub struct NodeStatus {
    /// Its `cluster_address`.
    pub address: String,
    /// Its id, or zero if it is in no cluster.
    pub id: u64,
    /// What it is to the cluster.
    pub role: Role,
    /// How many entries it has fewer than the node with the most. This and the rest are known only of a
    /// node that answers.
    pub lag: u64,
    /// The last entry on its disk.
    pub last_entry: EntryId,
    /// The free space of its file system.
    pub free_bytes: u64,
    /// How far its clock is ahead of that of the node which was asked.
    pub clock_offset: ClockStep,
    /// Its release.
    pub version: String,
    /// Whether an operator has asked that clients leave it.
    pub is_drained: bool,
    /// Whether it has no room for what the leader sends.
    pub is_full: bool,
    /// The names of the settings in which it differs from the node which was asked.
    pub differing_settings: Vec<String>,
}

/// What a node knows without asking another, for its metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// Whether it leads, and has a term.
    pub is_serving: bool,
    /// Whether it serves, or hears from a leader.
    pub has_leader: bool,
    /// The number of the latest election.
    pub term: u64,
    /// How many nodes vote.
    pub voters: u64,
    /// How many of those do not answer. Only the leader knows.
    pub voters_missing: u64,
    /// The last entry that is committed and on its disk.
    pub settled: u64,
    /// How many damaged entries and headers it has written again since its start.
    pub repairs: u64,
    /// How many of its segments have damage of which no node has a good copy.
    pub damaged_segments: u64,
    /// Whether it has no room for what the leader sends.
    pub is_full: bool,
}

impl Member {
    /// It asks no other node.
    pub fn figures(&self) -> Figures {
        let replica = &self.0.replica;
        let is_serving = self.0.is_serving.load(Relaxed);
        let voters = self.members().latest_voters();
        let missing = if is_serving { voters.difference(&self.health(0).alive).count() } else { 0 };
        Figures {
            is_serving,
            has_leader: is_serving || matches!(self.current_leadership(), Leadership::At(_)),
            term: replica.log.vote().map_or(0, |vote| vote.term),
            voters: voters.len() as u64,
            voters_missing: missing as u64,
            settled: replica.settled(),
            repairs: replica.repairs.load(Relaxed),
            damaged_segments: replica.log.suspects().count_beyond_repair() as u64,
            is_full: replica.room.lock().is_full(),
        }
    }

    /// The nodes on whose votes the cluster can count if it loses its leader now. A node that is being
    /// promoted is none of them until the last step of that is committed.
    fn sure_voters(&self) -> BTreeSet<u64> {
        let replica = &self.0.replica;
        // Only the leader knows what is committed.
        let last = if self.0.raft.is_leader() { replica.committed() } else { u64::MAX };
        let Some(membership) = replica.log.membership_at(last) else { return BTreeSet::new() };
        let quorums = raft_membership(membership.bytes).get_joint_config().clone();
        quorums.into_iter().reduce(|old, new| &old & &new).unwrap_or_default()
    }

    /// Asks every member how it is. They come in the order of their addresses.
    pub async fn status(&self) -> Vec<NodeStatus> {
        let replica = &self.0.replica;
        let (mut members, voters) = (self.members(), self.sure_voters());
        members.addresses.entry(self.node()).or_insert_with(|| replica.settings.address.clone());
        let reports = members.addresses.iter().map(async |(&node, address)| {
            let report = report_of(&*replica.host, address).await.filter(|report| report.node == node);
            (node, address, report, replica.host.wall_clock())
        });
        let reports = join_all(reports).await;
        let most = reports.iter().filter_map(|(_, _, report, _)| Some(report.as_ref()?.durable_index)).max();
        let mut nodes = Vec::new();
        for (id, address, report, answered_at) in reports {
            let role = match &report {
                None => Role::Unreachable,
                // A node can be elected before its promotion ends. The cluster still needs the old voters then.
                Some(_) if !voters.contains(&id) => Role::Learner,
                Some(report) if report.is_serving => Role::Leader,
                Some(_) => Role::Follower,
            };
            let lag = most.zip(report.as_ref()).map_or(0, |(most, report)| most - report.durable_index);
            let time = report.as_ref().map_or(answered_at, |report| Time(report.time));
            let report = report.unwrap_or_default();
            let differs = |(name, own): &(&String, &u32)| {
                report.shared_settings.get(*name).is_some_and(|other| other != *own)
            };
            let differing = replica.settings.shared.iter().filter(differs).map(|(name, _)| name.clone());
            nodes.push(NodeStatus {
                differing_settings: differing.collect(),
                is_drained: report.is_drained,
                is_full: report.is_full,
                address: address.clone(),
                id,
                role,
                lag,
                last_entry: EntryId { term: report.durable_term, index: report.durable_index },
                free_bytes: report.free_bytes,
                clock_offset: ClockStep::between(answered_at, time),
                version: report.version,
            });
        }
        nodes.sort_by(|a, b| a.address.cmp(&b.address));
        nodes
    }
}
