//! Between openraft's types and ours. It counts entries from 0 and the store from 1.

use std::collections::BTreeSet;

use bytes::Bytes;
use openraft::type_config::alias::StoredMembershipOf;
use prost::Message as _;
use reentry_store::{Entry, EntryId, Membership, Vote};

use super::types::{LogId, Payload, Placed, RaftEntry, RaftMembership, RaftVote, Types};
use crate::peers::wire::{Members, members::Voters};

pub(crate) fn our_index(raft_index: u64) -> u64 {
    raft_index.saturating_add(1)
}

pub(crate) fn raft_index(our_index: u64) -> u64 {
    our_index.saturating_sub(1)
}

pub(crate) fn our_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: our_index(id.index) }
}

pub(crate) fn raft_id(id: EntryId) -> LogId {
    LogId::new(id.term.into(), raft_index(id.index))
}

pub(crate) fn our_vote(vote: RaftVote) -> Vote {
    Vote { term: vote.leader_id.term, node: vote.leader_id.voted_for, has_won: vote.committed }
}

pub(crate) fn raft_vote(vote: Vote) -> RaftVote {
    RaftVote { committed: vote.has_won, ..RaftVote::new(vote.term, vote.node) }
}

pub(crate) fn our_members(membership: &RaftMembership) -> Members {
    let voters = |nodes: &BTreeSet<u64>| Voters { nodes: nodes.iter().copied().collect() };
    Members {
        voters: membership.get_joint_config().iter().map(voters).collect(),
        addresses: membership.nodes().map(|(&node, address)| (node, address.clone())).collect(),
    }
}

pub(crate) fn raft_membership(bytes: Bytes) -> RaftMembership {
    let Members { voters, addresses } = Members::decode(bytes).expect("it has passed its checksum");
    let voters = voters.into_iter().map(|voters| BTreeSet::from_iter(voters.nodes)).collect();
    RaftMembership::new(voters, addresses).expect("each voter has an address")
}

pub(crate) fn stored_membership(Membership { since, bytes }: Membership) -> StoredMembershipOf<Types> {
    StoredMembershipOf::<Types>::new(Some(raft_id(since)), raft_membership(bytes))
}

pub(crate) fn raft_entry(entry: Entry) -> RaftEntry {
    let (log_id, membership) = (raft_id(entry.id()), entry.membership().map(raft_membership));
    RaftEntry { log_id, payload: Payload { placed: Some(Placed(entry)), membership } }
}
