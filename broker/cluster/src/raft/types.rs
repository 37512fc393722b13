//! The types that openraft is used with.

use std::fmt;

use openraft::entry::RaftPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use reentry_store::Entry;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Placed,
        R = (),
        Node = String,
        LeaderId = openraft::impls::leader_id_std::LeaderId<Self::Term, Self::NodeId>,
        Payload = Payload,
);

pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type RaftVote = VoteOf<Types>;
pub(crate) type RaftEntry = EntryOf<Types>;
/// The nodes have their addresses.
pub(crate) type RaftMembership = openraft::Membership<u64, String>;

/// An entry as it is in the log, with its place.
pub(crate) struct Placed(pub Entry);

/// Raft needs the bytes of an entry only to store it and to send it. So an entry that is read for
/// another purpose has none. Nor has the blank entry of a new leader, until the log has placed it.
#[derive(Debug, Default)]
pub(crate) struct Payload {
    pub placed: Option<Placed>,
    pub membership: Option<RaftMembership>,
}

impl RaftPayload for Payload {
    type D = Placed;
    type Membership = RaftMembership;

    fn blank() -> Self {
        Self::default()
    }

    fn with_normal(self, placed: Placed) -> Self {
        Self { placed: Some(placed), ..self }
    }

    fn with_membership(self, membership: RaftMembership) -> Self {
        Self { membership: Some(membership), ..self }
    }

    fn get_membership(&self) -> Option<RaftMembership> {
        self.membership.clone()
    }
}

impl fmt::Debug for Placed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} bytes", self.0.size())
    }
}

impl fmt::Display for Placed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self:?}")
    }
}
