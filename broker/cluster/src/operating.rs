//! What an operator can ask of a cluster.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use reentry_engine::{ClockStep, Time};
use reentry_store::EntryId;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::joining::report_of;
use crate::member::{Leadership, Member};
use crate::members::Health;
use crate::peers::wire::Members;
use crate::raft::convert::raft_membership;

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// How long the other nodes have to reach the commit, to count as having caught up.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(200);
const TIME_TO_REMOVE: Duration = Duration::from_secs(5);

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
}

fn refuse<T>(why: String) -> Result<T> {
    Err(Error::Refused(why))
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
            nodes.push(NodeStatus {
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

    /// The members and their health, on the leader. It waits a while until `is_enough` holds.
    async fn survey(&self, is_enough: impl Fn(&Members, &Health) -> bool) -> Result<(Members, Health)> {
        let (recent, began) = (self.0.replica.committed(), Instant::now());
        loop {
            if !self.0.raft.is_leader() {
                return refuse("the cluster has no leader that this node can reach".into());
            }
            let (members, health) = (self.members(), self.health(recent));
            if is_enough(&members, &health) || began.elapsed() >= TIME_TO_CATCH_UP {
                return Ok((members, health));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Has the leader commit what it has, and hand over: to the node at `address`, or else to any follower
    /// that has caught up. It does not wait for that. Gives the address of the next leader.
    pub async fn transfer(&self, address: Option<&str>) -> Result<String> {
        let own_address = &self.0.replica.settings.address;
        let successor = |members: &Members, health: &Health| {
            let is_wanted =
                |node: &u64| address.map_or(*node != self.node(), |it| members.addresses[node] == it);
            members.latest_voters().intersection(&health.caught_up).copied().find(is_wanted)
        };
        let (members, health) = self.survey(|members, health| successor(members, health).is_some()).await?;
        let Some(successor) = successor(&members, &health) else {
            return refuse(match address {
                None => "no follower has caught up, so none can lead".into(),
                Some(address) if members.addresses.values().any(|it| it == address) => {
                    format!("{address} cannot lead, as it is not a follower that has caught up")
                }
                Some(address) => no_member(address, &members),
            });
        };
        if successor == self.node() {
            return Ok(own_address.clone());
        }
        match self.0.tenure.lock().as_mut().filter(|tenure| !tenure.ended.is_cancelled()) {
            Some(tenure) => {
                tenure.successor = Some(successor);
                tenure.asked_to_resign.cancel();
                Ok(members.addresses[&successor].clone())
            }
            None => refuse("the leader is changing; try again".into()),
        }
    }

    /// Takes the node at `address` out of the cluster, and waits until that is committed.
    pub async fn remove_node(&self, address: &str) -> Result<()> {
        let staying = |members: &Members| {
            let mut voters = members.latest_voters();
            voters.retain(|node| members.addresses[node] != address);
            voters
        };
        let (members, mut health) =
            self.survey(|members, health| health.has_majority_of(&staying(members))).await?;
        // A node that has just died still looks well. Without it, the change could never be committed.
        for node in self.status().await.iter().filter(|node| node.role == Role::Unreachable) {
            health.caught_up.remove(&node.id);
        }
        let leaving = Vec::from_iter(members.addresses.iter().filter(|it| it.1 == address).map(|it| *it.0));
        if leaving.is_empty() {
            return refuse(no_member(address, &members));
        }
        if leaving.contains(&self.node()) {
            return refuse(format!("{address} is the leader; run `reentry cluster transfer` first"));
        }
        if !health.has_majority_of(&staying(&members)) {
            return refuse(format!("without {address}, too few of the voters would be there to commit"));
        }
        self.0.wishes.lock().leaving.extend(&leaving);
        let replica = &self.0.replica;
        let is_committed = || {
            let membership = replica.log.membership_at(replica.committed());
            let members = membership.map(|it| raft_membership(it.bytes));
            members.is_some_and(|members| leaving.iter().all(|node| members.get_node(node).is_none()))
        };
        let removed = tokio::time::timeout(TIME_TO_REMOVE, replica.wait_until(is_committed)).await;
        removed.or_else(|_| refuse(format!("{address} is not out yet; see `reentry cluster status`")))
    }
}

fn no_member(address: &str, members: &Members) -> String {
    let mut known = Vec::from_iter(members.addresses.values().map(String::as_str));
    known.sort_unstable();
    format!("no member has the address {address:?}; the members are {}", known.join(", "))
}
