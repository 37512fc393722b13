//! The messages of elections and handovers.

use std::io;

use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use reentry_engine::Time;

use super::link::malformed;
use super::wire::{Ballot, Canvass, Handover};
use crate::raft::Raft;
use crate::raft::convert::{our_id, our_vote, raft_id, raft_vote};
use crate::raft::types::Types;

impl Canvass {
    pub fn of(request: VoteRequest<Types>, is_trial: bool) -> Self {
        Self {
            vote: Some(our_vote(request.vote)),
            last: request.last_log_id.map(our_id),
            handed_over_by: request.leadership_transfer_from.map(our_vote),
            is_trial,
        }
    }

    pub async fn answer(self, raft: &Raft, time: Option<Time>) -> io::Result<Ballot> {
        let request = VoteRequest {
            vote: raft_vote(self.vote.ok_or_else(malformed)?),
            last_log_id: self.last.map(raft_id),
            leadership_transfer_from: self.handed_over_by.map(raft_vote),
        };
        let response = if self.is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
        let VoteResponse { vote, vote_granted, last_log_id } = response.map_err(io::Error::other)?;
        Ok(Ballot {
            vote: Some(our_vote(vote)),
            last: last_log_id.map(our_id),
            is_granted: vote_granted,
            time: time.map(|time| time.0),
        })
    }
}

impl Ballot {
    pub fn into_response(self) -> io::Result<VoteResponse<Types>> {
        let vote = raft_vote(self.vote.ok_or_else(malformed)?);
        Ok(VoteResponse::new(vote, self.last.map(raft_id), self.is_granted))
    }
}

impl Handover {
    pub fn of(request: &TransferLeaderRequest<Types>) -> Self {
        Self {
            vote: Some(our_vote(*request.from_leader())),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(our_id),
        }
    }

    pub async fn answer(self, raft: &Raft) -> io::Result<()> {
        let vote = raft_vote(self.vote.ok_or_else(malformed)?);
        let request = TransferLeaderRequest::new(vote, self.to, self.last.map(raft_id));
        raft.handle_transfer_leader(request).await.map_err(io::Error::other)?.map_err(io::Error::other)
    }
}
